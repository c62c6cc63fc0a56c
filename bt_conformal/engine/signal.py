"""One possible entry, from its forecast to its outcome."""

from dataclasses import dataclass
from math import nan
from typing import Any

from bt_conformal.calibration.interval import Interval
from bt_conformal.outcomes.costs import Costs
from bt_conformal.rules.protocol import NO_FORECAST, Candidate
from bt_conformal.state import record

_UNASSESSED = Candidate(0, "", 1, nan, NO_FORECAST, False)


@record
@dataclass(slots=True)
class Signal:
    """A feed and a side on one bar. It becomes a row of the decisions."""

    # What the engine knows of it.
    id: int
    feed: int
    sign: int
    time: float
    forecast: float  # Net of costs.
    spread: float
    problem: str  # Why there is no forecast; empty when there is one.
    veto: str  # A reason to pass nothing on this bar.
    unit: float  # The feed's own scale, where feeds share a calibrator; NaN while it is unknown.
    part: int  # Of the trading session.
    volatility: float
    costs: Costs
    refit: bool = False
    # What the policy makes of it.
    candidate: Candidate = _UNASSESSED
    scaled: Interval | None = None  # The calibrator's own interval, in multiples of the unit.
    weight: float = 0.0
    reason: str = ""
    proposed: bool = False
    rule_weight: float = 0.0  # The weight that the rule was told of.
    # How it ends.
    outcome: float = nan
    settled: float = nan  # The time of the bar on which the outcome became known.
    scores: bool = True  # Whether a model or a calibrator may learn from the outcome.
    spans_gap: bool = False  # Bars were missed, so the outcome is what an entry made, not the horizon's.
    spans_split: bool = False  # The outcome is the account's, but says nothing about the forecast.

    def row(self) -> tuple[Any, ...]:
        """The values for :data:`bt_conformal.engine.log.FIELDS`."""
        candidate = self.candidate
        lower, upper, forecast, scale, confidence = candidate.interval[:5]
        return (
            self.id,
            self.time,
            self.feed,
            self.sign,
            forecast,
            lower,
            upper,
            nan if self.spans_gap else self.outcome,
            confidence,
            scale,
            self.volatility,
            self.weight,
            self.settled,
            candidate.ready,
            self.proposed,
            self.refit,
            self.reason,
        )
