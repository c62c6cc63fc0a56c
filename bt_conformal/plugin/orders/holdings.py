"""Positions that no order of this run made: held before it, or traded by hand beside it."""

from collections.abc import Callable, Container
from math import nan
from typing import Any

from bt_conformal.plugin.internals import brokers
from bt_conformal.plugin.orders.position import NetPosition
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.trade import Trade


class Holdings:
    """Such a position is the strategy's to manage, as it would be ungated: a trade of weight 1.

    This class serves a backtest broker, and ``LiveHoldings`` a live one.
    """

    def __init__(self, broker: Any, router: Router) -> None:
        self.broker, self._router = broker, router
        self.journalled: set[int] = set()  # The ids of the strategies that have a journal.
        self.declared: dict[str, float] = {}
        self.on_placed: Callable[[NetPosition, Any], None] = lambda position, view: None
        self.getposition = router.view.getposition
        self._owner: Any = None

    def start(self, feeds: dict[str, Any], owner: Any, left_to_journal: Container[str]) -> None:
        """Take over what the broker reports or the user declares."""
        self._owner = owner
        for name, data in feeds.items():
            position = self._position_at_start(name, data)
            if position is not None and position.data is data and name not in left_to_journal:
                # The strategy's start() may have set it by hand.
                held = position.view if position.view.size else self.broker.getposition(data)
                self.adopt(position, self.declared.get(name, held.size), held.price)

    def adopt(self, position: NetPosition, size: float, price: float) -> None:
        data = position.data
        self.end_trade(position)
        if size:
            sign, now = 1 if size > 0 else -1, data.datetime[0] if len(data) else nan
            trade = Trade(self._owner, position, data, sign, abs(size), price, now, size % 1 == 0)
            trade.value = abs(size * price * position.scheme.p.mult)
            self._router.begin(trade, now, len(data))
        self.place(position, (size, price), (size, price))
        self.announce(position, position.view)

    def end_trade(self, position: NetPosition) -> None:
        """Close the books on a trade at the last price, with no order."""
        if (trade := position.trade) is not None:
            trade.profit, trade.pnl = trade.profit_now(), trade.pnl_now()
            self._router.finish(trade)
            self._router.tell(trade)

    def place(self, position: NetPosition, view: Any, real: Any) -> None:
        """Set the size and price that the view and the account hold."""
        brokers.hold(position.view, position.data, *view)
        position.real.set(*real)
        position.real_trade = position.trade if position.real.size else None
        self._router.cash.update(position)
        self._router.stirred[position] = None

    def announce(self, position: NetPosition, view: Any) -> None:
        """Tell the broker what the account holds, and the strategy's books that it starts from ``view``."""
        self._tell_broker(position)
        self.on_placed(position, view)

    def _position_at_start(self, name: str, data: Any) -> NetPosition | None:
        # Asking a backtest broker would add the feed to those that it values on each bar.
        if name in self.declared or data in self.broker.positions or data in self._router.view.positions:
            return self._router.position_of(data)
        return None

    def _tell_broker(self, position: NetPosition) -> None:
        data, real = position.data, position.real
        if self.broker.getposition(data).size != real.size:
            brokers.hold(self.broker.getposition(data), data, real.size, real.price)
            self.broker.cash -= self._router.cash.cost(position, real.size, real.price)
