"""Each kind of model against that library's own fit and predict."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bt_conformal.errors import SettingError
from bt_conformal.features.categories import Categories
from bt_conformal.models import learner as learner_module
from bt_conformal.models.kinds import takes_missing
from bt_conformal.models.model import Model
from bt_conformal.models.shortcuts import shortcut

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["the signal", "noise"])
NAMES, ROWS = list(FRAME), FRAME.to_numpy()
RETURNS = 0.01 * (ROWS[:, 0] + RNG.normal(size=300))
SIGNS = RNG.choice([-1.0, 1.0], 300)
WEIGHTS = RNG.exponential(size=300)
LIGHT = {"n_estimators": 10, "verbose": -1, "n_jobs": 1}
CAT = {"iterations": 10, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def light_booster(frame, targets):
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame, targets), 10)
    return lightgbm.Booster(model_str=booster.model_to_string())


def trained_boosters(frame, targets, **cat):
    """Each as a gate is given it, with its own predictions."""
    for model in (
        lightgbm.LGBMRegressor(**LIGHT),
        xgboost.XGBRegressor(n_estimators=10, n_jobs=1, enable_categorical=True),
        catboost.CatBoostRegressor(**CAT, **cat),
        HistGradientBoostingRegressor(max_iter=10),
    ):
        yield FrozenEstimator(model.fit(frame, targets)), model.predict(frame)
    for wrapped in (
        make_pipeline(catboost.CatBoostRegressor(**CAT, **cat)),
        GridSearchCV(catboost.CatBoostRegressor(**CAT), {"depth": [2]}, cv=2),
    ):
        wrapped.fit(frame, targets, **(cat if isinstance(wrapped, GridSearchCV) else {}))
        yield FrozenEstimator(wrapped), wrapped.predict(frame)
    booster = light_booster(frame, targets)
    yield booster, booster.predict(frame)
    yield FrozenEstimator(booster), booster.predict(frame)
    matrix = xgboost.DMatrix(frame, targets, enable_categorical=True)
    booster = xgboost.train({"nthread": 1}, matrix, 10)
    yield booster, booster.predict(matrix)


def long_forecasts(model, names=NAMES, rows=ROWS, targets=RETURNS, **settings):
    model = Model(model, names, **settings)
    if model.learns:
        model.fit(rows, targets)
    return np.array(model.predict(rows)[0])


def test_a_trained_booster_gets_its_columns_by_name():
    for model, expected in trained_boosters(FRAME, RETURNS):
        got = long_forecasts(model, ["extra", *NAMES[::-1]], np.column_stack([SIGNS, ROWS[:, ::-1]]))
        np.testing.assert_allclose(got, expected, rtol=1e-6)
        with pytest.raises(SettingError, match="features="):
            Model(model, ["noise", "other"])


def test_a_booster_trained_on_arrays_gets_the_columns_in_order():
    for model, expected in trained_boosters(ROWS, RETURNS):
        np.testing.assert_allclose(long_forecasts(model), expected, rtol=1e-6)
        with pytest.raises(SettingError, match="2 columns"):
            Model(model, ["a", "b", "c"])


@pytest.mark.parametrize("columns", [lambda rows: rows, sm.add_constant])
def test_a_statsmodels_result_gets_its_columns_by_name_and_its_constant(columns):
    named, bare = (sm.OLS(RETURNS, columns(rows)).fit() for rows in (FRAME, ROWS))
    np.testing.assert_allclose(long_forecasts(named, NAMES[::-1], ROWS[:, ::-1]), named.fittedvalues)
    np.testing.assert_allclose(long_forecasts(bare), bare.fittedvalues)
    with pytest.raises(SettingError, match="features="):
        Model(named, ["noise", "other"])


def test_a_statsmodels_formula_picks_its_own_columns():
    result = sm.OLS.from_formula("y ~ I(noise ** 2)", FRAME.assign(y=RETURNS)).fit()
    np.testing.assert_allclose(long_forecasts(result), result.fittedvalues)


@pytest.fixture(params=[[7, 3, 5], ["up", "flat", "down"]])
def with_category(request):
    codes = np.arange(300) % 3
    frame = FRAME.assign(regime=pd.Categorical.from_codes(codes, request.param))
    categories = Categories()
    rows = np.column_stack([ROWS, categories.encode("regime", frame.regime)])
    return frame, rows, categories.labels, RETURNS + 0.1 * (codes == 1)


def test_a_trained_model_gets_its_category_column(with_category):
    frame, rows, labels, targets = with_category
    for model, expected in trained_boosters(frame, targets, cat_features=["regime"]):
        np.testing.assert_allclose(
            long_forecasts(model, list(frame), rows, labels=labels), expected, rtol=1e-6
        )


def test_a_line_of_numbers_serves_a_booster_that_was_trained_on_them_as_categories():
    frame = FRAME.assign(day=pd.Categorical(2 + np.arange(300) % 5))
    for model, expected in trained_boosters(frame, RETURNS + 0.1 * (frame.day == 4), cat_features=["day"]):
        np.testing.assert_allclose(
            long_forecasts(model, list(frame), frame.to_numpy(float)), expected, rtol=1e-6
        )


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(learning_rate=0.5, **LIGHT),
        xgboost.XGBRegressor(n_estimators=10, n_jobs=1),
        catboost.CatBoostRegressor(learning_rate=0.5, **CAT),
        HistGradientBoostingRegressor(max_iter=10, learning_rate=0.5),
        make_pipeline(make_column_transformer((OneHotEncoder(), ["regime"])), Ridge()),
        None,
    ],
)
def test_a_model_learns_from_a_category_column(model, with_category):
    frame, rows, labels, targets = with_category
    got = long_forecasts(model, list(frame), rows, targets, labels=labels)
    is_text = isinstance(frame.regime[0], str)
    # A linear model takes numbered categories for numbers.
    assert np.corrcoef(got, targets)[0, 1] > (0.9 if model is not None or is_text else 0.8)


def test_a_model_that_takes_only_numbers_gets_a_column_for_each_text_label():
    frame = FRAME.assign(regime=pd.Categorical.from_codes(np.arange(300) % 2, ["down", "up"]))
    categories, model = Categories(), make_pipeline(StandardScaler(), KNeighborsRegressor())
    rows = np.column_stack([ROWS, categories.encode("regime", frame.regime)])
    got, marked = long_forecasts(model, list(frame), rows, labels=categories.labels), pd.get_dummies(frame)
    np.testing.assert_allclose(got, model.fit(marked, RETURNS).predict(marked))


def test_a_plain_object_is_copied_and_fitted_and_one_without_fit_is_used_as_it_is():
    class Mean:
        def fit(self, rows, targets):
            self.mean = targets.mean()

        def predict(self, rows):
            return [self.mean] * len(rows)

    class Trained:
        def predict(self, rows):
            return 0.01 * rows["noise"]

    mean = Mean()
    np.testing.assert_allclose(long_forecasts(mean, sample_weight=lambda *_: WEIGHTS), RETURNS.mean())
    assert not vars(mean)
    np.testing.assert_allclose(long_forecasts(Trained()), 0.01 * FRAME.noise)


def test_a_plain_object_may_be_written_for_arrays_and_its_own_errors_are_raised():
    class Slope:
        def fit(self, rows, targets):
            self.slope = np.polyfit(rows[:, 0], targets, 1)[0]

        def predict(self, rows):
            return self.slope * rows[:, 0]

    class Misspelt:
        def predict(self, rows):
            return rows["nosie"]

    np.testing.assert_allclose(long_forecasts(Slope()), np.polyfit(ROWS[:, 0], RETURNS, 1)[0] * ROWS[:, 0])
    with pytest.raises(KeyError, match="nosie"):
        long_forecasts(Misspelt())


@pytest.mark.parametrize(
    "classifier",
    [LogisticRegression(), lightgbm.LGBMClassifier(**LIGHT), HistGradientBoostingClassifier(max_iter=5)],
)
def test_a_classifier_forecasts_its_chances_times_the_mean_win_and_loss(classifier):
    fitted = clone(classifier).fit(FRAME, RETURNS > 0)
    expected = fitted.predict_proba(FRAME) @ [RETURNS[RETURNS <= 0].mean(), RETURNS[RETURNS > 0].mean()]
    np.testing.assert_allclose(long_forecasts(classifier), expected, atol=1e-9)
    np.testing.assert_allclose(long_forecasts(FrozenEstimator(fitted)), expected, atol=1e-9)
    np.testing.assert_allclose(long_forecasts(classifier, targets=abs(RETURNS)), abs(RETURNS).mean())


def test_a_trained_classifier_may_have_a_flat_class_but_no_text_classes():
    fitted = LogisticRegression().fit(FRAME, np.sign(RETURNS) * (abs(RETURNS) > 0.005))
    loss, win = RETURNS[RETURNS <= 0].mean(), RETURNS[RETURNS > 0].mean()
    expected = fitted.predict_proba(FRAME) @ [loss, (loss + win) / 2, win]
    np.testing.assert_allclose(long_forecasts(FrozenEstimator(fitted)), expected, atol=1e-12)
    with pytest.raises(SettingError, match="which one gains"):
        long_forecasts(FrozenEstimator(fitted.fit(FRAME, np.where(RETURNS > 0, "buy", "sell"))))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ridge: ridge,
        lambda ridge: make_pipeline(make_column_transformer(("passthrough", NAMES)), make_pipeline(ridge)),
        lambda ridge: GridSearchCV(make_pipeline(ridge), {"ridge__alpha": [1.0]}, cv=2),
        lambda ridge: TransformedTargetRegressor(make_pipeline(ridge)),
    ],
)
def test_weights_reach_the_estimator_however_it_is_wrapped(wrap):
    expected = Ridge().fit(ROWS, RETURNS, WEIGHTS / WEIGHTS.mean()).predict(ROWS)
    np.testing.assert_allclose(long_forecasts(wrap(Ridge()), sample_weight=lambda *_: WEIGHTS), expected)


def test_a_users_weights_come_from_a_line_that_is_no_feature_or_from_the_training_rows():
    expected = Ridge().fit(ROWS, RETURNS, WEIGHTS / WEIGHTS.mean()).predict(ROWS)
    rows = np.column_stack([WEIGHTS, ROWS])
    got = long_forecasts(Ridge(), ["weight", *NAMES], rows, sample_weight="weight", hidden=["weight"])
    np.testing.assert_allclose(got, expected)
    expected = Ridge().fit(ROWS, RETURNS, abs(RETURNS) / abs(RETURNS).mean()).predict(ROWS)
    np.testing.assert_allclose(long_forecasts(Ridge(), sample_weight=lambda _, y: y.abs()), expected)
    with pytest.raises(SettingError, match="0 or more"):
        long_forecasts(Ridge(), sample_weight=lambda _, y: y)


def test_a_model_of_trades_forecasts_each_side_apart():
    outcomes = 0.01 * SIGNS * ROWS[:, 0] + 0.002 * SIGNS + 0.003
    model = Model(Ridge(1e-9), NAMES, sided=True)
    model.fit(ROWS, outcomes, signs=SIGNS)
    long, short, _ = model.predict(ROWS)
    np.testing.assert_allclose(long, 0.005 + 0.01 * ROWS[:, 0], atol=1e-9)
    np.testing.assert_allclose(short, 0.001 - 0.01 * ROWS[:, 0], atol=1e-9)


def test_a_trained_model_of_trades_is_told_the_side_only_if_it_was_trained_on_it():
    with_side = Ridge().fit(FRAME.assign(side=SIGNS), RETURNS + 0.01 * SIGNS)
    long, short, _ = Model(FrozenEstimator(with_side), NAMES, sided=True).predict(ROWS)
    np.testing.assert_allclose([long, short], [with_side.predict(FRAME.assign(side=s)) for s in (1, -1)])
    without = Ridge().fit(ROWS, RETURNS)
    long, short, _ = Model(FrozenEstimator(without), NAMES, sided=True).predict(ROWS)
    np.testing.assert_allclose([long, short], [without.predict(ROWS), -without.predict(ROWS)])


@pytest.mark.parametrize(
    ("model", "takes"),
    [
        (None, False),
        ("forecast", False),
        (KNeighborsRegressor(), False),
        (make_pipeline(SimpleImputer(), StandardScaler(), Ridge()), True),
        (make_pipeline(make_column_transformer((SimpleImputer(), NAMES)), Ridge()), True),
        (
            make_pipeline(make_column_transformer((SimpleImputer(), [1]), remainder="passthrough"), Ridge()),
            False,
        ),
        (make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=3)), True),
        (GridSearchCV(lightgbm.LGBMRegressor(**LIGHT), {"max_depth": [2]}, cv=2), True),
        (xgboost.XGBRegressor(n_estimators=3, n_jobs=1), True),
        (catboost.CatBoostRegressor(**CAT), True),
    ],
)
def test_a_model_that_is_said_to_take_missing_values_does(model, takes):
    assert takes_missing(model) == takes
    rows = np.where([[True, False]] * 300, np.nan, ROWS)
    rows[:5, 1] = np.nan
    assert not takes or np.isfinite(long_forecasts(model, rows=rows)).all()


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(**LIGHT),
        make_pipeline(StandardScaler(), xgboost.XGBRegressor(n_estimators=5, n_jobs=1)),
        HistGradientBoostingRegressor(max_iter=5),
        HistGradientBoostingRegressor(max_iter=1),
    ],
)
def test_a_boosters_shortcut_equals_its_predict(model):
    rows = np.where(ROWS > 1.5, np.nan, ROWS)
    np.testing.assert_allclose(shortcut(model.fit(rows, RETURNS))(rows), model.predict(rows), rtol=1e-12)
    assert (
        np.concatenate([*map(shortcut(model), np.split(rows, 150))]).tolist()
        == shortcut(model)(rows).tolist()
    )


@pytest.mark.parametrize("broken", [lambda model: model.gone, lambda model: lambda rows: rows.gone])
def test_a_shortcut_that_raises_falls_back_to_predict(monkeypatch, broken):
    monkeypatch.setattr(learner_module, "shortcut", broken)
    np.testing.assert_allclose(long_forecasts(Ridge()), Ridge().fit(ROWS, RETURNS).predict(ROWS))
