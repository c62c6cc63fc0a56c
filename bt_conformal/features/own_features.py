"""Features that come from one feed's own bars, the same whether those come all at once or one by one."""

import logging
from collections.abc import Sequence
from itertools import groupby
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from bt_conformal.errors import JournalError
from bt_conformal.features.bars import CLOSE, FeedSpec, Rows
from bt_conformal.features.categories import Categories
from bt_conformal.features.guard import differing
from bt_conformal.features.price_features import LOOKBACK, price_columns, price_features
from bt_conformal.features.sources import FunctionSource, IndicatorSources, LineSource, PriceSource, Source
from bt_conformal.features.spec import Feature, OtherFeed, Rank, columns_named
from bt_conformal.state import Stateful

logger = logging.getLogger("bt_conformal")
_SPARE_BARS = 256
_LONG_HISTORY = 2000
_NOTHING = np.empty((0, 0))


class Computed(NamedTuple):
    """The features of some consecutive bars."""

    values: np.ndarray
    volatility: np.ndarray
    warm: list[bool]  # Whether enough bars came before, so that a missing value is really missing.


class Stretch(Stateful):
    """Bars that features may span: all since the first, or since a restart."""

    STATE = ("history", "seen", "waiting", "withheld")

    def __init__(self, width: int, withheld: int = 0) -> None:
        self.history = Rows(np.empty((0, width)))
        self.seen = 0
        self.waiting = 0  # The last bars, whose features have not been asked for.
        self.withheld = withheld  # The first bars, which get none.
        self.sources: list[Source] = []


class OwnFeatures(Stateful):
    """Keeps as many of a feed's bars as its features need, and computes those when asked."""

    STATE = ("names", "widths", "_stretches", "_latest")

    def __init__(
        self, items: Sequence[Any], feed: FeedSpec, indicators: IndicatorSources, categories: Categories
    ) -> None:
        self.feed, self._indicators, self._categories = feed, indicators, categories
        self._items = self._grouped(items)
        self._stretches = [Stretch(len(feed.lines))]
        sources = self._stretches[0].sources = self._new_sources()
        self.built_in = list(items) == [price_features]
        self.ready_made = any(isinstance(source, LineSource) for source in sources)
        self._kept = max([LOOKBACK + 1, *(source.lookback or inf for source in sources)])
        self._warm_up = max([0, *(source.warm_up for source in sources)])
        self._functions = [source for source in sources if isinstance(source, FunctionSource)]
        stated = [source.lookback for source in self._functions]
        # No function is called before it has its lookback, so until then there are no features at all.
        self._stretches[0].withheld = self._withheld = max([1, *filter(None, stated)]) - 1
        self.names: tuple[str, ...] = ()
        self.widths: list[int] = []  # Each item's columns, once known; 0 for one that other feeds provide.
        self._latest = _NOTHING  # The last row that was computed, in the current stretch.

    def add(self, bars: np.ndarray) -> None:
        stretch = self._trimmed_stretch()
        stretch.history.append(bars)
        stretch.seen += len(bars)
        stretch.waiting += len(bars)

    def amend(self, bar: np.ndarray) -> None:
        """Replace the last bar, whose features are then due again."""
        stretch = self._stretches[-1]
        if stretch.seen:
            stretch.history = Rows(np.vstack([stretch.history.rows[:-1], bar]))
            stretch.waiting, stretch.sources, self._latest = max(stretch.waiting, 1), [], _NOTHING

    def restart(self) -> None:
        """Let no feature span the bars before and after now."""
        withheld = max(LOOKBACK, self._withheld, self.feed.indicator_period)
        self._stretches.append(Stretch(len(self.feed.lines), withheld))
        self._latest = _NOTHING

    @property
    def waiting(self) -> bool:
        """Whether `take` has bars to compute."""
        return len(self._stretches) > 1 or self._stretches[0].waiting > 0

    def take(self) -> Computed:
        """The features of every bar that was added since features were last asked for."""
        stretches = self._stretches
        if len(stretches) == 1:
            stretch = stretches[0]
            count, stretch.waiting = stretch.waiting, 0
            return self._compute(stretch, count)
        counts = [stretch.waiting for stretch in stretches]
        self._stretches, stretches[-1].waiting = stretches[-1:], 0
        parts = [self._compute(stretch, count) for stretch, count in zip(stretches, counts, strict=True)]
        values, volatility, warm = zip(*parts, strict=True)
        widened = [part if part.shape[1] else np.full((len(part), len(self.names)), nan) for part in values]
        return Computed(
            np.vstack(widened), np.concatenate(volatility), [each for part in warm for each in part]
        )

    def latest(self) -> Computed:
        """The features of the last bar alone."""
        stretch = self._stretches[-1]
        self._stretches, stretch.waiting = [stretch], 0
        return self._compute(stretch, min(stretch.seen, 1))

    def check_restored(self) -> None:
        """Code is not among a journal's settings, so its last result is compared."""
        if not self._latest.size:
            return
        stretch = self._stretches[-1]
        history = stretch.history.rows[: len(stretch.history.rows) - stretch.waiting]
        values = _joined(self._new_sources(), history, stretch.seen - stretch.waiting, 1)
        if values.shape != self._latest.shape or differing(self._latest, values, 1e-5).any():
            raise JournalError(
                "The feature set no longer gives the values in the journal, so its calibration does not "
                "apply. Restore the feature set, or start a new journal."
            )

    def before_save(self) -> None:
        """A preloaded feed's bars came all at once, so no later `add` has dropped the old ones."""
        self._trimmed_stretch()

    def _trimmed_stretch(self) -> Stretch:
        stretch = self._stretches[-1]
        needed = self._kept + stretch.waiting + 1  # The last bar may yet be amended.
        if len(stretch.history.rows) > 2 * needed + _SPARE_BARS:
            stretch.history.keep_last(int(needed))
        return stretch

    def new_part(self, name: str) -> Stateful:
        return Stretch(len(self.feed.lines))

    def _compute(self, stretch: Stretch, count: int) -> Computed:
        history, seen = stretch.history.rows, stretch.seen
        sources = stretch.sources = stretch.sources or self._new_sources()
        self._latest = _NOTHING
        if not count or seen <= stretch.withheld:
            values = np.full((count, len(self.names)), nan)
        else:
            values = _joined(sources, history, seen, count)
            if not self.widths:
                self._name_columns(sources)
            if stretch is self._stretches[-1]:
                self._latest = values if count == 1 else values[-1:].copy()
        if not count:
            return Computed(values, np.empty(0), [])
        prices = values if self.built_in and self.names else price_columns(history[:, CLOSE], count)
        volatility, before = prices[:, -1], seen - count
        if before < stretch.withheld:
            values[: stretch.withheld - before] = nan
        if seen == _LONG_HISTORY and count == 1 and any(each.needs_whole_history for each in self._functions):
            logger.warning(
                "A feature function of %s is given the whole history on every bar, which gets slower with "
                "each. If it needs only recent bars, say how many: Feature(function, lookback=...).",
                self.feed.name,
            )
        if before >= self._warm_up and before >= stretch.withheld:
            return Computed(values, volatility, [True] * count)
        early = min(max(self._warm_up - 1 - before, stretch.withheld - before, 0), count)
        return Computed(values, volatility, [False] * early + [True] * (count - early))

    def _name_columns(self, sources: list[Source]) -> None:
        self.names = tuple(name for source in sources for name in source.names)
        widths = (len(source.names) for source in sources)
        self.widths = [0 if isinstance(item, Rank | OtherFeed) else next(widths) for item in self._items]

    def _grouped(self, items: Sequence[Any]) -> list[Any]:
        """Neighbouring names become one item, so that they are read in one call."""
        lines = self.feed.lines
        expanded: list[Any] = []
        for item in items:
            expanded += columns_named(item, self.feed) if isinstance(item, str) else [item]
        grouped: list[Any] = []
        for kind, run in groupby(expanded, lambda item: (item in lines) if isinstance(item, str) else None):
            members = tuple(run)
            grouped += members if kind is None else [members]
        return grouped

    def _new_sources(self) -> list[Source]:
        return [self._source(item) for item in self._items if not isinstance(item, Rank | OtherFeed)]

    def _source(self, item: Any) -> Source:
        lines = self.feed.lines
        if isinstance(item, tuple):
            if item[0] not in lines:
                return PriceSource(item)
            has_indicators = any(name in self.feed.indicators for name in item)
            return LineSource(item, lines, self.feed.indicator_period if has_indicators else 1)
        item, lookback = (item.source, item.lookback) if isinstance(item, Feature) else (item, None)
        if item is price_features:
            return PriceSource()
        return self._indicators(item, lines, lookback) or FunctionSource(
            item, lines, lookback, self._categories
        )


def _joined(sources: list[Source], history: np.ndarray, seen: int, count: int) -> np.ndarray:
    if len(sources) == 1:
        return sources[0].compute(history, seen, count)
    parts = [source.compute(history, seen, count) for source in sources]
    return np.concatenate([np.empty((count, 0)), *parts], axis=1)
