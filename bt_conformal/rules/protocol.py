"""What a rule is given and must answer, with the default rule as the plainest case."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from math import inf, nan
from typing import Any, NamedTuple

from bt_conformal.calibration.interval import Interval
from bt_conformal.prices.clock import from_day_number
from bt_conformal.state import Stateful, record

NO_FORECAST = Interval(nan, nan, nan, nan)

RULE_REASONS = {
    "rule": "the rule gave it no weight",
    "unbounded": "the interval was infinite or empty",
    "lower_bound": "the lower bound is not above zero",
    "not_armed": "past signals have not shown a loss rate below the target",
    "no_threshold": "recent signals meet the rule's limit at no threshold",
    "below_threshold": "the forecast is too weak for its scale",
    "ledger_full": "the loss ledger has no room until open trades settle",
    "ledger_shut": "the loss ledger is spent, and has shut for good",
    "expectancy": "the trade is expected to lose",
    "worst_share": "the forecast is among the lowest",
    "risk_cap": "no size is known to keep the loss within the cap",
}


class RuleContext(NamedTuple):
    """What a rule is told of the gate that runs it.

    Attributes
    ----------
    alpha, window
        The gate's miss rate, and the size of its calibration window.
    overlap
        How many outcomes in a row share their luck: the horizon, times the feeds that share the rule.
        ``None`` for a strategy's own trades, whose overlap shows only in their times.
    """

    alpha: float = 0.1
    window: int = 250
    overlap: int | None = 1


@record
class Candidate(NamedTuple):
    """An entry that a rule may be asked to weigh.

    Legs that share a verdict are each weighed and opened as the whole: with the joint interval and exposure,
    and a sign of 0 if they are on both sides. Each is then settled as itself.

    Attributes
    ----------
    id
        Unique in the run. The outcome comes back with the same id.
    feed, sign, day
        The feed's name; 1 for long and -1 for short; the bar's time as a number of days. See also `side`
        and `time`.
    interval
        The forecast of the outcome with its bounds, net of costs, so that above zero is a gain. Its values
        are NaN where there is no forecast, which `RuleState.weigh` never sees.
    ready
        Whether the gate had finished its warm-up.
    exposure
        The entry's value over equity, at full weight.
    """

    id: int
    feed: str
    sign: int
    day: float
    interval: Interval
    ready: bool = True
    exposure: float = 1.0

    @property
    def weighable(self) -> bool:
        """Whether the gate is ready and has a forecast. If not, the rule's ``fallback`` is the weight."""
        return self.ready and self.interval.forecast == self.interval.forecast

    @property
    def side(self) -> str:
        """``"long"``, ``"short"`` or ``"both"``."""
        return "long" if self.sign > 0 else "short" if self.sign else "both"

    @property
    def time(self) -> datetime:
        """The deciding bar's."""
        return from_day_number(self.day)


class Settlement(NamedTuple):
    """How a candidate ended.

    Attributes
    ----------
    outcome
        Profit after costs over the entry's value, taken or not. NaN if it can never be known.
    weight
        The share of it that the gate took, after all rules.
    proposed
        Whether the strategy wanted it. Outcomes over a horizon are also known on bars that it sat out.
    day
        When the outcome became known, as `Candidate.day`.
    spans_split
        The price jumped as at a split. The outcome is what the account booked, but is no evidence of skill.
    """

    outcome: float
    weight: float
    proposed: bool
    day: float
    spans_split: bool = False


class Skip(float):
    """A weight of zero that says why. The reason appears in the tables of decisions and trades."""

    reason: str

    def __new__(cls, reason: str) -> "Skip":
        skip = super().__new__(cls, 0.0)
        skip.reason = reason
        return skip

    def __reduce__(self) -> tuple[Any, ...]:
        return Skip, (self.reason,)


UNBOUNDED, _NOT_ABOVE_ZERO = Skip("unbounded"), Skip("lower_bound")


def reason_for(weight: float) -> str:
    """``"passed"``, or why the weight is zero."""
    return "passed" if weight else getattr(weight, "reason", "rule")


def is_bounded(interval: Interval) -> bool:
    """Whether the interval has a finite lower bound, and is not empty."""
    return -inf < interval.lower < inf and interval.lower <= interval.upper


class RuleState(Stateful, ABC):
    """A rule at work on one stream of candidates. One that learns nothing needs only `weigh`.

    Its attributes are saved in a journal's checkpoints; ``STATE`` may name just those that change.
    """

    @abstractmethod
    def weigh(self, candidate: Candidate) -> float:
        """The share of the entry to take, from 0 to 1. It may be asked often, and must change nothing."""

    def open(self, candidate: Candidate, weight: float) -> None:
        """Note that the strategy proposed this entry, and the weight that the gate gave it, even zero."""

    def cancel(self, candidate: Candidate, weight: float) -> None:
        """Note that an opened entry never filled, and will have no outcome."""

    def settle(self, candidate: Candidate, result: Settlement) -> None:
        """Learn from an outcome. Outcomes come late, and in any order."""

    def status(self) -> dict[str, Any]:
        """Plain values for analyzers and the monitor, with one sentence under ``summary``."""
        return {"summary": ""}


class Rule(ABC):
    """The settings of a rule. It holds no run state, so one rule serves any number of runs.

    Attributes
    ----------
    fallback
        The weight of an entry that cannot be weighed: in warm-up, or with no forecast.
    one_sided
        Whether the gate should spend all of alpha on the lower bound.
    """

    fallback: float = 0.0
    one_sided: bool = False

    @property
    def hit_floor(self) -> float | None:
        """The hit rate of passed entries below which an alarm is raised, if the rule aims at one."""
        return None

    @abstractmethod
    def start(self, context: RuleContext) -> RuleState:
        """A new state for one stream of candidates."""

    def __repr__(self) -> str:
        # A journal compares this, so that it is never resumed under other settings.
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


@dataclass(frozen=True)
class LowerBound(Rule):
    """Pass an entry when the interval's lower bound is above zero.

    A bar is then both passed and lost with probability at most alpha. That says little about the share
    of passed entries that lose, which `LossRate` controls.
    """

    @property
    def hit_floor(self) -> float:
        return 0.5

    def start(self, context: RuleContext) -> RuleState:
        return _LowerBoundState()


class _LowerBoundState(RuleState):
    def weigh(self, candidate: Candidate) -> float:
        if not is_bounded(candidate.interval):
            return UNBOUNDED
        return 1.0 if candidate.interval.lower > 0 else _NOT_ABOVE_ZERO
