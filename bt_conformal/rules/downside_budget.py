"""The rule that keeps the expected capped loss per bar within a budget."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bt_conformal.errors import SettingError, check_count, check_fraction, check_positive
from bt_conformal.risk.control import rcps
from bt_conformal.rules.protocol import (
    UNBOUNDED,
    Candidate,
    Rule,
    RuleContext,
    RuleState,
    Settlement,
    Skip,
    is_bounded,
)
from bt_conformal.rules.track_record import Thinning, TrackRecord, is_scaled, strength_of, strongest

_SHARES = np.arange(39, 0, -1) / 40
_REVIEW_EVERY = 100  # outcomes between calibrations


@dataclass(frozen=True)
class DownsideBudget(Rule):
    """Pass the most entries that keep the expected capped loss per bar within ``budget``.

    A bar's loss is the size of its negative outcome, at most ``cap``, if it passes, and otherwise zero.
    `rcps` picks the loosest non-negative threshold on forecast over scale. Each calibration holds with
    probability 1 - delta if outcomes are independent and distributed as in its window. Gains are not
    counted: the rule limits damage, trades even with no edge, and does not certify profit.

    Parameters
    ----------
    budget : float
        Mean loss allowed per bar, traded or not, as a return: 0.001 is ten basis points.
    cap : float
        The most that one loss counts for, as a return. What is lost beyond it is not controlled.
    delta : float
        The chance that one calibration is wrong.
    window : int
        Outcomes to calibrate on. Only every ``horizon``-th is kept, so that none overlap.
    """

    budget: float
    cap: float = 0.05
    delta: float = 0.05
    window: int = 1000

    def __post_init__(self) -> None:
        check_positive("budget", self.budget, 0.001)
        check_positive("cap", self.cap, 0.05)
        check_fraction("delta", self.delta, 0.05)
        check_count("window", self.window, _REVIEW_EVERY)
        if self.budget >= self.cap:
            raise SettingError(
                f"budget must be below cap ({self.cap:g}) to limit anything; got {self.budget!r}. "
                "Both are returns: 0.001 is ten basis points."
            )
        needed = math.log(self.delta) / math.log1p(-self.budget / self.cap)
        if needed > self.window:
            raise SettingError(
                f"A budget of {self.budget:g} with cap={self.cap:g} takes {needed:,.0f} outcomes or more to "
                f"certify, but window={self.window}. Raise budget or window, or lower cap."
            )
        # Plain numbers, so that equal rules have one repr whatever types they were given.
        for name, plain in (("budget", float), ("cap", float), ("delta", float), ("window", int)):
            object.__setattr__(self, name, plain(getattr(self, name)))

    @property
    def hit_floor(self) -> float:
        return 0.5

    def start(self, context: RuleContext) -> RuleState:
        return _DownsideBudgetState(self, context.overlap)


class _DownsideBudgetState(RuleState):
    STATE = ("_record", "_thinning", "_threshold", "_upper_bound")

    def __init__(self, rule: DownsideBudget, overlap: int | None) -> None:
        self._rule = rule
        self._record = TrackRecord(rule.window)
        self._thinning = Thinning(overlap)
        self._threshold = math.inf
        self._upper_bound = 0.0

    def weigh(self, candidate: Candidate) -> float:
        if not is_bounded(candidate.interval):
            return UNBOUNDED
        if self._threshold == math.inf:
            return Skip("no_threshold")
        return 1.0 if strength_of(candidate.interval) > self._threshold else Skip("below_threshold")

    def settle(self, candidate: Candidate, result: Settlement) -> None:
        interval, outcome = candidate.interval, result.outcome
        # A bar with no scale yet could not have passed, and would dilute the losses of those that can.
        if math.isnan(outcome) or result.spans_split or not is_scaled(interval):
            return
        if self._thinning.keeps(candidate.day, result.day):
            self._record.add(strength_of(interval), min(max(-outcome, 0.0), self._rule.cap))
            if self._record.added % _REVIEW_EVERY == 0:
                self._calibrate()

    def _calibrate(self) -> None:
        strengths, losses = self._record.rows()
        positive = np.sort(strengths[strengths > 0])
        # The menu may come from the data: this bound rises with the mean loss, so any menu's choice is
        # at least as strict as the choice among all thresholds, for which the guarantee holds.
        menu = np.r_[0.0, strongest(positive, _SHARES) if len(positive) else [], math.inf]
        table = losses[:, None] * (strengths[:, None] > menu)
        rule = self._rule
        choice = rcps(table, rule.budget, rule.delta, "hoeffding-bentkus", rule.cap)
        self._threshold = float(menu[choice.index])
        self._upper_bound = 0.0 if choice.fallback else float(choice.upper_bounds[choice.index])

    def status(self) -> dict[str, Any]:
        budget, outcomes = self._rule.budget, self._record.rows().shape[1]
        if self._threshold == math.inf:
            summary = (
                f"No threshold is within the downside budget of {budget:g} a bar, on {outcomes:,} outcomes."
            )
        else:
            summary = (
                f"The downside rule passes forecasts above {self._threshold:.3g} times their scale: expected "
                f"capped loss is at most {self._upper_bound:.3g} a bar, against a budget of {budget:g}."
            )
        return {
            "budget": budget,
            "upper_bound": self._upper_bound,
            "threshold": self._threshold,
            "outcomes": outcomes,
            "summary": summary,
        }
