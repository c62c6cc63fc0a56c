"""Running one backtest for a study."""

from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import backtrader as bt
import numpy as np
import pandas as pd

from bt_conformal.engine.gate import Gate
from bt_conformal.errors import DataError, SettingError
from bt_conformal.plugin.attach import impose
from bt_conformal.plugin.gate_analyzer import gate_analyzer_of
from bt_conformal.plugin.internals.feeds import origin
from bt_conformal.plugin.strategy import ConformalStrategy
from bt_conformal.prices.clock import from_day_numbers
from bt_conformal.rules.combined import combine
from bt_conformal.study.feed_history import FeedHistory
from bt_conformal.study.forecasts import KnownForecasts
from bt_conformal.study.importance import ForecastSample
from bt_conformal.study.recorders import Diverged, StudyAnalyzer
from bt_conformal.study.runs import Details, Marks, Run

_COST_EVERY = 64  # Bars between samples of the cost.


def run_once(
    cerebro: bt.Cerebro,
    gate: Gate,
    known: KnownForecasts,
    *,
    record: bool = False,
    importance: bool = False,
    earlier: Run | None = None,
) -> Run:
    """Run a new Cerebro under this gate, in place of any that it has."""
    impose(cerebro, gate, StudyAnalyzer, record=record, earlier=earlier, known=known)
    cerebro.addanalyzer(_Recorder, record=record, importance=importance, earlier=earlier, _name="study")
    strategies = cerebro.run()
    if not strategies:
        raise SettingError("The strategy raised StrategySkipError, so there is nothing to compare.")
    return strategies[0].analyzers.study.result()


def run_ungated(new_cerebro: Callable[[], bt.Cerebro], gate: Gate, gated: Run, known: KnownForecasts) -> Run:
    """The baseline of a gate. It needs no model if its strategy proposes just what the gated run's did."""
    gate = gate.replace(mode="ungated", on_alarm=None)
    same_warm_up = combine(gate.rule).fallback == combine(gated.gate.rule).fallback
    if same_warm_up and not (gated.model_trades or gated.reads_decisions):
        with suppress(Diverged):
            return run_once(new_cerebro(), gate, known, earlier=gated)
    return run_once(new_cerebro(), gate, known)


class _Recorder(bt.Analyzer):
    """Notes the account on each bar. With ``record``, also the closes and what each open trade has made."""

    params = (("record", False), ("importance", False), ("earlier", None))

    def start(self) -> None:
        self._gate_analyzer: Any = gate_analyzer_of(self.strategy)
        self._clock = self.strategy.lines.datetime
        self._rows, self._marks = array("d"), array("d")
        self._costs: list[float] = []
        self._open = self._steps = self._unfunded = 0
        self._record, self._sample = self.p.record, ForecastSample()

    def notify_order(self, order: Any) -> None:
        self._unfunded += order.status == order.Margin

    def notify_trade(self, trade: Any) -> None:
        self._open += trade.justopened - trade.isclosed

    def notify_fund(self, cash: float, value: float, fundvalue: float, shares: float) -> None:
        step = self._steps
        if not step:
            self._begin(shares)
        # The value of a fund share, unlike the account's, does not jump when cash is paid in.
        self._rows.extend((self._clock[0], fundvalue * self._shares, self._open))
        if self._marks_trades:
            row_of = self._gate_analyzer.row_of
            for trade in self._gate_analyzer.open_trades():
                self._marks.extend((step, row_of(trade), trade.profit_now(), trade.position.view.size))
        if self._history.forgetful:
            self._history.note_bar()
        if not step % _COST_EVERY:
            self._note_costs()
            if type(self.strategy) is ConformalStrategy:  # A user's strategy may look back.
                self.strategy.cerebro.gated_run.forget_past()
        self._steps += 1

    def _begin(self, shares: float) -> None:
        self._driver: Any = self._gate_analyzer.driver
        self._shares, self._engine = shares, self._driver.engine
        self._marks_trades = self._record and not self._engine.model_trades
        self._history = FeedHistory(
            self.strategy.datas, self._record and self.strategy.cerebro.p.exactbars > 0
        )
        if self.p.importance:
            self._sample.listen(self._engine)

    def _note_costs(self) -> None:
        engine = self._engine
        closes = enumerate(map(engine.last_close, range(len(engine.feeds))))
        self._costs += [self._driver.costs_of(feed).expected(close) for feed, close in closes if close > 0]

    def result(self) -> Run:
        if not self._steps:
            raise DataError("The feeds gave no bars. Check the data, and any fromdate and todate.")
        gate_analyzer, engine = self._gate_analyzer, self._engine
        decisions, names = gate_analyzer.decisions(), [feed.name for feed in engine.feeds]
        days, equity, held = np.frombuffer(self._rows).reshape(-1, 3).T
        steps = from_day_numbers(days).rename("time")
        # A missing price leaves the account without a value for a bar, and a replayed bar comes many times.
        bars = pd.DataFrame({"equity": equity, "open": held > 0}, steps).ffill().bfill()
        bars = bars[~steps.duplicated(keep="last")].sort_index()
        ready = decisions["time"][decisions["ready"]]
        self._note_costs()
        return Run(
            gate=gate_analyzer.gate,
            decisions=decisions,
            trades=gate_analyzer.trades(),
            summary=gate_analyzer.summary(),
            bars=bars,
            start=ready.min() if len(ready) else None,
            strategy=type(self.strategy).__name__,
            feeds=names,
            synthetic=any(feed.synthetic for feed in engine.feeds),
            cost=self.p.earlier.cost if self.p.earlier else float(np.median(self._costs or [0.0])),
            delay=engine.horizon.delay,
            model_trades=engine.model_trades,
            reads_decisions=self._driver.was_asked,
            unfunded=self._unfunded,
            price_notes=self._price_notes(names),
            verdicts=self._driver.verdicts,
            details=self._details(steps, bars.index, decisions) if self._record else None,
        )

    def _details(self, steps: pd.Index, times: pd.Index, decisions: pd.DataFrame) -> Details:
        engine, names = self._engine, [feed.name for feed in self._engine.feeds]
        closes = self._history.table("close", names, times)
        fills = self._history.table("open", names, times) if engine.model_trades else closes[:0]
        if engine.model_trades and engine.on_close:
            fills = closes.ffill().shift().where(closes.notna())
        step, row, profit, held = np.frombuffer(self._marks).reshape(-1, 4).T
        marks = Marks(times.searchsorted(steps)[step.astype(int)], row.astype(int), profit, np.abs(held))
        costs = [self._driver.costs_of(feed) for feed in range(len(names))]
        multipliers = [self.strategy.broker.getcommissioninfo(data).p.mult for data in self.strategy.datas]
        return Details(
            engine.policy.finish(),
            closes,
            fills,
            marks,
            costs,
            multipliers,
            self._sample.importance(decisions),
        )

    def _price_notes(self, names: list[str]) -> tuple[str, ...]:
        frames = (origin(data).p.dataname for data in self.strategy.datas)
        notes = (
            f"{name}: {note}" if len(names) > 1 else note
            for name, frame in zip(names, frames, strict=True)
            if isinstance(frame, pd.DataFrame | pd.Series)
            for note in frame.attrs.get("notes", ())
        )
        return tuple(notes)
