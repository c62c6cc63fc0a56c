"""Scales: how large the next residual is expected to be, judged from the past only."""

from collections.abc import Callable
from math import inf
from typing import Any, ClassVar

import numpy as np

from bt_conformal.calibration.feature_batch import FeatureBatch
from bt_conformal.calibration.window import excess_overlap
from bt_conformal.errors import DataError
from bt_conformal.state import Stateful

_FAST_RATE, _SLOW_RATE = 0.08, 0.002
_FAST_SHARE = 0.45
# No residual counts for more than this many scales, so one bad tick is soon forgotten.
_OUTLIER = 10.0

# For each score in the window, the factors by which it and its signed score must change.
Revisions = list[tuple[float, float]] | None


class Scale(Stateful):
    """The constant 1, and the interface of every scale."""

    STATE: ClassVar[tuple[str, ...]] = ("value",)
    needs_features = False
    keeps_features = False

    def __init__(self) -> None:
        # The scale of a row whose features say nothing; zero until it is known.
        self.value = 1.0

    def prepare(self, batch: FeatureBatch) -> None:
        """Work out what can be known of a batch before any of its rows is asked for."""

    def at(self, batch: FeatureBatch, row: int) -> float:
        return self.value

    def observe(self, size: float, interval: Any) -> Revisions:
        """Learn from one absolute residual, and the `Interval` that it belongs to."""
        return None


class EwmaScale(Scale):
    """A blend of a fast and a slow moving average of absolute residuals.

    Residuals that ``overlap`` widely wander through zero together, so both averages are then slowed.
    """

    STATE: ClassVar[tuple[str, ...]] = ("_fast", "slow", "_count")

    def __init__(self, overlap: int | None = 1) -> None:
        stretch = 1 + excess_overlap(overlap)
        self._fast_rate, self._slow_rate = _FAST_RATE / stretch, _SLOW_RATE / stretch
        self._settled = round(1 / self._slow_rate)
        self.value = self._fast = self.slow = 0.0
        self._count = 0

    def observe(self, size: float, interval: Any) -> Revisions:
        # A closed or halted market says nothing about the size of the next move.
        if not size:
            return None
        fast, slow = self._fast, self.slow
        if size > _OUTLIER * self.value > 0.0:
            size = _OUTLIER * self.value
        if self._count < self._settled:
            # Plain means at first, so that the first residual is not given the weight of a whole history.
            self._count += 1
            fast += (size - fast) * max(self._fast_rate, 1 / self._count)
            slow += (size - slow) / self._count
        else:
            fast += (size - fast) * self._fast_rate
            slow += (size - slow) * self._slow_rate
        if slow > _OUTLIER * fast:
            slow = _OUTLIER * fast
        self._fast, self.slow, self.value = fast, slow, slow + _FAST_SHARE * (fast - slow)
        return None


class FunctionScale(EwmaScale):
    """The user's function of the features. Where it is zero or not finite, its recent average stands in."""

    needs_features = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function = function

    def prepare(self, batch: FeatureBatch) -> None:
        scales = batch.numbers("scale", self._function)
        if (scales < 0).any():
            raise DataError(
                f"The scale function returned {np.nanmin(scales):g}. A scale is the expected size of a "
                "residual and cannot be negative: take its absolute value, or add a constant."
            )
        batch.scales = scales.tolist()

    def at(self, batch: FeatureBatch, row: int) -> float:
        scale = batch.scales[row]
        return scale if 0.0 < scale < inf else self.value

    def observe(self, size: float, interval: Any) -> Revisions:
        return super().observe(size if interval.provisional else interval.scale, interval)
