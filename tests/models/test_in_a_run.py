import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bt_conformal as btc
from tests.support import BANDIT_FEATURES, assert_same, decide, prices, run

MODELS = {
    "linear": LinearRegression(),
    "columns": make_pipeline(make_column_transformer((StandardScaler(), ["signal"])), Ridge()),
    "forest": RandomForestRegressor(10),
    "boosting": HistGradientBoostingRegressor(max_iter=10, learning_rate=0.3),
    "mlp": TransformedTargetRegressor(
        MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", max_iter=500), transformer=StandardScaler()
    ),
    "search": GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=2),
    "lightgbm": LGBMRegressor(n_estimators=10, learning_rate=0.3, verbose=-1, n_jobs=1),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model_meets_the_contract(name):
    frame = prices(1200, edge=3)
    gate = btc.Gate(
        MODELS[name], features=["signal", btc.price_features], train=150, calibration=50, refit=100
    )
    whole = decide(gate, frame)
    known = whole[whole.ready].dropna()
    assert known.outcome.between(known.lower, known.upper).mean() == pytest.approx(0.9, abs=0.03)
    assert (known[known.passed].outcome > 0).mean() > 0.9
    streamed = decide(gate, frame[:300], exactbars=1).drop(columns=["outcome", "closed"])
    assert_same(streamed, whole.drop(columns=["outcome", "closed"])[: len(streamed)])


@pytest.mark.parametrize("sides", [("long",), ("short",), ("long", "short"), ("short", "long")])
def test_a_frozen_model_may_predict_a_column_for_each_action(sides):
    past, bandit = btc.ShiftedBandit(500, seed=1).frame(), btc.ShiftedBandit(150)
    actions = [(feed, side) for feed in range(3) for side in sides]
    rewards = [1e-4 * past[f"reward{feed}"] * (1 if side == "long" else -1) for feed, side in actions]
    model = Ridge().fit(past[BANDIT_FEATURES], np.transpose(rewards))
    gate = btc.Gate(FrozenEstimator(model), features=BANDIT_FEATURES, sides=sides, calibration=40, scale=None)
    got, values = decide(gate, *bandit.feeds()), model.predict(bandit.frame()[BANDIT_FEATURES])
    np.testing.assert_allclose(got.forecast, values.max(axis=1))
    best = [actions[column] for column in values.argmax(axis=1)]
    assert got[["feed", "side"]].values.tolist() == [[f"action{feed}", side] for feed, side in best]


def test_a_frozen_model_with_the_wrong_width_is_explained():
    past = btc.ShiftedBandit(100).frame()
    model = FrozenEstimator(Ridge().fit(past[BANDIT_FEATURES], past[["reward0", "reward1"]]))
    with pytest.raises(btc.SettingError, match="predicts 2 columns, but there are 3 feeds"):
        decide(btc.Gate(model, features=BANDIT_FEATURES), *btc.ShiftedBandit(50).feeds())


class FitsNothing:
    def __init__(self, forecast):
        self.forecast = forecast

    def fit(self, rows, targets):
        return self

    def predict(self, rows):
        return self.forecast(rows["close"].to_numpy())


def test_a_price_model_behind_a_fit_that_does_nothing_is_refused():
    with pytest.raises(btc.SettingError, match="wrong units"):
        decide(btc.Gate(FitsNothing(np.copy), features=["close"], train=50), prices(200))


def test_a_constant_forecast_of_any_size_runs_and_passes_nothing():
    gate = btc.Gate(FitsNothing(np.ones_like), features=["close"], train=50, calibration=50)
    rows = decide(gate, prices(400))
    assert rows["ready"].any() and not rows["passed"].any()


@pytest.mark.parametrize(
    ("model", "is_wild"), [(FitsNothing(lambda x: np.sin(1e3 * x) / 10), True), (None, False)]
)
def test_passes_that_come_from_wild_forecasts_are_named(model, is_wild):
    gate = btc.Gate(model, features=["close", "signal"], train=50, calibration=50)
    counts = run(gate, prices(400, edge=2)).analyzers.participation.get_analysis()
    assert counts["passed"]
    assert ("own noise" in counts["explanation"]) == is_wild
