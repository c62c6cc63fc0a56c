"""Telling bars that the market made from those that a data vendor made: splits, fillers and bad prices."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from math import inf, isfinite, log, sqrt
from statistics import median

import numpy as np

from bt_conformal.state import Stateful

# SPLIT is the first bar after the jump, and AFTER_SPLIT a later one whose inputs may still span it.
SOUND, SPLIT, AFTER_SPLIT, FILLER, UNPRICED = range(5)
# A bar is its day number, open, high, low, close, volume and open interest, then any ready-made columns.
_TIME, _OPEN, _HIGH, _LOW, _CLOSE, _VOLUME, _, _READY_MADE = range(8)
Prices = Sequence[float]

_RECENT = 20
_LEAST_JUMP = 1.4  # Just under 3 for 2.
_LEAST_FALL = 1.17  # Just under 6 for 5. Splits this small are as large as news, and need more evidence.
_SPLIT_RATIOS = (1.5, 2.0, 2.5)
_ANY_RATIO = 2.75  # From here up, splits come in too many ratios to list.
_LEAST_DEVIATIONS = 8
_OVERNIGHT_MOVE = 0.04
_TURMOIL = 5  # News of this size multiplies the volume or the range. A split leaves both as usual.
_CALM = 2
_FLAT_RUN = 5
_WEEKEND = (6, 0)  # Day numbers, modulo 7.
_LONGEST_MEMORY = 252  # Bars over which a ready-made column may have been computed.


class PriceScreen(Stateful):
    """Sorts one feed's bars as they come, each by itself and the bars before it.

    Examples
    --------
    >>> closes = [100, 101, 50.2, -1, 51]
    >>> codes = PriceScreen().extend(np.array([[day, *[close] * 4, 0] for day, close in enumerate(closes)]))
    >>> codes == [SOUND, SOUND, SPLIT, UNPRICED, AFTER_SPLIT]
    True
    """

    STATE = ("_recent", "_flat", "_waiting", "_usual", "fillers", "repeated_times")

    def __init__(self, needs_open: bool = True) -> None:
        self._needs_open = needs_open
        self._recent: deque[Prices] = deque(maxlen=_RECENT)  # The last bars that the market made.
        self._flat = 0  # Bars in a row that did not move.
        self._waiting = 0  # The most bars for which the last split may yet be felt.
        self._usual: dict[int, tuple[float, float]] = {}  # The limits of each column that it threw off.
        self.fillers = self.repeated_times = 0

    @property
    def longest_wait(self) -> float:
        """In days, between two of the recent bars."""
        return max((after[_TIME] - before[_TIME] for before, after in pairwise(self._recent)), default=0.0)

    @property
    def last_traded(self) -> float:
        """The time of the last bar that the market made."""
        return self._recent[-1][_TIME] if self._recent else inf

    @property
    def has_range(self) -> bool:
        """Whether any recent bar had a high above its low, which a file of closes never has."""
        return any(bar[_HIGH] > bar[_LOW] for bar in self._recent)

    def extend(self, bars: np.ndarray) -> list[int]:
        """Return a code for each of these new bars."""
        recent, codes = self._recent, []
        # Many lists at once would set off the garbage collector.
        for bar in bars.tolist() if len(bars) < 500 else map(np.ndarray.tolist, bars):
            opened, close = bar[_OPEN], bar[_CLOSE]
            if not (0 < close < inf and (0 < opened < inf or not self._needs_open)):
                codes.append(UNPRICED)
                continue
            code = SOUND
            if recent:
                last = recent[-1]
                if bar[_TIME] == last[_TIME]:
                    self.repeated_times += 1
                if close != last[_CLOSE]:
                    self._flat = 0
                elif self._is_filler(last, bar):
                    self.fillers += 1
                    codes.append(FILLER)
                    continue
                if not 1 / _LEAST_FALL < opened / last[_CLOSE] < _LEAST_JUMP and is_split(list(recent), bar):
                    code, self._waiting = SPLIT, _LONGEST_MEMORY
                    self._usual |= _disturbed_columns(list(recent), bar)
                elif self._waiting:
                    code = self._after_split(bar)
            recent.append(bar)
            codes.append(code)
        return codes

    def amend(self, bar: Prices) -> bool:
        """Replace the last bar that the market made by its finished values, if those have a price."""
        priced = bool(self._recent) and PriceScreen(self._needs_open).extend(np.array([bar])) == [SOUND]
        if priced:
            self._recent[-1] = bar
        return priced

    def _after_split(self, bar: Prices) -> int:
        """Nothing says how far back a ready-made column looks, so one that jumped must first come back."""
        self._waiting -= 1
        early = self._waiting > _LONGEST_MEMORY - _RECENT
        off = any(not low <= bar[column] <= high for column, (low, high) in self._usual.items())
        if self._waiting and (early or off):
            return AFTER_SPLIT
        self._waiting, self._usual = 0, {}
        return SOUND

    def _is_filler(self, last: Prices, bar: Prices) -> bool:
        """A bar with the last one's close may be a copy of it, or a flat one in which nothing traded."""
        traded = bar[_VOLUME] > 0
        if bar[_HIGH] > bar[_LOW]:
            self._flat = 0
            return bar[_OPEN:_CLOSE] == last[_OPEN:_CLOSE] and (not traded or bar[_VOLUME] == last[_VOLUME])
        self._flat += 1
        # Without volume to go by, a few unchanged prices are ordinary, and a run of them is not.
        if self._flat >= _FLAT_RUN:
            return True
        days = bar[_TIME] - last[_TIME]
        if traded:  # The volume may have been carried forward too. Thin intraday bars match by chance.
            return days > 0.9 and bar[_VOLUME] == last[_VOLUME] and last[_HIGH] > last[_LOW]
        return last[_VOLUME] > 0 or (0.9 < days < 2.1 and int(bar[_TIME]) % 7 in _WEEKEND)


def is_split(recent: Sequence[Prices], bar: Prices) -> bool:
    """Tell whether the jump from the last of the ``recent`` bars to this one is a change of units.

    It is if it is far beyond the recent gaps, and comes with none of the turmoil of real news. The less usual
    its ratio is for a split, the calmer the bar must be.
    """
    jump = _gap(recent[-1], bar)
    size = abs(jump)
    gaps = [gap for gap in map(_gap, recent, recent[1:]) if abs(gap) < log(_LEAST_JUMP)]
    usual = sqrt(sum(gap * gap for gap in gaps) / max(len(gaps), 1))
    if size < _LEAST_DEVIATIONS * usual:
        return False
    volume, spread = median(each[_VOLUME] for each in recent), median(map(_range, recent))
    old_shares = bar[_VOLUME] / max(1.0, float(np.exp(-jump)))
    intraday = len(recent) > 1 and np.median(np.diff([each[_TIME] for each in recent])) < 0.5
    usual_volume = 0 < old_shares < _CALM * volume
    miss, ratio = min((abs(size - log(ratio)), ratio) for ratio in _SPLIT_RATIOS)
    if size < log(_LEAST_JUMP) or (size < log(_ANY_RATIO) and miss > _OVERNIGHT_MOVE + 3 * usual):
        # Bonus issues and spin-offs have any ratio, and only a whole day of ordinary trading shows one.
        # An open outside its own bar is a misprint, and a bar pinned to its low may be limit down.
        calm = usual_volume and 0 < _range(bar) < _CALM * spread and bar[_LOW] <= bar[_OPEN] <= bar[_HIGH]
        return calm and not intraday and not bar[_OPEN] == bar[_CLOSE] == bar[_LOW]
    if ratio == _SPLIT_RATIOS[0] and not (spread > 0 or usual_volume):
        # Closes show no wide range, and profit warnings and takeover bids reach the smallest ratio.
        return jump < -2 * _LEAST_DEVIATIONS * usual and (intraday or not 0 < volume < old_shares / _TURMOIL)
    if intraday:  # Any session opens with a burst, but not with a bar wider than a large night's move.
        return not _range(bar) > max(_TURMOIL * spread, _OVERNIGHT_MOVE)
    return not (0 < volume < old_shares / _TURMOIL or 0 < spread < _range(bar) / _TURMOIL)


def find_splits(bars: np.ndarray, most: int = 1_000) -> list[int]:
    """Return the rows that ``is_split`` picks among the first ``most`` large jumps of a whole history."""
    rows = np.flatnonzero((bars[:, [_OPEN, _CLOSE]] > 0).all(axis=1))
    gaps = np.log(bars[rows[1:], _OPEN] / bars[rows[:-1], _CLOSE])
    jumps = np.flatnonzero((gaps >= log(_LEAST_JUMP)) | (gaps <= -log(_LEAST_FALL)))[:most] + 1
    return [
        int(rows[place])
        for place in jumps
        if is_split(bars[rows[max(place - _RECENT, 0) : place]].tolist(), bars[rows[place]].tolist())
    ]


def _disturbed_columns(recent: list[Prices], bar: Prices) -> dict[int, tuple[float, float]]:
    """The limits within which each ready-made column stayed, for those that left them at a split."""
    found = {}
    for column in range(_READY_MADE, len(bar)):
        values = [each[column] for each in recent if isfinite(each[column])]
        if len(values) > 1:
            slack = max(values) - min(values)
            if bar[column] < min(values) - slack or bar[column] > max(values) + slack:
                found[column] = min(values) - slack, max(values) + slack
    return found


def _gap(before: Prices, bar: Prices) -> float:
    return log((bar[_OPEN] if 0 < bar[_OPEN] < inf else bar[_CLOSE]) / before[_CLOSE])


def _range(bar: Prices) -> float:
    return (bar[_HIGH] - bar[_LOW]) / bar[_CLOSE]
