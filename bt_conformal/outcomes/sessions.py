"""Nights, weekends and pauses between intraday bars, whose outcomes are unlike the rest."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from math import inf, nan
from statistics import median_high, median_low

import numpy as np

from bt_conformal.features.bars import CLOSE, OPEN
from bt_conformal.outcomes.horizon import Horizon
from bt_conformal.state import Stateful

REGULAR, OVERNIGHT, OPENING, PAUSE = range(4)

_HOUR = 1 / 24
_SLACK = 1e-6  # Day numbers are good to about ten microseconds.
_BREAK_BARS = 10  # A break lasts at least this many bars, and an hour.
_LONGEST_PAUSE = 4 * _HOUR  # A lunch break moves prices far less than a night, so they are scored apart.
_WAITS_KEPT, _SESSIONS_KEPT = 31, 50
# Prices take about this long to calm down after the open; a short session gets fewer.
_OPENING_BARS = 20


class Sessions(Stateful):
    """Learns a feed's trading hours from its past bars, and says which part of the session each bar is in.

    A bar is ``OVERNIGHT`` if its outcome is expected to span a break, ``PAUSE`` if that is a short one, and
    ``OPENING`` if it is entered in a session's first bars. Sessions under two horizons long are not told
    apart, as most outcomes span one.
    """

    STATE = (
        *("_last", "_waits", "_spacing", "_opened", "_bars", "_past"),
        *("_closes_at", "_pauses", "_opening", "_number"),
    )

    def __init__(self, horizon: Horizon) -> None:
        self._horizon = horizon
        self._last = self._opened = nan
        self._waits: deque[float] = deque(maxlen=_WAITS_KEPT)
        self._spacing = 0.0
        # The times of a session's first and last bars, and the wait that followed.
        self._past: deque[tuple[float, float, float]] = deque(maxlen=_SESSIONS_KEPT)
        self._closes_at = inf  # The expected time of this session's last bar.
        self._pauses = False  # Whether only a short break is expected after it.
        self._bars = self._opening = self._number = 0

    def place(self, time: float) -> tuple[int, int]:
        """The next bar's part of the session, and the session's number."""
        wait = time - self._last
        if wait > 0:
            self._waits.append(wait)
            unsure = len(self._waits) < _WAITS_KEPT
            if wait > _HOUR - _SLACK and (unsure or wait > _BREAK_BARS * self._spacing - _SLACK):
                self._consider_break(time, wait)
        self._last = time
        self._bars += 1
        if not self._number:
            return REGULAR, 0
        left = (self._closes_at - time) / self._spacing + 0.5  # Whole bars after this one, rounded.
        if self._horizon.lag <= left < self._horizon.delay:
            return PAUSE if self._pauses else OVERNIGHT, self._number
        opening = self._bars <= self._opening or (self._opening and 0 <= left < self._horizon.lag)
        return OPENING if opening else REGULAR, self._number

    def places(self, times: np.ndarray) -> list[tuple[int, int]] | int:
        """`place` for many bars; 0 if they are sure to be all regular, as daily and unbroken ones are."""
        waits = np.diff(times, prepend=self._last if self._waits else times[0])
        waits = np.concatenate([self._waits, waits[waits > 0]])
        if self._number or len(times) <= 2 * _WAITS_KEPT or len(waits) < len(times) - 1:
            return [*map(self.place, times.tolist())]
        if waits.min() <= 0.5 and waits.max() > _BREAK_BARS * waits.min() - _SLACK:
            return [*map(self.place, times.tolist())]
        for time in times[: _WAITS_KEPT + 1].tolist():
            self.place(time)
        self._waits.extend(waits[-_WAITS_KEPT:].tolist())
        self._last, self._bars = times.item(-1), self._bars + len(times) - _WAITS_KEPT - 1
        return 0

    def _consider_break(self, time: float, wait: float) -> None:
        self._spacing = sorted(self._waits)[len(self._waits) // 4]  # A thin market skips bars.
        if self._spacing > 0.5 or wait < _BREAK_BARS * self._spacing - _SLACK:
            return
        if self._opened == self._opened:
            self._past.append((self._opened, self._last, wait))
        lengths = [(last - first) / self._spacing + 1 for first, last, _ in self._past]
        length = median_low(lengths or [self._bars])
        self._opened, self._bars = time, 0
        self._closes_at, self._opening = inf, 0
        if length > 2 * self._horizon.bars:
            self._number += 1
            self._closes_at, self._pauses = self._expected_close(time)
            self._opening = min(_OPENING_BARS, int(length / 20))

    def _expected_close(self, opened: float) -> tuple[float, bool]:
        """When this session will close, and whether only for a pause.

        It goes by those that opened at this time of week, or else of day, give or take summer time.
        """
        daily, weekly = [], []
        for first, last, wait in self._past:
            hours = round((opened - first) * 24)
            days = round(hours / 24)
            if days and abs(hours - 24 * days) <= 1:
                daily.append((last + hours * _HOUR, wait))
                weekly += daily[-1:] * (days % 7 == 0)
        if not daily:
            return inf, False
        close = median_low(close for close, _ in (weekly if len(weekly) >= 3 else daily)[-5:])
        # A market that pauses for an hour each day still has a weekend, which one past week shows.
        return close, median_high(wait for _, wait in (weekly or daily)[-5:]) < _LONGEST_PAUSE


class GapCloser(Stateful):
    """Chains each session's prices to the last one's close, so that returns hold no opening gap.

    A gap is many bars' worth of movement. A model of the bars between breaks has hardly seen one, and
    would forecast wildly for as long as it stayed in the features.
    """

    STATE = ("_session", "_close", "_factor")

    def __init__(self) -> None:
        self._session, self._close, self._factor = 0.0, nan, 1.0

    def chained(self, bars: np.ndarray, sessions: Sequence[float] | np.ndarray) -> np.ndarray:
        """These bars, of the sessions with these numbers, with their closes chained."""
        last_close, self._close = self._close, bars.item(-1, CLOSE)
        if not sessions[-1]:
            return bars
        chained = bars.copy()
        chained[:, CLOSE] *= self._factor
        if sessions[-1] != self._session:
            starts = np.flatnonzero(np.diff(sessions, prepend=self._session)).tolist()
            for start, end in pairwise([*starts, len(bars)]):
                before, after = bars.item(start - 1, CLOSE) if start else last_close, bars.item(start, OPEN)
                if 0 < before < inf and 0 < after < inf:
                    self._factor *= before / after
                chained[start:end, CLOSE] = bars[start:end, CLOSE] * self._factor
            self._session = float(sessions[-1])
        return chained
