"""Builders for comparisons."""

from datetime import timedelta

import backtrader as bt
from sklearn.linear_model import Ridge

import bt_conformal as btc
from tests.support import build


def builder(*frames, strategy=None, commission=0.0, names=None, setup=None, **options):
    def make():
        labels = names or [None] * len(frames)
        feeds = [
            btc.PriceFeed(dataname=each, name=name or "") for each, name in zip(frames, labels, strict=True)
        ]
        cerebro = build(*feeds, **options)
        cerebro.broker.setcommission(commission=commission)
        if strategy is not None:
            cerebro.addstrategy(strategy)
        if setup is not None:
            setup(cerebro)
        return cerebro

    return make


def plain_run(make, gate):
    """The same backtest as a user would run it without `compare`."""
    cerebro = make()
    if not cerebro.strats:
        cerebro.addstrategy(btc.ConformalStrategy)
    btc.attach(cerebro, gate)
    return cerebro.run()[0]


class Counted(Ridge):
    fits = 0

    def fit(self, rows, targets):
        Counted.fits += 1
        return super().fit(rows, targets)


class EveryThird(bt.Strategy):
    """Buys on every third bar and closes on the next, so a refusal changes no later proposal."""

    def next(self):
        if len(self) % 3:
            self.close()
        else:
            self.buy()


class Swings(bt.Strategy):
    """Long or short on each feed, with adds, partial exits and holds of many lengths."""

    params = (("every", 7), ("stake", 10))

    def next(self):
        for place, data in enumerate(self.datas):
            phase, held = (len(data) + 2 * place) % self.p.every, self.getposition(data).size
            rose = data.close[0] > data.close[-1]
            if phase == 0 or (not held and phase == 3):
                self.order_target_size(data, self.p.stake * (1 if rose else -1))
            elif held and phase == 2 and rose:
                self.close(data)
            elif held and phase == 4:
                self.order_target_size(data, held * (2 if rose else 0.5))


class Pairs(bt.Strategy):
    def next(self):
        if len(self) % 4 == 0:
            first, second = self.datas if self.data0.close[0] > self.data0.close[-1] else self.datas[::-1]
            self.buy(first, size=60)
            self.sell(second, size=50)
        elif len(self) % 4 == 3:
            self.close(self.data0)
            self.close(self.data1)


class Brackets(bt.Strategy):
    """Limit entries, of which many never fill, and stops that may close on the entry's bar."""

    def next(self):
        if not self.position and len(self) % 3 == 0:
            close = self.data.close[0]
            until = self.data.datetime.datetime(0) + timedelta(days=2)
            self.buy_bracket(
                size=80,
                price=close,
                valid=until,
                stopprice=0.995 * close,
                limitprice=1.005 * close,
                stopargs={"valid": None},
                limitargs={"valid": None},
            )
