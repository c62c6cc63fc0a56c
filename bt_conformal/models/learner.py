"""A user's estimator, fitted repeatably and asked quickly."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from numbers import Real
from operator import is_
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from bt_conformal.errors import SettingError
from bt_conformal.models import boosters
from bt_conformal.models.columns import Columns, Labels, columns_of_trained, columns_to_learn
from bt_conformal.models.kinds import classifies, is_plain, is_trained, layers, unfrozen, weight_argument
from bt_conformal.models.shortcuts import Step, ignores_names, kinds_in, parts_of, shortcut
from bt_conformal.state import Stateful

_SEED = 0
_PROBE_ROWS = 32


@contextmanager
def _seeded_numpy() -> Iterator[None]:
    """Cover randomness that no ``random_state`` parameter reaches, such as a shuffling splitter."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(_SEED)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


class Learner(Stateful):
    """Fits copies of an estimator on arrays, keeping the column names.

    An unseeded estimator gets a fixed seed, so the training rows alone restore the model. The fit
    itself waits for the first prediction. A trained model is used as it is.

    Parameters
    ----------
    estimator
        A regressor, or a classifier of 0 and 1, whose prediction is then the probability of 1.
    names
        Column names, or ``None`` to hand the estimator plain arrays.
    labels
        Those of the category columns.
    usual
        How many of the columns go to a trained model that does not name its own; by default all.
    """

    STATE = ("_training",)

    def __init__(
        self,
        estimator: Any,
        names: Sequence[str] | None,
        labels: Labels | None = None,
        usual: int | None = None,
    ) -> None:
        self._template, self._names, self._labels = estimator, names, labels or {}
        self.trained = is_trained(estimator)
        self._classifies = classifies(estimator)
        self._training: tuple[np.ndarray, np.ndarray, np.ndarray | None] | None = None
        self._model: Any = None
        self._shortcut: Step | None = None
        self._read_from: list[tuple[Any, tuple[Any, ...]]] = []  # A trained model's steps and attributes.
        self._validated = False
        self._verified: list[type] = []  # The steps whose shortcut gave the same as predict.
        self.columns = Columns(None)
        if not self.trained:
            self._template = _seeded_copy(estimator)
        elif names is not None:
            self.columns = columns_of_trained(estimator, names, self._labels, usual or len(names))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shortcut": self._shortcut is not None}  # It is a closure.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _shortcut=shortcut(state["_model"]) if state["_shortcut"] else None)

    @property
    def fitted(self) -> bool:
        return self.trained or self._training is not None

    @property
    def estimator(self) -> Any:
        """The estimator in use; ``None`` unless the latest fit has been made, and worked."""
        return unfrozen(self._template) if self.trained else self._model

    def fit(self, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Make these the training rows. An estimator that takes no weights is given none."""
        if not self.trained:
            weights = None if weights is None else np.array(weights, dtype=float)
            self._training = np.array(rows, dtype=float, order="C"), np.array(targets, dtype=float), weights
            self._model = None

    def fit_now(self) -> None:
        """Do not wait for the first prediction."""
        if self._model is None and self._training is not None:
            self._prepare(self._training[0])

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """One prediction for each of the ``rows``."""
        if self._model is None or (self._read_from and not _unchanged(self._read_from)):
            self._prepare(rows)
        return self._shortcut(self.columns.array(rows)) if self._shortcut else self._ask(self._model, rows)

    def _prepare(self, rows: np.ndarray) -> None:
        model = unfrozen(self._template) if self.trained else self._fit()
        probe = (rows if self._training is None else self._training[0])[-_PROBE_ROWS:]
        self._shortcut = self._verified_shortcut(model, probe)
        self._model = model
        if self.trained and self._shortcut:  # Its owner may yet refit it in place.
            self._read_from = [(part, (*vars(part).values(),)) for part in (model, *parts_of(model))]

    def _fit(self) -> Any:
        """Few estimators say whether they take a category column, so one that refuses gets 0s and 1s."""
        known = ignores_names(self._template)  # Arrays fit in half the time.
        try:
            return self._fit_as(known, as_array=known)
        except ValueError as refusal:
            if not (self.columns.names and self.columns.categories):
                raise
            try:
                return self._fit_as(known, as_array=True)
            except Exception:
                raise refusal from None

    def _fit_as(self, known: bool, as_array: bool) -> Any:
        assert self._training is not None
        rows, targets, weights = self._training
        self.columns = columns_to_learn(self._names, self._labels, rows, as_array)
        # Histogram boosting cannot bin a column with no values.
        rows = np.where(np.isnan(rows).all(axis=0), 0.0, rows)
        # The template is a clone already, and cloning again takes a fifth as long as a linear fit.
        model, arguments = deepcopy(self._template) if known else clone(self._template, safe=False), {}
        if weights is not None and (argument := weight_argument(model)):
            arguments[argument] = weights.copy()
        if self.columns.names and self.columns.categories:
            *_, (prefix, final) = layers(model)
            named = [self.columns.names[place] for place in self.columns.categories]
            arguments |= {} if prefix else boosters.category_arguments(final, named)
        targets = targets.astype(int) if self._classifies else targets.copy()
        settings = {"skip_parameter_validation": self._validated, "enable_metadata_routing": False}
        if known and np.isfinite(rows).all() and np.isfinite(targets).all():
            settings["assume_finite"] = True
        # Seeding takes a tenth as long as a linear fit, and among known steps only a splitter needs it.
        has_own_seed = known and not any(hasattr(part, "cv") for part in parts_of(model))
        with nullcontext() if has_own_seed else _seeded_numpy(), config_context(**settings):
            self._call(lambda table: model.fit(table, targets, **arguments), rows)
        self._validated = True
        return model

    def _verified_shortcut(self, model: Any, probe: np.ndarray) -> Step | None:
        if self.columns.names and self.columns.categories:
            return None
        try:
            fast = shortcut(model)
            if fast is None or (kinds := kinds_in(model)) == self._verified:
                return fast
            got = fast(self.columns.array(probe))
        except Exception:
            # A shortcut reads a library's insides, which a new version may change.
            return None
        expected = self._ask(model, probe)
        agrees = got.shape == expected.shape and abs(got - expected).max() <= 1e-9 * abs(expected).max()
        self._verified = kinds if agrees else []
        return fast if agrees else None

    def _ask(self, model: Any, rows: np.ndarray) -> np.ndarray:
        if self._classifies:
            return _chance_of_highest(model, np.asarray(self._call(model.predict_proba, rows), dtype=float))
        predict = model.inplace_predict if boosters.is_bare_xgboost(model) else model.predict
        return np.asarray(self._call(predict, rows), dtype=float)

    def _call(self, method: Callable[[Any], Any], rows: np.ndarray) -> Any:
        """A plain object does not say whether it takes a DataFrame, so one that refuses is given an array."""
        try:
            return method(self.columns.table(rows))
        except Exception as refusal:
            if not is_plain(self._template):
                raise
            try:
                return method(self.columns.array(rows).copy())
            except Exception:
                raise refusal from None


def _unchanged(steps: list[tuple[Any, tuple[Any, ...]]]) -> bool:
    return all(all(map(is_, vars(step).values(), attributes)) for step, attributes in steps)


def _seeded_copy(estimator: Any) -> Any:
    copy = clone(estimator, safe=False)
    if hasattr(copy, "set_params") and hasattr(copy, "get_params"):
        parameters = copy.get_params()
        unseeded = [key for key in parameters if key.endswith("random_state") and parameters[key] is None]
        copy.set_params(**dict.fromkeys(unseeded, _SEED))
    return copy


def _chance_of_highest(model: Any, chances: np.ndarray) -> np.ndarray:
    """Classes between the lowest and the highest, such as "flat" in -1, 0 and 1, count as half."""
    if chances.ndim == 1 or chances.shape[1] == 1:
        return chances.ravel()
    classes = np.asarray(getattr(model, "classes_", range(chances.shape[1]))).tolist()
    if not all(isinstance(label, Real) for label in classes):
        raise SettingError(
            f"The classifier's classes are {classes}, so which one gains is unclear. "
            "Train it on numbers, the highest for a gain: 0 and 1, or -1, 0 and 1."
        )
    highest, lowest = chances[:, np.argmax(classes)], chances[:, np.argmin(classes)]
    return highest if len(classes) == 2 else (1 + highest - lowest) / 2
