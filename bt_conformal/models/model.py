"""The model of a feed, or of a pool of them: features in, each side's expected return out."""

from collections.abc import Collection, Sequence
from copy import copy
from operator import neg
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bt_conformal.errors import SettingError
from bt_conformal.models.columns import Labels
from bt_conformal.models.kinds import SampleWeight, classifies, learns, members
from bt_conformal.models.learner import Learner
from bt_conformal.models.sides import SideColumns
from bt_conformal.state import Stateful


class FittedModel(NamedTuple):
    """A gate's model as it was last fitted.

    Attributes
    ----------
    estimator
        The fitted copy of ``Gate.model``, or the pair of them.
    columns
        The names of the columns that it takes, in order.
    """

    estimator: Any
    columns: list[str]


class Model(Stateful):
    """Forecasts from a regressor, a quantile pair, a classifier, a trained object or a line.

    Parameters
    ----------
    model
        ``Gate.model``.
    names
        The columns of the rows that it is given.
    sides, feeds
        The gate's sides and number of feeds, since a trained model may predict a column for each.
    sided
        Targets are the outcomes of trades, each of its own side. Otherwise they are long returns, and the
        short forecast is the negative of the long one.
    labels
        Those of the category columns.
    sample_weight
        ``Gate.sample_weight``.
    hidden
        Columns that are carried for other uses, and are not features.
    """

    STATE = ("_learners", "_payoffs", "fitted")

    def __init__(
        self,
        model: Any,
        names: Sequence[str],
        *,
        sides: Sequence[str] = ("long", "short"),
        feeds: int = 1,
        sided: bool = False,
        labels: Labels | None = None,
        sample_weight: SampleWeight = None,
        hidden: Collection[str] = (),
    ) -> None:
        self._names, self._sides, self._feeds, self._sample_weight = list(names), sides, feeds, sample_weight
        self._shown = [place for place, name in enumerate(names) if name not in hidden] if hidden else None
        shown = [name for name in names if name not in hidden]
        self._side_columns = SideColumns(shown, labels or ()) if sided else None
        given = self._given = shown if self._side_columns is None else self._side_columns.names
        parts = members(model)
        self._lines = [self._names.index(part) for part in parts if isinstance(part, str)]
        self._learners = [
            Learner(part, given, labels, len(shown)) for part in parts if not isinstance(part, str)
        ]
        if not any(_reads_beyond(learner, len(shown)) for learner in self._learners):
            self._side_columns = None  # It forecasts the long return, whatever the targets are.
        self._classifies = classifies(parts[0])
        self._payoffs = (0.0, 0.0)  # What a classifier's losses and wins have paid.
        self.learns = learns(model)
        self.fitted = not self.learns

    def __copy__(self) -> "Model":
        """One that keeps the present fit, whatever this one learns later."""
        twin = object.__new__(Model)
        vars(twin).update(vars(self), _learners=[copy(learner) for learner in self._learners])
        return twin

    def as_fitted(self) -> FittedModel | None:
        """``None`` before the first fit, and where no estimator is needed."""
        estimators = tuple(learner.estimator for learner in self._learners)
        if not estimators or any(each is None for each in estimators):
            return None
        columns = self._learners[0].columns.described(self._given)
        return FittedModel(estimators if len(estimators) > 1 else estimators[0], columns)

    def fit(self, rows: np.ndarray, targets: np.ndarray, signs: np.ndarray | None = None) -> None:
        """Learn from these rows, oldest first. ``signs`` are the sides of trades, 1 or -1."""
        weights = None if self._sample_weight is None else self._users_weights(rows, targets)
        rows = rows if self._shown is None else rows[:, self._shown]
        if signs is not None and self._side_columns is not None:
            rows = self._side_columns.rows(rows, np.asarray(signs, dtype=float))
        elif signs is not None:
            targets = targets * signs
        if self._classifies:
            wins = targets > 0
            self._payoffs = _mean(targets, weights, ~wins), _mean(targets, weights, wins)
            if wins.all() or not wins.any():
                self._payoffs = (sum(self._payoffs),) * 2
            targets = wins
        for learner in self._learners:
            learner.fit(rows, targets, weights)
        self.fitted = True

    def fit_now(self) -> None:
        """Do not leave the estimators' fits until the first forecast."""
        if not self._has_one_class:
            for learner in self._learners:
                learner.fit_now()

    @property
    def _has_one_class(self) -> bool:
        """With wins or losses alone there is nothing to tell apart, and most classifiers refuse to try."""
        return self._classifies and self._payoffs[0] == self._payoffs[1]

    def predict(self, rows: np.ndarray, feed: int = 0) -> tuple[list[float], list[float], list[float]]:
        """Each row's long forecast, short forecast and quantile spread."""
        count = len(rows)
        shown = rows if self._shown is None else rows[:, self._shown]
        if self._side_columns is not None:
            both = self._side_columns.both(shown)
            answers = [self._ask(learner, both) for learner in self._learners]
            if len(answers) == 1 and answers[0].shape == (2 * count,):
                forecasts = answers[0].tolist()
                return forecasts[:count], forecasts[count:], [0.0] * count
            middle, spread = _middle_and_spread(answers, 2 * count)
            long, short = middle.reshape(2, -1).tolist()
            return long, short, spread.reshape(2, -1).mean(axis=0).tolist()
        if len(self._learners) + len(self._lines) > 1:
            columns = [self._ask(learner, shown) for learner in self._learners]
            middle, spread = _middle_and_spread(columns + [rows[:, line] for line in self._lines], count)
            return middle.tolist(), (-middle).tolist(), spread.tolist()
        only = self._ask(self._learners[0], shown) if self._learners else rows[:, self._lines[0]]
        if only.shape == (count,):
            forecasts = only.tolist()
            return forecasts, [*map(neg, forecasts)], [0.0] * count
        long, short = self._by_side(only, count, feed)
        return long.tolist(), short.tolist(), [0.0] * count

    def _ask(self, learner: Learner, rows: np.ndarray) -> np.ndarray:
        if not self._classifies:
            return learner.predict(rows)
        loss, win = self._payoffs
        return np.full(len(rows), win) if self._has_one_class else loss + (win - loss) * learner.predict(rows)

    def _by_side(self, columns: np.ndarray, count: int, feed: int) -> tuple[np.ndarray, np.ndarray]:
        if columns.ndim != 2 or len(columns) != count:
            raise SettingError(
                f"The model must predict one value a row; it gave {columns.shape} for {count} rows."
            )
        width, sides = columns.shape[1], self._sides
        if width > 1 and width == self._feeds * len(sides):
            rewards = dict(zip(sides, columns.T[feed * len(sides) :], strict=False))
            only = rewards[sides[0]]
            return rewards.get("long", -only), rewards.get("short", -only)
        if width not in (1, self._feeds):
            raise SettingError(
                f"The model predicts {width} columns, but there are {self._feeds} feeds and {len(sides)} "
                "sides. Predict one column, one for each feed, or one for each feed and side."
            )
        long = columns[:, feed if width > 1 else 0]
        return long, -long

    def _users_weights(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if isinstance(self._sample_weight, str):
            weights = np.nan_to_num(rows[:, self._names.index(self._sample_weight)], nan=0.0)
        else:
            assert self._sample_weight is not None
            given = self._sample_weight(
                pd.DataFrame(rows, columns=self._names, copy=True), pd.Series(targets, copy=True)
            )
            weights = np.asarray(given, dtype=float).ravel()
        if len(weights) != len(rows) or not (
            np.isfinite(weights).all() and weights.min() >= 0 and weights.any()
        ):
            raise SettingError(
                f"sample_weight must give each of the {len(rows)} training rows a finite weight, 0 or more, "
                f"and not all 0; got {len(weights)} values such as {weights[:3].tolist()}."
            )
        # A mean of 1 leaves the estimator's penalty as strong as without weights.
        return weights / weights.mean()


def _reads_beyond(learner: Learner, count: int) -> bool:
    return learner.columns.places is None or max(learner.columns.places) >= count


def _mean(values: np.ndarray, weights: np.ndarray | None, among: np.ndarray) -> float:
    shares = among if weights is None else among * weights
    return float(np.average(values, weights=shares)) if shares.any() else 0.0


def _middle_and_spread(columns: list[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = columns[0].ravel(), columns[-1].ravel()
    if not len(low) == len(high) == count:
        raise SettingError("Each model of a quantile pair, and a model of trades, must predict one column.")
    return (low + high) / 2, (high - low) / 2
