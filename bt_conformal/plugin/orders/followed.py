"""The account at a live broker. Real orders rest there, and the view follows what the broker reports."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from math import copysign, floor
from typing import Any

import backtrader as bt

from bt_conformal.plugin.costs import commission_scheme
from bt_conformal.plugin.internals import brokers, stores
from bt_conformal.plugin.internals.feeds import is_real
from bt_conformal.plugin.orders.inherited import InheritedOrders
from bt_conformal.plugin.orders.position import NetPosition, RoutedOrder
from bt_conformal.plugin.orders.reports import Filled, RealOrder, filled_so_far
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.trade import DUST

logger = logging.getLogger("bt_conformal")
_TERMS = ("price", "exectype", "valid", "tradeid", "trailamount", "trailpercent")


class FollowedAccount:
    """Also serves a backtest broker whose class handles orders its own way."""

    keeps_sequence = False

    def __init__(self, broker: Any, router: Router) -> None:
        self._broker, self._router, self._view = broker, router, router.view
        self._buy, self._sell, self._cancel = broker.buy, broker.sell, broker.cancel
        self._is_backtest = not is_real(broker)
        self.real_orders: dict[int, RealOrder] = {}
        self.busy = False  # While the broker's own code runs, its calls to itself are not the strategy's.
        self.inherited = InheritedOrders()
        self.sending: RealOrder | None = None
        self.journals: list[Callable[[], None]] = []  # Each writes down the orders that are out.
        self.filled_lately: set[NetPosition] = set()  # Since the broker's figure last agreed.
        self._to_correct: dict[NetPosition, None] = {}
        self._view.ends_later = self._ends_later
        if not self._is_backtest:
            self._view.fees_of = partial(commission_scheme, broker)

    def step(self) -> list[Any]:
        """Run the broker's turn, and give the account's notifications."""
        view, router = self._view, self._router
        view.open_turn(lambda: router.cash.spendable()[1])
        if view.has_history:
            view.take_history()
            router.flush()
        self._call(self._broker.next)
        reports = list(iter(self._broker.get_notification, None))
        for report in reports:
            stores.note_last_fills(self._broker, report)
            if report.ref in self.real_orders:
                self._follow(self.real_orders[report.ref], report)
            elif late := self.inherited.late_fill(report):
                self._book(*late, last=False)
        for real in self.inherited.give_up_overdue(self.real_orders) if self.inherited.cancelling else ():
            reports.append(stores.as_cancelled(real.order))
            self._follow(real, reports[-1])
            real.routed = None
        if router.orders:
            view.match(self._fill_on_paper, self._is_due)
        return reports

    def send(self, orders: Sequence[RoutedOrder]) -> None:
        sizes = {routed: self._plan(routed) for routed in orders}
        for routed, size in sizes.items():
            real = self.real_order(routed)
            if real is not None and abs(size - real.left) > DUST and not real.replacing:
                self._replace(routed)
        new = [each for each, size in sizes.items() if size and each.copy is None and not self._waits(each)]
        last = {routed.parent or routed: routed for routed in new}
        for count, routed in enumerate(new, 1):
            if routed.order.alive():
                self._send_copy(routed, sizes[routed], transmit=last[routed.parent or routed] is routed)
            if routed.on_paper:  # The others were sized to go with it.
                self.send([each for each in new[count:] if each.order.alive()])
                return

    def cancel(self, order: Any) -> Any:
        routed = self._router.orders.get(order.ref)
        if routed is None or (real := self.real_order(routed)) is None:
            return self._view.cancel(order)
        answer = self._ask_to_cancel(routed)
        if not self._is_backtest:  # Some stores answer at once, and a strategy may count on that.
            self._follow(real, real.order)
        return answer

    def cancel_at_broker(self, order: Any) -> Any:
        if not order.alive():  # bt-ccxt-store raises if it is asked twice.
            return None
        answer = self._call(self._cancel, order)
        self.inherited.note_cancel(order.ref, len(order.data))
        stores.note_last_fills(self._broker, order)
        return answer

    def withdraw(self, routed: RoutedOrder) -> None:
        self.cancel_at_broker(routed.copy)

    def settle(self) -> None:
        """Close what the account holds beyond its share, as after two exits that both filled."""
        for position in list(self._to_correct):
            # Half way through an order, whole units can put the account ahead of its share.
            filling = any(
                real.position is position and real.filled.units for real in self.real_orders.values()
            )
            if filling or self.is_working(position, at_market=True):
                continue
            del self._to_correct[position]
            held, trade = position.real.size, position.trade
            share = 0 if trade is None else trade.share(position.view.size)
            excess = held if held * share <= 0 else held - share
            if excess * held > 0 and abs(excess) > position.rounding + DUST:
                logger.warning("The account held %g more than its share of a trade; closing that.", excess)
                owner = position.real_trade.owner if position.real_trade else None
                terms = {"parent": None, "transmit": True}
                self._offer(RealOrder(position, None, -excess), owner, position.data, terms)

    def fill_unseen(self, routed: RoutedOrder, size: float, price: float) -> None:
        """Book an order that filled while no run was there to hear of it."""
        units = abs(size)
        self._book(RealOrder(routed.position, routed, size), Filled(units, units * price), last=True)

    def _call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_busy, self.busy = self.busy, True
        try:
            return method(*args, **kwargs)
        finally:
            self.busy = was_busy

    def real_order(self, routed: RoutedOrder) -> RealOrder | None:
        return None if routed.copy is None else self.real_orders.get(routed.copy.ref)

    def is_working(self, position: NetPosition, at_market: bool = False) -> bool:
        """Whether the broker has an order on a position, or one that is about to fill."""
        return any(
            real.position is position and (not at_market or real.routed is None or real.routed.at_market)
            for real in self.real_orders.values()
        )

    def _plan(self, routed: RoutedOrder) -> float:
        parent = routed.parent
        size = self._router.plan(routed)
        if self._router.halted and size:  # Only what closes is sent, so adds stay on paper too.
            held = routed.position.before(routed).real
            size = copysign(min(abs(size), abs(held)), size) if held * size < 0 else 0
        # Sent alone, a child would be live before its parent has filled.
        orphan = parent is not None and parent.order.alive() and not (parent.copy or self._plan(parent))
        crumb = size != routed.remaining and abs(size) <= routed.position.rounding + DUST
        return 0 if orphan or crumb or routed.on_paper else size

    def _ask_to_cancel(self, routed: RoutedOrder) -> Any:
        answer = self.cancel_at_broker(routed.copy)
        routed.cancelling = answer is not False  # A backtest broker cannot cancel this bar's orders.
        return answer

    def _ends_later(self, ref: int) -> bool:
        """A real order stays in the view until the broker says that it is gone, since it may yet fill."""
        routed = self._router.orders.get(ref)
        if routed is None or (real := self.real_order(routed)) is None:
            return False
        order = real.order
        if not routed.cancelling:
            self._ask_to_cancel(routed)
        return order.status != order.Canceled or filled_so_far(order, 0.0).units > real.filled.units

    def _ended_by_broker(self, routed: RoutedOrder, status: int) -> None:
        """The fate of linked real orders is the broker's: a target that it rejects must not end the stop."""
        others = [other for other in self._router.linked(routed) if other is not routed]
        depends = any(other.parent is routed or (routed.entry and other.copy is None) for other in others)
        if routed.cancelling or depends:
            self._view.end(routed.order, status)
        else:
            brokers.withdraw(self._view, routed.order, status)

    def _waits(self, routed: RoutedOrder) -> bool:
        if not any(real.replacing for real in self.real_orders.values()):
            return False
        return any(
            (real := self.real_order(other)) and real.replacing for other in self._router.linked(routed)
        )

    def _replace(self, routed: RoutedOrder) -> None:
        """The new order goes out once the old is confirmed gone, so that the two can never both fill."""
        group = [
            real
            for each in self._router.linked(routed)
            if not each.at_market and (real := self.real_order(each))
        ]
        for real in group:
            real.replacing = True
        for real in group:
            self.cancel_at_broker(real.order)

    def _send_copy(self, routed: RoutedOrder, size: float, transmit: bool) -> None:
        order, parent = routed.order, routed.parent
        terms = {name: getattr(order.p, name) for name in _TERMS}
        terms.update(routed.extras, plimit=order.p.pricelimit, transmit=transmit, parent=None, oco=None)
        if parent is not None and (parent.order.alive() or (not parent.order.transmit and not parent.fills)):
            terms["parent"] = parent.copy
        elif parent is not None or routed.oco_group != order.ref:
            others = (other.copy for other in self._router.linked(routed) if other is not routed)
            terms["oco"] = next((copy for copy in others if copy is not None and copy.alive()), None)
        if order.exectype == order.Historical:
            terms.update(histnotify=order.histnotify, _checksubmit=False)
        real, held = RealOrder(routed.position, routed, size), routed.position.before(routed)
        closes = held.real and (held.real + size) * held.real <= 0
        if size != routed.remaining and not closes:  # A share may be under the exchange's minimum.
            self._offer(real, order.owner, order.data, terms)
            routed.on_paper = real.order is None
            if routed.on_paper and routed.entry is not None and not routed.entry.has_begun:
                routed.entry.weight, routed.entry.reason = 0.0, "missed"
            return
        try:
            self._place(real, order.owner, order.data, terms)
        finally:
            if real.order is None:  # The store raised, or gave nothing back.
                self._ended_by_broker(routed, bt.Order.Rejected)

    def _offer(self, real: RealOrder, *details: Any) -> None:
        """Place an order whose size is ours, so that the strategy has no reason to expect an error."""
        try:
            self._place(real, *details)
        except Exception as error:
            # With a broken connection, the order may have arrived.
            if real.order is not None or isinstance(error, OSError):
                raise
            logger.warning("The broker refused an order for %g: %s", real.asked, error)

    def _place(self, real: RealOrder, owner: Any, data: Any, terms: dict[str, Any]) -> None:
        self.sending, place = real, self._buy if real.asked > 0 else self._sell
        try:
            self._write_down()
            real.order = order = self._call(place, owner, data, size=abs(real.asked), **terms)
        finally:
            self.sending = None
        if order is not None:
            self.real_orders[order.ref] = real
            if real.routed is not None:
                real.routed.copy = order
            self._follow(real, order)
            if order.alive():  # Only now is there an id by which a restart can find it.
                self._write_down()

    def _write_down(self) -> None:
        for write in self.journals:
            write()

    def _follow(self, real: RealOrder, report: Any) -> None:
        routed, data, status = real.routed, real.position.data, report.status
        total = filled_so_far(report, data.close[0] if len(data) else 0.0)
        if not report.alive():
            del self.real_orders[report.ref]
            if routed is not None:
                routed.copy = None
        if routed is not None:
            brokers.lend_fields(routed.order, report)
        self._book(real, total, last=status == report.Completed)
        if routed is None or report.ref in self.real_orders or not routed.order.alive():
            return
        if real.replacing and not routed.cancelling:
            self._router.stirred[real.position] = None
        else:
            self._ended_by_broker(routed, status)

    def _book(self, real: RealOrder, total: Filled, last: bool) -> None:
        """Bring both books up to an order's total. Its last fill may have come in an earlier report."""
        routed, position, before = real.routed, real.position, real.filled
        units, fees = total.units - before.units, total.fees - before.fees
        if units <= 0 and not last:
            return
        price = (total.worth - before.worth) / units if units > 0 else total.worth / total.units
        if routed is not None and routed.order.alive():
            self._fill_view(real, routed, units, price, fees, last)
        real.filled = total
        self.filled_lately.add(position)
        if last:
            position.rounding += abs(real.left)
        if units > 0:
            closing = min(units, abs(position.real.size)) if position.real.size * real.asked < 0 else 0
            closing_fees = fees * closing / units
            self._router.cash.paper_profit -= position.book_real(
                copysign(units, real.asked), price, closing_fees, fees - closing_fees
            )
        self._router.cash.update(position)
        self._to_correct[position] = self._router.stirred[position] = None

    def _fill_view(
        self, real: RealOrder, routed: RoutedOrder, units: float, price: float, fees: float, last: bool
    ) -> None:
        position, order = routed.position, routed.order
        for earlier in position.at_market[: position.at_market.index(routed)] if routed.at_market else []:
            if earlier.copy is None and earlier.order.alive():  # On paper, it would wait for the next bar.
                self._fill(earlier, earlier.remaining, price)
        left, held = routed.remaining, position.view.size
        if last and held and abs(held + left) <= position.rounding + DUST:  # It was meant to close.
            brokers.resize(order, size := -held)
        elif units and abs(real.left - left) <= DUST:  # All of it is real, in the store's rounding.
            size = copysign(units, left)
            if last:
                brokers.resize(order, size)
        else:
            size = left * min(1.0, units / abs(real.left)) if real.left else left
            size = copysign(floor(abs(size) + DUST), size) if left % 1 == 0 == units % 1 else size
        if last or abs(size) >= abs(routed.remaining):
            size = routed.remaining
        if size:
            self._judge(routed, size, copysign(units, size))
            self._view.fill_now(order, size, price, fees / units if fees else None)

    def _fill(self, routed: RoutedOrder, units: float, price: float) -> None:
        self._judge(routed, units, 0)
        self._view.fill_now(routed.order, units, price)
        self._after_paper_fill(routed.position)

    def _is_due(self, order: Any) -> bool:
        routed = self._router.orders[order.ref]
        # A live broker has turns between bars, when the bar on show has already traded.
        fresh = self._is_backtest or order.data.datetime[0] > order.created.dt
        return fresh and routed.copy is None and not self._waits(routed)

    def _fill_on_paper(self, order: Any) -> None:
        self._view.try_to_fill(order, self._matched)

    def _matched(self, order: Any, units: float, price: float, ago: int, dtcoc: float | None) -> None:
        routed = self._router.orders[order.ref]
        self._judge(routed, units, 0)
        self._view.fill(order, units, price, ago, dtcoc, True)
        self._after_paper_fill(routed.position)

    def _judge(self, routed: RoutedOrder, units: float, real_units: float) -> None:
        """A trade cannot have more weight than what was at the broker to catch its price."""
        router, held = self._router, routed.position.now()
        late = not routed.has_verdict_to_use
        router.judge_fill(routed, units)
        trade = routed.entry if routed.units_opened(held, units) else None
        if trade is not None and (late or not real_units):
            size, real = held.size + units, held.real + real_units
            if abs(trade.share(size)) > max(0, real * trade.sign) + DUST:
                trade.weight, trade.reason = max(0.0, real / size), "missed"
        router.split(routed, held, units)

    def _after_paper_fill(self, position: NetPosition) -> None:
        self._router.cash.update(position)
        if position.real.size:
            self._to_correct[position] = None
