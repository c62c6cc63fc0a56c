import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from bt_conformal.errors import SettingError
from bt_conformal.models import learner as learner_module
from bt_conformal.models.learner import Learner
from bt_conformal.models.shortcuts import shortcut
from bt_conformal.state import load, save

NAMES = ["a", "b", "c"]
RNG = np.random.default_rng(0)
ROWS, FRESH = RNG.normal(size=(80, 3)), RNG.normal(size=(20, 3)) * 3
TARGETS = ROWS @ [1.0, -2.0, 0.5] + RNG.normal(size=80)


def trained(estimator, targets=TARGETS):
    learner = Learner(estimator, NAMES)
    learner.fit(ROWS, targets)
    return learner


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        Lasso(0.1, fit_intercept=False),
        SGDRegressor(random_state=1),
        make_pipeline(StandardScaler(with_mean=False), Ridge()),
        make_pipeline(RobustScaler(), MinMaxScaler(clip=True), Ridge()),
        RandomForestRegressor(5, random_state=1),
        make_pipeline(StandardScaler(), ExtraTreesRegressor(5, random_state=1)),
    ],
)
def test_shortcuts_equal_predict_and_ignore_batch_size(model):
    learner = trained(model)
    batch = learner.predict(FRESH)
    assert shortcut(model.fit(ROWS, TARGETS)) is not None
    np.testing.assert_allclose(batch, model.predict(FRESH), rtol=1e-10)
    assert batch.tolist() == [learner.predict(row[None])[0] for row in FRESH]


def test_a_shortcut_that_disagrees_is_dropped(monkeypatch):
    monkeypatch.setattr(learner_module, "shortcut", lambda model: lambda rows: np.zeros(len(rows)))
    np.testing.assert_allclose(trained(Ridge()).predict(FRESH), Ridge().fit(ROWS, TARGETS).predict(FRESH))


def test_a_classifier_predicts_the_probability_of_one():
    expected = LogisticRegression().fit(ROWS, TARGETS > 0).predict_proba(FRESH)[:, 1]
    np.testing.assert_allclose(trained(LogisticRegression(), TARGETS > 0).predict(FRESH), expected)


def test_column_names_reach_the_model():
    model = make_pipeline(make_column_transformer(("passthrough", ["b"])), Ridge())
    expected = Ridge().fit(ROWS[:, [1]], TARGETS).predict(FRESH[:, [1]])
    np.testing.assert_allclose(trained(model).predict(FRESH), expected)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(3),
        GridSearchCV(Ridge(), {"alpha": np.linspace(0, 3, 12)}, cv=KFold(2, shuffle=True)),
    ],
)
def test_an_unseeded_model_restores_exactly_and_is_left_untouched(model):
    first, second = trained(model), Learner(model, NAMES)
    load(second, json.loads(json.dumps(save(first))))
    assert first.predict(FRESH).tolist() == second.predict(FRESH).tolist()
    assert not hasattr(model, "n_features_in_")


def test_a_frozen_model_gets_its_columns_by_name():
    model = Ridge().fit(pd.DataFrame(ROWS[:, [2, 0]], columns=["c", "a"]), TARGETS)
    expected = FRESH[:, [2, 0]] @ model.coef_ + model.intercept_
    np.testing.assert_allclose(Learner(FrozenEstimator(model), NAMES).predict(FRESH), expected)
    with pytest.raises(SettingError, match="features="):
        Learner(FrozenEstimator(model), ["a", "b"])


def test_a_booster_with_a_shortcut_survives_a_pickle():
    learner = Learner(HistGradientBoostingRegressor(max_iter=5), None)
    learner.fit(ROWS, TARGETS)
    expected = learner.predict(FRESH)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(learner)).predict(FRESH), expected)


@pytest.mark.parametrize(
    ("model", "refit"),
    [
        (make_pipeline(StandardScaler(), Ridge()), "fit"),
        (SGDRegressor(random_state=0), "partial_fit"),
        (RandomForestRegressor(3, random_state=0), "fit"),
        (HistGradientBoostingRegressor(max_iter=5), "fit"),
    ],
)
def test_a_trained_model_that_its_owner_refits_is_followed(model, refit):
    learner = Learner(FrozenEstimator(model.fit(ROWS, TARGETS)), NAMES)
    before = learner.predict(FRESH)
    getattr(model, refit)(2 * ROWS, -TARGETS)
    np.testing.assert_allclose(learner.predict(FRESH), model.predict(FRESH))
    assert not np.allclose(before, model.predict(FRESH))
