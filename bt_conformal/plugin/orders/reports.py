"""What a live broker's report says about an order. The stores fill in different fields."""

from dataclasses import dataclass, field
from math import copysign
from typing import Any, NamedTuple

from bt_conformal.plugin.orders.position import NetPosition, RoutedOrder
from bt_conformal.plugin.orders.trade import DUST

PATIENCE = 10.0  # Seconds that a broker may take to report on an order.


class Filled(NamedTuple):
    """Totals so far, without a sign."""

    units: float = 0.0
    worth: float = 0.0
    fees: float = 0.0


@dataclass(eq=False, slots=True)
class RealOrder:
    position: NetPosition
    routed: RoutedOrder | None  # None if the view has no such order, as for one that closes an excess.
    asked: float
    order: Any = None  # None until the broker has answered.
    filled: Filled = field(default_factory=Filled)  # As far as it has been booked.
    replacing: bool = False

    @property
    def left(self) -> float:
        return self.asked - copysign(self.filled.units, self.asked)


def filled_so_far(report: Any, fallback_price: float) -> Filled:
    fills = list(report.executed.exbits)
    # bt-ccxt-store books an order's fills again each time that it polls, and keeps their ids beside them.
    if ids := getattr(report, "executed_fills", None):
        fills = list(dict(zip(ids, fills, strict=False)).values())
    elif fills:  # A report that is a snapshot shares its list of fills with later ones.
        fills = fills[: report.executed.p2 or None]
    units = sum(abs(fill.size) for fill in fills)
    worth = sum(abs(fill.size) * fill.price for fill in fills)
    if report.status == report.Completed and not units:  # It may also list none at all.
        units = abs(report.size)
        worth = units * (report.price or fallback_price)
    if (last := vars(report).get("last_progress")) and last.units > units + DUST:
        units, worth = last.units, last.units * last.price
    return Filled(units, worth, sum(fill.comm for fill in fills))
