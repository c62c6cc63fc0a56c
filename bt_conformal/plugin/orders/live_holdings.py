"""Keeping the account's positions in step with what a live broker reports."""

import logging
from time import monotonic
from typing import Any

from bt_conformal.plugin.internals import brokers, stores
from bt_conformal.plugin.orders.followed import FollowedAccount
from bt_conformal.plugin.orders.holdings import Holdings
from bt_conformal.plugin.orders.position import NetPosition
from bt_conformal.plugin.orders.reports import PATIENCE
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.trade import DUST

logger = logging.getLogger("bt_conformal")


class LiveHoldings(Holdings):
    """At a live broker a position can change at any time, and a wallet holds the user's own coins too."""

    def __init__(self, broker: Any, router: Router, account: FollowedAccount) -> None:
        super().__init__(broker, router)
        self.account, self.getposition = account, self._snapshot
        self.others: dict[NetPosition, float | None] = {}  # What the broker reports beyond our own units.
        self._by_symbol: dict[str, NetPosition] = {}
        self._seen: dict[NetPosition, tuple[float, float]] = {}  # The broker's size and ours, last agreed.
        self._doubted: dict[NetPosition, tuple[float, float]] = {}  # A change, and when it was first seen.

    def check(self) -> None:
        """Follow what a position has changed by, beyond the fills of this run's orders."""
        filled = self.account.filled_lately
        for position, (reported, booked) in self._seen.items():
            held, ours = self.broker.getposition(position.data), position.real.size
            moved, had_fills = held.size - reported, position in filled
            if not had_fills and abs(moved) <= DUST:
                self._doubted.pop(position, None)
            elif abs(booked + moved - ours) <= DUST or abs(held.size - ours) <= DUST:
                self._agree(position)
            elif had_fills and (abs(moved) <= DUST or stores.forgets_positions(self.broker)):
                self._agree(position)  # The broker lags, or only adds up our own orders, in its own way.
            elif self._stays_unexplained(position, booked + moved - ours, had_fills):
                size = booked + moved
                logger.warning("A position went from %g to %g with no order of this run.", ours, size)
                self.adopt(position, size, held.price)

    def _stays_unexplained(self, position: NetPosition, change: float, after_fill: bool) -> bool:
        """A broker's position and its report on an order may come in either order."""
        if not (after_fill or self.account.is_working(position) or self.account.inherited.may_fill(position)):
            return True
        doubt = self._doubted.get(position)
        if doubt is None or abs(doubt[0] - change) > DUST:
            doubt = self._doubted[position] = change, monotonic()
        return monotonic() - doubt[1] > PATIENCE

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
        _, before = self._seen.get(position, (0.0, 0.0))
        self._seen[position] = self.broker.getposition(position.data).size, position.real.size
        self._doubted.pop(position, None)
        self.account.filled_lately.discard(position)
        # Only a journal has a use for a wallet, which may or may not show an order that is on its way.
        if self.journalled and not self.account.is_working(position, at_market=True):
            self._read_wallet(position, stores.FEE_IN_KIND * max(abs(before), abs(position.real.size)))

    def _read_wallet(self, position: NetPosition, fee: float) -> None:
        try:
            reported = stores.reported_size(self.broker, position.data)
        except Exception as error:
            logger.warning("The wallet could not be read (%s); its last reading stands.", error)
            return
        others, last = None if reported is None else reported - position.real.size, self.others.get(position)
        # More than a fee may be the fill of a resting order, which would pass for the user's own coins.
        jumped = others is not None and last is not None and abs(others - last) > fee + DUST
        if not (jumped and self.account.is_working(position)):
            self.others[position] = others

    def _snapshot(self, data: Any, clone: bool = True) -> Any:
        if not self._router.started:
            return self.broker.getposition(data)
        position = self._router.view.getposition(data)
        return position.clone() if clone else position
