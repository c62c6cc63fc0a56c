"""Recording the engine's inputs, and replaying them to bring a new engine to where a journal left off."""

import json
import sqlite3
from collections.abc import Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from bt_conformal.engine.decision import Arrival, Proposal
from bt_conformal.engine.engine import Engine
from bt_conformal.live.schema import last_inputs, read_checkpoint
from bt_conformal.outcomes.costs import Costs
from bt_conformal.state import StateError, load

# Raise this when the engine's state changes. A checkpoint is only a cache: one with another layout is
# ignored, and the journal's bars are replayed from the first.
CHECKPOINT_LAYOUT = 7
CHECKPOINT_STEPS = 500
_BULK_STEPS = 20_000


class InputLog:
    """The engine's inputs that are not yet written: bars, and the events between them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.step: int = (database.execute("SELECT step FROM bars ORDER BY id DESC").fetchone() or [0])[0]
        self.bars: list[tuple[Any, ...]] = []
        self._events: list[tuple[int, str, str]] = []
        self._terms: dict[int, tuple[float, ...]] = {}  # Each feed's costs and exposure, as last written.

    @property
    def unwritten(self) -> bool:
        return bool(self.bars or self._events)

    def record_step(self, arrivals: Sequence[Arrival], bars: Sequence[list[float]]) -> None:
        """Note the engine's next step, with the lines of each of its bars."""
        self.step += 1
        for (feed, costs, veto, after_gap, exposure), lines in zip(arrivals, bars, strict=True):
            terms = (*costs, exposure)
            changed = None if self._terms.get(feed) == terms else json.dumps(terms)
            self._terms[feed] = terms
            self.bars.append((self.step, feed, lines[0], json.dumps(lines[1:]), veto, after_gap, changed))

    def record(self, kind: str, data: Any) -> None:
        """Note ``"entries"`` that were judged, or a trade's ``"close"`` or ``"drop"``."""
        self._events.append((self.step, kind, json.dumps(data, default=float)))

    def write(self, database: sqlite3.Connection) -> None:
        database.executemany("INSERT INTO bars VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", self.bars)
        if self._events:
            database.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?)", self._events)

    def clear(self) -> None:
        """Forget what was written, once it is committed."""
        self.bars.clear()
        self._events.clear()


def recover(database: sqlite3.Connection, engine: Engine, mode: str, halts: bool) -> bool:
    """Restore the checkpoint, then replay the later bars and events in the mode they were written in.

    Returns whether the checkpoint was whole, with nothing to replay.
    """
    last_bar, last_event, state = read_checkpoint(database, CHECKPOINT_LAYOUT)
    if state is not None:
        try:
            load(engine, json.loads(state))
        except StateError:  # A rule of the user's, say, now keeps other state.
            engine.reset()
            last_bar, last_event, state = 0, 0, None
    _set_mode(engine, mode, halts, replaying=True)
    _replay(database, engine, last_bar, last_event)
    _set_mode(engine, engine.gate.mode, engine.gate.halt_on_alarm, replaying=False)
    engine.picks = []
    return state is not None and (last_bar, last_event) == last_inputs(database)


def _set_mode(engine: Engine, mode: str, halts: bool, replaying: bool) -> None:
    engine.mode, engine.policy.halts, engine.log.replaying = mode, halts, replaying


def _replay(database: sqlite3.Connection, engine: Engine, last_bar: int, last_event: int) -> None:
    events = database.execute("SELECT step, kind, data FROM events WHERE id > ?", [last_event])
    event = events.fetchone()

    def apply_before(step: float) -> None:
        nonlocal event
        while event is not None and event[0] < step:
            _apply(engine, event[1], json.loads(event[2]))
            event = events.fetchone()

    query = "SELECT step, feed, time, lines, closed, after_gap, costs FROM bars WHERE id > ?"
    steps = (list(bars) for _, bars in groupby(database.execute(query, [last_bar]), itemgetter(0)))
    while batch := list(islice(steps, _BULK_STEPS)):
        # A live run's short tail is loaded as it was the first time, which repeats it to the last bit.
        in_bulk = len(batch) > CHECKPOINT_STEPS + 1 and not engine.features.joins_feeds
        if in_bulk:
            _load(engine, [bar for bars in batch for bar in bars])
        for bars in batch:
            apply_before(bars[0][0])
            if not in_bulk:
                _load(engine, bars)
            engine.step([_arrival(engine, bar) for bar in bars])
    apply_before(float("inf"))


def _arrival(engine: Engine, bar: tuple) -> Arrival:
    _, feed, _, _, veto, after_gap, terms = bar
    if terms is None:
        return engine.arrivals[feed]._replace(veto=veto, after_gap=after_gap)
    values, count = json.loads(terms), len(Costs._fields)
    return Arrival(feed, Costs(*values[:count]), veto, after_gap, *values[count:])


def _apply(engine: Engine, kind: str, data: Any) -> None:
    if kind == "entries":
        engine.judge([Proposal(**each | {"costs": Costs(*each["costs"])}) for each in data])
    elif kind == "close":
        engine.close_trade(**data)
    elif kind == "drop":
        engine.drop_trade(**data)


def _load(engine: Engine, bars: list[tuple]) -> None:
    for feed, rows in groupby(sorted(bars, key=itemgetter(1)), itemgetter(1)):
        engine.load(feed, np.array([[row[2], *json.loads(row[3])] for row in rows]))
