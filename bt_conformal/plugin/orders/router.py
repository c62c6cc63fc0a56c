"""Finds the orders that begin a trade, gets each trade its verdict, and sends the account its share."""

from collections.abc import Sequence
from math import nan
from typing import Any, Protocol

from bt_conformal.plugin.internals.brokers import position_feed
from bt_conformal.plugin.internals.view_broker import ViewBroker
from bt_conformal.plugin.orders.cash import PaperCash
from bt_conformal.plugin.orders.position import Holding, NetPosition, RoutedOrder
from bt_conformal.plugin.orders.trade import DUST, Trade


class Judge(Protocol):
    """The gate of one strategy."""

    def must_wait(self) -> bool:
        """Whether verdicts should be put off until the strategy has sent all of this bar's orders."""

    def judge(self, trades: Sequence[Trade], refusal: str) -> None:
        """Give each trade its verdict, weight and reason. With a ``refusal``, none is taken."""

    def changed(self, trade: Trade) -> None:
        """The trade had a fill, or lost its last entry before any."""


class Account(Protocol):
    keeps_sequence: bool  # Whether an exit must wait behind an entry that was sent before it.

    def send(self, orders: Sequence[RoutedOrder]) -> None:
        """Give each order a copy of the size that it now calls for, or none."""

    def cancel(self, order: Any) -> Any:
        """Do as the strategy asks."""

    def withdraw(self, routed: RoutedOrder) -> None:
        """End the copy of an order that ended in the view."""


class Router:
    """Listens to the view's broker. The trade's weight alone decides what is real."""

    account: Account
    started = False  # Until the bars start there is no gate to ask, and orders wait.
    halted = False  # The broker and the journal disagree, so nothing is opened.

    def __init__(self, broker: Any) -> None:
        self.view = ViewBroker(broker, self)
        self.cash = PaperCash(broker, self.view.p)
        self.judges: dict[int, Judge] = {}
        self.positions: dict[int, NetPosition] = {}
        self.orders: dict[int, RoutedOrder] = {}
        self.trades: list[Trade] = []
        self.open_trades: dict[Trade, None] = {}
        self.stirred: dict[NetPosition, None] = {}  # Those whose resting orders may need another size.
        self._unsent: list[RoutedOrder] = []
        self._unjudged: list[Trade] = []
        self._broker = broker

    def position_of(self, data: Any) -> NetPosition:
        position = self.positions.get(id(data))
        if position is None:
            feed = position_feed(data)
            position = self.positions[id(data)] = self.positions.get(id(feed)) or NetPosition(
                feed, self.view.positions[feed], self._broker.getcommissioninfo
            )
            self.positions[id(feed)] = position
        return position

    def share_position(self, data: Any, position: NetPosition) -> None:
        self.positions[id(data)], self.view.positions[data] = position, position.view

    def placed(self, order: Any, checked: bool) -> None:
        position = self.position_of(order.data)
        parent = None if order.parent is None else self.orders.get(order.parent.ref)
        routed = RoutedOrder(order, position, parent, self.view.oco_group(order), checked, {**order.info})
        if position.resting and routed.at_market:
            self.stirred[position] = None
        self.orders[order.ref] = routed
        position.queue_of(routed).append(routed)
        self._assign_trade(routed, position.before(routed), routed.remaining)
        self._unsent.append(routed)

    def submitted(self) -> None:
        """An order, or the last of a bracket, has been placed."""
        if not self.started:
            return
        judge = self.judges.get(id(self._unjudged[-1].owner)) if self._unjudged else None
        if judge is None or not judge.must_wait():
            self._send_all()
        elif not self.account.keeps_sequence:
            waiting = {trade.position for trade in self._unjudged}
            free = [routed for routed in self._unsent if routed.position not in waiting]
            self._unsent = [routed for routed in self._unsent if routed.position in waiting]
            self._send(free)

    def cancel(self, order: Any, *args: Any, **kwargs: Any) -> Any:
        """A strategy may hold a snapshot of the order, from a notification."""
        if order is None:
            return False
        routed = self.orders.get(order.ref)
        return self.account.cancel(order if routed is None else routed.order)

    def linked(self, routed: RoutedOrder) -> list[RoutedOrder]:
        """An order with those of its OCO group and its bracket."""
        root = routed.parent or routed
        return [
            other
            for other in self.orders.values()
            if other.oco_group == routed.oco_group or (other.parent or other) is root
        ]

    def flush(self) -> None:
        """Judge what was put off, and what has become an entry since it was sent."""
        if self.stirred:
            stirred, self.stirred = self.stirred, {}
            for position in stirred:
                for routed in position.resting:
                    if routed.sent and not routed.cancelling:
                        held = position.before(routed)
                        if routed.exits is None:
                            self._assign_trade(routed, held, routed.remaining)
                        self._unsent.append(routed)
        if self._unsent:
            self._send_all()

    def judge_fill(self, routed: RoutedOrder, units: float) -> None:
        """Give a verdict to a fill that is about to begin a trade without one."""
        if not routed.has_verdict_to_use:
            self._assign_trade(routed, routed.position.now(), units)
        if self._unjudged:
            self._judge()

    def changed(self, order: Any) -> None:
        routed = self.orders.get(order.ref)
        if routed is None:  # The child of a bracket that has ended.
            return
        if len(order.executed.exbits) > routed.fills:
            routed.fills += 1
            self._book(routed, order.executed.exbits[-1])
        if not order.alive():
            del self.orders[order.ref]
            position = routed.position
            position.queue_of(routed).remove(routed)
            if position.resting:
                self.stirred[position] = None
            self._leave_entry(routed)
            if routed.copy is not None:
                self.account.withdraw(routed)

    def give_verdict(self, routed: RoutedOrder, trade: Trade) -> None:
        """Make an order an entry of a trade that has been judged already."""
        if routed.entry is not trade:
            self._leave_entry(routed)
            routed.entry = trade
            trade.entries.append(routed)
        if trade in self._unjudged:
            self._unjudged.remove(trade)

    def resend(self, position: NetPosition) -> None:
        """Size each of a position's orders afresh at the next flush."""
        self._unsent += [
            each for each in (*position.at_market, *position.resting) if each not in self._unsent
        ]

    def begin(self, trade: Trade, opened: float, first_bar: int) -> None:
        trade.has_begun, trade.position.trade = True, trade
        trade.opened, trade.first_bar = opened, first_bar
        self.trades.append(trade)
        self.open_trades[trade] = None

    def finish(self, trade: Trade) -> None:
        data = trade.position.data
        trade.closed, trade.bars = data.datetime[0] if len(data) else nan, len(data) - trade.first_bar
        trade.position.trade = trade.first = None
        del self.open_trades[trade]

    def tell(self, trade: Trade) -> None:
        if (judge := self.judges.get(id(trade.owner))) is not None:
            judge.changed(trade)

    def _assign_trade(self, routed: RoutedOrder, held: Holding, units: float) -> None:
        if routed.has_verdict_to_use or not routed.units_opened(held, units):
            return
        self._leave_entry(routed)
        order, sign = routed.order, 1 if units > 0 else -1
        now = order.data.datetime[0] if len(order.data) else nan
        trade = self._sibling(routed, sign, now)
        if trade is None:
            size = routed.units_opened(held, routed.remaining)
            trade = Trade(
                order.owner, routed.position, order.data, sign, size, order.created.price, now, size % 1 == 0
            )
            self._unjudged.append(trade)
        routed.entry = trade
        trade.entries.append(routed)

    def _sibling(self, routed: RoutedOrder, sign: int, now: float) -> Trade | None:
        """The rungs of a ladder are ways into one trade, and share its verdict."""
        for other in reversed(routed.position.resting):
            trade = other.entry
            same = trade is not None and trade.sign == sign and trade.owner is routed.order.owner
            if trade is not None and same and trade.decided == now and not trade.has_begun:
                return trade
        return None

    def _judge(self) -> None:
        trades, self._unjudged = self._unjudged, []
        for owner in dict.fromkeys(id(trade.owner) for trade in trades):
            if owner in self.judges:
                own = [trade for trade in trades if id(trade.owner) == owner]
                self.judges[owner].judge(own, "mismatch" if self.halted else "")

    def _send_all(self) -> None:
        if self._unjudged:
            self._judge()
        orders, self._unsent = self._unsent, []
        self._send(orders)

    def _send(self, orders: list[RoutedOrder]) -> None:
        self.account.send([routed for routed in orders if routed.order.alive()])

    def plan(self, routed: RoutedOrder) -> float:
        """The account's part of what is left of an order."""
        routed.sent = True
        return self.split(routed, routed.position.before(routed), routed.remaining)

    def split(self, routed: RoutedOrder, held: Holding, units: float) -> float:
        """The account's part of these units. An order with any part on paper is marked."""
        real = routed.real_units(held, units)
        if real != units:
            trades = (routed.after(held, units).trade, held.trade)
            reason = next((trade.reason for trade in trades if trade and trade.weight < 1), None)
            if reason is not None:
                routed.order.info["gate_reason"] = reason
        return real

    def _book(self, routed: RoutedOrder, fill: Any) -> None:
        position = routed.position
        data, size, earlier = position.data, position.view.size, position.trade
        self.cash.paper_profit += fill.pnl - fill.comm
        if earlier is not None:
            earlier.profit += fill.pnl - fill.closedcomm
            if abs(size) <= DUST or size * earlier.sign < 0:
                self.finish(earlier)
            self.tell(earlier)
        if position.trade is None and abs(size) > DUST:
            assert routed.entry is not None
            self.begin(routed.entry, data.datetime[0], len(data))
            routed.entry.first, routed.entry.size, routed.entry.price = routed, 0, 0.0
            self.tell(routed.entry)
        if (trade := position.trade) is not None and fill.opened:
            trade.profit -= fill.openedcomm
            if trade.first is routed:
                units = abs(fill.opened)
                trade.price += (fill.price - trade.price) * units / (trade.size + units)
                trade.size += units
                trade.value = abs(trade.size * trade.price * position.scheme.p.mult)
        fill.gate_trades = (earlier or trade, trade or earlier)
        if position.resting:
            self.stirred[position] = None

    def _leave_entry(self, routed: RoutedOrder) -> None:
        trade = routed.entry
        if trade is not None:
            trade.entries.remove(routed)
            if trade in self._unjudged:
                if not trade.entries:
                    self._unjudged.remove(trade)
            elif not trade.entries and not trade.has_begun:
                self.tell(trade)
