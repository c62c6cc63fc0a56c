"""A position, its trade and its orders as plain values, for the journal, and back."""

from math import copysign
from typing import Any

import backtrader as bt

from bt_conformal.engine.decision import Verdict
from bt_conformal.plugin.internals import brokers, stores
from bt_conformal.plugin.orders.position import NetPosition, RoutedOrder
from bt_conformal.plugin.orders.reports import Filled, RealOrder
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.trade import Trade

Record = dict[str, Any]
_TRADE = ("sign", "size", "price", "decided", "whole", "weight", "reason", "opened", "value", "profit", "pnl")
_TERMS = ("exectype", "valid", "tradeid", "trailamount", "trailpercent")
_CREATED = ("dt", "price", "pricelimit", "pclose")


def trade_record(trade: Trade | None) -> Record | None:
    if trade is None:
        return None
    return {name: getattr(trade, name) for name in _TRADE} | {
        "verdict": trade.verdict and trade.verdict._asdict(),
        "bars": len(trade.position.data) - trade.first_bar,
    }


def _restore_trade(trade: Trade, record: Record) -> None:
    for name in _TRADE:
        setattr(trade, name, record[name])
    trade.verdict = record["verdict"] and Verdict(**record["verdict"])


def reopen_trade(router: Router, position: NetPosition, owner: Any, record: Record) -> None:
    """Make the position's trade the recorded one. It is called a bar after the record was last kept."""
    trade = position.trade or Trade(owner, position, position.data, 0, 0, 0, 0, True)
    if position.trade is None:
        router.begin(trade, 0, 0)
    _restore_trade(trade, record)
    trade.first_bar = len(position.data) - record["bars"] - 1


def verdict_ids(orders: list[Record]) -> set[int]:
    return {
        order["entry"]["verdict"]["id"] for order in orders if order["entry"] and order["entry"]["verdict"]
    }


def order_record(routed: RoutedOrder, real: RealOrder | None) -> Record:
    order, parent = routed.order, routed.parent
    waits = parent is not None and parent.order.alive()
    record = {
        "ref": order.ref,
        "size": routed.remaining,
        "at_market": routed.at_market,
        "terms": {name: getattr(order, name) for name in _TERMS},
        "created": {name: getattr(order.created, name) for name in _CREATED},
        "session_end": order.dteos,
        "parent": parent.order.ref if parent is not None and waits else None,
        # The children of a bracket that has filled are one another's alternatives.
        "group": parent.order.ref if parent is not None and not waits else routed.oco_group,
        "entry": trade_record(routed.entry) if routed.has_verdict_to_use else None,
    }
    if real is None:
        return record
    return record | {
        "real": real.left,
        "booked": real.filled._asdict(),
        # None until the broker has answered, and empty if it is not one whose orders can be found again.
        "handle": None if real.order is None else stores.order_handle(real.order),
        "ending": "cancelled" if routed.cancelling else "replaced" if real.replacing else "",
    }


def booked(order: Record) -> Filled:
    """What the account had of an order's fills."""
    return Filled(**order.get("booked", {}))


def real_order(order: Record, position: NetPosition, routed: RoutedOrder | None, copy: Any) -> RealOrder:
    """An order as this run follows it. A store that polls will report its earlier fills again."""
    before = booked(order) if stores.is_polled(order["handle"]) else Filled()
    return RealOrder(position, routed, order["real"] + copysign(before.units, order["real"]), copy, before)


def unheard_fills(router: Router, position: NetPosition, owner: Any) -> list[list[float]]:
    """A store may fill an order as it is sent, and the strategy is told of that only a turn later."""
    return [
        [order.executed.size, order.executed.price]
        for order in router.view.notifs
        if order.status == order.Completed
        and order.owner is owner
        and router.position_of(order.data) is position
    ]


def retell_fill(router: Router, position: NetPosition, owner: Any, size: float, price: float) -> None:
    """Notify the strategy of a fill that its position already has, since it may answer with a stop."""
    order = (bt.BuyOrder if size > 0 else bt.SellOrder)(owner=owner, data=position.data, size=abs(size))
    order.executed.add(order.created.dt, size, price, psize=position.view.size, pprice=position.view.price)
    order.executed.exbits[-1].gate_trades = position.trade, position.trade
    order.completed()
    brokers.notify(router.view, order)


def restore_orders(
    router: Router, position: NetPosition, owner: Any, records: list[Record]
) -> dict[int, RoutedOrder]:
    """By each record's ref, an order in the view: the strategy's own, if history led it to the same one."""
    own = [*position.at_market, *position.resting]
    orders: dict[int, Any] = {}
    leaders: dict[int, Any] = {}
    last_child = {record["parent"]: record for record in records}
    notices = len(router.view.notifs)
    for record in records:
        size, created = record["size"], record["created"]
        kind = record["terms"]["exectype"], size > 0
        twin = next((each for each in own if (each.order.exectype, each.remaining > 0) == kind), None)
        if twin is not None:
            own.remove(twin)
            order = twin.order
        else:
            parent = orders.get(record["parent"])
            order = (router.view.buy if size > 0 else router.view.sell)(
                *(owner, position.data, abs(size), created["price"], created["pricelimit"]),
                **record["terms"],
                oco=leaders.get(record["group"]),
                parent=parent,
                transmit=last_child[record["parent"]] is record
                if parent
                else record["ref"] not in last_child,
            )
            vars(order.created).update(created)
            order.dteos = record["session_end"]
        orders[record["ref"]] = order
        leaders.setdefault(record["group"], order)
    while len(router.view.notifs) > notices:  # The strategy heard of these in the earlier run.
        router.view.notifs.pop()
    restored = {ref: router.orders[order.ref] for ref, order in orders.items() if order.ref in router.orders}
    entries: dict[int, Trade] = {}
    for record in records:
        routed = restored.get(record["ref"])
        if routed is not None and routed.entry is not None and record["entry"] is not None:
            key = next(iter(verdict_ids([record])), -record["ref"])
            router.give_verdict(routed, entries.setdefault(key, routed.entry))
            _restore_trade(routed.entry, record["entry"])
    return restored
