"""The rule that trades as much as it can while a stated share of its trades, at most, lose."""

import logging
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bt_conformal.alarms.alarms import Detector
from bt_conformal.errors import SettingError, check_count, check_fraction, check_positive
from bt_conformal.risk.bounds import binomial_p_value
from bt_conformal.risk.control import fixed_sequence
from bt_conformal.rules.arming import Arming
from bt_conformal.rules.ledger import Ledger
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
from bt_conformal.rules.track_record import Thinning, TrackRecord, strength_of, strongest

logger = logging.getLogger("bt_conformal")

_SHARES = np.arange(2, 101, 2) / 100  # the menu: the strongest 2%, 4%, ... of the signals
_STARTS = (0, 4, 11, 24)  # testing starts afresh at 2%, 10%, 24% and 50%
_REVIEW_EVERY = 20  # signals between proposals
_STOP_EVIDENCE = 10_000

# The credit to hold, and how far below the target to aim with none, in standard deviations of one loss.
_CUSHION, _MARGIN = 40, 0.15
_LOOSEST_LEVEL = 0.9  # of the tests, once the credit is held


@dataclass(frozen=True)
class LossRate(Rule):
    """Trade as much as possible while at most ``target`` of the trades taken lose.

    Guarantees ``losses <= target * trades + slack`` at all times, on any data and with any delay. A loss
    is an outcome of zero or less. The bound counts trades, not money, and does not certify profit. If
    the slack is ever spent, the rule shuts for good.

    Parameters
    ----------
    target : float
        The share of trades that may lose.
    slack : float, optional
        Losses allowed beyond the target, in the rule's lifetime. By default 5 * (horizon + 1).
    delta : float
        If no forecast has a chance of losing below ``target``, the rule ever trades with probability at
        most ``delta``.
    window : int
        Recent signals (bars with a positive forecast, traded or not) that set the threshold. Only
        every ``horizon``-th is kept, so that none overlap.
    """

    target: float
    slack: float | None = None
    delta: float = 0.05
    window: int = 2000

    def __post_init__(self) -> None:
        check_fraction("target", self.target)
        check_fraction("delta", self.delta, 0.05)
        check_count("window", self.window, 100)
        if self.slack is not None:
            check_positive("slack", self.slack, 10)
            if self.slack + self.target < 1:
                raise SettingError(
                    f"slack must be at least 1 - target ({1 - self.target:g}), or the ledger has no room "
                    f"for a first trade; got {self.slack!r}."
                )
            object.__setattr__(self, "slack", float(self.slack))
        # Plain numbers, so that equal rules have one repr whatever types they were given.
        for name, plain in (("target", float), ("delta", float), ("window", int)):
            object.__setattr__(self, name, plain(getattr(self, name)))

    @property
    def hit_floor(self) -> float:
        return min(0.5, 1 - self.target)

    def start(self, context: RuleContext) -> RuleState:
        return _LossRateState(self, context.overlap)


class _LossRateState(RuleState):
    """Only the ledger carries the guarantee. The rest keeps the rule from spending it."""

    STATE = ("_ledger", "_record", "_thinning", "_arming", "_stop", "_armed", "_threshold", "_watched")

    def __init__(self, rule: LossRate, overlap: int | None) -> None:
        horizon = overlap or 1
        self._rule, self._horizon, self._evenly_spaced = rule, horizon, overlap is not None
        self._ledger = Ledger(rule.target, 5.0 * (horizon + 1) if rule.slack is None else rule.slack)
        self._record = TrackRecord(rule.window)
        self._arming = Arming(rule.target)
        self._stop = Detector(rule.target, horizon, _STOP_EVIDENCE)
        self._armed = False
        self._thinning = Thinning(overlap)
        self._threshold = math.inf
        self._watched = math.inf  # the last threshold proposed, followed even when none is

    def weigh(self, candidate: Candidate) -> float:
        if not is_bounded(candidate.interval):
            return UNBOUNDED
        if not self._ledger.has_room:
            return Skip("ledger_shut" if self._ledger.shut else "ledger_full")
        if not self._armed:
            return Skip("not_armed")
        if self._threshold == math.inf:
            return Skip("no_threshold")
        return 1.0 if strength_of(candidate.interval) >= self._threshold else Skip("below_threshold")

    def open(self, candidate: Candidate, weight: float) -> None:
        self._ledger.pending += bool(weight)

    def cancel(self, candidate: Candidate, weight: float) -> None:
        self._ledger.pending -= bool(weight)

    def settle(self, candidate: Candidate, result: Settlement) -> None:
        outcome = result.outcome
        if result.weight:
            was_shut = self._ledger.shut
            self._ledger.settle(outcome)
            if self._ledger.shut and not was_shut:
                logger.warning(self._summary())
        strength = strength_of(candidate.interval)
        if strength and not (math.isnan(outcome) or result.spans_split):
            self._learn(strength, outcome <= 0, candidate.day, result.day)

    def _learn(self, strength: float, lost: bool, opened: float, closed: float) -> None:
        # The stop can deal evenly spaced outcomes into streams that do not overlap, but not trades.
        if not (self._evenly_spaced or self._thinning.keeps(opened, closed)):
            return
        if strength >= self._watched and self._stop.update(lost):
            # What came before the change misleads. This repeats for as long as the trouble lasts, so
            # when it ends, the evidence for trading again is not buried under it.
            self._armed, self._threshold = False, math.inf
            self._stop.reset()
            self._arming.reset()
            self._record.clear()
            return
        if self._evenly_spaced and not self._thinning.keeps(opened, closed):
            return
        self._record.add(strength, lost)
        if not self._armed:
            self._arming.update(strength, lost)
            self._armed = not lost and self._arming.evidence * self._rule.delta >= 1
        if self._record.added % _REVIEW_EVERY == 0:
            if self._armed:
                self._threshold = self._propose()
                if self._threshold < math.inf:
                    self._watched = self._threshold
            else:
                self._arming.rank(np.sort(self._record.rows()[0]))

    def _propose(self) -> float:
        """Learn then Test on the signals: warily while credit is short, more freely as it builds."""
        strengths, lost = self._record.rows()
        ascending, losers = np.sort(strengths), np.sort(strengths[lost > 0])
        thresholds = strongest(ascending, _SHARES)
        trades = len(ascending) - ascending.searchsorted(thresholds)
        losses = len(losers) - losers.searchsorted(thresholds)

        target, delta = self._rule.target, self._rule.delta
        spread = math.sqrt(target * (1 - target))
        shortfall = max(0.0, 1 - self._ledger.credit / (_CUSHION * spread * math.sqrt(self._horizon)))
        level = delta + max(0.0, 1 - shortfall) * (_LOOSEST_LEVEL - delta)
        p_values = binomial_p_value(losses, trades, target)
        passed = fixed_sequence(p_values.tolist(), level, _STARTS)
        if not passed:
            return math.inf
        wary = (losses <= (target - _MARGIN * spread * shortfall) * trades).tolist()
        safest = min(passed, key=p_values.__getitem__)
        return float(thresholds[max([safest, *(step for step in passed if wary[step])])])

    def status(self) -> dict[str, Any]:
        ledger = self._ledger
        return asdict(ledger) | {
            "headroom": ledger.headroom,
            "threshold": self._threshold,
            "armed": self._armed,
            "shut": ledger.shut,
            "summary": self._summary(),
        }

    def _summary(self) -> str:
        ledger = self._ledger
        record = (
            f"{ledger.losses:,} of {ledger.trades:,} settled trades lost, against a limit of "
            f"{100 * ledger.target:g}% plus {ledger.slack:g}"
        )
        if ledger.unknown:
            record += f" (counting {ledger.unknown:,} whose outcome fell in a gap)"
        if ledger.shut:
            return f"The loss ledger has shut for good, and no more entries will pass: {record}."
        if not self._armed and self._watched == math.inf:
            return (
                "The loss-rate rule is not armed: past signals have not shown a loss rate below "
                f"{100 * ledger.target:g}% (evidence {self._arming.evidence:.2g} of the "
                f"{1 / self._rule.delta:g} needed)."
            )
        if self._threshold == math.inf:
            return f"The loss-rate rule is waiting for signals to meet its target: {record}."
        return f"The loss-rate rule passes forecasts from {self._threshold:.3g} times their scale: {record}."
