"""What kind of thing a user's model is, and what it can be given."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from bt_conformal.errors import SettingError
from bt_conformal.models.boosters import is_booster

_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost")
SampleWeight = str | Callable[[Any, Any], Any] | None


@cache
def _scaled_ridge() -> Any:
    return make_pipeline(StandardScaler(), Ridge())


def members(model: Any) -> tuple[Any, ...]:
    """``Gate.model`` as a tuple: the model, or the two of a quantile pair."""
    if model is None:
        return (_scaled_ridge(),)
    return tuple(model) if isinstance(model, tuple | list) else (model,)


def check_model(model: Any) -> None:
    """Refuse a ``Gate.model`` that could give no forecast."""
    several = isinstance(model, tuple | list)
    if several and (len(model) != 2 or any(map(classifies, model))):
        raise SettingError("A tuple for model must be two quantile regressors: (low, high).")
    for each in members(model):
        if isinstance(each, type):
            raise SettingError(f"model must be an instance: write {each.__name__}(), with the parentheses.")
        if not (isinstance(each, str) or hasattr(each, "predict") or classifies(each)):
            raise SettingError(
                "model must be a regressor such as Ridge(), a classifier, a trained object with predict, or "
                f"the name of a line of forecasts; got {each!r}."
            )
        if _has_tags(unfrozen(each)) and is_classifier(unfrozen(each)) and not classifies(each):
            raise SettingError(
                f"model is a classifier without predict_proba ({type(unfrozen(each)).__name__}). "
                "Wrap it in CalibratedClassifierCV, or use one that has it, such as LogisticRegression()."
            )


def check_sample_weight(sample_weight: Any, model: Any) -> None:
    """Refuse weights that would reach no fit."""
    if sample_weight is None:
        return
    if not (isinstance(sample_weight, str) or callable(sample_weight)):
        raise SettingError(
            "sample_weight must be a line's name, or a function of the training rows and their outcomes; "
            f"got a {type(sample_weight).__name__}."
        )
    for each in members(model):
        if is_trained(each):
            raise SettingError("sample_weight makes no sense with a model that is not fitted; leave it out.")
        if weight_argument(each) is None:
            *_, (_, final) = layers(each)
            raise SettingError(
                f"sample_weight cannot reach {type(final).__name__}, whose fit takes no such argument. "
                "Use another model, or leave it out."
            )


def unfrozen(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model


def classifies(model: Any) -> bool:
    return hasattr(unfrozen(model), "predict_proba")


def is_trained(model: Any) -> bool:
    """Whether it is used as it is: a ``FrozenEstimator``, or anything else that cannot be fitted."""
    return isinstance(model, FrozenEstimator) or not hasattr(model, "fit")


def is_plain(model: Any) -> bool:
    """Whether it follows no library's conventions."""
    return not (_has_tags(unfrozen(model)) or is_booster(unfrozen(model)))


def learns(model: Any) -> bool:
    """Whether ``Gate.model`` needs a training window. A trained classifier does, for its payoffs."""
    return any(not is_trained(each) or classifies(each) for each in members(model))


def chooses_its_units(model: Any) -> bool:
    """Whether its forecasts need not be returns: it is trained already, or has a ``fit`` of its owner's."""
    finals = (list(layers(each))[-1][1] for each in members(model))
    return not learns(model) or any(type(each).__module__.split(".")[0] not in _LIBRARIES for each in finals)


def takes_missing(model: Any) -> bool:
    """Whether ``Gate.model`` says that it can be given missing values."""
    return all(_after_missing(each) != "refused" for each in members(model))


def layers(model: Any) -> Iterator[tuple[str, Any]]:
    """The model and what it wraps, down to the predictor, each with the prefix of its fit's arguments."""
    prefix = ""
    while True:
        yield prefix, model
        if isinstance(model, Pipeline):
            name, model = model.steps[-1]
            prefix += f"{name}__"
        elif isinstance(model, TransformedTargetRegressor) and model.regressor is not None:
            model = model.regressor
        elif isinstance(model, FrozenEstimator) or _is_search(model):
            model = model.estimator
        else:
            return


def weight_argument(model: Any) -> str | None:
    """The argument of ``fit`` by which sample weights reach the estimator, if it takes any."""
    *_, (prefix, final) = layers(model)
    return f"{prefix}sample_weight" if has_fit_parameter(final, "sample_weight") else None


def _after_missing(step: Any) -> str:
    """What a step does with a missing value: "filled", "kept" or "refused"."""
    if step in ("drop", "passthrough"):
        return "filled" if step == "drop" else "kept"
    if isinstance(step, Pipeline):
        return next((fate for _, each in step.steps if (fate := _after_missing(each)) != "kept"), "kept")
    if isinstance(step, ColumnTransformer):
        fates = {_after_missing(each) for each in (step.remainder, *(part[1] for part in step.transformers))}
        return next(fate for fate in ("refused", "kept", "filled") if fate in fates)
    _, *wrapped = layers(step)
    if wrapped:
        return _after_missing(wrapped[0][1])
    if type(step).__module__.startswith("sklearn.impute"):
        return "filled"
    return (
        "kept" if is_booster(step) or (_has_tags(step) and get_tags(step).input_tags.allow_nan) else "refused"
    )


def _is_search(model: Any) -> bool:
    return all(hasattr(model, name) for name in ("estimator", "cv", "refit"))


def _has_tags(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__")
