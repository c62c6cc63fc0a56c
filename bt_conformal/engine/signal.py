"""One possible entry, from its forecast to its outcome."""

from dataclasses import dataclass
from math import nan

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
    unit: float  # What its outcome is divided by before it is scored; NaN while that is unknown.
    time_factor: float  # The part of the unit that follows the time of day.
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
