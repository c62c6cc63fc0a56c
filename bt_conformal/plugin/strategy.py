"""A strategy in which the model trades."""

from dataclasses import dataclass, field
from functools import partial
from math import inf, isnan
from typing import Any

import backtrader as bt

from bt_conformal.engine.decision import DEFAULT_SHARE, SIDES, Decision, Pick
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.gate import check_gate
from bt_conformal.errors import check_positive
from bt_conformal.plugin.analyzers import ANALYZERS
from bt_conformal.plugin.costs import fills_on_close
from bt_conformal.plugin.driver import Driver
from bt_conformal.plugin.gate_analyzer import (
    GateAnalyzer,
    current_decision,
    find_gate_analyzer,
    gate_analyzer_of,
)
from bt_conformal.plugin.internals.feeds import is_real
from bt_conformal.plugin.internals.strategies import PreparedStrategy, add_analyzer
from bt_conformal.plugin.run import join_run
from bt_conformal.plugin.sizers import EquitySizer


@dataclass
class _Hold:
    until: int  # The feed's bar count at which the exit is sent.
    orders: list[Any] = field(default_factory=list)


class _JoinsRun(type(bt.Strategy)):  # type: ignore[misc]
    """Gives a strategy the view and its default sizer, before its ``__init__`` or Cerebro can set another."""

    def dopreinit(cls, strategy: Any, *args: Any, **kwargs: Any) -> Any:
        made = super().dopreinit(strategy, *args, **kwargs)
        strategy.setsizer(EquitySizer())
        join_run(strategy)
        return made


class ConformalStrategy(PreparedStrategy, metaclass=_JoinsRun):
    """Each bar, takes the action with the highest forecast if it passes, and holds it for the horizon.

    A position is kept when the same action passes again, and reversed when the other side of its feed
    passes. Subclasses can override :meth:`enter`, or ``next`` with a call to ``super().next()``.

    Parameters
    ----------
    gate
        By default the attached gate, or else ``Gate()``.
    share
        With no sizer set, the share of equity to trade; 0.5 by default.
    """

    params = (("gate", None), ("share", DEFAULT_SHARE))
    model_trades = True
    _holds: dict[int, _Hold] | None = None
    _acted = 0  # The serial number of the last decision acted on.

    def __init__(self) -> None:
        """Takes no arguments, so that a misspelled parameter is an error."""

    @property
    def decision(self) -> Decision:
        """The decision on this bar's best action."""
        return current_decision(self)

    def enter(self, data: Any, side: str) -> Any:
        """Send the orders that open a position; by default, one market order."""
        size = self.getsizing(data, isbuy=side == "long")
        if isinstance(self.sizer, bt.sizers.FixedReverser):
            size = self.sizer.p.stake  # The old position has its own closing order.
        return (self.buy if side == "long" else self.sell)(data, size=size)

    def entry_exposure(self, data: Any, slots: int) -> float:
        """The share of equity that an entry on this feed would trade, for a rule that weighs sizes."""
        if isinstance(self.sizer, EquitySizer):
            return self.p.share / slots
        value = abs(self.getsizing(data) * data.close[0]) * self.broker.getcommissioninfo(data).p.mult
        equity = self.broker.getvalue()
        return value / equity if value > 0 and equity > 0 else 1.0

    def buy(self, *args: Any, **kwargs: Any) -> Any:
        return self._follow(super().buy(*args, **kwargs))

    def sell(self, *args: Any, **kwargs: Any) -> Any:
        return self._follow(super().sell(*args, **kwargs))

    def prenext(self) -> None:
        # A feed that starts late need not hold up the others, unless a subclass's code expects it.
        if type(self).next is ConformalStrategy.next and not self.getindicators():
            self.next()

    def next(self) -> None:
        driver = self._gate_analyzer.driver
        assert driver is not None
        if self._holds is None:
            self._holds = self._resumed_holds(driver.engine)
        if self._holds and driver.slow_step_ahead:
            self._exit_due(driver, self._holds, [])
        driver.catch_up_if_due()
        wanted = [pick for pick in driver.engine.picks if pick.id > self._acted]
        if self._holds:
            self._exit_due(driver, self._holds, wanted)
        for pick in wanted:
            self._acted = pick.id
            self._take(driver, self._holds, pick)

    def _prepare_gate(self) -> None:
        if self.p.gate is not None:
            check_gate(self.p.gate)
        check_positive("share", self.p.share, 0.5)
        if find_gate_analyzer(self) is None:
            add_analyzer(self, GateAnalyzer, "gate")
        for analyzer in ANALYZERS:
            if analyzer.heading not in self.analyzers.getnames():
                add_analyzer(self, analyzer, analyzer.heading)
        self._gate_analyzer = gate_analyzer_of(self)

    def _resumed_holds(self, engine: Engine) -> dict[int, _Hold]:
        """After a restart, the positions of entries in the journal still close on time."""
        return {feed: _Hold(count + engine.gate.horizon) for feed, count in engine.last_entries.items()}

    def _exit_due(self, driver: Driver, holds: dict[int, _Hold], wanted: list[Pick]) -> None:
        for feed, hold in list(holds.items()):
            data = self.datas[feed]
            if driver.feeds.bars_passed(feed) < hold.until or any(pick.feed == feed for pick in wanted):
                continue
            exposure = self._exposure(data, hold)
            if not exposure and not hold.orders:
                del holds[feed]
            elif len(data) and (is_real(self.cerebro.broker) or not isnan(data.close[0])):
                # A backtest refuses an order at a NaN close, and with it the other feeds' of that bar.
                self._flatten(data, hold, exposure)

    def _take(self, driver: Driver, holds: dict[int, _Hold], pick: Pick) -> None:
        data = self.datas[pick.feed]
        hold = holds.setdefault(pick.feed, _Hold(0))
        hold.until = driver.feeds.bars_passed(pick.feed) + driver.engine.gate.horizon
        exposure = self._exposure(data, hold)
        if exposure * pick.sign <= 0:
            self._flatten(data, hold, exposure)
            self.enter(data, SIDES[pick.sign])

    def _exposure(self, data: Any, hold: _Hold) -> float:
        """The position once the market orders under way have filled."""
        hold.orders = [order for order in hold.orders if order.alive()]
        return self.getposition(data).size + sum(
            order.executed.remsize for order in filter(_is_plain, hold.orders)
        )

    def _flatten(self, data: Any, hold: _Hold, exposure: float) -> None:
        for order in hold.orders:
            if order.alive() and not _is_plain(order):
                self.cancel(order)
        if exposure:
            (self.sell if exposure > 0 else self.buy)(data, size=abs(exposure))

    def _follow(self, order: Any) -> Any:
        """Tie an order on a held feed to its hold, so that it cannot outlive it."""
        for feed, hold in (self._holds or {}).items():
            if order is not None and order.data is self.datas[feed]:
                hold.orders.append(order)
                # The backtest broker would fill at a NaN price, and its cash would be NaN ever after.
                if _is_plain(order) and not fills_on_close(self.broker):
                    closes = self.getposition(order.data).size * order.size < 0
                    order.active = partial(_has_usable_open, order.data, closes)
        return order


def _is_plain(order: Any) -> bool:
    return order.exectype == order.Market and order.parent is None


def _has_usable_open(data: Any, closes: bool) -> bool:
    """A price below zero can be real, and an exit takes it. Zero is how some files write a missing one."""
    price = data.open[0]
    return bool(0 < (abs(price) if closes else price) < inf)
