import gc
import json
import logging
import pickle

import backtrader as bt
import numpy as np
import pandas as pd
import pytest

import bt_conformal as btc
from tests.study.rig import Counted, EveryThird, builder, plain_run
from tests.support import MODES, BuyAndClose, LiveFeed, assert_same, build, prices, signal_gate

EDGE, NOISE = prices(edge=1.0), prices()
GATE = signal_gate(alpha=0.4)


@pytest.fixture(scope="module")
def result():
    return btc.compare(builder(EDGE, commission=0.0002), GATE)


@pytest.mark.parametrize(("column", "mode"), [("gated", "enforce"), ("ungated", "ungated")])
def test_the_table_agrees_with_backtraders_own_analyzers(result, column, mode):
    def analyze(cerebro):
        cerebro.addanalyzer(bt.analyzers.DrawDown)
        cerebro.addanalyzer(bt.analyzers.TradeAnalyzer)
        cerebro.addanalyzer(bt.analyzers.TimeReturn)

    strategy = plain_run(builder(EDGE, commission=0.0002, setup=analyze), GATE.replace(mode=mode))
    trades, figures = strategy.analyzers.tradeanalyzer.get_analysis(), result.table[column]
    returns = pd.Series(strategy.analyzers.timereturn.get_analysis()).loc[result.returns.index]
    entries = strategy.analyzers.hit_rate.get_analysis()["passed" if column == "gated" else "ungated"]
    expected = {
        "return": strategy.broker.getvalue() / 10_000 - 1,
        "max_drawdown": strategy.analyzers.drawdown.get_analysis().max.drawdown / 100,
        "trades": trades.total.closed,
        "trade_win_rate": trades.won.total / trades.total.closed,
        "mean_trade": trades.pnl.net.average,
        "entries": entries["count"] + figures["pending"],
        "hit_rate": entries["hit_rate"],
        "mean_outcome": entries["mean_per_trade"],
    }
    assert figures[list(expected)].to_dict() == pytest.approx(expected)
    assert figures["sharpe"] == pytest.approx(returns.mean() / returns.std() * 261**0.5, rel=0.01)
    assert figures["exposure"] == pytest.approx(trades.len.total / len(returns), abs=0.02)
    np.testing.assert_allclose(result.returns[column], returns, atol=1e-12)


def test_intervals_hold_the_difference_and_match_the_textbook_width(result):
    rows = result.table.dropna(subset="low")
    assert {"return", "sharpe", "max_drawdown", "hit_rate", "mean_outcome"} <= set(rows.index)
    assert rows["difference"].between(rows["low"], rows["high"]).all()
    known = result.gated.decisions.query("ready").dropna(subset="outcome")
    passed, refused = (known["outcome"][known["passed"] == each] for each in (True, False))
    error = len(refused) / len(known) * np.hypot(passed.sem(), refused.sem())
    assert rows["high"]["mean_outcome"] - rows["low"]["mean_outcome"] == pytest.approx(3.92 * error, rel=0.35)


def test_the_verdict_admits_that_better_entries_made_less_in_all(result):
    assert result.p_value < 0.05
    assert result.table.loc["mean_outcome", "difference"] > 0 > result.table.loc["return", "difference"]
    assert "lowered the total return" in result.verdict
    assert result.diagnosis is None


def test_the_result_survives_json_and_pickle(result):
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["p_value"] == result.p_value
    assert pickle.loads(pickle.dumps(result)).verdict == result.verdict
    assert "Sharpe ratio" in str(result)


@pytest.mark.parametrize(
    ("finding", "frame", "strategy"),
    [("none_passed", NOISE, None), ("warm_up", NOISE[:80], None), ("none_proposed", NOISE, bt.Strategy)],
)
def test_when_nothing_passes(finding, frame, strategy):
    result = btc.compare(builder(frame, strategy=strategy), signal_gate())
    assert (result.finding, result.p_value) == (finding, 1)
    assert result.table.loc[["return", "trades"], "gated"].tolist() == [0, 0]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["table"]["hit_rate"]["gated"] is None
    assert result.verdict.endswith(".")
    assert ". " not in result.verdict


def test_neither_arm_trades_before_the_gate_is_ready():
    result = btc.compare(builder(EDGE, strategy=BuyAndClose), GATE)
    assert result.gated.start == result.ungated.start > EDGE.index[100]
    assert result.ungated.bars["open"].idxmax() == result.returns.index[0]


@pytest.mark.parametrize("options", MODES)
def test_run_modes_agree(result, options):
    other = btc.compare(builder(EDGE, commission=0.0002, **options), GATE)
    assert other.verdict == result.verdict
    pd.testing.assert_frame_equal(other.equity, result.equity)
    assert other.prices["data0"].tolist() == EDGE["close"].tolist()
    assert other.what_if["profit"].tolist() == pytest.approx(result.what_if["profit"].tolist())


@pytest.mark.parametrize(
    "setup",
    [
        lambda cerebro, gate: cerebro.addstrategy(btc.ConformalStrategy, gate=gate),
        lambda cerebro, gate: btc.attach(cerebro, gate),
    ],
)
def test_a_gate_that_build_sets_up_is_replaced_or_adopted(result, setup, tmp_path):
    def make(gate):
        return builder(EDGE, commission=0.0002, setup=lambda cerebro: setup(cerebro, gate))

    live = GATE.replace(mode="observe", journal=tmp_path / "run.db")
    assert btc.compare(make(live.replace(alpha=0.1)), live).verdict == result.verdict
    assert btc.compare(make(live)).verdict == result.verdict
    assert not list(tmp_path.iterdir())


def test_alarms_are_delivered_once_and_the_log_is_quiet(caplog):
    frame, heard = prices(600), []
    growth = frame["open"].pct_change().fillna(0) * np.where(np.arange(600) > 400, 8, 1)
    frame[["open", "high", "low", "close"]] = np.outer(100 * (1 + growth).cumprod(), np.ones(4))
    with caplog.at_level(logging.WARNING):
        result = btc.compare(builder(frame), signal_gate(on_alarm=heard.append))
        assert not caplog.records
        plain_run(builder(frame), signal_gate())
        assert caplog.records
    assert [alarm._asdict() for alarm in heard] == result.alarms != []


def test_signals_are_gated():
    class Up(bt.Indicator):
        lines = ("signal",)

        def __init__(self):
            self.lines.signal = self.data.close - self.data.close(-1)

    result = btc.compare(builder(EDGE, setup=lambda cerebro: cerebro.add_signal(bt.SIGNAL_LONG, Up)), GATE)
    assert result.gated.strategy == "SignalStrategy"
    assert 0 < len(result.gated.taken) < len(result.ungated.taken)


def test_cash_paid_in_is_not_a_return():
    class Saver(EveryThird):
        def next(self):
            self.broker.add_cash(100)
            super().next()

    assert abs(btc.compare(builder(NOISE, strategy=Saver), GATE).table.loc["return", "ungated"]) < 0.01


def test_unfilled_orders_and_a_suspect_feature_are_noted():
    poor = builder(EDGE, strategy=EveryThird, setup=lambda cerebro: cerebro.broker.setcash(10))
    with pytest.warns(btc.LookAheadWarning) as caught:
        result = btc.compare(poor, GATE)
    notes = result.notes
    assert [str(each.message) for each in caught] == [notes[0], result.suspicion]
    assert result.verdict.startswith("Too good to be true") and "look-ahead" in notes[1]
    assert sum("No order was filled" in note for note in notes) == 2


SHARED = build(EDGE)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (build(EDGE), "must be a function"),
        (lambda: None, "must return a Cerebro"),
        (lambda: SHARED, "already been run"),
        (bt.Cerebro, "no feed"),
        (lambda: build(LiveFeed(dataname=EDGE)), "live feed"),
        (builder(EDGE, setup=lambda cerebro: cerebro.optstrategy(BuyAndClose)), "optstrategy"),
        (
            builder(EDGE, strategy=EveryThird, setup=lambda c: c.addstrategy(BuyAndClose)),
            "several strategies",
        ),
    ],
)
def test_a_build_that_cannot_be_compared_is_refused(make, message):
    with pytest.raises(btc.SettingError, match=message):
        btc.compare(make, GATE)


def test_a_gate_that_is_nearly_always_shut_is_not_called_open():
    result = btc.compare(builder(prices(900, edge=0.7), strategy=BuyAndClose), signal_gate())
    assert result.diagnosis.cause == "weak_model"


def test_entries_lost_to_warm_up_or_to_cash_are_named():
    class Holds(bt.Strategy):
        def nextstart(self):
            self.buy()

    class AllIn(btc.ConformalStrategy):
        params = (("share", 1.0),)

    assert "only 1 before it" in btc.compare(builder(EDGE, strategy=Holds), GATE).verdict
    assert "lack of cash" in " ".join(btc.compare(builder(EDGE, strategy=AllIn), GATE).notes)


def test_chained_history_is_not_taken_for_a_live_feed():
    bars = NOISE.drop(columns="signal")

    def chained():
        return build(bt.feeds.Chainer(btc.PriceFeed(dataname=bars[:200]), btc.PriceFeed(dataname=bars[200:])))

    gate = signal_gate(features=None, alpha=0.9)
    assert btc.compare(chained, gate).equity.equals(btc.compare(builder(bars), gate).equity)


def test_an_entry_with_no_interval_is_not_a_miss():
    frame = EDGE.copy()
    frame.loc[frame.index[200::2], "signal"] = np.nan
    result = btc.compare(builder(frame, strategy=EveryThird), signal_gate(rule=[]))
    passed = result.gated.decisions.query("ready and proposed and passed").dropna(subset="outcome")
    bounded = passed.dropna(subset="forecast")
    assert len(passed) > len(bounded) + 20
    held = bounded.outcome.between(bounded.lower, bounded.upper).mean()
    assert result.table.loc["coverage_passed", ["gated", "ungated"]].tolist() == pytest.approx([held, held])


@pytest.mark.parametrize("preload", [True, False])
def test_the_two_runs_share_their_fits(preload):
    make, gate, Counted.fits = builder(EDGE, NOISE, preload=preload), signal_gate(Counted()), 0
    alone = btc.decisions(plain_run(make, gate.replace(mode="ungated")))
    fits, Counted.fits = Counted.fits, 0
    assert_same(btc.compare(make, gate).ungated.decisions, alone)
    assert Counted.fits == fits > 0


def test_runs_on_other_prices_share_no_forecast():
    frames = iter([EDGE, NOISE])
    result = btc.compare(lambda: builder(next(frames))(), GATE)
    alone = plain_run(builder(NOISE), GATE.replace(mode="ungated"))
    assert_same(result.ungated.decisions, btc.decisions(alone))


def test_the_models_orders_are_not_hoarded():
    alive = []

    class CountsOrders(bt.Analyzer):
        def stop(self):
            gc.collect()
            alive.append(sum(type(each) in (bt.BuyOrder, bt.SellOrder) for each in gc.get_objects()))

    result = btc.compare(builder(prices(900), setup=lambda cerebro: cerebro.addanalyzer(CountsOrders)), GATE)
    assert alive[1] - alive[0] < len(result.ungated.trades)
