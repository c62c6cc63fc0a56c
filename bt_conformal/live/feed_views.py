"""What a journal says of each feed's latest bar."""

import sqlite3
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from bt_conformal.live.gaps import TIMES_KEPT, due_wait
from bt_conformal.prices.clock import from_day_number

_DAY = 86_400
_GRACE_SECONDS = 60
# Bars that may be missed in a row before a feed is silent: few trades in a minute, or a holiday.
_SHORT_BARS_MISSED, _LONG_BARS_MISSED = 10, 3


class FeedView(NamedTuple):
    """One feed. Times of writing are Unix times.

    Attributes
    ----------
    veto
        The reason why nothing could pass on its last bar, if any.
    behind
        Seconds by which that bar's time is earlier than that of the journal's last bar.
    patience
        Seconds after that bar within which another should come; ``None`` until it has had two.
    """

    name: str
    last_bar: datetime | None = None
    written_at: float | None = None
    veto: str = ""
    behind: float = 0.0
    patience: float | None = None


def view_feed(database: sqlite3.Connection, meta: dict[str, Any], feed: int, now: float) -> FeedView:
    name = meta["identity"]["feeds"][feed]
    query = "SELECT time, closed FROM bars WHERE feed = ? ORDER BY id DESC LIMIT ?"
    recent = database.execute(query, [feed, 20]).fetchall()
    if not recent:
        return FeedView(name)
    (time, veto), (newest,) = (
        recent[0],
        database.execute("SELECT time FROM bars ORDER BY id DESC").fetchone(),
    )
    written_at = min(meta.get(f"bar_written_at:{feed}", now), meta["written_at"])
    behind, patience = _DAY * max(newest - time, 0), _patience(recent, allow_closures=False)
    # Only a feed that looks late is worth reading a week of.
    if patience is not None and max(behind, now - written_at) > patience:
        patience = _patience(database.execute(query, [feed, TIMES_KEPT]).fetchall(), allow_closures=True)
    return FeedView(name, from_day_number(time), written_at, veto, behind, patience)


def _patience(bars: list[tuple[float, str]], allow_closures: bool) -> float | None:
    times = np.unique([time for time, _ in bars])
    if len(times) < 2:
        return None
    due, usual = due_wait(times.tolist()) if allow_closures else [float(np.median(np.diff(times)))] * 2
    missed = _LONG_BARS_MISSED if usual > 1 / 25 else _SHORT_BARS_MISSED
    return round(_DAY * (due + missed * usual)) + _GRACE_SECONDS
