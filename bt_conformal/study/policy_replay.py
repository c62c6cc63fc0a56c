"""The weights that another alpha or rule would have given a run's entries, from the engine's own policy."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from bt_conformal.engine.gate import Gate
from bt_conformal.engine.metrics import within
from bt_conformal.engine.policy import Policy
from bt_conformal.engine.signal import Signal
from bt_conformal.rules.combined import combine, members
from bt_conformal.rules.expectancy import Expectancy
from bt_conformal.rules.protocol import Candidate, LowerBound
from bt_conformal.rules.risk_cap import RiskCap
from bt_conformal.rules.skip_worst import SkipWorst
from bt_conformal.study.recalibration import Calibrated, Coverage, Series, recalibrated, series_of
from bt_conformal.study.recording import ASSESS, CANCEL, PROPOSE, SETTLE, Recording

# These learn nothing from a bar with no entry, so a replay may leave such bars out.
_ENTRY_RULES = (LowerBound, Expectancy, SkipWorst, RiskCap)


class Taker(Protocol):
    """The account that a replay trades."""

    def exposure(self, signal: int, value: float, recorded: float) -> float:
        """An entry's value over this account's equity, given what it was over the recorded one's."""

    def take(self, signal: int, weight: float) -> None: ...


class PolicyReplay:
    """Replays a recording under gates that share its forecasts.

    The plain way makes every call again. Where the rule heeds entries alone, only their calls are made, with
    intervals that are known already or that can be had a whole series at a time.
    """

    def __init__(self, recording: Recording, gate: Gate, delay: int) -> None:
        self._recording, self._gate, self._delay = recording, gate, delay
        # One at a time, as gates that calibrate alike come together.
        self._latest: dict[Any, Calibrated] = {}

    def run(self, gate: Gate, taker: Taker) -> Coverage | None:
        """Take the trades as this gate would. The coverage is ``None`` if it is the recorded run's."""
        recording = self._recording
        policy = Policy(gate, recording.feeds, recording.model_trades)
        heeds_entries_alone = all(type(rule) in _ENTRY_RULES for rule in members(gate.rule))
        known = self._known(gate, policy) if heeds_entries_alone and not gate.halt_on_alarm else None
        if known is None:
            known = _call_again(policy, enumerate(recording.calls), taker, None)
            self._latest = {_calibration(gate): known}
        else:
            _call_again(policy, self._entry_calls, taker, known.candidates)
        return known.coverage

    def _known(self, gate: Gate, policy: Policy) -> Calibrated | None:
        key = _calibration(gate)
        if key == _calibration(self._gate):
            return Calibrated(self._recording.proposed, None)
        plain = not policy.needs_features and isinstance(gate.method, str) and gate.outcome == "horizon"
        if key not in self._latest and plain and self._series is not None:
            self._latest = {key: recalibrated(self._recording, self._series, policy)}
        return self._latest.get(key)

    @cached_property
    def _entry_calls(self) -> list[tuple[int, tuple[Any, ...]]]:
        proposed = self._recording.proposed
        return [
            (place, call)
            for place, call in enumerate(self._recording.calls)
            if call[0] == PROPOSE or (place if call[0] == ASSESS else call[1]) in proposed
        ]

    @cached_property
    def _series(self) -> list[Series] | None:
        recording = self._recording
        return series_of(recording, Policy(self._gate, recording.feeds, recording.model_trades), self._delay)


def _calibration(gate: Gate) -> tuple[Any, ...]:
    return gate.alpha, gate.delta, combine(gate.rule).one_sided or gate.tails == "lower"


def _call_again(
    policy: Policy, calls: Iterable[tuple[int, Any]], taker: Taker, known: dict[int, Candidate] | None
) -> Calibrated:
    """With ``known`` candidates, no calibrator is asked."""
    signals: dict[int, Signal] = {}
    candidates: dict[int, Candidate] = {}
    scored = []
    for place, call in calls:
        kind = call[0]
        if kind == ASSESS:
            signal = signals[place] = Signal(*call[1])
            if known is None:
                policy.assess(signal, call[2])
            else:
                signal.candidate = known[place]
        elif kind == SETTLE:
            signal = signals.pop(call[1])
            signal.outcome, signal.settled, signal.scores, signal.spans_split = call[2:]
            policy.settle(signal)
            if signal.scaled is not None and signal.scores and signal.outcome == signal.outcome:
                scored.append((signal.time, signal.outcome, *signal.candidate.interval[:2]))
        elif kind == CANCEL:
            policy.cancel(signals[call[1]])
        else:
            _, places, values, exposures = call
            legs = [signals[each] for each in places]
            policy.propose(legs, values, [*map(taker.exposure, places, values, exposures)])
            for each in places:
                candidates[each] = signals[each].candidate
                taker.take(each, legs[0].weight)
    days, outcomes, lower, upper = np.reshape(scored, (-1, 4)).T
    return Calibrated(candidates, Coverage(days, within(outcomes, lower, upper)))
