"""Keeping the account's positions in step with what a live broker reports."""

import logging
from time import monotonic
from typing import Any

from bt_conformal.plugin.internals import brokers, stores
from bt_conformal.plugin.orders.followed import FollowedAccount
from bt_conformal.plugin.orders.holdings import Holdings
from bt_conformal.plugin.orders.position import NetPosition
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.trade import DUST

logger = logging.getLogger("bt_conformal")
_PATIENCE = 10.0  # Seconds by which a broker's position may run ahead of its report on an order.


class LiveHoldings(Holdings):
    """At a live broker a position can change at any time, and a wallet holds the user's own coins too."""

    live = True

    def __init__(self, broker: Any, router: Router, account: FollowedAccount) -> None:
        super().__init__(broker, router)
        self.account, self.getposition = account, self._snapshot
        self.others: dict[NetPosition, float | None] = {}  # What the broker reports beyond our own units.
        self._by_symbol: dict[str, NetPosition] = {}
        self._seen: dict[NetPosition, tuple[float, float]] = {}  # The broker's size and ours, last agreed.
        self._doubted: dict[NetPosition, float] = {}

    def check(self) -> None:
        for position, (reported, booked) in self._seen.items():
            held = self.broker.getposition(position.data)
            if position.real.size != booked:
                self._agree(position)
            elif abs(held.size - reported) <= DUST:
                self._doubted.pop(position, None)
            elif abs(held.size - booked) <= DUST:
                self._agree(position)
            else:
                since = self._doubted.setdefault(position, monotonic())
                if not self.account.is_working(position) or monotonic() - since > _PATIENCE:
                    size = booked + held.size - reported
                    logger.warning("A position went from %g to %g with no order of this run.", booked, size)
                    self.adopt(position, size, held.price)

    def _position_at_start(self, name: str, data: Any) -> NetPosition | None:
        """Feeds of one symbol share a position."""
        if not stores.can_trade(self.broker, data):
            return None
        symbol = brokers.instrument(data)
        if symbol in self._by_symbol:
            self._router.share_position(data, self._by_symbol[symbol])
            return None
        position = self._router.position_of(data)
        if symbol is not None:
            self._by_symbol[symbol] = position
        return position

    def _tell_broker(self, position: NetPosition) -> None:
        stores.remind(self.broker, position.data, position.real.size, position.real.price)
        self._agree(position)

    def _agree(self, position: NetPosition) -> None:
        self._seen[position] = self.broker.getposition(position.data).size, position.real.size
        self._doubted.pop(position, None)
        # Only a journal has a use for a wallet, which may or may not show an order that is on its way.
        if self.journalled and not self.account.is_working(position, at_market=True):
            self._read_wallet(position)

    def _read_wallet(self, position: NetPosition) -> None:
        try:
            reported = stores.reported_size(self.broker, position.data)
        except Exception as error:
            logger.warning("The wallet could not be read (%s); its last reading stands.", error)
        else:
            self.others[position] = None if reported is None else reported - position.real.size

    def _snapshot(self, data: Any, clone: bool = True) -> Any:
        if not self._router.started:
            return self.broker.getposition(data)
        position = self._router.paper.getposition(data)
        return position.clone() if clone else position
