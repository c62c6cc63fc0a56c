"""Feeds that share a model or a calibrator."""

import json

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bt_conformal as btc
from bt_conformal.engine.decision import Arrival
from bt_conformal.engine.metrics import covered
from bt_conformal.engine.start import start_engine
from bt_conformal.outcomes.costs import Costs
from bt_conformal.state import load, save
from tests.engine.rig import SPEC, matrix
from tests.support import BANDIT_FEATURES, assert_same, decide, prices, signal_gate

PRICES = ["open", "high", "low", "close"]


def wilder(frame, times):
    return frame.assign(**{name: 100 * (frame[name] / 100) ** times for name in PRICES})


def watch(gate, *frames, **options):
    return decide(gate, *frames, strategy=bt.Strategy, **options)


def test_a_pool_is_ready_in_months_and_fits_one_model():
    frames = [prices(130, seed, edge=1) for seed in range(30)]
    rows = watch(btc.Gate(features=["signal"], pool=True), *frames)
    assert frames[0].index[60] < rows.query("ready")["time"].min() < frames[0].index[100]
    assert rows.groupby("time")["refit"].nunique().max() == 1
    assert watch(btc.Gate(features=["signal"]), *frames).empty


def test_each_feed_of_a_pool_keeps_its_own_scale():
    calm, wild = prices(900, 0, edge=1), wilder(prices(900, 1, edge=1), 8)
    rows = watch(signal_gate(pool=True), calm, wild).query("ready").dropna(subset="outcome")
    np.testing.assert_allclose(covered(rows).groupby(rows["feed"]).mean(), 0.9, atol=0.03)
    sizes = rows.groupby("feed")[["forecast", "scale"]].median()
    np.testing.assert_allclose(sizes.loc["data1"] / sizes.loc["data0"], 8, rtol=0.25)


@pytest.mark.parametrize("hours", [0, 9])
def test_a_pool_learns_from_no_bar_that_may_still_be_trading(hours):
    """New York's day is stamped no later than Tokyo's, but ends long after it."""
    tokyo, new_york = prices(200, 0, edge=1), prices(200, 1, edge=1)
    tokyo.index += pd.Timedelta(hours=hours)
    changed = new_york.copy()
    changed.iloc[150:, :4] *= 1.05
    gate = signal_gate(pool=True, refit=1)
    before, after = (
        watch(gate, tokyo, each).query("feed == 'data0'").set_index("time")[["forecast", "lower"]]
        for each in (new_york, changed)
    )
    assert before[: tokyo.index[150]].equals(after[: tokyo.index[150]])
    assert (before.loc[tokyo.index[151]] != after.loc[tokyo.index[151]]).all()


def test_a_pool_decides_the_same_bar_by_bar_across_calendars():
    frames = prices(800, 0, edge=1), prices(1000, 1, edge=1, freq="D", start="2020-03-01")
    gate = signal_gate(pool=True, horizon=2, features=["signal", btc.price_features])
    assert_same(watch(gate, *frames, preload=False), watch(gate, *frames))


@pytest.mark.parametrize("stop", [10, 45, 170])
@pytest.mark.parametrize("settings", [{"pool": True}, {"best": 2, "scale": Ridge()}])
def test_saved_state_continues_exactly(stop, settings):
    feeds = [SPEC._replace(name=name) for name in "abc"]
    bars = np.stack([matrix(prices(220, seed, edge=1)) for seed in range(3)], axis=1)

    def stream(steps, state=None):
        engine = start_engine(signal_gate(**settings), feeds, model_trades=True)
        if state:
            load(engine, json.loads(state))
        for step in steps:
            for feed, bar in enumerate(step):
                engine.load(feed, bar[None].copy())
            engine.step([Arrival(feed, Costs()) for feed in range(3)])
        return engine

    rest = stream(bars[stop:], json.dumps(save(stream(bars[:stop])))).frame()
    assert_same(rest, stream(bars).frame().tail(len(rest)))


@pytest.mark.parametrize("scale", ["ewma", Ridge(), lambda rows: rows["volatility"]])
def test_a_noisy_feed_does_not_shut_out_a_calm_one(scale):
    calm, noisy = prices(700, 0, edge=2), wilder(prices(700, 1), 10)
    gate = signal_gate(features=["signal", btc.price_features], scale=scale, train=150, calibration=100)
    alone, both = (
        btc.evaluate(each, gate).query("feed == 'calm'")["passed"].sum()
        for each in ({"calm": calm}, {"calm": calm, "noisy": noisy})
    )
    assert both > 0.6 * alone > 30


def test_the_best_k_are_the_strongest_on_distinct_feeds():
    frames = {f"data{seed}": prices(200, seed, edge=2) for seed in range(4)}
    gate = signal_gate(scale=None)
    best = btc.evaluate(frames, gate.replace(best=2))
    expected = watch(gate, *frames.values()).sort_values(["time", "forecast"], ascending=[True, False])
    columns = ["time", "feed", "side", "forecast"]
    assert_same(best[columns], expected.groupby("time").head(2)[columns])
    with pytest.raises(btc.SettingError, match=r"best=2.*ConformalStrategy"):
        watch(gate.replace(best=2), *frames.values())


def test_a_frozen_learned_scale_counts_a_shift_once():
    bandit = btc.ShiftedBandit(bars=5000, shift_at=3000, shift=1.5)
    scale = make_pipeline(FunctionTransformer(np.abs), LinearRegression())
    settings = {"sides": ("long",), "train": 1000, "refit": None, "calibration": 1500, "method": "frozen"}
    rows = decide(btc.Gate(Ridge(), features=BANDIT_FEATURES, scale=scale, **settings), *bandit.feeds())
    shifted = rows[rows["time"] >= bandit.frame().index[3000]].dropna(subset="outcome")
    assert 0.86 < covered(shifted).mean() < 0.94
