"""One feed's bars, checked, with their features."""

from collections.abc import Callable
from itertools import pairwise
from math import nan
from operator import itemgetter

import numpy as np

from bt_conformal.features import bars as lines
from bt_conformal.features.bars import Rows
from bt_conformal.features.features import FeatureRows, Features
from bt_conformal.outcomes.sessions import GapCloser, Sessions
from bt_conformal.prices.screen import FILLER, SPLIT, PriceScreen
from bt_conformal.state import Stateful

# The columns of `Tape.market`. Market orders fill at PRICE: the open, or the close under cheat-on-close.
# FAULT is the price screen's code, which is 0 for a sound bar, and SPLITS counts the splits so far.
TIME, PRICE, HIGH, LOW, CLOSE, FAULT, SPLITS, PART, SESSION = range(9)
# The columns of `Tape.features`: the volatility, whether the model can take the row, then the features.
VOLATILITY, USABLE, VALUES = range(3)


class ScreenedFeed(Stateful):
    """The way from a feed's bars to its features, which splits, fillers and bad prices do not pass.

    A feed that is not ``modelled`` may be a spread or a rate, so the features get all of its bars.
    Only where it has volume, and so is something traded, is a jump in it taken for a split.
    """

    STATE = ("screen", "splits")

    def __init__(self, feed: int, features: Features, modelled: bool, on_close: bool) -> None:
        self.feed, self.features, self._modelled = feed, features, modelled
        self.screen = PriceScreen(needs_open=not on_close)
        self.splits: list[float] = []  # The time of the first bar after each.

    def add(self, bars: np.ndarray, shown: np.ndarray) -> list[int]:
        """Screen these new bars, give the features their ``shown`` form, and return each one's code."""
        codes = self.screen.extend(bars)
        if not any(codes):
            self.features.add(self.feed, shown)
            return codes
        kept, jumps = np.array(codes) < FILLER, np.array(codes) == SPLIT
        if not self._modelled:
            kept[:], jumps = True, jumps & (bars[:, lines.VOLUME] > 0)
        for place, (start, end) in enumerate(pairwise([0, *np.flatnonzero(jumps), len(bars)])):
            if place:
                self.features.restart(self.feed)
                self.splits.append(bars.item(start, lines.TIME))
            if kept[start:end].any():
                self.features.add(self.feed, shown[start:end][kept[start:end]])
        return codes

    def split_between(self, after: float, until: float) -> bool:
        return any(after < time <= until for time in self.splits)

    def amend(self, bar: np.ndarray, shown: np.ndarray) -> bool:
        """Replace the features' last bar by its finished values, and say whether that was done."""
        amended = self.screen.amend(bar.tolist()) or not self._modelled
        if amended:
            self.features.amend(self.feed, shown)
        return amended


class Tape(Stateful):
    """Bars go by their number in the feed. They may be loaded ahead of the clock, which ``arrived`` counts.

    Features are computed when they are first asked for, for every bar loaded by then.
    """

    STATE = ("arrived", "_market", "_first", "_features", "_first_featured", "_sessions", "_gaps")

    def __init__(
        self,
        screened: ScreenedFeed,
        on_close: bool,
        sessions: Sessions | None,
        closes_gaps: bool,
        fail: Callable[[Exception], None],
    ) -> None:
        self._screened, self._sessions, self._fail = screened, sessions, fail
        self.feed, self._source = screened.feed, screened.features
        self._gaps = GapCloser() if sessions and closes_gaps else None
        price = lines.CLOSE if on_close else lines.OPEN
        self._prices = itemgetter(lines.TIME, price, lines.HIGH, lines.LOW, lines.CLOSE)
        self._market, self._features = Rows(np.empty((0, SESSION + 1))), Rows(np.empty((0, VALUES)))
        self._first = self._first_featured = self.arrived = self.loaded = 0
        self.failed = False  # The user's features raised, the last time that they were computed.

    def after_load(self) -> None:
        self.loaded = self._first + len(self._market.rows)

    def load(self, bars: np.ndarray) -> None:
        """Take new bars. A filler, or one without a usable price, is kept out of every feature."""
        screened, sessions, gaps = self._screened, self._sessions, self._gaps
        if len(bars) == 1:  # On one bar, lists are several times as fast as numpy.
            prices = self._prices(bars.tolist()[0])
            part, session = sessions.place(prices[TIME]) if sessions else (0, 0)
            (fault,) = screened.add(bars, gaps.chained(bars, (session,)) if gaps else bars)
            self._market.append_one((*prices, fault, len(screened.splits), part, session))
        else:
            market = np.zeros((len(bars), SESSION + 1))
            market[:, :FAULT] = np.transpose(self._prices(bars.T))
            if sessions:
                market[:, PART:] = sessions.places(market[:, TIME])
            market[:, FAULT] = screened.add(bars, gaps.chained(bars, market[:, SESSION]) if gaps else bars)
            jumps = market[:, FAULT] == SPLIT
            market[:, SPLITS] = len(screened.splits) - jumps.sum() + jumps.cumsum()
            self._market.append(market)
        self.loaded += len(bars)

    def amend(self, bar: np.ndarray) -> bool:
        """Replace the last bar by its finished values, if those have a usable price, and say whether so."""
        last, screened = self._market.rows[-1], self._screened
        shown = self._gaps.chained(bar[np.newaxis], last[SESSION:]) if self._gaps else bar[np.newaxis]
        if last[FAULT] >= FILLER:  # The features never saw it.
            last[FAULT], last[SPLITS] = screened.add(bar[np.newaxis], shown)[0], len(screened.splits)
        elif not screened.amend(bar, shown[0]):
            return False
        last[:FAULT] = self._prices(bar)
        if self._first_featured + len(self._features.rows) == self.loaded:
            self._features = Rows(self._features.rows[:-1].copy())
        return True

    def market(self, start: int, end: int) -> np.ndarray:
        return self._market.rows[start - self._first : end - self._first]

    def latest(self, column: int) -> float:
        """A value of the bar that arrived last; NaN before the first."""
        return self._market.rows.item(self.arrived - 1 - self._first, column) if self.arrived else nan

    def features(self, start: int, end: int) -> np.ndarray:
        """Bars are asked about in order. Those that were passed over need never be computed."""
        known = self._first_featured + len(self._features.rows)
        if end > known:
            alone = known < start == self.loaded - 1
            begin = start if alone else max(known, self._first)
            if begin > known:
                self._features, self._first_featured = Rows(self._features.rows[:0]), begin
            self._compute(begin, self._source.latest if alone else self._source.take)
        return self._features.rows[start - self._first_featured : end - self._first_featured]

    def forget(self, before: int) -> None:
        """Drop the bars before this one."""
        if before > self._first:
            self._market.keep_last(self.loaded - before)
            self._first = before
        if (extra := min(before - self._first_featured, len(self._features.rows))) > 0:
            self._features.keep_last(len(self._features.rows) - extra)
            self._first_featured += extra

    def _compute(self, start: int, ask: Callable[[int], FeatureRows]) -> None:
        faults = self._market.rows[start - self._first :, FAULT].tolist()
        faulty = any(faults)
        count = sum(fault < FILLER for fault in faults) if faulty else len(faults)
        computed, self.failed = None, False
        try:
            computed = ask(self.feed) if count else None
        except Exception as error:
            self._fail(error)
            self.failed = True
        width = VALUES + len(self._source.names(self.feed))
        if (new := width - self._features.rows.shape[1]) > 0:  # The features' names are known at last.
            earlier = self._features.rows
            self._features = Rows(np.hstack([earlier, np.full((len(earlier), new), nan)]))
        if computed is not None and len(faults) == 1 and not faulty:
            values, volatility, usable = computed
            self._features.append_one((volatility.item(-1), usable[-1], *values[-1].tolist()))
            return
        rows, codes = np.full((len(faults), width), nan), np.array(faults)
        if computed is not None:
            given = np.column_stack([computed.volatility, computed.usable, computed.values])
            rows[codes < FILLER] = given[-count:]
        rows[:, USABLE] = (rows[:, USABLE] > 0) & (codes == 0)
        self._features.append(rows)
