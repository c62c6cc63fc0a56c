"""Bars, from backtrader's feeds to the engine."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from bt_conformal.engine.engine import Engine
from bt_conformal.errors import JournalError
from bt_conformal.features.bars import TIME
from bt_conformal.live.journal import Journal
from bt_conformal.plugin.feeds.batcher import Batcher
from bt_conformal.plugin.feeds.intake import Intake, RunKind
from bt_conformal.plugin.feeds.timeline import NewBar
from bt_conformal.plugin.internals import feeds as internals

logger = logging.getLogger("bt_conformal")
_waiting = attrgetter("waiting")


class BarReader:
    """Hands the engine each finished bar of a feed, once.

    Parameters
    ----------
    intake
        ``None`` to take bars whatever their times, as a plain backtest does.
    indicators
        The strategy's own, by the names that they have among the feed's lines.

    Attributes
    ----------
    values, after_gap, veto
        The bar last taken, whether bars are missing before it, and any reason to pass nothing on it.
    waiting
        Bars that are finished and not yet taken. One delivery can finish two.
    """

    def __init__(
        self, data: Any, engine: Engine, index: int, intake: Intake | None, indicators: Mapping[str, Any]
    ) -> None:
        self.data, self.index, self.intake, self._engine = data, index, intake, engine
        lines = {**indicators, **dict(zip(internals.line_names(data), data.lines, strict=False))}
        self._lines = [lines[name] for name in engine.feeds[index].lines]
        self._indicators = list(indicators.values())
        self._clock, self._seen = data.lines[0], 0
        self.values: list[float] = []
        self.after_gap, self.veto = False, ""
        self.waiting: deque[NewBar] = deque()

    @property
    def moved(self) -> bool:
        return self._clock.lencount != self._seen or bool(self.waiting)

    @property
    def unread(self) -> bool:
        """Whether the feed has delivered a later bar that has not been looked at."""
        return self.moved and bool(self.values) and self.data.datetime[0] > self.values[TIME]

    @property
    def refusal(self) -> str:
        """Why no entry can be judged, while the feed is on a bar that the engine does not have."""
        return self.intake.refusal if self.intake else ""

    def take(self) -> bool:
        """Load the feed's next finished bar, if it has one, and say whether it had."""
        if self._clock.lencount != self._seen and not (self._indicators and self._indicators_lag()):
            self._deliver(internals.current_values(self._lines))
        return self._load()

    def finish(self) -> bool:
        """Load a last bar that only the end of the feed has completed."""
        return False

    def _indicators_lag(self) -> bool:
        """A timer comes before they have moved on to the feed's new bar."""
        return any(len(line) < self._clock.lencount for line in self._indicators)

    def _deliver(self, values: list[float]) -> None:
        skipped, self._seen = self._clock.lencount - self._seen > 1, self._clock.lencount
        if self.intake is None:
            self.waiting.append(NewBar(values, skipped))
        else:
            self.waiting.extend(self.intake.new_bars(values, skipped))

    def _load(self) -> bool:
        if not self.waiting:
            return False
        self.values, self.after_gap, self.veto = self.waiting.popleft()
        self._engine.load(self.index, np.array(self.values, ndmin=2))
        return True


class ReplayReader(BarReader):
    """For a replayed feed, whose bar keeps changing until the next one begins."""

    _forming: list[float] | None = None

    def take(self) -> bool:
        if self._clock.lencount and not self._indicators_lag():
            finished, self._forming = self._forming, internals.current_values(self._lines)
            if finished is None:
                self._seen = self._clock.lencount
            elif self._clock.lencount != self._seen:
                self._deliver(finished)
        return self._load()

    def finish(self) -> bool:
        if self._forming is not None and not self._engine.live:
            self._deliver(self._forming)
        return self._load()


class PreloadedReader(BarReader):
    """Loads a whole feed at once, so that features and forecasts are computed in batches."""

    def __init__(self, data: Any, engine: Engine, index: int, intake: Intake | None) -> None:
        super().__init__(data, engine, index, intake, {})
        self._bars = bars = internals.preloaded_values(data, self._lines)
        self._repeated = False
        if intake is not None:
            # For each bar, whether a gap precedes it and why it passes nothing; None if it is not new.
            new = (intake.new_bars(bar.tolist(), False) for bar in bars)
            self._states = [each[0][1:] if each else None for each in new]
            bars = bars[np.array([state is not None for state in self._states], dtype=bool)]
        if len(bars):
            engine.load(index, bars)

    @property
    def refusal(self) -> str:
        return "repeated_bar" if self._repeated else ""

    def take(self) -> bool:
        if self._clock.lencount == self._seen:
            return False
        self._seen += 1
        if self.intake is None:
            return True
        state = self._states[self._seen - 1]
        self._repeated = state is None
        if state is not None:
            self.values, (self.after_gap, self.veto) = self._bars[self._seen - 1].tolist(), state
        return not self._repeated


class FeedSet:
    """A reader for each feed that the engine needs."""

    def __init__(
        self,
        cerebro: Any,
        datas: Sequence[Any],
        engine: Engine,
        warming: bool,
        indicators: Sequence[dict[str, Any]],
    ) -> None:
        self._indicators = indicators
        self._cerebro, self._datas, self._engine = cerebro, datas, engine
        self._preloaded, real_orders = internals.is_preloaded(cerebro), internals.is_real(cerebro.broker)
        self._kind = RunKind(not self._preloaded and (engine.live or real_orders), real_orders, warming)
        self.readers: list[BarReader] = []
        self._by_feed: dict[int, BarReader] = {}
        self._intakes: list[Intake] = []
        self._batcher: Batcher[BarReader] | None = None

    @contextmanager
    def reading(self, journal: Journal | None) -> Iterator[None]:
        """Spans Cerebro's loop over the bars."""
        engine = self._engine
        with ExitStack() as ending:
            for index, data in enumerate(self._datas):
                ending.enter_context(internals.without_rings(data))
                if engine.features.reads(index):
                    self.readers.append(self._reader(data, index, journal, ending))
            self._by_feed = {id(reader.data): reader for reader in self.readers}
            self._intakes = [reader.intake for reader in self.readers if reader.intake is not None]
            self._cerebro.adddatacb(self._note_status)
            ending.callback(self._cerebro.datacbs.remove, self._note_status)
            clocks = {(internals.timeframe_of(each.data), each.data.replaying) for each in self.readers}
            if engine.live and engine.model_trades and len(self.readers) > 1 and len(clocks) == 1:
                self._batcher = Batcher(self.readers)
            yield

    def steps(self) -> Iterator[list[BarReader]]:
        """The groups of readers that have loaded a new bar. Step each group before asking for the next."""
        while True:
            if self._batcher is not None:
                yield from self._batcher.batches()
            elif arrived := [reader for reader in self.readers if reader.take()]:
                yield arrived
            if not (self._intakes and any(map(_waiting, self.readers))):
                return

    def last_steps(self) -> Iterator[list[BarReader]]:
        """The same for what only the end of the run has completed."""
        yield self._batcher.overdue() if self._batcher else []
        yield [reader for reader in self.readers if reader.finish()]

    @property
    def behind(self) -> bool:
        """Whether a feed has a bar that the engine has not been given."""
        return any(reader.moved for reader in self.readers)

    def refusal(self, data: Any) -> str:
        """Why no entry on a feed can be judged now; empty if one can."""
        reader = self._by_feed.get(id(data))
        return reader.refusal if reader else ""

    def bars_passed(self, index: int) -> int:
        """A feed's bars over all runs, with any that the engine has not looked at or could not take."""
        count, reader = self._engine.bar_count(index), self._by_feed.get(id(self._datas[index]))
        if reader is None or reader.intake is None:
            return count
        return count + reader.intake.timeline.set_aside + reader.unread

    @property
    def saw_new_bars(self) -> bool:
        return not self._intakes or any(intake.timeline.taken for intake in self._intakes)

    def report_repeats(self, journal: Journal) -> None:
        repeats = sum(intake.timeline.ignored for intake in self._intakes)
        taken = sum(intake.timeline.taken for intake in self._intakes)
        if not repeats or (taken and self._engine.live):
            return
        message = (
            f"{journal.path} already held {repeats:,} of this run's {repeats + taken:,} bars, "
            "and no entry was allowed on those. Read the earlier decisions with read_journal, "
            "or use a new path to start afresh."
        )
        if not taken and not self._engine.live:
            raise JournalError(message)
        logger.warning(message)

    def _reader(self, data: Any, index: int, journal: Journal | None, ending: ExitStack) -> BarReader:
        engine, intake = self._engine, None
        if journal is not None or engine.live or self._kind.real_orders:
            intake = Intake(data, index, engine, journal, self._kind)
            # The next run will see the whole of the bar that a resampler hands over unfinished at the end.
            if journal is not None and data.resampling and (engine.live or self._kind.warming):
                ending.enter_context(internals.at_end(data, lambda: setattr(intake, "cut_short", True)))
        if cause := internals.why_bars_are_cut(data):
            logger.warning("No live bar of %s will be whole. %s", engine.feeds[index].name, cause)
        indicators = self._indicators[index]
        # The strategy's indicators may have no values until their bar comes.
        if self._preloaded and not indicators:
            return PreloadedReader(data, engine, index, intake)
        return (ReplayReader if data.replaying else BarReader)(data, engine, index, intake, indicators)

    def _note_status(self, data: Any, status: int, *args: Any, **kwargs: Any) -> None:
        for intake in self._intakes:
            intake.note_status(data, status)
