"""Which of a feed's bars are new, for a run that is live or has a journal."""

import logging
from collections import deque
from itertools import islice, pairwise
from statistics import median
from typing import NamedTuple

from bt_conformal.features.bars import CLOSE, TIME
from bt_conformal.live.gaps import TIMES_KEPT, spans_gap
from bt_conformal.plugin.feeds.continuity import Overlap
from bt_conformal.prices.clock import day_number_now, from_day_number

logger = logging.getLogger("bt_conformal")

_REPEATS_REPORTED = 10
_LEAP = 20  # Usual waits.
_ZONES = 1.0  # Days by which a stamp may lead UTC without being wrong.


class NewBar(NamedTuple):
    values: list[float]
    after_gap: bool = False
    veto: str = ""  # A reason to pass nothing on it.


class Timeline:
    """The times of the bars that the engine has, starting from those in the journal.

    Live, a bar whose stamp is out of line is set aside. If the next follows on from it, the clock has moved
    and both are taken; so no wrong stamp, nor the end of summer time, stops the gate for more than a bar.

    Attributes
    ----------
    doubted
        How many of the next bars may follow missed ones.
    set_aside
        Bars that were not repeats, and yet were not taken.
    """

    def __init__(self, name: str, overlap: Overlap | None, live: bool) -> None:
        self._name, self._live, self.overlap = name, live, overlap
        self.times: deque[float] = deque()
        self._closes: dict[float, float] = {}
        for time, _, close in overlap.stored if overlap else ():
            self._append(time, close)
        self.doubted = int(overlap is not None)
        self.ignored = self.taken = self.set_aside = self._in_a_row = 0
        self._aside: list[float] | None = None

    def usual_wait(self) -> float:
        """Days between recent bars; 0 until there are a few."""
        recent = list(islice(reversed(self.times), 10))
        return median(later - earlier for later, earlier in pairwise(recent)) if len(recent) > 4 else 0.0

    def accept(self, bar: list[float], is_history: bool = False) -> list[NewBar]:
        """The bars that the engine should take, now that the feed has delivered this one."""
        time, aside, self._aside = bar[TIME], self._aside, None
        if self.overlap is not None and (stored := self.overlap.counterpart(bar)) is not None:
            return self._ignore(bar, is_last=stored == self.times[-1])
        if not self.times or (time > self.times[-1] and not self._leaps_ahead(time)):
            return [self._take(bar, self._follows_gap(bar))]
        if not self._live or (time <= self.times[-1] and (is_history or self._is_old(bar))):
            return self._ignore(bar, is_last=time == self.times[-1])
        if aside is not None and self._moves_clock(aside[TIME], time):
            last, moved = from_day_number(self.times[-1]), from_day_number(aside[TIME])
            logger.warning(
                "The clock of %s went from %s to %s. The gate follows it.", self._name, last, moved
            )
            self.set_aside, self.ignored, self.doubted = self.set_aside - 1, self.ignored - 1, 0
            return [self._take(aside, self.overlap is not None, "late"), self._take(bar, False)]
        self._aside, self.set_aside, self.doubted = bar, self.set_aside + 1, max(self.doubted, 1)
        return self._ignore(bar, is_last=False)

    def has(self, bar: list[float]) -> bool:
        return self._closes.get(bar[TIME]) == bar[CLOSE]

    def revise(self, bar: list[float]) -> bool:
        """Note the last bar's finished values, and say whether these were they."""
        if is_last := bool(self.times) and bar[TIME] == self.times[-1]:
            self._closes[bar[TIME]] = bar[CLOSE]
        return is_last

    def _follows_gap(self, bar: list[float]) -> bool:
        rescaled = self.overlap is not None and self.overlap.end(bar)
        return rescaled or bool(self.doubted and self.times and spans_gap(self.times, bar[TIME]))

    def _leaps_ahead(self, time: float) -> bool:
        last = self.times[-1]
        if not self._live or time - last < _ZONES:
            return False
        return last <= day_number_now() + _ZONES < time and time - last > _LEAP * self.usual_wait() > 0

    def _is_old(self, bar: list[float]) -> bool:
        """Whether an earlier stamp means a bar sent again, and not a clock that is or was wrong."""
        time = bar[TIME]
        if self.overlap is None:
            return self.has(bar)
        return not (self._is_present(time) or (len(self.times) > 1 and self.times[-2] < time))

    def _is_present(self, time: float) -> bool:
        """Whether a stamp is about now, while the last one taken lies in the future."""
        now = day_number_now()
        return self.times[-1] > now + _ZONES > time > now - _ZONES

    def _moves_clock(self, first: float, second: float) -> bool:
        # Bars from before all that is known cannot be told from history that is sent again.
        return first < second and (first >= self.times[0] or self._is_present(first))

    def _take(self, bar: list[float], after_gap: bool, veto: str = "") -> NewBar:
        self.doubted, self._in_a_row, self.overlap = max(self.doubted - 1, 0), 0, None
        self.taken += 1
        self._append(bar[TIME], bar[CLOSE])
        return NewBar(bar, after_gap, veto)

    def _append(self, time: float, close: float) -> None:
        times = self.times
        while times and times[-1] >= time:
            del self._closes[times.pop()]
        if len(times) == TIMES_KEPT:
            del self._closes[times.popleft()]
        times.append(time)
        self._closes[time] = close

    def _ignore(self, bar: list[float], is_last: bool) -> list[NewBar]:
        self.ignored += 1
        self._in_a_row += 1
        if is_last:
            self.doubted = 0  # The feed has the last known bar, so its next is the next.
        leapt = self._aside is not None and bar[TIME] > self.times[-1]
        if leapt or (self.taken and self._in_a_row == _REPEATS_REPORTED):
            last, this = map(from_day_number, (self.times[-1], bar[TIME]))
            logger.warning("Ignoring bars of %s such as %s, since its last was %s.", self._name, this, last)
        return []
