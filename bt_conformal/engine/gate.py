"""The description of a gate."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bt_conformal.alarms.alarms import Alarm
from bt_conformal.calibration.factory import Method, make_calibrator
from bt_conformal.calibration.protocol import BaseCalibrator
from bt_conformal.engine.decision import SIGNS
from bt_conformal.errors import SettingError, check_choice, check_count
from bt_conformal.features.spec import checked_features, feature_items
from bt_conformal.models.kinds import SampleWeight, check_model, check_sample_weight, learns, members
from bt_conformal.rules.combined import RuleSetting, combine
from bt_conformal.rules.protocol import LowerBound

MODES = ("enforce", "observe", "paper", "ungated")
LEGS = ("auto", "together", "apart")
OUTCOMES = ("horizon", "trade")
MAX_HORIZON = 100_000
_DEFAULTS: dict[str, dict[str, Any]] = {
    "horizon": {"pool": False, "train": 500, "calibration": 250, "refit": 250},
    "trade": {"pool": True, "train": 5000, "calibration": 500, "refit": 20},
}


class _ByOutcome:
    def __repr__(self) -> str:
        return "<by outcome>"


_BY_OUTCOME: Any = _ByOutcome()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gate:
    """What to forecast, how to calibrate it, and which entries pass.

    A gate is checked when it is built and holds no run state, so one gate serves any number of runs.

    Parameters
    ----------
    model
        A regressor, classifier or pipeline, copied for each feed or pool; by default a scaled ridge. A
        ``FrozenEstimator``, or an object with no ``fit``, is used as trained. A string names a line of
        ready-made forecasts. A pair ``(low, high)`` of quantile regressors gives conformalized quantile
        regression.
    alpha
        The interval's miss rate.
    outcome
        What is forecast: the return over ``horizon`` bars, or with ``"trade"`` what the strategy's own
        exits earn.
    horizon
        Bars that an outcome spans.
    pool
        One model and one calibration for all feeds, each keeping its own scale; by default on for trades.
    best
        How many actions ``ConformalStrategy`` may take on a bar, each on its own feed.
    features
        ``None`` for :func:`price_features`; or the name of a line or of one of the strategy's indicators, a
        function of a DataFrame of the feed's lines, a backtrader indicator (its class, or ``(class,
        params)``), a :class:`Feature`, a :class:`Rank`, ``{feed: features}``, or a list of any of these.
    sample_weight
        How much each training row counts: a line's name, or a function of the training rows and their
        outcomes, oldest first.
    sides
        The sides that may be entered.
    feeds
        Names of the feeds that are gated, or that ``ConformalStrategy`` trades; by default all. Orders on
        other feeds go through.
    legs
        ``"together"``: one bar's entries share a verdict. ``"apart"``: each has its own. ``"auto"``:
        together while at least 90% of the bars with entries had both sides, on different feeds.
    train, calibration, refit
        Rows in the training window, scores in the calibration window, and bars between fits
        (``None`` fits once): by default 500, 250 and 250. With ``outcome="trade"`` they count trades; left
        out, the gate starts on about 70 and keeps 5,000 and 500.
    method, weights, scale, groups, tails, delta
        As for :class:`Calibrator`. ``method`` may also be a subclass of :class:`BaseCalibrator`.
    rule
        Which entries pass: ``LowerBound()``, another rule, a function, or a list whose weights multiply.
    cost
        ``"broker"`` reads commission and slippage from the broker; a number is the round trip's cost as
        a fraction of the price.
    mode
        ``"enforce"``; ``"observe"`` records every decision and refuses nothing; ``"paper"`` decides as
        usual and sends nothing to the broker; ``"ungated"`` refuses only until the gate is ready, which
        gives a baseline that starts on the same bar.
    journal
        Path of the SQLite journal.
    on_alarm
        Called with each :class:`Alarm` that is raised or cleared.
    halt_on_alarm
        Refuse entries while an alarm is raised.

    Examples
    --------
    >>> Gate(horizon=5).replace(alpha=0.2)
    Gate(alpha=0.2, horizon=5)
    """

    model: Any = None
    _: dataclasses.KW_ONLY
    alpha: float = 0.1
    outcome: str = "horizon"
    horizon: int = 1
    pool: bool = _BY_OUTCOME
    best: int = 1
    features: Any = None
    sample_weight: SampleWeight = None
    sides: tuple[str, ...] = ("long", "short")
    feeds: Any = None
    legs: str = "auto"
    train: int = _BY_OUTCOME
    calibration: int = _BY_OUTCOME
    refit: int | None = _BY_OUTCOME
    method: Method = "adaptive"
    weights: Any = None
    scale: Any = "ewma"
    groups: Any = None
    tails: str = "both"
    delta: float | None = None
    rule: RuleSetting = dataclasses.field(default=LowerBound())
    cost: float | str = "broker"
    mode: str = "enforce"
    journal: str | os.PathLike[str] | None = None
    on_alarm: Callable[[Alarm], object] | None = None
    halt_on_alarm: bool = False

    def __post_init__(self) -> None:
        check_choice("outcome", self.outcome, OUTCOMES)
        defaults = _DEFAULTS[self.outcome]
        left_out = frozenset(name for name in defaults if getattr(self, name) is _BY_OUTCOME)
        vars(self).update({name: defaults[name] for name in left_out}, _defaulted=left_out)
        object.__setattr__(self, "sides", _checked_sides(self.sides))
        object.__setattr__(self, "features", checked_features(self.features))
        object.__setattr__(self, "feeds", _checked_feeds(self.feeds))
        check_choice("legs", self.legs, LEGS)
        if isinstance(self.model, list):
            object.__setattr__(self, "model", tuple(self.model))
        check_model(self.model)
        check_sample_weight(self.sample_weight, self.model)
        check_count("horizon", self.horizon)
        if self.horizon > MAX_HORIZON:
            raise SettingError(f"horizon is limited to {MAX_HORIZON:,} bars; resample the feed instead.")
        check_count("best", self.best)
        if not isinstance(self.pool, bool | np.bool_):
            raise SettingError(f"pool must be True or False; got {self.pool!r}.")
        check_count("train", self.train, least=2)
        check_count("calibration", self.calibration)
        if self.refit is not None:
            check_count("refit", self.refit)
        check_choice("mode", self.mode, MODES)
        if self.cost != "broker" and not (isinstance(self.cost, Real) and 0 <= float(self.cost) < 1):
            raise SettingError(
                f"cost must be 'broker' or a fraction of the price, such as 0.001 for 10 basis points; "
                f"got {self.cost!r}."
            )
        if isinstance(self.rule, list):
            object.__setattr__(self, "rule", tuple(self.rule))
        if not isinstance(self.journal, str | os.PathLike | None) or self.journal == "":
            raise SettingError(f"journal must be a file's path, such as 'run.db'; got {self.journal!r}.")
        if self.on_alarm is not None and not callable(self.on_alarm):
            raise SettingError(f"on_alarm must be a function of one Alarm; got {self.on_alarm!r}.")
        if self.outcome == "trade":
            self._check_trade_settings()
        self.calibrator()

    def _check_trade_settings(self) -> None:
        clashes = {
            "horizon": (self.horizon != 1, "A trade lasts until the strategy closes it"),
            "best": (self.best != 1, "The strategy chooses its own entries"),
            "cost": (
                self.cost != "broker",
                "A trade's outcome is after the broker's own costs",
            ),
        }
        for name, (clashing, why) in clashes.items():
            if clashing:
                raise SettingError(
                    f"{name}={getattr(self, name)!r} makes no sense with outcome='trade'. "
                    f"{why}, so leave it out."
                )

    @property
    def defaulted(self) -> frozenset[str]:
        """The settings that were left out, of those whose defaults follow ``outcome``."""
        return vars(self)["_defaulted"]

    @property
    def span(self) -> int | None:
        """Bars that an outcome spans; ``None`` for trades, which vary."""
        return self.horizon if self.outcome == "horizon" else None

    @property
    def models(self) -> tuple[Any, ...]:
        """The model, or the pair of quantile regressors."""
        if self.model is None and self.outcome == "trade":
            return (make_pipeline(StandardScaler(), Ridge(alpha=100)),)  # Trades are few and noisy.
        return members(self.model)

    @property
    def carried_lines(self) -> tuple[str, ...]:
        """The lines of forecasts and of weights, unless they are features too."""
        named = (each for each in (*self.models, self.sample_weight) if isinstance(each, str))
        return tuple(name for name in dict.fromkeys(named) if name not in feature_items(self.features))

    @property
    def inputs(self) -> tuple[Any, ...]:
        """All that is read of each bar: the features, then the carried lines."""
        return (*feature_items(self.features), *self.carried_lines)

    @property
    def warm_up(self) -> int:
        """Bars until the gate is ready, beyond those that its features need."""
        return (self.train + self.horizon if learns(self.model) else 0) + self.calibration + self.horizon

    def calibrator(self, **changes: Any) -> BaseCalibrator:
        """A new calibrator with this gate's settings, apart from any ``changes``."""
        names = ("alpha", "method", "scale", "weights", "groups", "tails", "delta")
        settings: dict[str, Any] = {name: getattr(self, name) for name in names} | {
            "window": self.calibration
        }
        return make_calibrator(one_sided=combine(self.rule).one_sided, **settings | changes)

    def settings(self) -> dict[str, Any]:
        """Every setting by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Gate:
        """A copy with some settings changed."""
        unknown = changes.keys() - self.settings().keys()
        if unknown:
            raise SettingError(f"A gate has no setting {min(unknown)!r}; use {', '.join(self.settings())}.")
        return dataclasses.replace(self, **dict.fromkeys(self.defaulted, _BY_OUTCOME) | changes)

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)
            if field.name not in self.defaulted and repr(getattr(self, field.name)) != repr(field.default)
        ]
        return f"Gate({', '.join(shown)})"


def check_gate(gate: object) -> None:
    if not isinstance(gate, Gate):
        raise SettingError(f"gate must be a Gate, such as Gate(Ridge()); got {gate!r}.")


def _checked_feeds(feeds: Any) -> tuple[str, ...] | None:
    if feeds is None:
        return None
    # A backtrader feed can be indexed, so only what declares itself a collection is unpacked.
    names = list(feeds) if isinstance(feeds, Collection) and not isinstance(feeds, str) else [feeds]
    if not names or not all(isinstance(name, str) for name in names):
        raise SettingError(
            f"feeds must be a list of feeds' names, such as ['SPY'], or None for all; got {feeds!r}."
        )
    return tuple(sorted(set(map(str, names))))


def _checked_sides(sides: Any) -> tuple[str, ...]:
    if isinstance(sides, set | frozenset):
        sides = sorted(sides)
    chosen = tuple(sides) if isinstance(sides, list | tuple) else (sides,)
    if not chosen:
        raise SettingError("sides is empty; give 'long', 'short' or both.")
    for side in chosen:
        check_choice("each of sides", side, SIGNS)
    return tuple(dict.fromkeys(chosen))
