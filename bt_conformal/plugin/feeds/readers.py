"""Bars, from one of backtrader's feeds to the engine."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from bt_conformal.engine.engine import Engine
from bt_conformal.features.bars import TIME
from bt_conformal.plugin.feeds.intake import Intake
from bt_conformal.plugin.feeds.timeline import NewBar
from bt_conformal.plugin.internals.feeds import current_values, line_names, preloaded_values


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
        lines = {**indicators, **dict(zip(line_names(data), data.lines, strict=False))}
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
            self._deliver(current_values(self._lines))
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
            finished, self._forming = self._forming, current_values(self._lines)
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
        self._bars = bars = preloaded_values(data, self._lines)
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
