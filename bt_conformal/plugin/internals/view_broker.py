"""The simulated broker that holds the view's orders and positions."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import inf
from types import SimpleNamespace
from typing import Any, Protocol

import backtrader as bt

from bt_conformal.plugin.internals.brokers import (
    BackBroker,
    Fill,
    execute,
    notify,
    position_feed,
    units_offered,
    withdraw,
)


class Listener(Protocol):
    def placed(self, order: Any, checked: bool) -> None: ...
    def submitted(self) -> None: ...
    def changed(self, order: Any) -> None: ...


def _per_unit(fee: float, size: float, price: float) -> float:
    return abs(size) * fee


class _Charging:
    """A commission scheme with other fees."""

    def __init__(self, scheme: Any, fees: Callable[[float, float], float]) -> None:
        self._scheme, self.getcommission = scheme, fees

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_scheme"), name)


class ViewBroker(BackBroker):  # type: ignore[misc, valid-type]
    """Holds the view's orders and positions. It has no money: each check is told what there is to spend."""

    # Asked, by its ref, before an order is cancelled with one that it is linked to. True leaves it alive.
    ends_later: Callable[[int], bool] | None = None
    fees_of: Callable[[Any], Any] | None = None  # A feed's scheme, where the account's own charges nothing.

    def __init__(self, account: Any, listener: Listener) -> None:
        super().__init__()
        self._account, self._listener = account, listener
        self._own_schemes: dict[int, tuple[Any, Any]] = {}
        self._fee: float | None = None
        if isinstance(account, BackBroker):
            self.p = self.params = account.p
            self._userhist, self.cerebro = account._userhist, account.cerebro
        else:
            self.p.checksubmit = self.p.shortcash = False

    def getcommissioninfo(self, data: Any) -> Any:
        scheme = self._account.getcommissioninfo(data)
        # A scheme that counts its fills, as for volume tiers, must not count the view's too.
        if type(scheme).confirmexec is not bt.CommInfoBase.confirmexec:
            if id(scheme) not in self._own_schemes:
                self._own_schemes[id(scheme)] = scheme, deepcopy(scheme)
            scheme = self._own_schemes[id(scheme)][1]
        if self._fee is not None:
            return _Charging(scheme, partial(_per_unit, self._fee))
        return scheme if self.fees_of is None else _Charging(scheme, self.fees_of(data).getcommission)

    def submit(self, order: Any, check: bool = True) -> Any:
        # An order looks these up in its params after failing to find them, some sixty times in its life.
        terms = order.p
        order.data, order.owner, order.tradeid, order.parent = (
            terms.data,
            terms.owner,
            terms.tradeid,
            terms.parent,
        )
        order = super().submit(order, check)
        self._listener.submitted()
        return order

    def transmit(self, order: Any, check: bool = True) -> Any:
        self._listener.placed(order, check)
        return super().transmit(order, check)

    def notify(self, order: Any) -> None:
        notify(self, order)
        self._listener.changed(order)

    def cancel(self, order: Any, bracket: bool = False) -> bool:
        if bracket and self.ends_later and self.ends_later(order.ref):
            return False
        return super().cancel(order, bracket)

    def _ococheck(self, order: Any) -> None:
        if self.ends_later and (group := self._ocol.get(self.oco_group(order))):
            group[:] = [ref for ref in group if ref == order.ref or not self.ends_later(ref)]
        super()._ococheck(order)

    def oco_group(self, order: Any) -> int:
        return self._ocos.get(order.ref, order.ref)

    def open_turn(self, cash: Callable[[], float]) -> None:
        """Wake the children of filled brackets, and accept the new orders that there is cash for."""
        while self._toactivate:
            self._toactivate.popleft().activate()
        if self.submitted:
            self.cash = cash()
            self.check_submitted()

    def charge_interest(self, data: Any) -> None:
        scheme, position = self.getcommissioninfo(data), self.positions[data]
        now = data.datetime.datetime()
        self.d_credit[data] += scheme.get_credit_interest(data, position, now)
        position.datetime = now

    def charges_interest(self) -> bool:
        plain = bt.CommInfoBase
        return any(
            scheme.p.interest
            or type(scheme).get_credit_interest is not plain.get_credit_interest
            or type(scheme)._get_credit_interest is not plain._get_credit_interest
            for scheme in self._account.comminfo.values()
        )

    @property
    def has_history(self) -> bool:
        return bool(self._userhist)

    def take_history(self) -> None:
        self._process_order_history()

    def match(self, fill: Callable[[Any], None], due: Callable[[Any], bool] | None = None) -> None:
        """Expire or try each waiting order that is ``due``, in the order in which backtrader would."""
        self.cash = inf
        self.pending.append(None)
        while (order := self.pending.popleft()) is not None:
            if due is not None and not due(order):
                self.pending.append(order)
            elif order.expire():
                self.notify(order)
                self._end_linked(order)
            else:
                if order.active():
                    fill(order)
                if order.alive():
                    self.pending.append(order)
                elif order.status == order.Completed:
                    self._bracketize(order)

    def can_open(self, order: Any, units: float, price: float, cash: float) -> bool:
        """Whether ``cash`` pays for this fill."""
        trial = SimpleNamespace(
            data=order.data,
            exectype=bt.Order.Limit,
            created=SimpleNamespace(price=price),
            executed=SimpleNamespace(remsize=units),
        )
        position = self.positions[position_feed(order.data)].clone()
        return not super()._execute(trial, cash=cash, position=position) < 0

    def fill(self, order: Any, units: float, price: float, ago: int, dtcoc: Any, paid: bool) -> None:
        """Unless it is ``paid`` for, only the part that closes fills, and the order ends as ``Margin``."""
        self.cash = inf if paid else -inf
        execute(self, order, units, price, ago, dtcoc)

    def fill_now(self, order: Any, units: float, price: float, fee: float | None = None) -> None:
        """Fill a waiting order outside ``match``, at a ``fee`` per unit if the real one is known."""
        self._fee, place = fee, self.pending.index(order)
        del self.pending[place]
        try:
            self.fill(order, units, price, 0, None, True)
        finally:
            self._fee = None
        if order.alive():
            self.pending.insert(place, order)
        elif order.parent is not None or self._pchildren[order.ref]:  # A late fill may find no bracket left.
            self._bracketize(order)

    def end(self, order: Any, status: int) -> None:
        """End an order as its copy in the account ended, and with it the orders that depend on it."""
        withdraw(self, order, status)
        self._end_linked(order)

    def try_to_fill(self, order: Any, fill: Fill) -> None:
        """Match an order against the bar by backtrader's own rules, and hand a match to ``fill``."""

        def matched(order: Any, ago: int, price: float | None, dtcoc: float | None = None) -> None:
            if price is not None and (units := units_offered(self, order, price, ago)):
                fill(order, units, price, ago, dtcoc)

        self._execute = matched
        try:
            self._try_exec(order)
        finally:
            del self._execute

    def _end_linked(self, order: Any) -> None:
        self._ococheck(order)
        self._bracketize(order, cancel=True)
