"""Outcomes that span a night, on intraday bars."""

import numpy as np
import pandas as pd
import pytest

import bt_conformal as btc
from bt_conformal.calibration.thin import ThinCalibrator
from bt_conformal.engine.metrics import covered
from bt_conformal.outcomes.horizon import Horizon
from bt_conformal.outcomes.sessions import OVERNIGHT, PAUSE, Sessions
from bt_conformal.prices.clock import to_day_numbers
from tests.support import assert_same, decide

BARS = 78


def stamps(days, zone=None):
    opens = pd.bdate_range("2024-02-01 09:30", periods=days, normalize=False, tz=zone)
    times = opens.repeat(BARS) + pd.to_timedelta(np.tile(5 * np.arange(BARS), days), "min")
    return times if zone is None else times.tz_convert(None)


def gapping(days):
    """A random walk whose nights move twenty times as far as a bar."""
    rng, times = np.random.default_rng(0), stamps(days)
    moves, nights = 0.0005 * rng.normal(size=(2, len(times)))
    nights *= 20 * (np.arange(len(times)) % BARS == 0)
    closes = 100 * np.exp(np.cumsum(moves + nights))
    return pd.DataFrame({"open": closes / np.exp(moves), "close": closes}, times)


def test_nights_are_foreseen_from_past_sessions_through_a_change_of_clocks():
    sessions, times = Sessions(Horizon(2, 1)), to_day_numbers(stamps(50, "America/New_York"))
    parts = np.array([sessions.place(time)[0] for time in times.tolist()]).reshape(-1, BARS)
    spans_night = np.isin(np.arange(BARS), [BARS - 3, BARS - 2])
    assert ((parts[2:] == OVERNIGHT) == spans_night).all()


def test_daily_bars_and_long_horizons_have_no_parts():
    for times, horizon in ((pd.bdate_range("2024-01-01", periods=300), 1), (stamps(9), BARS)):
        sessions = Sessions(Horizon(horizon, 1))
        assert {sessions.place(time) for time in to_day_numbers(times).tolist()} == {(0, 0)}


def test_overnight_outcomes_are_covered_and_gaps_open_no_gate():
    rows = btc.evaluate(gapping(250)).query("ready").dropna(subset="outcome")
    night = rows["time"].dt.strftime("%H:%M") == "15:50"
    assert 0.85 < covered(rows[night]).mean() < 0.96
    assert 0.89 < covered(rows[~night]).mean() < 0.91
    assert np.isfinite(rows["lower"]).all()
    assert not rows["passed"].any()


def test_a_lunch_break_and_the_night_are_each_covered():
    rng, times = np.random.default_rng(0), stamps(250)
    times = times[~times.hour.isin([12, 13])]
    moves, gaps = 0.0005 * rng.normal(size=(2, len(times)))
    gaps *= times.strftime("%H:%M").map({"09:30": 20, "14:00": 4}).fillna(0).to_numpy()
    closes = 100 * np.exp(np.cumsum(moves + gaps))
    rows = btc.evaluate(pd.DataFrame({"open": closes / np.exp(moves), "close": closes}, times))
    rows = rows.query("ready").dropna(subset="outcome")
    for decided in ("11:50", "15:50"):
        assert 0.85 < covered(rows[rows["time"].dt.strftime("%H:%M") == decided]).mean() < 0.95


def test_the_weekend_of_a_market_that_pauses_for_an_hour_a_day_is_no_pause():
    times = pd.date_range("2024-01-07 18:00", "2024-02-16 16:55", freq="5min")
    times = times[((times + pd.Timedelta(hours=6)).day_of_week < 5) & (times.hour != 17)]
    sessions = Sessions(Horizon(1, 1))
    parts = pd.Series([sessions.place(time)[0] for time in to_day_numbers(times).tolist()], times)
    closing = parts["2024-01-15":].at_time("16:50")
    assert closing.tolist() == [PAUSE, PAUSE, PAUSE, PAUSE, OVERNIGHT] * 5


def test_bar_by_bar_gives_the_same_decisions():
    frame = gapping(14)
    assert_same(decide(btc.Gate(), frame, preload=False), btc.evaluate(frame))


@pytest.mark.parametrize("tails", ["both", "lower"])
def test_the_first_few_nights_are_covered_by_finite_intervals(tails):
    nights = 7 * np.random.default_rng(0).normal(size=(400, 9))
    bounds = np.array([ThinCalibrator(scale=None, tails=tails).run(np.zeros(9), each) for each in nights])
    lower, upper = bounds[:, 1:].transpose(2, 0, 1)
    assert np.isfinite(lower).all()
    assert 0.88 < ((lower <= nights[:, 1:]) & (nights[:, 1:] <= upper)).mean() < 0.94


def test_a_night_is_in_warm_up_until_one_has_been_scored():
    rows = btc.evaluate(gapping(8), btc.Gate(train=40, calibration=20))
    nights = rows[(rows["time"].dt.strftime("%H:%M") == "15:50") & (rows["time"] > "2024-02-05")]
    assert nights["reason"].eq("warm_up").tolist() == [True] + [False] * 5
    assert np.isfinite(rows.query("ready")["lower"]).mean() > 0.98


def rush_hours(days, seed=0):
    """Sessions that start with a wild first bar, and are three times as wild from 14:00 to 15:00."""
    rng, times = np.random.default_rng(seed), stamps(days)
    sizes = np.where(times.hour == 14, 3, 1) * np.where(np.arange(len(times)) % BARS == 0, 4, 1)
    moves = 0.0005 * sizes * rng.normal(size=len(times))
    closes = 100 * np.exp(np.cumsum(moves))
    return pd.DataFrame({"open": closes / np.exp(moves), "close": closes}, times)


@pytest.mark.parametrize("feeds", [1, 2])
def test_busy_and_quiet_hours_are_covered_alike(feeds):
    frames = {f"feed{seed}": rush_hours(200, seed) for seed in range(feeds)}
    rows = btc.evaluate(frames).query("ready").dropna(subset="outcome")
    rows = rows[rows["time"] > rows["time"].quantile(0.25)]
    by_hour = pd.Series(covered(rows), rows.index).groupby(rows["time"].dt.hour).mean()
    assert by_hour.between(0.85, 0.94).all()


def test_the_first_bar_after_the_open_is_covered_like_the_next_few():
    rows = btc.evaluate(rush_hours(400)).query("ready").dropna(subset="outcome")
    decided_at_the_close = rows[rows["time"].dt.strftime("%H:%M") == "15:55"]
    assert 0.84 < covered(decided_at_the_close).mean() < 0.95


def test_a_daily_rush_hour_raises_no_width_alarm():
    times = pd.date_range("2024-01-01", periods=30_000, freq="5min")
    times = times[times.day_of_week < 5]
    sizes = np.where((times.hour >= 12) & (times.hour < 18), 4, 1)
    closes = 100 * np.exp(np.cumsum(0.0002 * sizes * np.random.default_rng(0).normal(size=len(times))))
    alarms = []
    btc.evaluate(pd.DataFrame({"close": closes}, times), btc.Gate(on_alarm=alarms.append))
    assert [alarm for alarm in alarms if alarm.kind == "width" and alarm.time > times[5000]] == []


def test_a_restart_keeps_the_time_of_day(tmp_path):
    frame, gate = rush_hours(16), btc.Gate(journal=tmp_path / "run.db")
    decide(gate, frame[:1000])
    resumed = decide(gate, frame)
    assert_same(resumed[-200:], btc.evaluate(frame)[-200:])


def test_every_hour_of_a_real_currency_is_covered(shared_data):
    prices = btc.read_prices(shared_data / "prices/eurusd_1h.csv")[-20_000:]
    rows = btc.evaluate(prices).query("ready").dropna(subset="outcome")
    by_hour = pd.Series(covered(rows), rows.index).groupby(rows["time"].dt.hour).mean()
    assert by_hour.between(0.85, 0.95).all()


def test_the_time_of_day_follows_summer_time_in_utc_stamps():
    frame = rush_hours(260).tz_localize("America/New_York")
    rows = btc.evaluate(frame).query("ready").dropna(subset="outcome")
    local = rows["time"].dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    winter = local >= "2024-11-06"
    by_hour = covered(rows[winter]).groupby(local[winter].dt.hour).mean()
    assert by_hour.between(0.84, 0.95).all()
