import json
import math
import pickle

import numpy as np
import pytest

from benchmarks.streams import alarms, bandit_stream
from bt_conformal import Calibrator, SettingError
from bt_conformal.alarms.alarms import KINDS, Detector, Watch
from bt_conformal.state import load, save


def rows(bars, miss=0.1, width=1.0, passed=0.3, hit=0.9, seed=0):
    draws = np.random.default_rng(seed).random((bars, 3)) < [miss, passed, hit]
    return [(missed, width, entry, won) for missed, entry, won in draws.tolist()]


def changes(watch, outcomes):
    return [(alarm.kind, alarm.state) for row in outcomes for alarm in watch.observe(*row)]


def test_the_detector_is_the_sum_of_likelihood_ratios_over_starting_times():
    events = np.random.default_rng(0).random(200) < 0.3
    rates = 0.1 + 0.9 * np.array([0.05, 0.15, 0.4, 0.9])
    ratios = np.where(events[:, None], rates / 0.1, (1 - rates) / 0.9)
    sums = [ratios[:end][::-1].cumprod(axis=0).sum(axis=0).mean() for end in range(1, 201)]
    detector = Detector(0.1, 1, 5000)
    fired = [detector.update(event) for event in events]
    assert fired == [total >= 5000 for total in sums]
    assert any(fired)


def test_only_taking_turns_keeps_the_false_alarm_rate_when_outcomes_overlap():
    rng = np.random.default_rng(0)
    runs = [np.repeat(rng.random(100) < 0.1, 5).tolist() for _ in range(200)]

    def false_alarms(horizon):
        return np.mean([any(map(Detector(0.1, horizon, 500 / 0.1).update, run)) for run in runs])

    assert false_alarms(5) <= 0.1 < 0.9 < false_alarms(1)


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize("settings", [{}, {"method": "frozen", "scale": None}])
def test_calm_runs_are_quiet(horizon, settings):
    runs = [
        alarms(Calibrator(**settings), bandit_stream(10_250, seed, horizon), horizon) for seed in range(6)
    ]
    assert sum(any(True for _ in run) for run in runs) <= 1


@pytest.mark.parametrize("horizon", [1, 5])
def test_the_noisy_widths_of_a_small_alpha_are_calm(horizon):
    for seed in range(3):
        assert not list(alarms(Calibrator(alpha=0.02), bandit_stream(10_250, seed, horizon), horizon))


@pytest.mark.parametrize(("shift", "limit"), [(3.0, 40), (1.5, 220)])
def test_median_delay_under_frozen_calibration(shift, limit):
    def delay(seed):
        stream = bandit_stream(3250, seed, shift=shift, shift_at=2250)
        found = alarms(Calibrator(method="frozen", scale=None), stream)
        return next((bar - 2250 for bar, _ in found if bar >= 2250), math.inf)

    assert np.median([delay(seed) for seed in range(25)]) <= limit


def test_width_shows_a_sign_flip_that_adaptive_calibration_hides():
    for seed in range(5):
        found = alarms(Calibrator(), bandit_stream(2300, seed, flip=slice(2000, None)))
        assert 2000 < next(bar for bar, alarm in found if alarm.kind == "width") < 2150


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize(
    ("kind", "trouble"),
    [
        ("coverage", rows(500, miss=0.5, passed=0)),
        ("passed_coverage", ([(False, 1.0, False, True)] * 15 + [(True, 1.0, True, True)]) * 100),
        ("width", rows(500, width=3.0)),
        ("width", rows(500, width=math.inf)),
        ("hit_rate", rows(800, hit=0.1, passed=0.5)),
    ],
)
def test_each_kind_is_raised_once_and_cleared_once(kind, trouble, horizon):
    watch = Watch(0.1, horizon)
    assert changes(watch, rows(2000, miss=0.08)) == []
    assert changes(watch, trouble) == [(kind, "raised")]
    assert watch.active == (kind,)
    assert changes(watch, rows(4000, miss=0.08, seed=1)) == [(kind, "cleared")]
    assert watch.active == ()


def test_a_lasting_mild_fault_does_not_flap():
    assert changes(Watch(0.1), rows(20_000, miss=0.24, passed=0)) == [("coverage", "raised")]


def test_an_alarm_about_entries_lapses_when_none_pass():
    watch = Watch(0.1)
    changes(watch, rows(300, hit=0))
    assert changes(watch, rows(900, passed=0)) == []
    assert changes(watch, rows(100, passed=0)) == [("hit_rate", "cleared")]


def test_the_message_gives_the_run_that_raised_it():
    watch = Watch(0.1)
    changes(watch, rows(500, miss=0))
    (alarm,) = next(filter(None, (watch.observe(True, 1.0, False, True) for _ in range(20))))
    assert alarm.message == "Coverage fell to 0% over the last 7 outcomes, against a floor of 90%."


def test_the_floor_tightens_towards_alpha_but_never_past_it():
    def raised(miss, **settings):
        return bool(changes(Watch(0.15, **settings), rows(4000, miss=0.02) + rows(4000, miss, passed=0)))

    assert raised(0.15, alpha=0.1)
    assert not raised(0.15)
    assert not raised(0.1, alpha=0.1)


def test_a_frozen_calibration_stakes_no_more_than_any_other():
    watch, staked = Watch(0.15, alpha=0.1), 0.0
    for row in rows(10_000, miss=0.02):
        staked += save(watch)["_coverage"]["part"]["detector"]["part"]["stake"]
        watch.observe(*row)
    assert staked == pytest.approx(10_000)


def test_a_hit_rate_just_above_the_floor_is_calm():
    assert changes(Watch(0.1), rows(10_000, passed=1, hit=0.51)) == []
    assert changes(Watch(0.1, hit_floor=0.3), rows(10_000, passed=1, hit=0.31)) == []


def test_empty_and_unbounded_intervals_poison_nothing():
    watch = Watch(0.1)
    assert changes(watch, rows(50, width=math.inf) + rows(50, width=0.0) + rows(500, width=1e-4)) == []
    assert changes(watch, rows(5, width=math.inf) + rows(5, width=0.0) + rows(100, width=1e-4)) == []
    assert changes(watch, rows(100, width=4e-4)) == [("width", "raised")]


@pytest.mark.parametrize("horizon", [1, 3])
def test_restarts_change_nothing(horizon):
    outcomes = rows(1600) + rows(400, miss=0.8, width=4.0, hit=0.05) + rows(2000, miss=0.05)
    steady, restarted, seen = Watch(0.13, horizon, alpha=0.1), Watch(0.13, horizon, alpha=0.1), set()
    for bar, row in enumerate(outcomes):
        if bar % 37 == 0:
            saved, restarted = json.dumps(save(restarted)), Watch(0.13, horizon, alpha=0.1)
            load(restarted, json.loads(saved))
            restarted = pickle.loads(pickle.dumps(restarted))
        assert restarted.observe(*row) == steady.observe(*row)
        assert restarted.active == steady.active
        seen.update(steady.active)
    assert seen == set(KINDS)
    assert save(restarted) == save(steady)


def test_bad_settings():
    with pytest.raises(SettingError, match="miss_rate"):
        Watch(10)
    with pytest.raises(SettingError, match="horizon"):
        Watch(0.1, 0)
