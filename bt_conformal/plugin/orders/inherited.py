"""Orders that an earlier run left at the broker, whose end may never be reported."""

import logging
from time import monotonic
from typing import Any

from bt_conformal.plugin.orders.position import NetPosition
from bt_conformal.plugin.orders.reports import PATIENCE, Filled, RealOrder, filled_so_far

logger = logging.getLogger("bt_conformal")


class InheritedOrders:
    """Binance and IB say nothing of an order that ended while no run was connected.

    An exit may be waiting for such an order's cancel, so that wait is limited. An order that has been given
    up may still be at the broker, and is watched for fills until the broker says that it has ended.
    """

    def __init__(self) -> None:
        self.refs: set[int] = set()
        self.given_up: dict[int, RealOrder] = {}
        self.cancelling: dict[int, tuple[float, int]] = {}  # The time and the bar at which each was asked.

    def note_cancel(self, ref: int, bar: int) -> None:
        if ref in self.refs:
            self.cancelling.setdefault(ref, (monotonic(), bar))

    def give_up_overdue(self, working: dict[int, RealOrder]) -> list[RealOrder]:
        """Those whose cancel has had no answer in time, or by the next bar."""
        overdue = []
        for ref, (since, bar) in list(self.cancelling.items()):
            if (real := working.get(ref)) is None:
                del self.cancelling[ref]
            elif len(real.position.data) > bar or monotonic() - since > PATIENCE:
                self.given_up[ref] = real
                overdue.append(real)
        return overdue

    def late_fill(self, report: Any) -> tuple[RealOrder, Filled] | None:
        """An order that was given up, and its new total. The view's order has ended, and gets none of it."""
        if (real := self.given_up.get(report.ref)) is None:
            return None
        if not report.alive():
            del self.given_up[report.ref]
        total = filled_so_far(report, real.position.data.close[0])
        if total.units <= real.filled.units:
            return None
        logger.warning(
            "An order of the last run, for %g, had a fill before its cancel took effect.", real.asked
        )
        return real, total

    def may_fill(self, position: NetPosition) -> bool:
        return any(real.position is position for real in self.given_up.values())
