"""Split conformal prediction on a sliding window, with outcomes that arrive late."""

from functools import partial
from math import inf, isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from bt_conformal.calibration.checks import check_combination, check_window
from bt_conformal.calibration.feature_batch import FeatureBatch, Names, read_features
from bt_conformal.calibration.groups import REGIMES, VolatilityGroups, make_groups
from bt_conformal.calibration.interval import Interval
from bt_conformal.calibration.protocol import BaseCalibrator
from bt_conformal.calibration.ranks import (
    conformal_rank,
    miss_rate_percentile,
    tolerance_rank,
)
from bt_conformal.calibration.scale_setting import make_scale
from bt_conformal.calibration.unweighted_series import run_unweighted
from bt_conformal.calibration.weighted_scores import WeightedScores
from bt_conformal.calibration.weighting import make_weighting
from bt_conformal.calibration.weights import read_weights
from bt_conformal.calibration.window import (
    COVERED,
    MISSED,
    NOTHING,
    FoldedScores,
    Level,
    SortedScores,
    Window,
)
from bt_conformal.errors import DataError, check_choice, check_count, check_fraction
from bt_conformal.state import load, save

if TYPE_CHECKING:
    import pandas as pd

_GUARD_ROWS = 16
# Quicker than calling the class.
_new_tuple = tuple.__new__


class Calibrator(BaseCalibrator):
    """Turns forecasts into intervals that miss a share ``alpha`` of outcomes.

    A score is ``|outcome - forecast| / scale``. Of n scores, the ⌈(n + 1)(1 − alpha)⌉-th smallest, times the
    new row's scale, is the half-width; with too few scores the interval is infinite.

    Parameters
    ----------
    alpha
        The miss rate.
    window
        How many scores are kept, over all groups.
    method
        ``"rolling"`` keeps the latest scores and ``"frozen"`` the first full window; both cover at least
        1 − alpha of exchangeable scores. ``"adaptive"`` is rolling with a level that each outcome corrects
        (Gibbs and Candès, 2021), which bounds the long-run miss rate on any data.
    scale
        ``None``; ``"ewma"`` of past absolute residuals; a regressor, which is fitted to them from the
        features; or a function of the features.
    weights
        `Recency` or `LikelihoodRatio`; or for short ``"recency"``, a decay, a function or a classifier.
    groups
        ``"volatility"`` or a function of the features. Each row is compared with its own group's scores
        only, so a thin or unseen group is unbounded.
    tails
        ``"lower"`` spends all of alpha on the lower bound, and leaves the upper one infinite.
    delta
        If set, intervals widen until coverage holds with probability 1 − delta over independent calibration
        scores. The adaptive level can then only widen them further.
    gamma
        The step of the adaptive level; 0.005 if not given.
    overlap
        How many outcomes in a row share their luck, such as the horizon; ``None`` if that varies. Unless it
        is 1, the adaptive method extrapolates past the highest score, where it would give an infinite
        interval. Above 10, it also starts wider and moves more slowly, as does the moving average.

    Notes
    -----
    A function of the features takes a DataFrame of rows, or an array if the features have no names, and
    returns one value a row from that row alone.

    Examples
    --------
    >>> calibrator = Calibrator(alpha=0.25, window=3, method="rolling", scale=None)
    >>> for outcome in (1.0, -2.0, 0.5):
    ...     missed = calibrator.update(calibrator.interval(0.0), outcome)
    >>> calibrator.interval(3.0)[:2]
    (1.0, 5.0)
    """

    STATE = ("_window", "_columns", "_parts")
    _runs_quickly = True  # Whether `run` may go round `issue`.

    def __init__(
        self,
        alpha: float = 0.1,
        window: int = 250,
        method: str = "adaptive",
        scale: Any = "ewma",
        weights: Any = None,
        groups: Any = None,
        tails: str = "both",
        delta: float | None = None,
        *,
        gamma: float | None = None,
        overlap: int | None = 1,
    ) -> None:
        check_fraction("alpha", alpha)
        check_count("window", window)
        check_choice("method", method, ("adaptive", "rolling", "frozen"))
        check_choice("tails", tails, ("both", "lower"))
        if overlap is not None:
            check_count("overlap", overlap)
        super().__init__(alpha, int(window))
        self.method = method
        self.tails, self.delta, self.weights = tails, delta, read_weights(weights)
        check_combination(method, self.weights, delta, gamma)
        self._scale = make_scale(scale, self.window, method == "frozen", overlap)
        self._groups = make_groups(groups, self.window, method == "frozen")
        self._weighting = make_weighting(self.weights, self.window)
        self._parts = [part for part in (self._scale, self._groups, self._weighting) if part is not None]
        self.needs_features = any(part.needs_features for part in self._parts)
        self._keeps_features = any(part.keeps_features for part in (self._scale, self._weighting) if part)
        self._scaled = scale is not None
        self._two_sided, self._frozen = tails == "both", method == "frozen"
        step = (gamma or 0.005) if method == "adaptive" else 0
        self._adapts = method == "adaptive"
        self._window = Window(
            self.window,
            Level(alpha, step, self.window, only_widens=delta is not None, overlap=overlap),
            kind=WeightedScores
            if self.weights
            else FoldedScores
            if self._two_sided and not delta
            else SortedScores,
            balanced=isinstance(self._groups, VolatilityGroups),
        )
        self._columns: list[Any] | None = None
        self._lone_rows: list[np.ndarray] = []

    def check_window(self) -> None:
        """Refuse settings under which even a full window would give infinite intervals."""
        check_window(self.window, self.alpha, self.delta, self.weights, self._group_count())

    @property
    def ready(self) -> bool:
        """Whether the window is full."""
        return len(self._window.entries) == self.window

    def interval(self, forecast: Any, features: Any = None, *, spread: float = 0.0) -> Interval:
        """The interval around a forecast, from the outcomes given so far. Asking changes nothing.

        Parameters
        ----------
        forecast
            A number, or a ``(low, high)`` pair of quantile forecasts for conformalized quantile regression.
        features
            This row's features, as a Series, a mapping or an array, if a setting uses them.
        spread
            Half the distance between two quantile forecasts whose midpoint is ``forecast``.
        """
        if type(forecast) is not float:
            forecast, spread = _read_forecast(forecast, spread)
        if not self.needs_features:
            return self.issue(forecast, spread, None, 0)
        matrix, names = read_features(self._required(features), 1)
        if not np.isfinite(matrix).all():
            raise DataError(f"features must be finite; got {matrix[0].tolist()}. Skip this row.")
        return self.issue(forecast, spread, self.prepare(matrix, names), 0)

    def prepare(self, matrix: np.ndarray, names: Names) -> FeatureBatch:
        """Take many rows of finite features at once, for `issue`. They may include future rows."""
        columns = list(range(matrix.shape[1]) if names is None else names)
        if self._keeps_features and self._columns not in (None, columns):
            raise DataError(f"features had the columns {self._columns}, and now have {columns}.")
        if len(matrix) == 1 and len(self._lone_rows) < _GUARD_ROWS and self._columns in (None, columns):
            # A lone row cannot show that a function looks at its neighbours, so try the first few together.
            self._lone_rows.append(matrix.copy())
            if len(self._lone_rows) == _GUARD_ROWS:
                self.prepare(np.vstack(self._lone_rows), names)
        batch = FeatureBatch(matrix, None if names is None else columns)
        for part in self._parts:
            part.prepare(batch)
        self._columns = columns
        return batch

    def issue(self, forecast: float, spread: float, batch: FeatureBatch | None, row: int) -> Interval:
        """`interval` for one row of a prepared batch, which is ``None`` unless ``needs_features``."""
        if not isfinite(forecast + spread):
            raise DataError(f"A forecast must be finite; got {forecast} ± {spread}. Skip this row.")
        group, weight, fit, features = None, 1.0, 0, None
        if batch is None:
            known = self._scale.value
        else:
            known = self._scale.at(batch, row)
            if self._keeps_features:
                features = tuple(batch.matrix[row].tolist())
        if self._groups is not None:
            group = self._groups.at(batch, row)
        if self._weighting is not None:
            weight, fit = self._weighting.at(batch, row), self._weighting.fits
        scale = known or 1.0
        try:
            scores = self._window.groups[group]
        except KeyError:
            scores = self._window.no_scores
        bound, confidence = scores.answer(-forecast / (spread if spread > 0.0 else scale), weight)
        if self.delta is not None:
            bound = max(bound, scores.ranked(tolerance_rank(len(scores), self.alpha, self.delta)))
        reach = spread + bound * scale
        lower, upper = forecast - reach, forecast + reach if self._two_sided else inf
        fields = lower, upper, forecast, scale, confidence, spread, not known, group, weight, fit, features
        return _new_tuple(Interval, fields)

    def update(self, interval: Interval, outcome: float) -> bool:
        """Score an interval against its outcome, however late and in any order. Returns True for a miss."""
        lower, upper, forecast, scale, _, spread, provisional, group, weight, _, features = interval
        outcome = float(outcome)
        residual = outcome - forecast
        if not isfinite(residual):
            raise DataError(f"An outcome must be finite; got {outcome}. Leave this interval unscored.")
        missed = not lower <= outcome <= upper
        size = abs(residual)
        if provisional:
            scale = self._scale.value or size or 1.0
        revisions = self._scaled and self._scale.observe(size, interval)
        if self._groups is not None:
            self._groups.observe(size, interval)
        window, weighting = self._window, self._weighting
        if not (self._frozen and len(window.entries) == window.size):
            if weighting is not None:
                weight = weighting.admit(interval)
            if spread:
                window.unfold()
            score = ((size if self._two_sided else -residual) - spread) / scale
            signed = residual / (spread if spread > 0.0 else scale)
            # A point earns no credit: a flat market would wind the level up, to be too narrow when it moves.
            news = (
                NOTHING
                if not self._adapts
                else MISSED
                if missed
                else COVERED
                if lower != forecast
                else NOTHING
            )
            window.push((group, score, signed, weight, features), news)
        if revisions:
            window.rescale(revisions)
        if weighting is not None and (weights := weighting.revise(interval, window.entries)):
            window.reweigh(weights)
        return missed

    def run(self, forecasts: Any, outcomes: Any, delay: int = 1, features: Any = None) -> "pd.DataFrame":
        """Issue and score a whole series, exactly as `interval` and `update` would.

        The calibrator continues from its present state, and is left ready for the row after the last.

        Parameters
        ----------
        forecasts
            One column, or two of low and high quantile forecasts.
        outcomes
            One a forecast. A NaN is left unscored.
        delay
            Row t uses the outcomes of rows up to t − delay.
        features
            One row a forecast, if a setting uses them.

        Returns
        -------
        DataFrame
            ``lower`` and ``upper``; NaN on a row whose forecast or features are not finite.
        """
        from bt_conformal.calibration.series import run_series

        plain = self._parts == [self._scale] and not self.needs_features and self.delta is None
        plain = plain and self._runs_quickly and self.window >= self._window.no_scores.level.fewest
        quick = partial(run_unweighted, self._window, self._scale, self._two_sided, self._frozen)
        return run_series(
            self, quick if plain else None, forecasts, outcomes, delay, self._required(features)
        )

    def half_width(self, interval: Interval, alpha: float) -> float:
        """The distance from a forecast down to the held residuals' alpha / 2 quantile, or to their lowest."""
        signed = self._window.groups.get(interval.group, self._window.no_scores).signed
        if not signed:
            return inf
        rank = max(len(signed) + 1 - conformal_rank(len(signed), alpha / 2), 1)
        return -signed[rank - 1] * (interval.spread if interval.spread > 0.0 else interval.scale)

    def miss_rate_bound(self) -> float:
        """The miss rate that a healthy calibrator stays under, for a coverage alarm to test against.

        It is alpha, except that a frozen window keeps its luck for ever: then it is the 99th percentile of
        the miss rate over the windows that might have been drawn.
        """
        if not self._frozen:
            return float(self.alpha)
        counts = [len(scores) for scores in self._window.groups.values()]
        if not self.ready:
            counts = [self.window // self._group_count()]
        return max(miss_rate_percentile(count, self.alpha, self.delta, 0.99) for count in counts)

    def snapshot(self) -> dict[str, Any]:
        """The whole state, as values that ``json`` can store."""
        return save(self)

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from a `snapshot`, on a new calibrator with the same settings."""
        load(self, state)

    def _required(self, features: Any) -> Any:
        if features is None and self.needs_features:
            raise DataError("This calibrator's scale, groups or weights use features: pass features=.")
        return features

    def _group_count(self) -> int:
        return len(REGIMES) if isinstance(self._groups, VolatilityGroups) else 1


def _read_forecast(forecast: Any, spread: float) -> tuple[float, float]:
    if isinstance(forecast, float | int):
        return float(forecast), spread
    try:
        values = np.asarray(forecast, dtype=float).ravel().tolist()
    except (TypeError, ValueError):
        values = []
    if len(values) == 1:
        return values[0], spread
    if len(values) == 2 and not spread:
        return (values[0] + values[1]) / 2, (values[1] - values[0]) / 2
    raise DataError(
        f"forecast must be a number, or a (low, high) pair with no spread; got {forecast!r}. "
        "For a series of forecasts, use run()."
    )
