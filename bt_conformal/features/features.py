"""The features of all of a run's feeds."""

from collections.abc import Sequence
from math import isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from bt_conformal.errors import SettingError
from bt_conformal.features.bars import FeedSpec
from bt_conformal.features.categories import Categories
from bt_conformal.features.joins import Joins
from bt_conformal.features.own_features import Computed, OwnFeatures
from bt_conformal.features.sources import IndicatorSources, no_indicators
from bt_conformal.features.spec import OtherFeed, Rank, feature_items
from bt_conformal.state import Stateful


class FeatureRows(NamedTuple):
    """The features of some consecutive bars of a feed."""

    values: np.ndarray  # It has no columns until their names are known.
    volatility: np.ndarray
    usable: list[bool]  # Whether the model can be given the row.


class Features(Stateful):
    """Takes bars as they come, and computes features for many bars at once, for each, or for a few only.

    Feeds go by their place in ``feeds``. Add every feed's bars of a moment before asking about any.

    Parameters
    ----------
    allow_missing
        The model takes missing values, so a row that has some is usable once its features have warmed up.
    indicators
        Makes a source of a backtrader indicator.
    """

    STATE = ("categories", "_own", "_joins", "_names", "_missing")

    def __init__(
        self,
        features: Any,
        feeds: Sequence[FeedSpec],
        allow_missing: bool = False,
        indicators: IndicatorSources = no_indicators,
    ) -> None:
        self.categories = Categories()
        self._allow_missing = allow_missing

        def of_feed(items: Sequence[Any], feed: int) -> OwnFeatures:
            return OwnFeatures(items, feeds[feed], indicators, self.categories)

        items = feature_items(features)
        self._own = {place: of_feed(items, place) for place, feed in enumerate(feeds) if feed.modelled}
        joined = [item for item in items if isinstance(item, Rank | OtherFeed)]
        self._joins = Joins(joined, feeds, self._own, of_feed) if joined else None
        self.joins_feeds = bool(joined)
        self.built_in = all(own.built_in for own in self._own.values())
        # Whether a column comes with the bars, so that a restart cannot compute it afresh.
        self.ready_made = any(own.ready_made for own in self._own.values())
        self._names: dict[int, tuple[str, ...]] = {}
        # By feed, the rows that lacked each column, any; then all rows.
        self._missing: dict[int, list[int]] = {}

    def reads(self, feed: int) -> bool:
        """Whether the feed's bars are needed."""
        return feed in self._own or (self._joins is not None and any(self._joins.features(feed)))

    def add(self, feed: int, bars: np.ndarray) -> None:
        """Take a feed's next bars. Nothing is computed until it is asked for."""
        if feed in self._own:
            self._own[feed].add(bars)
        if self._joins is not None:
            self._joins.add(feed, bars)

    def amend(self, feed: int, bar: np.ndarray) -> None:
        """Replace a feed's last bar by its finished values. The next `take` gives its row again."""
        if feed in self._own:
            self._own[feed].amend(bar)
        if self._joins is not None:
            self._joins.amend(feed, bar)

    def restart(self, feed: int) -> None:
        """Let no feature span the feed's bars before and after now."""
        if feed in self._own:
            self._own[feed].restart()
        if self._joins is not None:
            self._joins.restart(feed)

    def take(self, feed: int) -> FeatureRows:
        """The features of every bar that was added since the feed was last asked about."""
        return self._rows(feed, self._own[feed].take(), latest=False)

    def latest(self, feed: int) -> FeatureRows:
        """The features of the feed's last bar alone."""
        return self._rows(feed, self._own[feed].latest(), latest=True)

    def names(self, feed: int) -> tuple[str, ...]:
        """Empty until the feed has had enough bars to tell."""
        return self._names.get(feed, ())

    def labels(self, feed: int) -> dict[str, dict[float, Any]]:
        """The labels of each category column by their codes, which later bars may add to."""
        known = self.categories.labels
        aliases = {} if self._joins is None else self._joins.plain_names()
        plain = {name: aliases.get(name, name) for name in self.names(feed)}
        return {name: known[source] for name, source in plain.items() if source in known}

    def why_unusable(self, feed: int) -> str:
        """Which features kept the feed's bars from the model; empty if few bars were lost."""
        if not self.names(feed):
            return "no bar had a usable price and enough history for the features"
        *lacking, lost, rows = self._missing.get(feed, [0, 0])
        if 2 * lost <= rows:
            return ""
        worst = [
            repr(name) for name, count in zip(self.names(feed), lacking, strict=True) if 4 * count > lost
        ]
        if lost == rows and max(lacking) == rows:
            return f"feature {', '.join(worst)} had no values"
        remedy = "" if self._allow_missing else " (fill it, or use a model that takes missing values)"
        return f"feature {', '.join(worst or ['values'])} was missing on {lost / rows:.0%} of bars{remedy}"

    def check_restored(self) -> None:
        """Refuse state that was saved with other feature code."""
        for own in [*self._own.values(), *(self._joins.features() if self._joins else ())]:
            own.check_restored()

    def _rows(self, feed: int, computed: Computed, latest: bool) -> FeatureRows:
        names, values, warm = self._own[feed].names, computed.values, computed.warm
        if not len(values):
            return FeatureRows(np.empty((0, len(self.names(feed)))), computed.volatility, [])
        if self._joins is not None:
            names, values, all_warm = self._joins.joined(feed, computed, latest)
            warm = all_warm.tolist()
        if feed not in self._names:
            if not names:
                return FeatureRows(values[:, :0], computed.volatility, [False] * len(values))
            self._names[feed], self._missing[feed] = _distinct(names), [0] * (len(names) + 2)
        missing = self._missing[feed]
        missing[-1] += len(values)
        # On one bar, a list is several times as fast as numpy.
        if len(values) == 1 and isfinite(sum(values.tolist()[0])):
            return FeatureRows(values, computed.volatility, [True])
        absent = ~np.isfinite(values)
        usable = ~absent.any(axis=1)
        if self._allow_missing:
            values, usable = np.where(absent, nan, values), usable | np.array(warm, dtype=bool)
        missing[:-1] = np.add(missing[:-1], [*absent[~usable].sum(axis=0), (~usable).sum()]).tolist()
        return FeatureRows(values, computed.volatility, usable.tolist())


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if names.count(name) > 1:
            raise SettingError(f"Two features are named {name!r}; rename or drop one.")
    return names
