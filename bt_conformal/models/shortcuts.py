"""Predictions from a fitted model's own arrays or inner calls, without scikit-learn's per-call checks.

On one row those checks cost 100 times the arithmetic. Only exact, known types get a shortcut, so a
subclass keeps its own ``predict``.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import ensemble, linear_model, model_selection, preprocessing, tree
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

Step = Callable[[np.ndarray], np.ndarray]
_FEW_ROWS = 4


def _as_row(values: Any) -> np.ndarray:
    """Against one row, numpy is twice as fast with nothing to broadcast."""
    return np.atleast_2d(values)


def _linear(model: Any) -> Step:
    # Unlike a matrix product, this rounds a row the same way alone and in a batch.
    coef, intercept, total = _as_row(model.coef_), np.atleast_1d(model.intercept_), np.add.reduce
    if model.coef_.ndim == 1:
        return lambda rows: total(rows * coef, 1) + intercept
    return lambda rows: total(rows[:, None, :] * coef, 2) + intercept


def _logistic(model: Any) -> Step:
    odds = _linear(model)
    return lambda rows: expit(odds(rows)[:, 0])


def _trees(model: Any) -> Step:
    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]

    def predict(rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(np.float32)
        total = np.zeros((len(rows), model.n_outputs_))
        for each in trees:
            total += each.predict(rows).reshape(total.shape)
        total /= len(trees)
        return total[:, 0] if model.n_outputs_ == 1 else total

    return predict


def _histogram_boosting(model: Any) -> Step | None:
    if model.is_categorical_ is not None:
        return None  # Its own predict encodes the categories.
    categories = model._bin_mapper.make_known_categories_bitsets()
    trees = [tree for (tree,) in model._predictors]
    every_tree, places = _one_tree_of(trees, model.n_features_in_), np.arange(len(trees), dtype=float)

    def predict(rows: np.ndarray) -> np.ndarray:
        if len(rows) <= _FEW_ROWS:
            copies = np.column_stack([np.tile(rows, (len(trees), 1)), places.repeat(len(rows))])
            leaves = every_tree.predict(copies, *categories, 1).reshape(len(trees), -1)
        else:
            leaves = np.array([tree.predict(rows, *categories, 1) for tree in trees])
        # Unlike a sum, this adds in the same order for one row and for many.
        return model._loss.link.inverse(leaves.cumsum(axis=0)[-1] + model._baseline_prediction.item())

    return predict


def _one_tree_of(trees: list[Any], column: int) -> Any:
    """A tree that sends a row to the tree numbered in ``column``, since a call costs more than a walk."""
    count = len(trees)
    starts = count - 1 + np.cumsum([0, *(len(tree.nodes) for tree in trees)])
    nodes = np.concatenate([np.zeros(count - 1, trees[0].nodes.dtype), *(tree.nodes for tree in trees)])
    for side in ("left", "right"):
        nodes[side][count - 1 :] += np.repeat(starts[:-1], np.diff(starts)).astype(nodes[side].dtype)
    # Fork k leads to tree k, or on to the next fork; the last one, on to the last tree.
    forks = nodes[: count - 1]
    forks["feature_idx"], forks["num_threshold"] = column, np.arange(count - 1)
    forks["left"], forks["right"] = starts[:-2], [*range(1, count - 1), starts[-2]][: count - 1]
    joined = copy(trees[0])
    joined.nodes = nodes
    return joined


def _lightgbm(model: Any) -> Step:
    booster = getattr(model, "booster_", model)
    # Starting threads costs more than a few rows do.
    return partial(booster.predict, num_threads=1)


def _xgboost(model: Any) -> Step:
    booster = model.get_booster()
    return lambda rows: booster.inplace_predict(rows, missing=model.missing, validate_features=False).astype(
        float
    )


def _centred(centre: Any, scale: Any) -> Step:
    centre, scale = _as_row(centre), _as_row(scale)
    return lambda rows: (rows - centre) / scale


def _standard(scaler: Any) -> Step:
    return _centred(scaler.mean_ if scaler.with_mean else 0.0, scaler.scale_ if scaler.with_std else 1.0)


def _robust(scaler: Any) -> Step:
    return _centred(
        scaler.center_ if scaler.with_centering else 0.0, scaler.scale_ if scaler.with_scaling else 1.0
    )


def _min_max(scaler: Any) -> Step:
    scale, least = _as_row(scaler.scale_), _as_row(scaler.min_)
    if scaler.clip:
        return lambda rows: (rows * scale + least).clip(*scaler.feature_range)
    return lambda rows: rows * scale + least


def _chain(steps: list[Step], rows: np.ndarray) -> np.ndarray:
    for step in steps:
        rows = step(rows)
    return rows


_ARITHMETIC: dict[type, Callable[[Any], Step]] = {
    linear_model.BayesianRidge: _linear,
    linear_model.ElasticNet: _linear,
    linear_model.ElasticNetCV: _linear,
    linear_model.HuberRegressor: _linear,
    linear_model.Lasso: _linear,
    linear_model.LassoCV: _linear,
    linear_model.LinearRegression: _linear,
    linear_model.LogisticRegression: _logistic,
    linear_model.QuantileRegressor: _linear,
    linear_model.Ridge: _linear,
    linear_model.RidgeCV: _linear,
    linear_model.SGDRegressor: _linear,
    ensemble.ExtraTreesRegressor: _trees,
    ensemble.RandomForestRegressor: _trees,
    tree.DecisionTreeRegressor: _trees,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.RobustScaler: _robust,
    preprocessing.StandardScaler: _standard,
}


# These may use column names when they are fitted, and are named so that their libraries stay optional.
_BOOSTERS: dict[tuple[str, str], Callable[[Any], Step | None]] = {
    ("lightgbm", "Booster"): _lightgbm,
    ("lightgbm", "LGBMClassifier"): _lightgbm,
    ("lightgbm", "LGBMRegressor"): _lightgbm,
    ("sklearn", "HistGradientBoostingClassifier"): _histogram_boosting,
    ("sklearn", "HistGradientBoostingRegressor"): _histogram_boosting,
    ("xgboost", "XGBClassifier"): _xgboost,
    ("xgboost", "XGBRegressor"): _xgboost,
}


def _step(part: Any) -> Step | None:
    kind = type(part)
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind](part)
    booster = _BOOSTERS.get((kind.__module__.partition(".")[0], kind.__name__))
    return booster(part) if booster else None


def parts_of(model: Any) -> list[Any]:
    """The steps that a prediction goes through."""
    if type(model) is Pipeline:
        return [part for _, step in model.steps for part in parts_of(step)]
    if type(model) is FrozenEstimator:
        return parts_of(model.estimator)
    if type(model) is model_selection.GridSearchCV and hasattr(model, "best_estimator_"):
        return parts_of(model.best_estimator_)
    return [model]


def kinds_in(model: Any) -> list[type]:
    return [type(part) for part in parts_of(model)]


def ignores_names(model: Any) -> bool:
    """Whether ``model`` is known to treat an array as it would a DataFrame."""
    return all(kind in _ARITHMETIC for kind in kinds_in(model))


def shortcut(model: Any) -> Step | None:
    """A fast stand-in for a fitted model's prediction, if one is known. The caller verifies it."""
    parts = parts_of(model)
    steps = [step for step in map(_step, parts) if step is not None]
    if len(steps) != len(parts):
        return None
    return steps[0] if len(steps) == 1 else partial(_chain, steps)
