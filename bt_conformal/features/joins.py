"""Features that a feed gets from others: another feed's own, and its rank among all."""

from collections.abc import Callable, Iterator, Sequence
from math import nan
from typing import Any

import numpy as np
from scipy.stats import rankdata

from bt_conformal.errors import SettingError
from bt_conformal.features.bars import TIME, FeedSpec, Rows
from bt_conformal.features.finished import BarClock, Periods, last_finished
from bt_conformal.features.own_features import Computed, OwnFeatures
from bt_conformal.features.spec import OtherFeed, Rank
from bt_conformal.state import Stateful

_STALE = 6  # Bar lengths without a bar, after which a feed is no longer ranked.
_LATE_BARS = 256  # How far behind a live feed may be, and still find the others' values of its time.
Columns = tuple[tuple[str, ...], np.ndarray, np.ndarray]  # Names, values, and whether each row is warm.


class Published(Stateful):
    """One feed's recent features, for other feeds to look up by time."""

    STATE = ("features", "_values")

    def __init__(self, features: OwnFeatures, clock: BarClock) -> None:
        self.features, self._clock = features, clock
        self._values = Rows(np.empty((0, 1)))  # For each of the clock's bars: whether warm, then features.

    def as_of(self, bars: Periods, fresh_only: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The features of the last bar that had finished by each of ``bars``, and whether it was warm."""
        self._catch_up()
        own = self._clock.periods()
        places = last_finished(own, bars)
        found = places >= 0
        if fresh_only and found.any():
            found &= bars.stamps - own.stamps[places] <= _STALE * own.lengths[places]
        rows = np.full((len(places), self._values.rows.shape[1]), nan)
        rows[found] = self._values.rows[places[found] - len(own.stamps)]
        return rows[:, 1:], rows[:, 0] == 1

    def amend(self, bar: np.ndarray) -> None:
        if not self.features.waiting:
            self._values = Rows(self._values.rows[:-1])
        self.features.amend(bar)

    def before_save(self) -> None:
        self._values.keep_last(len(self._clock.periods().stamps))

    def _catch_up(self) -> None:
        if not self.features.waiting:
            return
        kept = len(self._clock.periods().stamps)
        earlier = self._values.rows
        try:
            values, _, warm = self.features.take()
        except Exception:
            # Those bars are spent, and earlier values no longer line up with the clock's.
            self._values = Rows(np.full((kept, earlier.shape[1]), nan))
            raise
        if earlier.shape[1] <= values.shape[1]:
            self._values = Rows(np.hstack([earlier, np.full((len(earlier), values.shape[1]), nan)]))
        self._values.append(np.column_stack([warm, values]))
        if len(self._values.rows) > 2 * kept:
            self._values.keep_last(kept)


class Joins(Stateful):
    """Adds the columns of each `OtherFeed` and `Rank` to a gated feed's own, in the order given."""

    STATE = ("_clocks", "_published", "_unasked")

    def __init__(
        self,
        items: Sequence[OtherFeed | Rank],
        feeds: Sequence[FeedSpec],
        gated: dict[int, OwnFeatures],
        features_of: Callable[[Sequence[Any], int], OwnFeatures],
    ) -> None:
        self._items, self._gated = items, gated
        read = [_feeds_read(item, feeds, list(gated)) for item in items]
        self._clocks = {
            feed: BarClock(feeds[feed].delivers_finished) for feed in sorted(set(gated).union(*read))
        }
        self._published = [
            {feed: Published(features_of(item.features, feed), self._clocks[feed]) for feed in its_feeds}
            for item, its_feeds in zip(items, read, strict=True)
        ]
        self._unasked = dict.fromkeys(gated, 0)  # Each gated feed's last bars, which it may still ask about.
        self._ranked: dict[int, tuple[np.ndarray, dict[int, np.ndarray], dict[int, np.ndarray]]] = {}

    def add(self, feed: int, bars: np.ndarray) -> None:
        clock = self._clocks.get(feed)
        if clock is None:
            return
        if clock.crowded:
            self._forget_old(clock)
        clock.add(bars[:, TIME])
        self._ranked.clear()
        if feed in self._unasked:
            self._unasked[feed] += len(bars)
        for features in self.features(feed):
            features.add(bars)

    def before_save(self) -> None:
        for clock in self._clocks.values():
            self._forget_old(clock)

    def _forget_old(self, clock: BarClock) -> None:
        oldest = min(self._clocks[each].stamp(max(count, 1)) for each, count in self._unasked.items())
        clock.forget_before(oldest, _LATE_BARS)

    def amend(self, feed: int, bar: np.ndarray) -> None:
        self._ranked.clear()
        if feed in self._unasked:
            self._unasked[feed] = max(self._unasked[feed], 1)
        for published in self._published:
            if feed in published:
                published[feed].amend(bar)

    def restart(self, feed: int) -> None:
        for features in self.features(feed):
            features.restart()

    def features(self, feed: int | None = None) -> Iterator[OwnFeatures]:
        """All that are computed for others to read; or those of one feed."""
        for published in self._published:
            if feed is None:
                yield from (each.features for each in published.values())
            elif feed in published:
                yield published[feed].features

    def plain_names(self) -> dict[str, str]:
        """What the columns of other feeds are called on their own feed."""
        return {f"{own.feed.name}_{name}": name for own in self.features() for name in own.names}

    def joined(self, feed: int, own: Computed, latest: bool) -> Columns:
        """All of the feed's columns for its last bars; no names until every one is known."""
        bars = self._clocks[feed].periods(len(own.values))
        try:
            parts = [self._columns(place, feed, bars, latest) for place in range(len(self._items))]
        finally:
            self._unasked[feed] = 0
        warm = np.logical_and.reduce([np.array(own.warm, dtype=bool), *(part[2] for part in parts)])
        features = self._gated[feed]
        if not features.widths or not all(part[0] for part in parts):
            return (), own.values, warm
        names: list[str] = []
        columns, joined, start = [], iter(parts), 0
        for width in features.widths:
            end = start + width
            part = (features.names[start:end], own.values[:, start:end]) if width else next(joined)
            names += part[0]
            columns.append(part[1])
            start = end
        return tuple(names), np.concatenate(columns, axis=1), warm

    def _columns(self, place: int, feed: int, bars: Periods, latest: bool) -> Columns:
        item, published = self._items[place], self._published[place]
        if isinstance(item, OtherFeed):
            (other,) = published.values()
            values, warm = other.as_of(bars)
            return tuple(f"{item.name}_{name}" for name in other.features.names), values, warm
        if place not in self._ranked or not np.isin(bars.stamps, self._ranked[place][0]).all():
            # Ranking once for every feed that is about to ask keeps the work linear in the feeds.
            unasked = {} if latest else self._unasked
            waiting = [self._clocks[each].periods(count).stamps for each, count in unasked.items()]
            stamps = np.unique(np.concatenate([bars.stamps, *waiting]))
            self._ranked[place] = _ranks(
                published, _moments(stamps, [self._clocks[each] for each in published])
            )
        stamps, ranks, were_warm = self._ranked[place]
        at = np.searchsorted(stamps, bars.stamps)
        return (
            tuple(f"rank_{name}" for name in published[feed].features.names),
            ranks[feed][at],
            were_warm[feed][at],
        )


def _feeds_read(item: OtherFeed | Rank, feeds: Sequence[FeedSpec], gated: list[int]) -> list[int]:
    names = [feed.name for feed in feeds]
    if isinstance(item, Rank):
        if len(gated) < 2:
            raise SettingError("Rank compares the gated feeds with each other, and there is only one.")
        return gated
    if item.name not in names:
        raise SettingError(
            f"features reads a feed named {item.name!r}, but the feeds are {', '.join(names)}. "
            "Name it when you add it: cerebro.adddata(data, name=...)."
        )
    return [names.index(item.name)]


def _moments(stamps: np.ndarray, clocks: list[BarClock]) -> Periods:
    """For each stamp, the shortest of the bars that have it, whichever feed asks."""
    table = np.concatenate([clock.between(stamps[0], stamps[-1]) for clock in clocks]).T
    table = table[:, np.isin(table[0], stamps)]
    table = table[:, np.lexsort((table[1], table[0]))]
    return Periods(*table[:, np.diff(table[0], prepend=0) > 0])


def _ranks(
    published: dict[int, Published], moments: Periods
) -> tuple[np.ndarray, dict[int, np.ndarray], dict[int, np.ndarray]]:
    """The moments' stamps, and by feed its ranks at each and whether its features were warm."""
    values, warm = zip(*(each.as_of(moments, fresh_only=True) for each in published.values()), strict=True)
    panel = np.full((len(values), len(moments.stamps), max(part.shape[1] for part in values)), nan)
    for place, part in enumerate(values):
        panel[place, :, : part.shape[1]] = part
    known = np.isfinite(panel)
    others = np.where(known, known.sum(axis=0) - 1.0, nan)
    with np.errstate(invalid="ignore"):
        ranks = (rankdata(np.where(known, panel, np.inf), axis=0) - 1) / others
    return moments.stamps, dict(zip(published, ranks, strict=True)), dict(zip(published, warm, strict=True))
