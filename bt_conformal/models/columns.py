"""Rows of features, in the form that an estimator wants them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from bt_conformal.errors import SettingError
from bt_conformal.models import boosters
from bt_conformal.models.kinds import unfrozen

Labels = Mapping[str, Mapping[float, Any]]  # For each category column, its labels by their codes.
_CONSTANT = "const"  # As statsmodels names it.


class Columns:
    """Picks an estimator's columns from a matrix of features, and hands them over.

    Parameters
    ----------
    names
        What the estimator calls its columns; ``None`` to give it a plain array.
    places
        Where those are in the matrix; ``None`` for all, in order.
    categories
        By place among the estimator's columns: a category column's labels by their codes, or ``None`` where
        the numbers are the labels.
    constant
        Where a column of ones goes, for an estimator that has its intercept among its columns.
    """

    def __init__(
        self,
        names: Sequence[str] | None,
        places: list[int] | None = None,
        categories: Mapping[int, Mapping[float, Any] | None] | None = None,
        constant: int | None = None,
    ) -> None:
        self.names, self.places, self.categories, self._constant = names, places, categories or {}, constant

    def array(self, rows: np.ndarray) -> np.ndarray:
        """All numbers: each label has a column of 0 and 1, after the other columns."""
        rows = self._picked(rows)
        if not self.categories:
            return rows if self._constant is None else np.insert(rows, self._constant, 1.0, axis=1)
        marks = [rows[:, [place]] == list(labels or ()) for place, labels in self.categories.items()]
        return np.hstack([np.delete(rows, list(self.categories), axis=1), *marks])

    def table(self, rows: np.ndarray) -> Any:
        """A copy, since an estimator may work in place."""
        if self.names is None:
            return self.array(rows).copy()
        rows = self._picked(rows)
        frame = pd.DataFrame(rows, columns=list(self.names), copy=True)
        for place, labels in self.categories.items():
            if labels is None:
                labels = {code: int(code) for code in np.unique(rows[:, place]).tolist() if code == code}
            codes = pd.Index(list(labels), dtype=float).get_indexer(rows[:, place])
            frame.isetitem(place, pd.Categorical.from_codes(codes, list(labels.values())))
        return frame

    def described(self, names: Sequence[str]) -> list[str]:
        """What the estimator's columns are, given the names of the matrix's."""
        picked = list(names) if self.places is None else [names[place] for place in self.places]
        if self._constant is not None:
            picked.insert(self._constant, _CONSTANT)
        if self.names is not None:
            return picked
        marks = [
            f"{picked[at]}_{label}"
            for at, known in self.categories.items()
            for label in (known or {}).values()
        ]
        return [*(name for place, name in enumerate(picked) if place not in self.categories), *marks]

    def _picked(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows if self.places is None else rows[:, self.places], dtype=float)


def columns_to_learn(
    names: Sequence[str] | None, labels: Labels, rows: np.ndarray, as_array: bool
) -> Columns:
    """All columns, with the categories that the training ``rows`` hold, so that none tells of later bars."""
    categories = {}
    for place, name in enumerate(names or ()):
        known = labels.get(name, {})
        # To a model of arrays, a number is a number.
        if known and not (as_array and not any(isinstance(label, str) for label in known.values())):
            present = [code for code in np.unique(rows[:, place]).tolist() if code in known]
            categories[place] = {code: known[code] for code in sorted(present, key=lambda c: str(known[c]))}
    return Columns(None if as_array else names, None, categories)


def columns_of_trained(model: Any, names: Sequence[str], labels: Labels, usual: int) -> Columns:
    """The columns that it was trained on, by name; or if it knows no names, the first ``usual``."""
    model = _first_step(unfrozen(model))
    trained, categorical, count = _trained_on(model)
    # LightGBM writes a space as an underscore.
    places = {name.replace(" ", "_"): place for place, name in enumerate(names)} | {
        name: place for place, name in enumerate(names)
    }
    if any(name not in places for name in trained) or (not trained and count not in (None, usual)):
        raise SettingError(
            f"The trained model expects {trained or f'{count} columns'}, but the features are "
            f"{list(names[:usual])}. Set features= to the columns that it was trained on."
        )
    picked = [places[name] for name in trained] or list(range(usual))
    if _CONSTANT in (terms := _statsmodels_terms(model)):
        return Columns(None, picked, constant=terms.index(_CONSTANT))
    given = [names[place] for place in picked]
    if boosters.is_booster(model):
        categories = {place: labels.get(given[place]) for place in categorical}
    else:
        categories = {place: labels[name] for place, name in enumerate(given) if name in labels}
    trained_on_arrays = not trained and count is not None and not categorical
    return Columns(None, picked) if trained_on_arrays else Columns(trained or given, picked, categories)


def _first_step(model: Any) -> Any:
    """The booster that a search or a pipeline hands its columns to, since neither passes on what it knows."""
    inner = model.steps[0][1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", None)
    if inner is not None and boosters.is_booster(inner := _first_step(inner)):
        return inner
    return model


def _statsmodels_terms(model: Any) -> list[str]:
    """The columns of a statsmodels result, which it takes by place. One with a formula picks its own."""
    fitted = getattr(model, "model", None)
    return [] if getattr(fitted, "formula", None) else list(getattr(fitted, "exog_names", None) or ())


def _trained_on(model: Any) -> tuple[list[str], list[int], int | None]:
    """Its column names if it knows them, the places of its categories, and its number of columns if known."""
    if boosters.is_booster(model):
        names, categorical = boosters.trained_columns(model)
        made_up = all(name in (str(place), f"Column_{place}") for place, name in enumerate(names))
        return [] if made_up else names, categorical, len(names)
    if names := [str(term) for term in _statsmodels_terms(model) if term != _CONSTANT]:
        made_up = all(name in (str(place), f"x{place + 1}") for place, name in enumerate(names))
        return [] if made_up else names, [], len(names)
    names = [str(name) for name in getattr(model, "feature_names_in_", ())]
    return names, [], getattr(model, "n_features_in_", None)
