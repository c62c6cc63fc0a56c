"""From what a feed delivers to the bars that the engine takes, for a run that is live or has a journal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bt_conformal.engine.engine import Engine
from bt_conformal.features.bars import TIME
from bt_conformal.live.journal import Journal
from bt_conformal.plugin.feeds.bar_size import BarSizeCheck, declared_length
from bt_conformal.plugin.feeds.continuity import Overlap, StoredBar
from bt_conformal.plugin.feeds.forming import FormingBars
from bt_conformal.plugin.feeds.freshness import Freshness
from bt_conformal.plugin.feeds.timeline import NewBar, Timeline
from bt_conformal.plugin.internals.feeds import begins_with_history, chain_members, is_chained_history, origin


class RunKind(NamedTuple):
    streams: bool  # Bars come one at a time from a live source.
    real_orders: bool
    warming: bool  # Every bar is backfill.


class Intake:
    """Keeps unfinished and repeated bars from the engine, and marks those on which nothing may pass.

    Attributes
    ----------
    refusal
        Why no entry can be judged, while the feed is on a bar that the engine does not have.
    cut_short
        The feed has ended, and what it still delivers is half a bar.
    """

    def __init__(self, data: Any, index: int, engine: Engine, journal: Journal | None, kind: RunKind) -> None:
        name, self._data, self._origin, self._kind = engine.feeds[index].name, data, origin(data), kind
        self._index, self._engine, self._journal = index, engine, journal
        stored: Sequence[StoredBar] = journal.stored_bars[index] if journal else ()
        self.timeline = Timeline(name, Overlap(name, stored) if stored else None, kind.streams)
        declared_before = journal.kept(f"bar_length:{index}") if journal else None
        self._size = BarSizeCheck(name, data, list(self.timeline.times), declared_before)
        if journal is not None:
            journal.keep(f"bar_length:{index}", declared_length(data))
        self._forming = None
        if kind.streams:
            self._forming = FormingBars(name, data, self.timeline, self._amend)
        self._freshness = Freshness(name, data) if kind.real_orders else None
        self._delayed, self._chained = begins_with_history(data), bool(chain_members(self._origin))
        self._skipped = self.cut_short = False
        self.refusal = ""

    @property
    def _is_history(self) -> bool:
        return self._kind.streams and (self._delayed or (self._chained and is_chained_history(self._origin)))

    def note_status(self, data: Any, status: int) -> None:
        if data is not self._origin:
            return
        if status in (data.DELAYED, data.LIVE):
            self._delayed = status == data.DELAYED
        elif status in (data.CONNBROKEN, data.DISCONNECTED):
            # A resampled feed still owes the bar that it was forming before the break.
            self.timeline.doubted = 2 if self._data.resampling else 1

    def new_bars(self, values: list[float], skipped: bool) -> list[NewBar]:
        """Take a delivery, and whether the feed made others that were not seen."""
        if self.cut_short:
            self.refusal = "forming_bar"
            return []
        is_history = self._is_history
        self._skipped |= skipped
        finished = self._forming.finished(values, is_history) if self._forming else [(values, "")]
        self.refusal = "forming_bar" if self._forming and self._forming.unsettled else ""
        new = []
        for bar, reason in finished:
            self._size.watch(bar[TIME])
            accepted = self.timeline.accept(bar, is_history)
            self.refusal = "" if accepted else "repeated_bar"
            for each in accepted:
                veto = self._veto(each, is_history) or reason
                as_it_was = veto == each.veto and not self._skipped
                new.append(each if as_it_was else NewBar(each.values, each.after_gap or self._skipped, veto))
                self._skipped = False
        return new

    def _veto(self, bar: NewBar, is_history: bool) -> str:
        if is_history or self._kind.warming:
            return "backfill"
        if self._freshness and self._freshness.is_stale(bar.values[TIME], self.timeline.usual_wait()):
            return "stale_bar"
        return bar.veto

    def _amend(self, bar: list[float], veto: str) -> None:
        # A bar that the timeline ignored never reached the engine.
        if not self.timeline.revise(bar):
            return
        veto = self._veto(NewBar(bar, veto=veto), self._is_history)
        self._engine.amend(self._index, np.array(bar), veto)
        if self._journal is not None:
            self._journal.amend_bar(self._index, bar, veto)
