"""The running state behind `Recency` and `LikelihoodRatio`."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bt_conformal.calibration.feature_batch import FeatureBatch, Names, fit_learner
from bt_conformal.calibration.interval import Interval
from bt_conformal.calibration.weights import LikelihoodRatio, Recency
from bt_conformal.calibration.window import FEATURES, WEIGHT, Entry
from bt_conformal.errors import DataError
from bt_conformal.state import Stateful

if TYPE_CHECKING:
    from bt_conformal.models.learner import Learner

# A classifier that is sure of itself would give odds of zero or infinity.
_SUREST = 0.999


class Weighting(Stateful):
    """The interface of every kind of weight."""

    STATE: ClassVar[tuple[str, ...]] = ()
    needs_features = True
    keeps_features = False
    fits = 0

    def prepare(self, batch: FeatureBatch) -> None:
        """Work out what can be known of a batch before any of its rows is asked for."""

    def at(self, batch: Any, row: int) -> float:
        """The weight of a row being predicted."""
        raise NotImplementedError

    def admit(self, interval: Interval) -> float:
        """The weight with which a score enters the window."""
        return interval.weight

    def revise(self, interval: Interval, entries: deque[Entry]) -> list[float] | None:
        """After each outcome: new weights for the whole window, if they have changed."""
        return None


class RecencyWeighting(Weighting):
    """Makes each new score heavier than the last, which costs less than shrinking all the old ones."""

    STATE = ("_next",)
    needs_features = False

    def __init__(self, decay: float) -> None:
        self._decay = decay
        self._next = 1.0

    def at(self, batch: Any, row: int) -> float:
        return self._next

    def admit(self, interval: Interval) -> float:
        weight = self._next
        self._next = weight / self._decay
        return weight

    def revise(self, interval: Interval, entries: deque[Entry]) -> list[float] | None:
        if self._next < 1e100:
            return None
        divisor, self._next = self._next, 1.0
        return [entry[WEIGHT] / divisor for entry in entries]


class FunctionWeighting(Weighting):
    """The user's own likelihood ratio."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def prepare(self, batch: FeatureBatch) -> None:
        ratios = batch.numbers("likelihood ratio", self._function)
        unusable = ratios[~(np.isfinite(ratios) & (ratios >= 0))]
        if unusable.size:
            raise DataError(
                f"The likelihood ratio function returned {unusable[0]:g}. "
                "Return the ratio itself, finite and not negative, and not its logarithm."
            )
        batch.ratios = ratios.tolist()

    def at(self, batch: Any, row: int) -> float:
        return batch.ratios[row]


class ClassifierWeighting(Weighting):
    """The odds that a row is one of the latest and not one of the window's; equal until the first fit."""

    STATE = ("_names", "_recent", "_fitted_on", "_seen", "fits")
    keeps_features = True

    def __init__(self, setting: LikelihoodRatio, window: int) -> None:
        self._setting = setting
        self._names: Names = None
        self._window = window
        self._recent: deque[Any] = deque(maxlen=setting.recent)
        self._learner: Learner | None = None
        self._fitted_on: tuple[np.ndarray, np.ndarray] | None = None
        self._seen = 0

    def after_load(self) -> None:
        self._learner = self._fitted_on and fit_learner(self._setting.ratio, self._names, *self._fitted_on)

    def prepare(self, batch: FeatureBatch) -> None:
        self._names = batch.names

    def at(self, batch: Any, row: int) -> float:
        return 1.0 if self._learner is None else _odds(batch.predicted("ratio", self._learner, row))

    def admit(self, interval: Interval) -> float:
        return interval.weight if interval.weight_fit == self.fits else self._weigh([interval.features])[0]

    def revise(self, interval: Interval, entries: deque[Entry]) -> list[float] | None:
        self._recent.append(interval.features)
        self._seen += 1
        if len(entries) < self._window or self._seen < self._setting.refit:
            return None
        held = [entry[FEATURES] for entry in entries]
        is_recent = np.repeat([0, 1], [len(held), len(self._recent)])
        self._fitted_on = np.array([*held, *self._recent], dtype=float), is_recent
        self._learner = fit_learner(self._setting.ratio, self._names, *self._fitted_on)
        self.fits += 1
        self._seen = 0
        return self._weigh(held)

    def _weigh(self, rows: Any) -> list[float]:
        assert self._learner is not None
        return [_odds(chance) for chance in self._learner.predict(np.array(rows, dtype=float)).tolist()]


def _odds(chance: float) -> float:
    chance = min(max(chance, 1 - _SUREST), _SUREST)
    return chance / (1 - chance)


def make_weighting(setting: Recency | LikelihoodRatio | None, window: int) -> Weighting | None:
    if setting is None:
        return None
    if isinstance(setting, Recency):
        return RecencyWeighting(float(setting.decay))
    return ClassifierWeighting(setting, window) if setting.estimated else FunctionWeighting(setting.ratio)
