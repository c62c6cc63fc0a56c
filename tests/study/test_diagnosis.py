import pytest

import bt_conformal as btc
from tests.study.rig import EveryThird, builder, plain_run
from tests.support import BuyAndClose, prices, signal_gate

NOISE = prices(900)


@pytest.mark.parametrize(
    ("make", "settings", "reachable"),
    [
        (builder(NOISE), {}, True),
        (builder(NOISE, prices(900, seed=1)), {"horizon": 3, "tails": "lower", "alpha": 0.05}, True),
        (builder(NOISE, prices(900, seed=1), strategy=EveryThird), {"method": "rolling"}, True),
        (builder(NOISE), {"groups": "volatility", "calibration": 90}, True),
        (builder(NOISE[:400], strategy=BuyAndClose), {}, False),
    ],
)
def test_the_alphas_hold_when_the_user_reruns(make, settings, reachable):
    gate = signal_gate(**settings)
    diagnosis = btc.compare(make, gate).diagnosis
    assert list(diagnosis.alphas) == [0.05, 0.2]
    for target, (alpha, participation) in diagnosis.alphas.items():
        rerun = plain_run(make, gate.replace(alpha=alpha)).analyzers.participation.get_analysis()
        assert rerun["participation"] == pytest.approx(participation, abs=0.01)
        if reachable:
            assert rerun["participation"] == pytest.approx(target, rel=0.3)


def test_a_weak_model_is_measured_against_the_half_width():
    diagnosis = btc.compare(builder(NOISE, commission=0.001), signal_gate()).diagnosis
    assert diagnosis.cause == "weak_model"
    assert diagnosis.cost == pytest.approx(0.002)
    assert diagnosis.half_width == pytest.approx(1.645 * 0.005, rel=0.15)
    assert diagnosis.forecast_size < diagnosis.half_width / 5
    assert abs(diagnosis.correlation) < 0.12


@pytest.mark.parametrize(
    ("cause", "make", "settings", "words"),
    [
        ("costs", builder(prices(edge=2.0), commission=0.02), {}, "none came near|No looser"),
        ("warm_up", builder(prices(90)), {}, "more bars"),
        ("warm_up", builder(prices(112, edge=9.0)), {}, "Warm-up took"),
        ("side", builder(prices(), strategy=EveryThird), {"sides": "short"}, "does not allow that side"),
        ("not_armed", builder(prices()), {"rule": btc.LossRate(0.3)}, "past signals"),
    ],
)
def test_the_cause_is_named(cause, make, settings, words):
    diagnosis = btc.compare(make, signal_gate(**settings)).diagnosis
    assert diagnosis.cause == cause
    assert any(each in str(diagnosis) for each in words.split("|"))
