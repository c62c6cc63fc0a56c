"""Position sizes from equity."""

import logging
import math
from typing import Any

import backtrader as bt

from bt_conformal.errors import check_fraction, check_positive
from bt_conformal.plugin.gate_analyzer import current_decision, gate_analyzer_of

logger = logging.getLogger("bt_conformal")


class ShareSizer(bt.Sizer):
    """Sizes an entry at a share of equity, and an order against an open position so as to close it.

    Sizes are whole units. A stock or a coin that costs more than the whole share is bought in part; a
    contract, which has a margin or a multiplier, is not bought, and a warning says so once.
    """

    params: tuple[tuple[str, float], ...] = (("share", 0.5),)
    _warned = False

    def share(self, data: Any, isbuy: bool) -> float:
        """The value of this entry over equity."""
        return self.p.share

    def price(self, data: Any) -> float:
        return data.close[0]

    def _getsizing(self, comminfo: Any, cash: float, data: Any, isbuy: bool) -> float:
        held = self.broker.getposition(data).size
        # ConformalStrategy closes with an order of its own, and asks only for the size of the new entry.
        if held and (held < 0) == isbuy and not hasattr(self.strategy, "model_trades"):
            return abs(held)
        # Another feed's missing close makes the broker's value NaN for a bar.
        equity = self.broker.getvalue()
        money = self.share(data, isbuy) * (cash if math.isnan(equity) else equity)
        unit_value = self.price(data) * comminfo.p.mult
        if not (money > 0 and unit_value > 0):
            return 0
        units = money / unit_value
        if units < 1 and comminfo.stocklike and comminfo.p.mult == 1:
            return units
        if units < 1 and not self._warned:
            self._warned = True
            logger.warning(
                f"An entry was not sent: one contract is worth {unit_value:,.0f}, and the sizer allows "
                f"{money:,.0f}. Add cash, or set a sizer such as bt.sizers.FixedSize."
            )
        return math.floor(units)


class EquitySizer(ShareSizer):
    """``ConformalStrategy``'s default: its ``share`` of equity, split over the positions it may hold."""

    def share(self, data: Any, isbuy: bool) -> float:
        driver = gate_analyzer_of(self.strategy).driver
        return self.strategy.p.share / (1 if driver is None else driver.engine.slots)


class IntervalSizer(ShareSizer):
    """Sizes an entry so that falling short of the forecast by an interval's half-width loses a set share.

    The interval is the gate's own, or a 90% one if the gate's ``alpha`` is above 0.1: opening the gate does
    not raise the stakes. Some outcomes lie outside it, so ``risk`` is no limit on the loss. An order against
    an open position is sized to close it.

    Parameters
    ----------
    risk
        The share of equity to risk; 0.01 by default.
    max_share
        The largest position, as a share of equity; 0.95 by default.
    """

    params = (("risk", 0.01), ("max_share", 0.95))

    def __init__(self) -> None:
        check_fraction("risk", self.p.risk, 0.01)
        check_positive("max_share", self.p.max_share, 0.95)

    def share(self, data: Any, isbuy: bool) -> float:
        gate_analyzer = gate_analyzer_of(self.strategy)
        assert gate_analyzer.driver is not None
        current_decision(self.strategy, data)  # This brings the engine up to the present bar.
        half_width = gate_analyzer.driver.engine.half_width(
            gate_analyzer.driver.index_of(data), 1 if isbuy else -1
        )
        if not -math.inf < half_width < math.inf:
            half_width = 1.0  # With no bound, all of the entry is at risk.
        return min(self.p.max_share, self.p.risk / half_width if half_width > 0 else math.inf)

    def price(self, data: Any) -> float:
        driver = gate_analyzer_of(self.strategy).driver
        assert driver is not None
        finished = driver.engine.last_close(driver.index_of(data))
        return data.close[0] if math.isnan(finished) else finished
