"""Whether a feed goes on with the series that a journal has."""

from bisect import bisect_left
from collections.abc import Sequence
from math import log, sqrt

import numpy as np

from bt_conformal.errors import JournalError
from bt_conformal.features.bars import CLOSE, OPEN, TIME
from bt_conformal.prices.clock import from_day_number

StoredBar = tuple[float, float, float]  # Time, open and close.

# Backfill may differ from the stored prices by a corrected print, or by an adjustment for a dividend.
_SAME_PRICE, _SAME_SERIES = 1e-3, 0.05
_OTHER_MOVES = 8
# With no bar in common, a price is another series' if it has moved by both of these.
_LEAST_JUMP, _DEVIATIONS = 0.2, 8
_FURTHEST_STAMP = 1.5  # Days.
_REMEDY = "For another symbol, or prices adjusted for a split, start a new journal."


class Overlap:
    """Matches a feed's first bars with the stored ones, until it delivers a new one."""

    def __init__(self, name: str, stored: Sequence[StoredBar]) -> None:
        self._name, self.stored = name, stored
        self._by_time = {bar[0]: bar for bar in stored}
        self._times = sorted(self._by_time)
        self._daily = len(stored) > 4 and float(np.median(np.diff(self._times))) > 0.9
        closes = np.log([close for _, _, close in stored[-250:] if close > 0])
        self._deviation = float(np.diff(closes).std()) if len(closes) > 10 else None
        self._shift: float | None = None  # Of this feed's daily stamps from the stored ones.
        self._ratio: float | None = None  # Of the last close in common to the stored one.
        self._moves = self._other_moves = 0

    def counterpart(self, bar: list[float]) -> float | None:
        """The time at which the journal has this bar, if it does. Other prices are refused."""
        stored = self._by_time.get(bar[TIME]) or (self._of_same_day(bar) if self._daily else None)
        if stored is None:
            return None
        self._shift = bar[TIME] - stored[0]
        if stored[2] > 0 and bar[CLOSE] > 0:
            self._compare(stored, bar[CLOSE])
        return stored[0]

    def finishes_last(self, bar: list[float]) -> bool:
        """Whether the last stored bar was a forming copy of this one."""
        time, opening, close = self.stored[-1]
        return (bar[TIME], bar[OPEN]) == (time, opening) and 0 < abs(bar[CLOSE] - close) < close / 3

    def revise(self, bar: list[float]) -> None:
        finished = self._by_time[bar[TIME]] = bar[TIME], bar[OPEN], bar[CLOSE]
        self.stored = [*self.stored[:-1], finished]

    def end(self, bar: list[float]) -> bool:
        """Take the first new bar, and say whether prices were rescaled before it."""
        if self._ratio is not None:
            return abs(self._ratio - 1) > _SAME_PRICE
        time, _, close = self.stored[-1]
        if self._deviation is not None and close > 0 and bar[CLOSE] > 0:
            missed = (bar[TIME] - time) * (len(self._times) - 1) / (self._times[-1] - self._times[0])
            limit = max(_LEAST_JUMP, _DEVIATIONS * self._deviation * sqrt(max(missed, 1)))
            if abs(log(bar[CLOSE] / close)) > limit:
                raise JournalError(
                    f"The journal has {self._name} closing at {close:g} on {from_day_number(time)}, but the "
                    f"feed goes on at {bar[CLOSE]:g}. {_REMEDY} If the move was real, backfill from that bar."
                )
        return False

    def _of_same_day(self, bar: list[float]) -> StoredBar | None:
        """Vendors stamp a day at midnight, at its open or at its close, which in UTC may be the next date."""
        time = bar[TIME] - (self._shift or 0)
        reach = _FURTHEST_STAMP if self._shift is None else 0.5
        first, last = (bisect_left(self._times, time + step) for step in (-reach, reach))
        near = [self._by_time[each] for each in self._times[first:last]]
        if self._shift is not None:
            return next(iter(near), None)
        near = [each for each in near if 1e-3 < (time - each[0]) % 1 < 1 - 1e-3]
        alike = [each for each in near if np.allclose(each[1:], (bar[OPEN], bar[CLOSE]), _SAME_PRICE / 10, 0)]
        same_date = [each for each in near if int(each[0]) == int(time)]
        return next(iter([each for each in same_date if each in alike] + alike + same_date), None)

    def _compare(self, stored: StoredBar, close: float) -> None:
        ratio, before = close / stored[2], self._ratio
        self._ratio = ratio
        if before is not None and self._deviation is not None:
            self._moves += 1
            self._other_moves += abs(ratio / before - 1) > max(self._deviation / 2, 1e-9)
        moves_otherwise = self._other_moves >= max(_OTHER_MOVES, self._moves / 2)
        if abs(ratio - 1) > _SAME_SERIES or moves_otherwise:
            also = ", and its returns differ too" if moves_otherwise else ""
            raise JournalError(
                f"The journal has {self._name} closing at {stored[2]:g} on {from_day_number(stored[0])}, "
                f"but the feed says {close:g}{also}. {_REMEDY}"
            )
