"""Whether one bar's entries are the legs of a hedge, and share a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from bt_conformal.calibration.interval import Interval
from bt_conformal.engine.decision import Proposal
from bt_conformal.state import record

_HEDGED_TENTHS = 9  # Of the bars with entries.
# A strategy with this many entry bars on one side, and under half hedged, is known not to hedge.
_ONE_SIDED_BARS = 20


@record
@dataclass
class Legs:
    """Counts the bars with entries, and those among them that had both sides on different feeds."""

    setting: str
    bars: int = 0
    hedged: int = 0
    joined: int = 0  # Bars whose entries shared a verdict.
    last_step: int = -1
    last_hedged: bool = False

    @property
    def possible(self) -> bool:
        """Whether the next bar's entries could share a verdict."""
        if self.setting != "auto":
            return self.setting == "together"
        return self.bars - self.hedged < max(_ONE_SIDED_BARS, self.hedged)

    def together(self, proposals: Sequence[Proposal], step: int) -> bool:
        """Count these entries, made on the engine's ``step``, and say whether they share a verdict."""
        if step != self.last_step:
            self.bars, self.last_step, self.last_hedged = self.bars + 1, step, False
        if len(proposals) < 2:
            return False
        if _is_hedge(proposals) and not self.last_hedged:
            self.hedged, self.last_hedged = self.hedged + 1, True
        joined = self._joins(self.hedged, self.bars)
        self.joined += joined
        return joined

    def would_join(self, proposals: Sequence[Proposal]) -> bool:
        """What `together` would say of a new bar's entries. It counts nothing."""
        return len(proposals) > 1 and self._joins(self.hedged + _is_hedge(proposals), self.bars + 1)

    def _joins(self, hedged: int, bars: int) -> bool:
        return 10 * hedged >= _HEDGED_TENTHS * bars if self.setting == "auto" else self.setting == "together"


def _is_hedge(proposals: Sequence[Proposal]) -> bool:
    return len({each.sign for each in proposals}) > 1 and len({each.feed for each in proposals}) > 1


def weighted_mean(numbers: Sequence[float], values: Sequence[float]) -> float:
    """The mean of a number for each leg, by the legs' values; a plain mean if one has no value."""
    weights = values if all(0 < value < float("inf") for value in values) else [1.0] * len(values)
    return sum(number * weight for number, weight in zip(numbers, weights, strict=True)) / sum(weights)


def combined(intervals: Sequence[Interval], values: Sequence[float]) -> Interval:
    """The legs' intervals as one. Its bounds give no credit for errors that offset each other."""
    lower, upper, forecast, scale, confidence = (
        weighted_mean(column, values) for column in list(zip(*intervals, strict=True))[:5]
    )
    provisional = any(interval.provisional for interval in intervals)
    return Interval(lower, upper, forecast, scale, confidence, provisional=provisional)
