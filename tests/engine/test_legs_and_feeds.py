import backtrader as bt
import numpy as np
import pytest

import bt_conformal as btc
from bt_conformal.engine.decision import Proposal
from bt_conformal.engine.legs import Legs
from bt_conformal.outcomes.costs import Costs
from tests.engine.rig import judged
from tests.support import LiveFeed, assert_same, build, decide, prices, run, signal_gate

FRAMES = [prices(300, seed=seed, edge=2) for seed in (0, 1)]
PAIR = [(0, 1, 3.0), (1, -1, 1.0)]


def test_a_hedge_gets_one_verdict_on_its_value_weighted_bound():
    apart = judged(signal_gate(legs="apart"), FRAMES, lambda bar: PAIR)
    together = judged(signal_gate(), FRAMES, lambda bar: PAIR)
    assert any(long.passed != short.passed for long, short in apart.verdicts)
    assert any(long.passed for long, _ in together.verdicts)
    for (long, short), (first, second) in zip(apart.verdicts, together.verdicts, strict=True):
        assert first.id != second.id
        assert (first.weight, first.reason) == (second.weight, second.reason)
        np.testing.assert_allclose(first.lower, 0.75 * long.lower + 0.25 * short.lower)
        assert first.passed == (first.ready and first.lower > 0)
    assert "judged together" in together.explanation
    assert "judged together" not in apart.explanation


def test_an_unready_leg_refuses_all():
    late = FRAMES[1].assign(signal=FRAMES[1]["signal"].where(np.arange(300) > 250))
    result = judged(signal_gate(), [FRAMES[0], late], lambda bar: PAIR)
    assert {(verdict.weight, verdict.reason) for pair in result.verdicts for verdict in pair} == {
        (0, "warm_up")
    }


def test_auto_needs_nine_in_ten_entry_bars_hedged():
    legs, long, short = Legs("auto"), Proposal(0, 1, Costs()), Proposal(1, -1, Costs())
    assert not legs.together([long], 0)
    assert [legs.together([long, short], step) for step in range(1, 11)] == [False] * 8 + [True] * 2
    for step in range(11, 40):
        assert not legs.together([long], step)
    assert not legs.possible


def test_a_strategy_that_never_goes_flat_is_told_so():
    once = judged(signal_gate(), FRAMES[:1], lambda bar: [(0, 1, 1.0)] * (bar == 200))
    assert "never went flat" in once.explanation


def test_only_the_named_feeds_are_modelled():
    assert set(decide(signal_gate(feeds=["data1"]), *FRAMES, strategy=bt.Strategy)["feed"]) == {"data1"}
    with pytest.raises(btc.SettingError, match="feeds names 'SPY', but the feeds are data0, data1"):
        decide(signal_gate(feeds="SPY"), *FRAMES)


class BuysTheIndex(bt.Strategy):
    def next(self):
        if len(self) == 5:
            self.buy(self.data1)


def test_a_feed_without_the_features_is_an_error_only_once_it_is_traded():
    index = FRAMES[1].drop(columns="signal")
    assert set(decide(signal_gate(), FRAMES[0], index)["feed"]) == {"data0"}
    with pytest.raises(btc.SettingError, match=r"'data1' has no line 'signal'.*feeds="):
        run(signal_gate(), FRAMES[0], index, strategy=BuysTheIndex)
    free = run(signal_gate(feeds=["data0"]), FRAMES[0], index, strategy=BuysTheIndex)
    assert free.getposition(free.data1).size == 1


def test_the_model_does_not_trade_a_resampled_copy():
    cerebro = build(prices(1500, edge=2))
    cerebro.resampledata(cerebro.datas[0], timeframe=bt.TimeFrame.Weeks, name="weekly")
    cerebro.addstrategy(btc.ConformalStrategy, gate=signal_gate(features=None))
    assert set(btc.decisions(cerebro.run()[0])["feed"]) == {"data0"}


@pytest.mark.parametrize("asks_at", [None, 1200])
def test_a_resampled_copy_costs_no_model_until_it_is_traded(asks_at):
    class TradesTheCopy(bt.Strategy):
        def next(self):
            if len(self) == asks_at:
                self.buy(self.data1)

    def weekly_rows(**settings):
        cerebro = build(prices(1500, edge=2))
        cerebro.resampledata(cerebro.datas[0], timeframe=bt.TimeFrame.Weeks, name="weekly")
        cerebro.addstrategy(TradesTheCopy)
        btc.attach(cerebro, signal_gate(features=None, **settings))
        strategy = cerebro.run()[0]
        return btc.decisions(strategy).query("feed == 'weekly'"), btc.fitted_model(strategy, "weekly")

    rows, model = weekly_rows()
    if asks_at is None:
        assert rows.empty
        assert model is None
    else:
        assert_same(rows, weekly_rows(feeds=["data0", "weekly"])[0])
        assert rows.query("proposed")["ready"].item()


@pytest.mark.parametrize(("second_side", "held_up"), [("buy", False), ("sell", True)])
def test_a_repeated_bar_on_one_feed_holds_up_only_its_hedge(second_side, held_up):
    again = FRAMES[1].iloc[[*range(251), 250, *range(252, 300)]]

    class BothAtOnce(bt.Strategy):
        def next(self):
            if len(self.data) == 252 and not self.position:
                self.buy(self.data0)
                getattr(self, second_side)(self.data1)

    feeds = (LiveFeed(dataname=frame) for frame in (FRAMES[0], again))
    cerebro = build(*feeds)
    cerebro.addstrategy(BothAtOnce)
    btc.attach(cerebro, signal_gate())
    reasons = btc.trades(cerebro.run()[0]).groupby("feed")["reason"].first()
    assert reasons["data1"] == "repeated_bar"
    assert (reasons["data0"] == "repeated_bar") == held_up
