"""Random orders on a live broker, with partial fills, slow cancels, restarts and time spent down."""

import random

import backtrader as bt

from bt_conformal.live.reader import view_journal
from tests.plugin.brokers.rig import STORES, on_venue
from tests.plugin.brokers.venue import Venue
from tests.plugin.orders.rig import attach_scripted
from tests.support import prices

FRAME = prices(40)
LAST_ORDER, LEAVE = 23, 28
ACTS = ("buy", "sell", "close", "close", "limit", "protect", "cancel", "cancel", "bracket", "rest")


class Erratic(bt.Strategy):
    """Its acts depend on the seed and the exchange's bar. In the end it cancels and closes all it sees."""

    params = (("seed", 0), ("unit", 1))

    def notify_order(self, order):
        now = self.data.p.venue.now
        in_time = now <= LAST_ORDER and self.data._laststatus == self.data.LIVE
        by_chance = random.Random(f"{self.p.seed}{now}").random() < 0.3
        if order.status == order.Completed and self.position and in_time and by_chance:
            self.protect()

    def protect(self):
        size, close = abs(self.position.size), self.data.close[0]
        leave, away = (self.sell, 0.006) if self.position.size > 0 else (self.buy, -0.006)
        stop = leave(size=size, exectype=bt.Order.Stop, price=round(close * (1 - away), 2))
        if stop.alive():
            leave(size=size, exectype=bt.Order.Limit, price=round(close * (1 + away), 2), oco=stop)

    def next(self):
        now, pending = self.data.p.venue.now, list(self.broker.pending)
        if now <= LAST_ORDER:
            self.act(random.Random(f"x{self.p.seed}{now}"), pending)
        elif now >= LEAVE:
            for order in pending:
                self.cancel(order)
            if not pending and abs(self.position.size) > 1e-9:
                self.close()

    def act(self, chance, pending):
        size, close, held = chance.choice([3, 10]) * self.p.unit, self.data.close[0], abs(self.position.size)
        act = chance.choice(ACTS)
        if act in ("buy", "sell"):
            getattr(self, act)(size=size)
        elif act == "close" and held > 1e-9:
            self.close()
        elif act == "limit":
            self.buy(size=size, exectype=bt.Order.Limit, price=round(close * 0.997, 2))
        elif act == "protect" and held > 1e-3:
            self.protect()
        elif act == "cancel" and pending:
            self.cancel(chance.choice(pending))
        elif act == "bracket":
            entry, stop, target = (round(close * ratio, 2) for ratio in (0.998, 0.99, 1.008))
            self.buy_bracket(size=size, price=entry, stopprice=stop, limitprice=target)


def random_run(seed, path):
    """The exchange at the end, and the mismatch that stopped the runs, if one did."""
    chance = random.Random(seed)
    broker, venue = chance.choice(list(STORES)), Venue(FRAME, 1)
    params = {"seed": seed, "unit": 1 if broker == "ib" else chance.choice([1, 0.25])}
    weights, quick = [chance.choice([0, 1, 0.5, 0.3]) for _ in range(5)], chance.random() < 0.5
    venue.depth, venue.slow_cancels = chance.choice([99, 99, 2]), chance.choice([None, [], []])
    for until in [*sorted(chance.sample(range(6, 24, 3), chance.choice([1, 2, 3]))), None]:
        cerebro = on_venue(broker, venue, Erratic, params, quick, until=until, history=int(venue.now == 1))
        attach_scripted(cerebro, weights, cost=0.0, journal=path)
        cerebro.run()
        if (mismatch := view_journal(path, 1).mismatch) or until is None:
            break
        venue = venue.fork(keeps_habits=True)
        if chance.random() < 0.3:
            venue.advance()
    return venue, mismatch
