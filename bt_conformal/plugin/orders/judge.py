"""One strategy's gate, as the router asks it."""

from collections.abc import Iterable, Sequence
from functools import partial

from bt_conformal.plugin.driver import Driver, Entry
from bt_conformal.plugin.orders.trade import Trade


class TradeJudge:
    """Turns verdicts into weights by the gate's mode, and tells the gate how each trade ended.

    Parameters
    ----------
    refuses
        False for a ``ConformalStrategy`` with no gate attached, whose own extra orders go through.
    """

    def __init__(self, driver: Driver, refuses: bool) -> None:
        self.driver, self._refuses = driver, refuses
        self._mode = driver.engine.mode
        self.changes: dict[Trade, None] = {}

    @property
    def sends_orders(self) -> bool:
        return self._mode != "paper"

    def must_wait(self) -> bool:
        return self.driver.may_be_hedged

    def judge(self, trades: Sequence[Trade], refusal: str) -> None:
        gated = [trade for trade in trades if refusal or self.driver.gates(trade.data)]
        entries = [Entry(trade.data, trade.sign, trade.size, trade.price) for trade in gated]
        ask = partial(self.driver.refused, reason=refusal) if refusal else self.driver.judge
        for trade, verdict in zip(gated, ask(entries) if gated else (), strict=True):
            trade.verdict, trade.reason = verdict, verdict.reason
            if refusal or (self._mode != "observe" and (self._refuses or verdict.weight)):
                trade.weight = verdict.weight
        if not self.sends_orders:
            for trade in trades:
                trade.weight, trade.reason = 0.0, "paper" if trade.weight else trade.reason

    def changed(self, trade: Trade) -> None:
        self.changes[trade] = None

    def report(self) -> Iterable[Trade]:
        """Called once a bar's orders are all matched, as a verdict at a fill must not hear of their exits."""
        changes, self.changes = self.changes, {}
        for trade in changes:
            if trade.id is None or trade.is_open:
                continue
            if trade.has_begun:
                self.driver.close_trade(trade.id, trade.outcome)
            else:
                self.driver.drop_trade(trade.id)
        return changes
