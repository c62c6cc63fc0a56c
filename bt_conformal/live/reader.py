"""Reading a journal, from any process, while it is written."""

import json
import os
import sqlite3
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bt_conformal.alarms.alarms import Alarm
from bt_conformal.engine.log import FIELDS, decision_frame
from bt_conformal.features.bars import CLOSE, OPEN
from bt_conformal.live.feed_views import FeedView, view_feed
from bt_conformal.live.files import reading
from bt_conformal.live.gaps import TIMES_KEPT
from bt_conformal.live.heartbeat import last_failed_write
from bt_conformal.live.schema import read_meta
from bt_conformal.live.totals import Total, entry_totals
from bt_conformal.live.trade_rows import forgone_profit, read_trades
from bt_conformal.prices.clock import from_day_number

_ALARMS_SHOWN = 100


@dataclass(frozen=True)
class JournalView:
    """The end of a journal, at one moment.

    Attributes
    ----------
    settings
        The gate's settings and the feeds' names, as plain values.
    status
        ``mode``, ``halt_on_alarm``, ``ready`` and ``failure``.
    decisions, alarms
        The latest ones, oldest first.
    bars, last_bar
        How many bars it holds over all feeds, and the last one's own time.
    feeds
        Those that the gate reads.
    totals
        By reason, the entries proposed since the gate was ready.
    forgone
        How many trades were skipped or shrunk since then and have closed, and the profit that was not taken;
        ``None`` if no trade is stored.
    mismatch
        What the broker's positions and the journal's disagree on, if anything.
    read_at, written_at, write_failed_at
        Unix times: of this reading, of the last write or heartbeat, and of a write that has failed since.
    ended
        Whether the last run stopped in good order.
    """

    settings: dict[str, Any]
    status: dict[str, Any]
    decisions: pd.DataFrame
    alarms: list[Alarm]
    bars: int
    last_bar: datetime | None
    feeds: list[FeedView]
    totals: dict[str, Total]
    open_trades: list[dict[str, Any]]
    forgone: tuple[int, float] | None
    mismatch: str
    read_at: float
    written_at: float
    write_failed_at: float | None
    ended: bool

    @property
    def streams(self) -> list[dict[str, Any]]:
        """Each one's ``feed``, raised ``alarms`` and ``rule`` status."""
        return self.status["lanes"]


def read_journal(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Every decision in a journal, over all its runs, as :func:`decisions` gives them."""
    with reading(path) as database:
        return _decisions(database, read_meta(database), after=0)


def view_journal(path: str | os.PathLike[str], rows: int) -> JournalView:
    """The last ``rows`` decisions and the state; the earlier bars and decisions are not read."""
    with reading(path) as database:
        meta = read_meta(database)
        (last,) = database.execute("SELECT coalesce(max(serial), 0) FROM decisions").fetchone()
        last_bar = database.execute("SELECT id, time FROM bars ORDER BY id DESC").fetchone()
        now, names = time.time(), meta["identity"]["feeds"]
        meta.setdefault("written_at", 0.0)
        feeds = [view_feed(database, meta, feed, now) for feed in range(len(names))]
        gated = set(meta["identity"].get("gated", names))
        query = "SELECT kind, state, message, time, feed FROM alarms ORDER BY id DESC LIMIT ?"
        alarms = [
            Alarm(kind, state, message, datetime.fromisoformat(when), feed)
            for kind, state, message, when, feed in database.execute(query, [_ALARMS_SHOWN])
        ]
        return JournalView(
            settings=meta["identity"],
            status=meta["status"],
            decisions=_decisions(database, meta, after=last - rows),
            alarms=alarms[::-1],
            bars=last_bar[0] if last_bar else 0,
            last_bar=from_day_number(last_bar[1]) if last_bar else None,
            feeds=[feed for feed in feeds if feed.name in gated or feed.last_bar is not None],
            totals=entry_totals(database),
            open_trades=read_trades(database, only_open=True),
            forgone=forgone_profit(database),
            mismatch=meta.get("kept:mismatch", ""),
            read_at=now,
            written_at=meta["written_at"],
            write_failed_at=last_failed_write(Path(path)),
            ended=meta.get("ended", True),
        )


def recent_bars(database: sqlite3.Connection, feed: int) -> list[tuple[float, float, float]]:
    """The time, open and close of a feed's last bars."""
    query = "SELECT time, lines FROM bars WHERE feed = ? ORDER BY id DESC LIMIT ?"
    rows = ((day, json.loads(lines)) for day, lines in database.execute(query, [feed, TIMES_KEPT]))
    return [(day, lines[OPEN - 1], lines[CLOSE - 1]) for day, lines in rows][::-1]


def _decisions(database: sqlite3.Connection, meta: dict[str, Any], after: int) -> pd.DataFrame:
    record = np.dtype(list({**FIELDS, "reason": "O"}.items()))
    rows = database.execute(f"SELECT {', '.join(FIELDS)} FROM decisions WHERE serial > ?", [after])
    records = np.fromiter(rows, record)
    return decision_frame(records, meta["identity"]["feeds"], records["reason"])
