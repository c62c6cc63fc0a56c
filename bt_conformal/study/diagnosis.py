"""Why few entries passed."""

from dataclasses import dataclass, field
from math import nan

import numpy as np
import pandas as pd

from bt_conformal.engine.decision import REASONS
from bt_conformal.engine.metrics import entries
from bt_conformal.rules.protocol import LowerBound
from bt_conformal.study.alphas import Loosening, find_alphas
from bt_conformal.study.numbers import basis_points, number, percent, plural
from bt_conformal.study.replay import Replayer
from bt_conformal.study.runs import Run

_FEW_SHARE, _FEW_ENTRIES, _FEW_BARS = 0.05, 10, 30


@dataclass(frozen=True)
class Diagnosis:
    """Why few entries passed. Sizes are returns, and medians over the proposed entries.

    Attributes
    ----------
    cause
        ``"warm_up"``, ``"few_proposals"``, ``"costs"``, ``"weak_model"``, or the commonest reason to refuse.
    sentences
        The same in plain words; ``str(diagnosis)`` joins them.
    forecast_size, half_width, cost
        A forecast's size before costs, the distance from it to the lower bound, and a round trip's cost.
    correlation
        The rank correlation of forecasts with outcomes, over all bars once ready.
    alphas
        For a participation of 0.05 and of 0.2, the nearest ``alpha`` and the ``participation`` it gave.
    """

    cause: str
    sentences: tuple[str, ...]
    forecast_size: float = nan
    half_width: float = nan
    cost: float = nan
    correlation: float = nan
    alphas: dict[float, Loosening] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join(self.sentences)


def diagnose(replayer: Replayer) -> Diagnosis | None:
    """``None`` if enough entries passed to need no explanation."""
    gated, gate = replayer.run, replayer.run.gate
    counts = gated.summary["participation"]
    if gated.start is None:
        return Diagnosis("warm_up", (counts["explanation"],))
    few_passed = gated.passed < _FEW_SHARE * counts["proposed"]
    if not few_passed and gated.passed >= _FEW_ENTRIES:
        return None
    warm_up = 1 - len(gated.equity) / len(gated.bars)
    short = [f"Warm-up took {percent(warm_up)} of the bars; give it more, or lower train and calibration."]
    short *= warm_up > 0.5
    if not few_passed or (short and len(gated.equity) < _FEW_BARS):
        opening = f"The strategy proposed {plural(counts['proposed'], 'entry', 'entries')} after warm-up."
        return Diagnosis("warm_up" if short else "few_proposals", (opening, *short))

    rows = gated.decisions[entries(gated.decisions)]
    size = float((rows["forecast"] + gated.cost).abs().median())
    half_width = float((rows["forecast"] - rows["lower"]).median())
    correlation = _rank_correlation(gated.decisions, gated.cost)
    cause, opening = _cause(gated, rows)
    sentences, alphas = [opening], {}
    if isinstance(gate.rule, LowerBound):
        sentences.append(
            f"To pass, a forecast must exceed the half-width, typically {basis_points(half_width)}, "
            f"plus costs of {basis_points(gated.cost)}; a typical forecast was {basis_points(size)} in size."
        )
        if len(gated.judged) and cause in ("costs", "weak_model"):
            alphas = find_alphas(replayer)
    else:
        summaries = dict.fromkeys(rule["summary"] for rule in counts["rule"].values())
        sentences += [summary for summary in summaries if summary][:2]
    if np.isfinite(correlation):
        sentences.append(
            f"The rank correlation of forecasts with outcomes was {number(correlation, 2, True)}."
        )
    sentences += _describe(alphas) + short
    if len(gated.judged):
        sentences.append("See what_if for what other rules would have done to the same trades.")
    return Diagnosis(cause, tuple(sentences), size, half_width, gated.cost, correlation, alphas)


def _cause(gated: Run, rows: pd.DataFrame) -> tuple[str, str]:
    reason = rows["reason"][~rows["passed"]].mode()[0]
    if reason != "lower_bound":
        return reason, f"Most entries were refused because {REASONS.get(reason, reason)}."
    before_costs = (rows["lower"] + gated.cost > 0).mean()
    if before_costs >= max(_FEW_SHARE / 2, 2 * rows["passed"].mean()):
        return (
            "costs",
            f"Costs shut the gate: without them about {percent(before_costs)} of entries would pass.",
        )
    return "weak_model", "The model's forecasts are small beside its errors."


def _rank_correlation(decisions: pd.DataFrame, cost: float) -> float:
    """Of long returns before costs, since the better side's forecast is never much below zero."""
    known = decisions[decisions["ready"] & decisions["outcome"].notna()]
    ranks = (
        (known[["forecast", "outcome"]] + cost).mul(np.where(known["side"] == "long", 1, -1), axis=0).rank()
    )
    return float(ranks.corr().iloc[0, 1])


def _describe(alphas: dict[float, Loosening]) -> list[str]:
    if not alphas:
        return []
    found = [each for each in dict.fromkeys(alphas.values()) if each.participation]
    if not found:
        return ["No looser alpha that was tried raised participation above zero."]
    trials = ", and ".join(f"alpha={alpha:g} would pass about {percent(share)}" for alpha, share in found)
    missed = [
        f"{target:.0%}" for target, each in alphas.items() if abs(each.participation / target - 1) > 0.5
    ]
    return [
        f"On these bars {trials}{'; none came near ' + ' or '.join(missed) if missed else ''}.",
        "A looser alpha promises less coverage, and does not make the forecasts better.",
    ]
