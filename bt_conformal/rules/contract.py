"""The checks that any rule must pass, for use in its author's tests."""

import json
from collections.abc import Iterator
from math import inf, nan

import numpy as np

from bt_conformal.calibration.contract import require
from bt_conformal.calibration.interval import Interval
from bt_conformal.errors import SettingError
from bt_conformal.rules.combined import RuleSetting, combine
from bt_conformal.rules.protocol import NO_FORECAST, Candidate, Rule, RuleContext, Settlement
from bt_conformal.state import load, save

_CANDIDATES, _WARM_UP, _RESTART_EVERY = 1500, 50, 97
_FIRST_DAY = 737_425.0  # 1 January 2020


def check_rule(rule: RuleSetting) -> None:
    """Raise ``AssertionError``, naming the promise broken, unless a rule is fit to be a gate's.

    It meets all that a gate may send: warm-up, missing forecasts, infinite and empty intervals, hedges,
    entries that never fill, and outcomes that are late, out of order, unknown or across a split. Its weights
    must lie from 0 to 1, and be the same however often it is asked, started or restarted. Nothing is checked
    about profit.
    """
    try:
        combined = combine(rule)
        described = repr(combined)
        for overlap in (1, None):
            context = RuleContext(overlap=overlap)
            plain = list(_weights(combined, context))
            for habit, promise in (
                (
                    {},
                    "Each start() must begin afresh: keep no run state in the rule, and seed any randomness.",
                ),
                ({"asks_twice": True}, "weigh() must change nothing."),
                ({"restarts": True}, "It must weigh alike after its state is saved and loaded: check STATE."),
            ):
                require(list(_weights(combined, context, **habit)) == plain, promise)
    except SettingError as error:
        raise AssertionError(str(error)) from error
    require(repr(combined) == described, "A run must not change the rule's settings.")


def _weights(
    rule: Rule, context: RuleContext, asks_twice: bool = False, restarts: bool = False
) -> Iterator[float]:
    rng = np.random.default_rng(0)
    state = rule.start(context)
    pending: list[tuple[Candidate, float, bool]] = []
    for index in range(_CANDIDATES):
        if restarts and index % _RESTART_EVERY == 0:
            saved, state = json.dumps(save(state)), rule.start(context)
            load(state, json.loads(saved))
        candidate = _candidate(index, rng)
        if asks_twice and candidate.weighable:
            state.weigh(candidate._replace(sign=-candidate.sign))
        weight = state.weigh(candidate) if candidate.weighable else rule.fallback
        yield weight
        proposed = rng.random() < 0.9
        if proposed:
            state.open(candidate, weight)
        pending.append((candidate, weight if proposed else 0.0, proposed))
        if len(pending) > 4:
            due, weight, proposed = pending.pop(rng.integers(len(pending)))
            fate, outcome = rng.random(), np.nan_to_num(due.interval.forecast) + 0.01 * rng.standard_normal()
            if fate < 0.02 and proposed:
                state.cancel(due, weight)
            else:
                known, leg = nan if fate < 0.03 else float(outcome), due._replace(sign=due.sign or 1)
                state.settle(leg, Settlement(known, weight, proposed, candidate.day, spans_split=fate > 0.99))
    try:
        json.dumps(state.status())
    except TypeError as error:
        raise AssertionError(f"status() must hold plain values: {error}.") from error


def _candidate(index: int, rng: np.random.Generator) -> Candidate:
    forecast, kind = 0.015 * rng.standard_normal(), rng.random()
    reach = inf if kind < 0.02 else nan if kind < 0.03 else 0.016
    confidence = min(max(0.5 + 20 * forecast, 0.0), 1.0)
    interval = Interval(forecast - reach, forecast + reach, forecast, 0.008, confidence)
    if index < _WARM_UP // 2 or kind > 0.98:
        interval = NO_FORECAST
    sign, exposure = int(rng.choice([1, -1, 0], p=[0.48, 0.48, 0.04])), rng.uniform(0.1, 2)
    return Candidate(
        index, "ABC"[index % 3], sign, _FIRST_DAY + index // 3, interval, index >= _WARM_UP, exposure
    )
