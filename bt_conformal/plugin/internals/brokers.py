"""The inner steps of backtrader's simulated broker, which the view and the account both use."""

from collections.abc import Callable
from typing import Any

import backtrader as bt

from bt_conformal.plugin.internals.hooks import Hooks

BackBroker = bt.brokers.BackBroker
Fill = Callable[..., None]
_COMMON_FIELDS = {name for name, _ in bt.OrderBase.params._getitems()}
_ORDER_FLOW = (
    *("buy", "sell", "submit", "transmit", "cancel", "check_submitted", "submit_accept"),
    *("next", "notify", "get_notification", "getposition", "_execute", "_process_order_history"),
)


def is_simulated(broker: Any) -> bool:
    """Whether orders flow through the broker as in a plain backtest. It may still price them its own way."""
    return isinstance(broker, BackBroker) and all(
        name not in vars(broker) and getattr(type(broker), name) is getattr(BackBroker, name)
        for name in _ORDER_FLOW
    )


def charges_by_value(scheme: Any) -> bool:
    return bool(scheme._commtype == scheme.COMM_PERC)


def depends_on_size(scheme: Any) -> bool:
    """Whether a commission scheme has its own formula, such as a flat or minimum fee."""
    methods = ("getcommission", "_getcommission")
    return any(getattr(type(scheme), name) is not getattr(bt.CommInfoBase, name) for name in methods)


def is_at_rest(broker: Any) -> bool:
    """Whether a broker with no position and no order would be left as it is by its turn."""
    waiting = broker._cash_addition or broker._fundhist or broker._userhist
    valued = broker._value == broker.cash and broker._fundval == broker._value / broker._fundshares
    return type(broker) is BackBroker and valued and broker._valuelever == broker.cash and not waiting


def inboxes(broker: Any) -> tuple[Any, ...]:
    """The queues in which something can reach a broker at rest."""
    return broker._cash_addition, broker._userhist, broker.notifs


def forget_orders(broker: Any) -> None:
    """Drop a simulated broker's record of past orders, and the empty bracket that each leaves behind."""
    if isinstance(broker, BackBroker):
        broker.orders.clear()
        for ref in [ref for ref, bracket in broker._pchildren.items() if not bracket]:
            del broker._pchildren[ref]


def position_feed(data: Any) -> Any:
    """The feed whose position an order on ``data`` changes."""
    return data if data._compensate is None else data._compensate


def instrument(data: Any) -> str | None:
    """The symbol under which a live store keeps a feed's position. A resampled copy has its source's."""
    return data._dataname if isinstance(data._dataname, str) else None


def shallow_copy(original: Any) -> Any:
    """What ``copy.copy`` gives for an order, in a tenth of the time."""
    made = object.__new__(type(original))
    made.__dict__ = original.__dict__.copy()
    return made


def notify(broker: Any, order: Any) -> None:
    snapshot = shallow_copy(order)
    order.executed.markpending()
    snapshot.executed = shallow_copy(order.executed)
    broker.notifs.append(snapshot)


def resize(order: Any, remaining: float) -> None:
    """Leave this many units to fill."""
    order.created = shallow_copy(order.created)
    order.size = order.created.size = order.executed.size + remaining
    order.executed.remsize = remaining


def execute(broker: Any, order: Any, units: float, price: float, ago: int, dtcoc: float | None) -> None:
    """Fill exactly these units, whatever the broker's filler would allow."""
    settings = broker.p
    filler, settings.filler = settings.filler, lambda *_: abs(units)
    try:
        BackBroker._execute(broker, order, ago, price, dtcoc=dtcoc)
    finally:
        settings.filler = filler


def units_offered(broker: Any, order: Any, price: float, ago: int) -> float:
    filler = broker.p.filler
    return (
        order.executed.remsize if filler is None else filler(order, price, ago) * (1 if order.isbuy() else -1)
    )


def hold(position: Any, data: Any, size: float, price: float) -> None:
    """Set a position that no order in this run made."""
    position.set(size, price)
    position.adjbase = price
    position.datetime = data.datetime.datetime() if len(data) else None


def lend_fields(order: Any, report: Any) -> None:
    """Show a store's own fields, such as the exchange's id, on the view's order."""
    lent = order.__dict__.setdefault("_lent", {*vars(report)} - {*vars(order)} - _COMMON_FIELDS)
    order.__dict__.update({name: vars(report)[name] for name in lent if name in vars(report)})


def withdraw(broker: Any, order: Any, status: int) -> None:
    """End an order that has not filled, wherever it waits."""
    for queue in (broker.pending, broker.submitted):
        if order in queue:
            queue.remove(order)
    order.status, order.executed.dt = status, order.data.datetime[0]
    broker.notify(order)


def send_copy(account: Any, order: Any, size: float, check: bool) -> Any:
    """Give a simulated account an order like this one, which only the view can fill or end."""
    copy = shallow_copy(order)
    copy.executed, copy.status = bt.order.OrderData(remsize=size), bt.Order.Created
    copy.parent = copy.valid = None
    copy.active = bool  # Called with nothing, it says False.
    if size != order.size:
        resize(copy, size)
    account._ocoize(copy, None)
    return account.transmit(copy, check=check)


def lend_turn(hooks: Hooks, turn: Callable[[], None], fill: Fill) -> None:
    """Within the account's step, run ``turn`` before positions are marked, and send its fills to ``fill``."""

    def route(original: Fill, order: Any, ago: int | None = None, **terms: Any) -> Any:
        if ago is None:  # Only a check of the cash.
            return original(order, **terms)
        return None if terms.get("price") is None else fill(order, ago=ago, **terms)

    hooks.replace("_process_order_history", turn)
    hooks.wrap("_execute", route)


def skip_history(hooks: Hooks) -> None:
    hooks.replace("_process_order_history", lambda: None)


def try_to_fill(broker: Any, order: Any) -> None:
    broker._try_exec(order)


def try_to_fill_uncapped(broker: Any, order: Any) -> None:
    """As with ``slip_out=True``, except that an order with a limit must not slip through it."""
    settings, before = broker.p, broker.p.slip_out
    settings.slip_out = order.exectype in (order.Market, order.Stop, order.StopTrail)
    try:
        broker._try_exec(order)
    finally:
        settings.slip_out = before
