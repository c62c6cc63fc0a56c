"""From a forecast to an interval and a weight, and what outcomes teach about both."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bt_conformal.alarms.alarms import Alarm, Watch
from bt_conformal.alarms.usual_scales import UsualScales
from bt_conformal.calibration.interval import Interval
from bt_conformal.engine.decision import SIGNS
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.legs import combined
from bt_conformal.engine.signal import Signal
from bt_conformal.engine.windows import calibration_window, trade_gamma
from bt_conformal.features.bars import FeedSpec
from bt_conformal.models.kinds import learns
from bt_conformal.rules.combined import combine, members
from bt_conformal.rules.downside_budget import DownsideBudget
from bt_conformal.rules.loss_rate import LossRate
from bt_conformal.rules.protocol import (
    NO_FORECAST,
    Candidate,
    LowerBound,
    RuleContext,
    RuleState,
    Settlement,
    reason_for,
)
from bt_conformal.state import Stateful

_LOOSEST_SIZING_ALPHA = 0.1
# Quicker than calling the class.
_new = tuple.__new__


class FeatureRow(NamedTuple):
    """A signal's features, as one row of a matrix that other signals share."""

    matrix: np.ndarray
    names: tuple[str, ...]
    row: int


class Stream(Stateful):
    """The calibration, rule and alarms of one feed, or of the feeds that share them."""

    STATE = ("calibrators", "rule", "watch", "usual_units", "scored", "_moments", "ready")

    def __init__(self, gate: Gate, name: str, at_once: int, in_units: bool) -> None:
        self.name, self.window = name, calibration_window(gate, at_once)
        overlap = gate.horizon * at_once
        spacing = overlap if gate.outcome == "horizon" else None
        self._settings: dict[str, Any] = {"window": self.window.size, "overlap": spacing}
        self._gate, rule = gate, combine(gate.rule)
        if gate.outcome == "trade" and gate.method == "adaptive":
            self._settings["gamma"] = trade_gamma(at_once)
        # A feed's unit already follows its volatility, and a second average would only add noise.
        unscaled = {"scale": None} if in_units and gate.scale == "ewma" else {}
        self.calibrators = {0: gate.calibrator(**self._settings, **unscaled)}  # By part of the session.
        self.rule = rule.start(RuleContext(gate.alpha, self.window.size, spacing))
        self.rule_learns = type(self.rule).settle is not RuleState.settle
        miss_rate = self.calibrators[0].miss_rate_bound()
        self.watch = Watch(miss_rate, overlap, alpha=gate.alpha, hit_floor=rule.hit_floor)
        self.usual_units, self.scored = UsualScales(), 0
        self._moments: set[float] = set()
        self.ready = False

    def new_part(self, name: str) -> Any:
        """A calibrator for nights or openings. They are too few, and too far apart, for a moving average."""
        unscaled = {"scale": None} if self._gate.scale == "ewma" else {}
        return self._gate.calibrator(**self._settings, **unscaled, thin=True)

    def count_towards_ready(self, time: float) -> None:
        self.scored += 1
        if len(self._moments) < self.window.moments:
            self._moments.add(time)
        self.ready = self.scored >= self.window.first and len(self._moments) >= self.window.moments
        # A user's own calibrator says for itself when it has seen enough.
        if callable(self._gate.method):
            self.ready = self.calibrators[0].ready


class Policy(Stateful):
    """Judges signals and learns from their outcomes. It knows no bar and no model.

    The engine changes it by `assess`, `propose`, `cancel` and `settle` alone, so a record of those calls
    can be replayed under another alpha or rule.

    Attributes
    ----------
    on_error
        Takes what a user's rule, calibrator or function raises. If it returns, the run carries on.
    on_alarm
        Takes each alarm, and the feed whose outcome set it off.
    """

    STATE = ("streams",)

    def __init__(self, gate: Gate, feeds: Sequence[FeedSpec], model_trades: bool) -> None:
        modelled = [index for index, feed in enumerate(feeds) if feed.modelled]
        shared = len(modelled) > 1 and (gate.pool or model_trades)
        # A function of the features, or a trained model, states each feed's scale itself.
        stated = not (gate.scale is None or isinstance(gate.scale, str) or _is_learner(gate.scale))
        wanted = gate.outcome == "trade" or (shared and (gate.pool or gate.scale is not None))
        self.in_units = wanted and not stated  # Whether signals must bring their feed's own scale.
        self._shares_units = shared and self.in_units
        if shared or model_trades:
            at_once = min(gate.best, len(modelled)) if model_trades else len(modelled)
            self.streams = [Stream(gate, "", at_once, self.in_units)]
            self.stream_of = dict.fromkeys(modelled, self.streams[0])
        else:
            self.streams = [Stream(gate, feeds[index].name, 1, self.in_units) for index in modelled]
            self.stream_of = dict(zip(modelled, self.streams, strict=True))
        self.needs_features = self.streams[0].calibrators[0].needs_features
        self._alpha = gate.alpha
        self.halts = gate.halt_on_alarm
        # The model has no trades of its own to let through until it is ready.
        self.fallback = 0.0 if model_trades else float(combine(gate.rule).fallback)
        self._names = [feed.name for feed in feeds]
        self._signs = [SIGNS[side] for side in gate.sides]
        self.on_error: Callable[[Exception], None] = _raise
        self.on_alarm: Callable[[Alarm, int], None] = lambda alarm, feed: None
        self._fresh: Signal | None = None  # It was weighed after the rules last changed.
        self._prepared: dict[tuple[int, int], tuple[np.ndarray, Any]] = {}

    def assess(self, signal: Signal, features: FeatureRow | None) -> None:
        """Give a signal its interval, and the weight that it would get. Nothing else changes."""
        try:
            self._assess(signal, features)
        except Exception as error:
            self.on_error(error)
            signal.problem, signal.scaled = "model_error", None
            self._assess(signal, None)

    def propose(
        self, signals: Sequence[Signal], values: Sequence[float], exposures: Sequence[float]
    ) -> tuple[Interval, str]:
        """Give the legs of one trade, which are assessed, one weight. Returns its interval and reason."""
        if len(signals) == 1:
            return self._propose_alone(signals[0], exposures[0])
        interval = combined([signal.candidate.interval for signal in signals], values)
        exposure, self._fresh = sum(exposures), None
        # Legs that cannot be weighed come first, and decide for all.
        legs = sorted(zip(signals, exposures, strict=True), key=lambda leg: _is_weighable(leg[0]))
        weighable, answers, opened = _is_weighable(legs[0][0]), [], []
        sign = signals[0].sign if len({signal.sign for signal in signals}) == 1 else 0
        for signal, own in legs:
            stream = self.stream_of[signal.feed]
            signal.candidate = signal.candidate._replace(exposure=own)
            candidate = signal.candidate._replace(
                sign=sign, interval=interval, exposure=exposure, ready=weighable
            )
            answers.append(self._weigh(stream, signal, candidate))
            signal.proposed, signal.rule_weight = True, answers[-1][0]
            stream.rule.open(candidate, signal.rule_weight)
            opened.append((signal, candidate))
        weight, reason = min(answers, key=lambda answer: answer[0])
        for signal, candidate in opened:
            signal.weight, signal.reason = weight, reason
            if signal.rule_weight != weight:
                rule = self.stream_of[signal.feed].rule
                rule.cancel(candidate, signal.rule_weight)
                rule.open(candidate, weight)
                signal.rule_weight = weight
        return interval, reason

    def half_width(self, signal: Signal) -> float:
        """From an assessed signal's forecast down to its lower bound, at 90% if alpha is looser."""
        interval = signal.candidate.interval
        if signal.scaled is None or self._alpha <= _LOOSEST_SIZING_ALPHA:
            return interval.forecast - interval.lower
        calibrator = self.stream_of[signal.feed].calibrators[signal.part]
        return signal.unit * calibrator.half_width(signal.scaled, _LOOSEST_SIZING_ALPHA)

    def cancel(self, signal: Signal) -> None:
        """Forget a proposed signal whose entry never filled."""
        self._fresh = None
        self.stream_of[signal.feed].rule.cancel(signal.candidate, signal.rule_weight)

    def settle(self, signal: Signal) -> None:
        """Learn from a signal's outcome, which is NaN if it can never be known."""
        try:
            alarms = self._settle(signal)
        except Exception as error:
            self.on_error(error)
            return
        for alarm in alarms:
            self.on_alarm(alarm._replace(feed=self.stream_of[signal.feed].name), signal.feed)

    def _assess(self, signal: Signal, features: FeatureRow | None) -> None:
        stream = self.stream_of[signal.feed]
        interval, ready, unit = NO_FORECAST, stream.ready and signal.problem != "warm_up", signal.unit
        if not signal.problem:
            if signal.part not in stream.calibrators:
                stream.calibrators[int(signal.part)] = stream.new_part("calibrators")
            calibrator = stream.calibrators[signal.part]
            batch, row = (None, 0) if features is None else (self._prepare(signal, features), features.row)
            if unit == 1.0:
                interval = signal.scaled = calibrator.issue(signal.forecast, signal.spread, batch, row)
            elif unit > 0:
                signal.scaled = calibrator.issue(signal.forecast / unit, signal.spread / unit, batch, row)
                interval = _times(signal.scaled, unit, signal)
            else:
                interval, ready = Interval(-np.inf, np.inf, signal.forecast, provisional=True), False
            if signal.part and interval.lower == -np.inf and interval.confidence != interval.confidence:
                ready = False  # No night, or no opening, has been scored yet.
        fields = signal.id, self._names[signal.feed], signal.sign, signal.time, interval, ready, 1.0
        signal.candidate = _new(Candidate, fields)
        signal.weight, signal.reason = self._weigh(stream, signal, signal.candidate)
        self._fresh = signal

    def _settle(self, signal: Signal) -> Sequence[Alarm]:
        stream, scaled, outcome = self.stream_of[signal.feed], signal.scaled, signal.outcome
        candidate, self._fresh = signal.candidate, None
        if stream.rule_learns and (scaled is not None or signal.proposed):
            result = outcome, signal.rule_weight, signal.proposed, signal.settled, signal.spans_split
            stream.rule.settle(candidate, _new(Settlement, result))
        if scaled is None or outcome != outcome or not signal.scores:
            return ()
        missed = stream.calibrators[signal.part].update(scaled, outcome / signal.unit)
        if signal.part:
            return ()
        if not stream.ready:
            stream.count_towards_ready(signal.time)
        if not candidate.ready:
            return ()
        # Halted entries still count on paper, or an alarm about entries could never clear.
        passed = signal.proposed and signal.reason in ("passed", "alarm")
        interval = candidate.interval
        # A busy hour is no change of width.
        width = max(2 * (interval.forecast - interval.lower), 0.0) / signal.time_factor
        if self._shares_units:
            # Nor is a wild feed after a calm one.
            width /= stream.usual_units.update(signal.feed, signal.unit / signal.time_factor)
        return stream.watch.observe(missed, width, passed, outcome > 0)

    def _propose_alone(self, signal: Signal, exposure: float) -> tuple[Interval, str]:
        stream, candidate = self.stream_of[signal.feed], signal.candidate
        if exposure != candidate.exposure:
            signal.candidate = candidate = _new(Candidate, (*candidate[:-1], exposure))
            self._fresh = None
        if signal is not self._fresh:
            signal.weight, signal.reason = self._weigh(stream, signal, candidate)
        signal.proposed, signal.rule_weight, self._fresh = True, signal.weight, None
        stream.rule.open(candidate, signal.weight)
        return candidate.interval, signal.reason

    def _weigh(self, stream: Stream, signal: Signal, candidate: Candidate) -> tuple[float, str]:
        if signal.problem or not candidate.ready:
            # A first night is in warm-up of its own, which must not hide what is wrong with its bar.
            reason = signal.problem or (stream.ready and signal.veto) or "warm_up"
            if not self.fallback or reason not in ("warm_up", "nan_feature", "filler_bar"):
                return 0.0, reason
            if signal.veto or signal.sign not in self._signs:
                return 0.0, signal.veto or "side"
            return self.fallback, reason
        if signal.veto or signal.sign not in self._signs:
            return 0.0, signal.veto or "side"
        weight = stream.rule.weigh(candidate)
        if not weight:
            return 0.0, reason_for(weight)
        return (0.0, "alarm") if self.halts and stream.watch.active else (weight, "passed")

    def _prepare(self, signal: Signal, features: FeatureRow) -> Any:
        key = signal.feed, signal.part
        if key not in self._prepared or self._prepared[key][0] is not features.matrix:
            calibrator = self.stream_of[signal.feed].calibrators[signal.part]
            self._prepared[key] = features.matrix, calibrator.prepare(features.matrix, features.names)
        return self._prepared[key][1]


def weighs_size(gate: Gate) -> bool:
    """Whether the rule may look at an entry's exposure, which is slow to work out on every bar."""
    return not all(type(rule) in (LowerBound, LossRate, DownsideBudget) for rule in members(gate.rule))


def _raise(error: Exception) -> None:
    raise error


def _is_learner(scale: Any) -> bool:
    return hasattr(scale, "fit") and learns(scale)


def _is_weighable(signal: Signal) -> bool:
    return signal.candidate.ready and not signal.problem


def _times(scaled: Interval, unit: float, signal: Signal) -> Interval:
    lower, upper, _, scale, confidence = scaled[:5]
    fields = lower * unit, upper * unit, signal.forecast, scale * unit, confidence, signal.spread
    return _new(Interval, fields + scaled[6:])
