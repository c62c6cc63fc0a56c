"""The account in a backtest. The view leads, and the account fills its share at the same price."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import backtrader as bt

from bt_conformal.plugin.costs import ClosesOnly
from bt_conformal.plugin.internals import brokers
from bt_conformal.plugin.internals.hooks import Hooks
from bt_conformal.plugin.orders.position import RoutedOrder
from bt_conformal.plugin.orders.router import Router


class SimulatedAccount:
    keeps_sequence = True  # The cash is checked order by order.
    busy = False
    # At rest, its turn changes nothing until the cash does, or until one of its inboxes fills.
    resting_cash: float | None = None
    inboxes: Sequence[Any] = ()

    def __init__(self, broker: Any, router: Router, hooks: Hooks) -> None:
        self._broker, self._router, self._view = broker, router, router.view
        self._unchecked: list[RoutedOrder] = []
        self._sent_paper = False
        brokers.lend_turn(hooks, self._turn_of_view, self._fill)
        hooks.replace("notify", partial(brokers.notify, broker))

    def step(self) -> list[Any]:
        """Run the broker's turn on a bar, and give the account's notifications."""
        closes_only, router = self._closes_only, self._router
        for data in list(closes_only.feeds.values()):
            closes_only.holds(data)
        if router.orders:
            self._view.open_turn(lambda: self._cash_for(self._view.submitted))
            # With nothing on paper, that check was the account's own.
            if self._unchecked and not (self._sent_paper or router.cash.tied):
                self._unchecked = []
                while self._broker.submitted:
                    self._broker.submit_accept(self._broker.submitted.popleft())
            self._sent_paper = False
        self._broker.next()
        busy = router.orders or router.open_trades or closes_only.feeds
        if busy or not brokers.is_at_rest(self._broker):
            self.resting_cash = None
        else:
            self.resting_cash, self.inboxes = self._broker.cash, brokers.inboxes(self._broker)
        reports = self._broker.notifs
        return [reports.popleft() for _ in range(len(reports))] if reports else []

    def send(self, orders: Sequence[RoutedOrder]) -> None:
        for routed in orders:
            check = routed.checked and not routed.sent
            size = self._router.plan(routed)
            self._sent_paper |= size != routed.remaining
            if routed.copy is None:
                if size:
                    routed.copy = brokers.send_copy(self._broker, routed.order, size, check)
                    self._unchecked.append(routed)
            elif not size:
                self._end(routed, bt.Order.Canceled)
            elif size != routed.copy.executed.remsize:
                brokers.resize(routed.copy, size)

    def cancel(self, order: Any) -> Any:
        return self._view.cancel(order)

    def withdraw(self, routed: RoutedOrder) -> None:
        status = routed.order.status
        self._end(routed, bt.Order.Canceled if status == bt.Order.Completed else status)

    @cached_property
    def _charges_interest(self) -> bool:
        return self._view.charges_interest()

    @cached_property
    def _closes_only(self) -> ClosesOnly:
        return ClosesOnly(self._broker, self._broker.cerebro.datas)

    def _try_to_fill(self, order: Any) -> None:
        uncapped = self._closes_only.holds(order.data)
        (brokers.try_to_fill_uncapped if uncapped else brokers.try_to_fill)(self._broker, order)

    def _cash_for(self, orders: Iterable[Any]) -> float:
        """Orders sized to fit the cash on show get no more, so a fee or gap stops them as ungated."""
        router, cash = self._router, self._router.cash
        own, most = cash.spendable()
        if own == most:
            return own
        costs = (
            cash.cost(router.position_of(each.data), each.executed.remsize, each.created.price)
            for each in orders
        )
        return own if sum(costs) <= own else most

    def _end(self, routed: RoutedOrder, status: int) -> None:
        copy, routed.copy = routed.copy, None
        if copy.alive():
            brokers.withdraw(self._broker, copy, status)

    def _turn_of_view(self) -> None:
        router, view = self._router, self._view
        if self._unchecked:
            unchecked, self._unchecked = self._unchecked, []
            for routed in unchecked:
                if routed.copy is not None and routed.copy.status == bt.Order.Margin:
                    view.end(routed.order, bt.Order.Margin)
        if router.open_trades and self._charges_interest:
            for trade in router.open_trades:
                view.charge_interest(trade.position.data)
        if view.has_history:
            view.take_history()
            router.flush()
        if router.orders:
            view.match(self._try_to_fill)

    def _fill(self, order: Any, ago: int, price: float, dtcoc: float | None = None) -> None:
        router, routed = self._router, self._router.orders[order.ref]
        units = brokers.units_offered(self._broker, order, price, ago)
        if not units:
            return
        position = routed.position
        held = position.now()
        router.judge_fill(routed, units)
        real, paid = router.split(routed, held, units), True
        opens = (held.size + units) * units > 0
        # With nothing on paper, the account's own check is the whole of it.
        if opens and (real != units or router.cash.tied):
            paid = self._view.can_open(order, units, price, self._cash_for([order]))
            if not paid:
                real = -held.real if held.real * units < 0 else 0
        fill = None
        if real:
            copy = self._copy_to_fill(routed, real, last=paid and units == routed.remaining)
            earlier = len(copy.executed.exbits)
            self._broker.pending.remove(copy)  # As backtrader does, or the fill would cancel it.
            brokers.execute(self._broker, copy, real, price, ago, dtcoc)
            fill = copy.executed.exbits[-1] if len(copy.executed.exbits) > earlier else None
            if copy.alive():
                self._broker.pending.append(copy)
            else:
                routed.copy, paid = None, paid and copy.status != bt.Order.Margin
        self._view.fill(order, units, price, ago, dtcoc, paid)
        if fill is not None:
            router.cash.paper_profit -= position.book_real(fill.size, price, fill.closedcomm, fill.openedcomm)
        router.cash.update(position)

    def _copy_to_fill(self, routed: RoutedOrder, units: float, last: bool) -> Any:
        """Other fills may have changed the account's part since the copy was sent."""
        if routed.copy is None:
            routed.copy = brokers.send_copy(self._broker, routed.order, units, check=False)
        left = routed.copy.executed.remsize
        if left != units and (last or abs(left) < abs(units)):
            brokers.resize(routed.copy, units)
        return routed.copy
