"""Scripted strategies behind a gate whose verdicts the test chooses."""

from itertools import count, cycle

import backtrader as bt

import bt_conformal as btc
from bt_conformal.engine.decision import Verdict
from bt_conformal.plugin.driver import Driver
from bt_conformal.plugin.gate_analyzer import GateAnalyzer


def attach_scripted(cerebro, weights, **settings):
    """Attach a gate that gives trades these weights in turn. Returns what it is told: id to outcome."""
    ids, weights, told = count(1), cycle(weights), {}

    class Scripted(Driver):
        def judge(self, entries):
            if self.journal:
                self.catch_up_if_due()
                if self.feeds.refusal(entries[0].data):  # A bar that an earlier run has seen.
                    return super().judge(entries)
            verdicts = []
            for _ in entries:
                weight = next(weights)
                verdicts.append(Verdict(next(ids), weight, "passed" if weight else "lower_bound", weight > 0))
                told[verdicts[-1].id] = "open"
            return verdicts

        def close_trade(self, trade, outcome):
            assert self.journal or told[trade] == "open"  # A journal brings an earlier run's trades.
            told[trade] = outcome

        def drop_trade(self, trade):
            assert self.journal or told[trade] == "open"
            told[trade] = "dropped"

    class Analyzer(GateAnalyzer):
        def make_driver(self):
            return Scripted(self.strategy, self.gate, self.model_trades)

    btc.attach(cerebro, btc.Gate(**settings))
    cerebro.analyzers = [
        (Analyzer if cls is GateAnalyzer else cls, *rest) for cls, *rest in cerebro.analyzers
    ]
    return told


class Script(bt.Strategy):
    """Runs steps[bar](self), and notes all that it is told."""

    params = (("steps", None),)

    def __init__(self):
        self.heard, self.orders, self.trades = [], [], []

    def notify_order(self, order):
        self.orders.append(order)
        self.heard.append((order.ordtypename(), order.getstatusname(), order.info.get("gate_reason")))

    def notify_trade(self, trade):
        self.trades.append(trade)

    def next(self):
        if step := self.p.steps.get(len(self)):
            step(self)
