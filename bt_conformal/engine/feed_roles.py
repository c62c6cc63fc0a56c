"""Which feeds a gate judges, and which of those it models."""

from collections.abc import Sequence

from bt_conformal.engine.gate import Gate
from bt_conformal.errors import SettingError
from bt_conformal.features.bars import FeedSpec
from bt_conformal.features.spec import lines_needed


def select_feeds(gate: Gate, feeds: Sequence[FeedSpec], model_trades: bool) -> list[FeedSpec]:
    """Apply ``gate.feeds`` and ``gate.features`` to feeds that list all their lines."""
    names = [feed.name for feed in feeds]
    for name in gate.feeds or ():
        if name not in names:
            raise SettingError(
                f"feeds names {name!r}, but the feeds are {', '.join(names)}. "
                "A feed gets its name from cerebro.adddata(feed, name=...)."
            )
    selected = [_select(gate, feed, model_trades) for feed in feeds]
    if selected and not any(feed.modelled for feed in selected):
        raise SettingError(next(feed.lacks for feed in selected if feed.lacks))
    return selected


def _select(gate: Gate, feed: FeedSpec, model_trades: bool) -> FeedSpec:
    gated = not (model_trades and feed.copy) if gate.feeds is None else feed.name in gate.feeds
    if not gated:
        return feed._replace(lines=lines_needed(gate.inputs, feed, gated=False), gated=False)
    if feed.copy and gate.feeds is None and gate.pool and gate.outcome == "horizon":
        lacks = f"Feed {feed.name!r} is a resampled copy, which a pool leaves out unless feeds= names it."
        return feed._replace(lines=lines_needed(gate.inputs, feed, gated=False), lacks=lacks)
    try:
        return feed._replace(lines=lines_needed(gate.inputs, feed))
    except SettingError as error:
        if gate.feeds is not None:
            raise
        return feed._replace(lines=lines_needed(gate.inputs, feed, gated=False), lacks=str(error))
