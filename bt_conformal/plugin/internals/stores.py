"""What following orders and restarting need from a live store beyond backtrader's interface.

bt-ccxt-store and backtrader-binance start every position at zero, but can be asked for the wallet. Each store
finds a resting order by a field of its own.
"""

import logging
from collections.abc import Container
from copy import copy
from typing import Any, NamedTuple

import backtrader as bt

from bt_conformal.plugin.internals.brokers import instrument
from bt_conformal.plugin.internals.feeds import is_real

logger = logging.getLogger("bt_conformal")
FEE_IN_KIND = 0.005  # The most that an exchange may take out of the coins bought, as its fee.
_ORDER_IDS = {"ccxt_order": ("id",), "binance_order": ("orderId", "symbol")}


class Progress(NamedTuple):
    units: float  # Filled so far, without a sign.
    price: float
    complete: bool


def forgets_positions(broker: Any) -> bool:
    return hasattr(broker, "get_wallet_balance") or hasattr(broker, "get_asset_balance")


def can_trade(broker: Any, data: Any) -> bool:
    """A store finds a position by a feed's symbol or contract, which a feed that is only read may lack."""
    if is_real(broker):
        try:
            broker.getposition(data)
        except (AttributeError, KeyError, TypeError):
            return False
    return True


def reported_size(broker: Any, data: Any) -> float | None:
    """What the broker says is held, or ``None`` if it cannot say. A wallet may also hold the user's own."""
    if not forgets_positions(broker):
        return broker.getposition(data).size
    symbol = instrument(data) or ""
    if hasattr(broker, "get_wallet_balance"):
        is_spot = "/" in symbol and ":" not in symbol
        return broker.get_wallet_balance(symbol.partition("/")[0])[1] if is_spot else None
    return sum(broker.get_asset_balance(symbol.removesuffix(broker._store.coin_target)))


def remind(broker: Any, data: Any, size: float, price: float) -> None:
    """Tell a store that starts at zero what is held, so that analyzers see it and an exit ends flat."""
    if forgets_positions(broker):
        broker.getposition(data, clone=False).set(size, price)


def order_handle(order: Any) -> dict[str, Any]:
    """The fields by which the store knows an order, as plain values."""
    if hasattr(order, "m_orderId"):
        return {"m_orderId": order.m_orderId, "m_ocaGroup": _text(order.m_ocaGroup)}
    for name, keys in _ORDER_IDS.items():
        if hasattr(order, name):
            return {name: {key: getattr(order, name)[key] for key in keys}}
    return {}


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def follow_again(
    broker: Any, owner: Any, data: Any, size: float, handle: dict[str, Any], **terms: Any
) -> Any:
    """Have the store report on, and be able to cancel, an order that an earlier run left resting."""
    order = (bt.BuyOrder if size > 0 else bt.SellOrder)(owner=owner, data=data, size=abs(size), **terms)
    vars(order).update(handle, executed_fills=[], _willexpire=False)
    order.addcomminfo(broker.getcommissioninfo(data))
    order.accept()
    if "m_orderId" in handle:
        broker.orderbyid[order.m_orderId] = order
    else:
        broker.open_orders.append(order)
    return order


def is_polled(handle: Container[str]) -> bool:
    """Whether the store asks the exchange about an order, and so finds fills from before this run too."""
    return "ccxt_order" in handle


def look_up(broker: Any, data: Any, handle: dict[str, Any]) -> Progress | None:
    """How far the exchange says that a polled order has filled, or ``None`` if it does not answer."""
    try:
        answer = broker.store.fetch_order(handle["ccxt_order"]["id"], data.p.dataname)
    except Exception as error:
        logger.warning("An order could not be checked for fills: %s", error)
        return None
    complete = answer["status"] == "closed"
    units = answer.get("filled") or (answer["amount"] if complete else 0.0)
    return Progress(units, answer.get("average") or answer["price"] or data.close[0], complete)


def note_last_fills(broker: Any, order: Any) -> None:
    """bt-ccxt-store misses the fills just before a cancel, and all of them if the exchange lists none."""
    fields = vars(order)
    if is_polled(fields) and order.status == order.Canceled and "last_progress" not in fields:
        order.last_progress = look_up(broker, order.data, fields)


def as_cancelled(order: Any) -> Any:
    """A report that an order was cancelled, with no new fill. The store goes on following the order."""
    report = copy(order)
    report.executed = copy(order.executed)
    report.executed.p1 = report.executed.p2
    report.cancel()
    return report
