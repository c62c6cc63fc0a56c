"""Trading costs, as the broker would charge them."""

from collections.abc import Callable
from copy import copy
from typing import Any

import backtrader as bt

from bt_conformal.errors import SettingError
from bt_conformal.outcomes.costs import Costs
from bt_conformal.plugin.internals.brokers import charges_by_value, depends_on_size
from bt_conformal.plugin.internals.feeds import is_real
from bt_conformal.plugin.internals.stores import can_trade


def fills_on_close(broker: Any) -> bool:
    return bool(getattr(broker.p, "coc", False))


def caps_slippage(broker: Any) -> bool:
    """Whether the broker has slippage, and stops it at the bar's high or low."""
    settings = broker.p
    slips = getattr(settings, "slip_open", False) and (settings.slip_perc or settings.slip_fixed)
    return bool(slips and settings.slip_match and not settings.slip_out)


def commission_scheme(broker: Any, data: Any) -> Any:
    """The scheme that the user gave the broker, though IB's answers with one that charges nothing."""
    if not can_trade(broker, data):
        return bt.BrokerBase.getcommissioninfo(broker, data)
    own = broker.getcommissioninfo(data)
    if not is_real(broker) or _charges(own):
        return own
    given = bt.BrokerBase.getcommissioninfo(broker, data)
    if given.p.mult == own.p.mult or given.p.mult != 1 or charges_by_value(given):
        return given
    # A fee for each contract, whose multiplier only the broker knows.
    scheme = copy(given)
    scheme.p = scheme.params = copy(given.p)
    scheme.p.mult = own.p.mult
    return scheme


def _charges(scheme: Any) -> bool:
    return bool(scheme.p.commission) or depends_on_size(scheme)


def broker_costs(broker: Any, scheme: Any, size: float, price: float) -> Costs:
    """Commission and slippage for a market order. Size and price matter only if ``depends_on_size``."""
    commission = fee = 0.0
    if depends_on_size(scheme):
        fee = scheme.getcommission(size, price) / size / scheme.p.mult
    elif charges_by_value(scheme):
        commission = scheme.p.commission / scheme.p.mult
    else:
        fee = scheme.p.commission / scheme.p.mult
    settings = broker.p
    if not getattr(settings, "slip_open", False):
        return Costs(commission=commission, fee=fee)
    # Under cheat-on-close the cap is the next bar's range, which is not known in time.
    capped = caps_slippage(broker) and not fills_on_close(broker)
    points = 0.0 if settings.slip_perc else settings.slip_fixed
    return Costs(0.0, commission, fee, settings.slip_perc, points, capped)


class ClosesOnly:
    """The feeds that have had no bar with a range, within which backtrader would keep slippage."""

    def __init__(self, broker: Any, datas: list[Any]) -> None:
        self.feeds = {id(data): data for data in datas} if caps_slippage(broker) else {}

    def holds(self, data: Any) -> bool:
        """Ask on each of the feed's bars, for as long as the answer is yes."""
        if id(data) in self.feeds and len(data) and data.high[0] > data.low[0]:
            del self.feeds[id(data)]
        return id(data) in self.feeds


class BrokerCosts:
    """Each feed's costs, from its commission scheme and the broker's slippage.

    Attributes
    ----------
    steady
        A feed's costs if they hold while the broker's ``schemes`` stay as they are, or else ``None``.
    """

    def __init__(self, strategy: Any, model_trades: bool, last_close: Callable[[int], float]) -> None:
        self._strategy, self._broker, self._model_trades = strategy, strategy.cerebro.broker, model_trades
        self._datas, self._last_close = list(strategy.datas), last_close
        self._schemes: list[Any] = [None] * len(self._datas)
        self._costs = [Costs()] * len(self._datas)
        self.sizes = [0.0] * len(self._datas)  # Of each feed's last entry.
        self._real = is_real(self._broker)
        self._closes_only = ClosesOnly(self._broker, self._datas)
        lookup = getattr(self._broker.getcommissioninfo, "__func__", None)
        self._goes_by_table = not self._real and lookup is bt.BrokerBase.getcommissioninfo
        self.note_schemes()

    def note_schemes(self) -> None:
        self.schemes = dict(self._broker.comminfo)
        self.steady: list[Costs | None] = [None] * len(self._datas)

    def check_known(self, names: list[str]) -> None:
        """Refuse to take a live broker's costs for zero. Feeds without a name here are not judged."""
        broker = self._broker
        for name, data in zip(names, self._datas, strict=True):
            if not (name and self._real) or _charges(commission_scheme(broker, data)):
                continue
            if bt.BrokerBase.getcommissioninfo(broker, data) is broker.p.commission:
                raise SettingError(
                    f"{type(broker).__name__} does not say what a trade in {name} costs. Give the round trip "
                    "as a fraction of the price, such as Gate(cost=0.002), or call broker.setcommission."
                )

    def of(self, feed: int) -> Costs:
        data, broker = self._datas[feed], self._broker
        scheme = commission_scheme(broker, data) if self._real else broker.getcommissioninfo(data)
        if scheme is not self._schemes[feed]:
            self._work_out(feed, scheme)
        costs = self._costs[feed]
        if costs.capped and self._closes_only.holds(data):
            return costs._replace(capped=False)
        if self._goes_by_table and scheme is self._schemes[feed]:
            self.steady[feed] = costs
        return costs

    def _work_out(self, feed: int, scheme: Any) -> None:
        data, broker = self._datas[feed], self._broker
        if not depends_on_size(scheme):
            self._schemes[feed], self._costs[feed] = scheme, broker_costs(broker, scheme, 1.0, 1.0)
        elif (price := self._last_close(feed)) > 0:  # A cheating strategy must not see the current close.
            size = self.sizes[feed] or broker.getvalue() / price / scheme.p.mult
            if self._model_trades and data.close[0] > 0:
                size = abs(self._strategy.getsizing(data))
            if size > 0:
                self._costs[feed] = broker_costs(broker, scheme, size, price)
