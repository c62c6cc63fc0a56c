"""The analyzer through which a gate joins a strategy, and what users ask of it."""

import logging
import warnings
from collections.abc import Iterable
from typing import Any

import backtrader as bt
import pandas as pd

from bt_conformal.engine.decision import SIGNS, Decision
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.summary import run_summary
from bt_conformal.errors import DataWarning, LookAheadWarning, SettingError, check_choice
from bt_conformal.models.model import FittedModel
from bt_conformal.plugin.driver import Driver
from bt_conformal.plugin.internals.feeds import is_real
from bt_conformal.plugin.internals.strategies import leave_idle
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.table import trade_row, trade_table
from bt_conformal.plugin.orders.trade import Trade
from bt_conformal.plugin.price_notes import price_notes

logger = logging.getLogger("bt_conformal")


class GateAnalyzer(bt.Analyzer):
    """Holds a strategy's gate, and its results.

    After the run it keeps only the results, so it is cheap to send back from a parallel ``optstrategy``.

    Attributes
    ----------
    gate
        The gate in use: the strategy's own ``gate`` parameter if it has one, else the attached one.
    logs
        Whether alarms, and why nothing passed, go to the log. A study or the demo reports them itself.
    """

    params = (("gate", None),)
    logs = True
    driver: Driver | None = None
    _router: Router | None = None
    _models: dict[str, FittedModel | None]
    _rows: list[tuple[Any, ...]] = []

    def start(self) -> None:
        strategy = self.strategy
        own = None if getattr(strategy.cerebro, "gate_is_imposed", False) else own_gate(strategy)
        attached = getattr(strategy.cerebro, "chosen_gate", None) or self.p.gate
        self.gate: Gate = own or attached or Gate()
        self.refuses = attached is not None
        self.model_trades = getattr(strategy, "model_trades", False)
        if self.model_trades and is_real(strategy.broker) and self.gate.mode == "observe":
            raise SettingError(
                "With mode='observe', ConformalStrategy sends an order on every bar, whatever the gate says, "
                "and this broker is live. Use mode='paper', which decides as usual and sends nothing."
            )
        leave_idle(self)

    def open(self, router: Router) -> Driver:
        self._router, self.driver = router, self.make_driver()
        self.driver.engine.incidents.logs_alarms = self.logs
        return self.driver

    def make_driver(self) -> Driver:
        return Driver(self.strategy, self.gate, self.model_trades)

    def stop(self) -> None:
        assert self.driver is not None
        self._summary, self._rows = self.summary(), self._trade_rows()
        self._log, self._pending = self.driver.engine.log, self.driver.engine.pending_rows()
        self._models = self.fitted_models()
        counts = self._summary["participation"]
        shut = not counts["passed"] and self.driver.saw_new_bars and not self.driver.warming
        if shut and self.logs:
            logger.warning(counts["explanation"])
        if suspicion := self._summary["hit_rate"]["suspicion"]:
            warnings.warn(suspicion, LookAheadWarning, stacklevel=2)
        for note in price_notes(self.driver.engine, self.strategy.datas, self.strategy.cerebro.broker):
            warnings.warn(note, DataWarning, stacklevel=2)
        self.driver = self._router = None

    def summary(self) -> dict[str, dict[str, Any]]:
        """The analyzers' figures so far."""
        if self.driver is None:
            return self._summary
        self.driver.catch_up_if_due()
        return run_summary(self.driver.engine)

    def decisions(self) -> pd.DataFrame:
        if self.driver is None:
            return self._log.frame(self._pending)
        self.driver.catch_up_if_due()
        return self.driver.engine.frame()

    def trades(self) -> pd.DataFrame:
        return trade_table(self._trade_rows())

    def fitted_models(self) -> dict[str, FittedModel | None]:
        """By the name of each feed that is modelled."""
        if self.driver is None:
            return self._models
        engine = self.driver.engine
        return {engine.feeds[feed].name: each.fitted_model() for feed, each in engine.trainer_of.items()}

    def open_trades(self) -> Iterable[Trade]:
        """While bars run, the open trades of every strategy in the Cerebro."""
        return () if self._router is None else self._router.open_trades

    def _trade_rows(self) -> list[tuple[Any, ...]]:
        if self.driver is None or self._router is None:
            return self._rows
        feeds, index_of = self.driver.engine.feeds, self.driver.index_of
        own = (trade for trade in self._router.trades if trade.owner is self.strategy)
        return [trade_row(trade, feeds[index_of(trade.data)].name) for trade in own]


def own_gate(strategy: Any, /, **given: Any) -> Gate | None:
    """The ``gate`` parameter of a strategy, or of its class once it is ``given`` these, if that is a Gate."""
    gate = given.get("gate", getattr(strategy.params, "gate", None))
    return gate if isinstance(gate, Gate) else None


def find_gate_analyzer(strategy: Any) -> GateAnalyzer | None:
    return next((each for each in getattr(strategy, "analyzers", ()) if isinstance(each, GateAnalyzer)), None)


def gate_analyzer_of(strategy: Any) -> GateAnalyzer:
    gate_analyzer = find_gate_analyzer(strategy)
    if gate_analyzer is None:
        raise SettingError(
            f"This {type(strategy).__name__} has no gate. Call attach(cerebro, gate) before cerebro.run(), "
            "or use ConformalStrategy, and pass one strategy, such as cerebro.run()[0]."
        )
    return gate_analyzer


def decisions(strategy: Any) -> pd.DataFrame:
    """A gated strategy's decisions, one row for each bar with a forecast.

    It takes a strategy during or after its run, or an ``optstrategy`` result. docs/reference.md lists
    the columns.
    """
    return gate_analyzer_of(strategy).decisions()


def trades(strategy: Any) -> pd.DataFrame:
    """A gated strategy's trades, taken or skipped, in the order in which they opened.

    It takes a strategy during or after its run, or an ``optstrategy`` result. docs/reference.md lists
    the columns.
    """
    return gate_analyzer_of(strategy).trades()


def fitted_model(strategy: Any, feed: str | None = None) -> FittedModel | None:
    """The gate's latest model for a feed, by default the first; ``None`` before its first fit.

    It takes a strategy during or after its run, or an ``optstrategy`` result.
    """
    models = gate_analyzer_of(strategy).fitted_models()
    if feed is not None:
        check_choice("feed", feed, models)
    return models[feed or next(iter(models))]


def current_decision(strategy: Any, data: Any = None, side: str | None = None) -> Decision:
    """What the gate would say to an entry now. Asking records nothing.

    Parameters
    ----------
    data
        A feed or its name; by default the first feed, or the best action's under ``ConformalStrategy``.
    side
        ``"long"`` or ``"short"``; by default the model's better side.
    """
    if side is not None:
        check_choice("side", side, SIGNS)
    driver = gate_analyzer_of(strategy).driver
    if driver is None:
        raise SettingError("There is a current decision only while bars run. Afterwards, use decisions().")
    return driver.look(strategy.getdatabyname(data) if isinstance(data, str) else data, SIGNS.get(side or ""))
