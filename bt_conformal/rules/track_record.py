"""The record of outcomes, traded or not, from which a rule sets a threshold on forecasts."""

import math

import numpy as np

from bt_conformal.calibration.interval import Interval
from bt_conformal.risk.bounds import Floats
from bt_conformal.state import Stateful


def is_scaled(interval: Interval) -> bool:
    """Whether the scale has a size yet. A placeholder would make strengths depend on the units."""
    return 0 < interval.scale < math.inf and not interval.provisional


def strength_of(interval: Interval) -> float:
    """Forecast over scale; zero unless both are positive and finite."""
    if is_scaled(interval) and 0 < interval.forecast < math.inf:
        return float(interval.forecast / interval.scale)
    return 0.0


def strongest(ascending: Floats, shares: Floats) -> Floats:
    """The strength that each share of the signals reaches."""
    return ascending[len(ascending) - np.ceil(shares * len(ascending)).astype(int)]


class Thinning(Stateful):
    """Picks outcomes that do not overlap, and so do not share their luck."""

    STATE = ("_seen", "_free_from", "_last_opened")

    def __init__(self, overlap: int | None) -> None:
        self._overlap = overlap
        self._seen = 0
        self._free_from = self._last_opened = -math.inf

    def keeps(self, opened: float, closed: float) -> bool:
        """Take the days of the next outcome, and say whether it is clear of the last one kept."""
        if self._overlap is not None:
            self._seen += 1
            return self._seen % self._overlap == 0
        if opened < self._free_from or opened == self._last_opened:
            return False
        self._free_from, self._last_opened = closed, opened
        return True


class TrackRecord(Stateful):
    """The strength and loss of the latest ``size`` outcomes, traded or not, in no particular order."""

    STATE = ("_rows", "added")

    def __init__(self, size: int) -> None:
        self._size = size
        self.clear()

    def clear(self) -> None:
        """Forget them all."""
        self._rows = np.zeros((2, min(self._size, 64)))
        self.added = 0

    def add(self, strength: float, loss: float) -> None:
        """Keep one more, in place of the oldest once full."""
        slot = self.added % self._size
        if slot == self._rows.shape[1]:
            self._rows = np.pad(self._rows, ((0, 0), (0, min(slot + 1, self._size - slot))))
        self._rows[0, slot] = strength
        self._rows[1, slot] = loss
        self.added += 1

    def rows(self) -> Floats:
        """A row of strengths and a row of losses."""
        return self._rows[:, : min(self.added, self._size)]
