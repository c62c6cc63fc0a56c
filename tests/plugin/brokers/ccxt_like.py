"""A broker with bt-ccxt-store's quirks. Set CCXT_STORE to a checkout of that store to test it instead."""

import os
import sys
from collections import defaultdict, deque
from types import SimpleNamespace

import backtrader as bt

from tests.plugin.brokers.venue import SYMBOL

KINDS = {None: "market", bt.Order.Market: "market", bt.Order.Limit: "limit", bt.Order.Stop: "stop"}


class Client:
    """The venue as a ccxt exchange."""

    rateLimit, has, name = 0, {}, "venue"
    lists_trades = True

    def __init__(self, venue):
        self.venue = venue

    def fetch_balance(self, params=None):
        held = {"USDT": 1e5, "BTC": self.venue.wallet}
        return {"free": held, "total": held}

    def create_order(self, symbol, type, side, amount, price, params):
        ticket = self.venue.place(type, amount if side == "buy" else -amount, price)
        if ticket.status == "rejected":
            raise ValueError("insufficient funds")
        return self.fetch_order(ticket.id, symbol)

    def fetch_order(self, number, symbol):
        ticket = self.venue.tickets[int(number) - 1]
        trades = [
            {"id": count, "datetime": 0, "amount": abs(size), "price": price}
            for count, (size, price) in enumerate(ticket.fills)
        ]
        return {
            "id": str(ticket.id),
            "side": "buy" if ticket.size > 0 else "sell",
            "amount": abs(ticket.size),
            "price": ticket.price or ticket.fills[0][1],
            "status": ticket.status,
            "filled": abs(ticket.size - ticket.left),
            "trades": trades if self.lists_trades and ticket.kind != "market" else None,
        }

    def cancel_order(self, number, symbol):
        return self.fetch_order(self.venue.cancel(number).id, symbol)


class StoreOrder(bt.OrderBase):
    """It never says what kind of order it is."""

    def __init__(self, owner, data, answer):
        self.owner, self.data, self.ccxt_order, self.executed_fills = owner, data, answer, []
        self.ordtype, self.size = int(answer["side"] == "sell"), float(answer["amount"])
        super().__init__()
        self.price = answer["price"]


class CcxtLike(bt.BrokerBase):
    """Starts flat, ignores links, books fills again at each poll, and reports only starts and ends."""

    startingcash = 1e5

    def __init__(self, client):
        super().__init__()
        self.client = self.store = client
        self.open_orders, self.news = [], deque()
        self.positions = defaultdict(bt.Position)

    def getcash(self):
        return 1e5

    def getvalue(self, datas=None):
        return 1e5

    def get_wallet_balance(self, currency):
        return (self.client.fetch_balance()["total"].get(currency, 0),) * 2

    def getposition(self, data, clone=True):
        held = self.positions[data.p.dataname]
        return held.clone() if clone else held

    def get_notification(self):
        return self.news.popleft() if self.news else None

    def buy(self, owner, data, size, price=None, *, parent, transmit, exectype=None, side="buy", **ignored):
        try:
            answer = self.client.create_order(SYMBOL, KINDS[exectype], side, size, price, {})
        except ValueError:
            return None
        order = StoreOrder(owner, data, answer)
        self.open_orders.append(order)
        self.news.append(order)
        return order

    def sell(self, *args, **terms):
        return self.buy(*args, side="sell", **terms)

    def cancel(self, order):
        if self.client.cancel_order(order.ccxt_order["id"], SYMBOL)["status"] == "canceled":
            self._end(order, order.cancel)
        return order

    def next(self):
        for order in self.open_orders[:]:
            answer = self.client.fetch_order(order.ccxt_order["id"], SYMBOL)
            for fill in answer["trades"] or ():
                order.execute(fill["datetime"], fill["amount"], fill["price"], *[0] * 10)
                order.executed_fills.append(fill["id"])
            if answer["status"] == "closed":
                self.getposition(order.data, clone=False).update(order.size, order.price)
                self._end(order, order.completed)
            elif answer["status"] == "canceled":
                self._end(order, order.cancel)

    def _end(self, order, mark):
        mark()
        self.open_orders.remove(order)
        self.news.append(order)


def ccxt_broker(venue, feed):
    if "CCXT_STORE" not in os.environ:
        return CcxtLike(Client(venue))
    sys.path.append(os.environ["CCXT_STORE"])
    from ccxtbt import ccxtstore

    ccxtstore.ccxt = SimpleNamespace(venue=lambda config: Client(venue))
    ccxtstore.CCXTStore._singleton = None
    return ccxtstore.CCXTStore("venue", "USDT", {"secret": "none"}, retries=1).getbroker()
