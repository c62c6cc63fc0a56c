"""Alarms on coverage, on the entries that pass, and on the width of the intervals."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from bt_conformal.errors import check_count, check_fraction
from bt_conformal.risk.bounds import binomial_upper
from bt_conformal.state import Stateful, record

KINDS = ("coverage", "passed_coverage", "width", "hit_rate")

# Chances of a false alarm per 10,000 calm bars. With 0.01 for the percentile that a frozen calibration
# gives as its miss rate, they add up to 0.05.
_CALM_BARS = 10_000
_COVERAGE_CHANCE = 0.03
_PASSED_CHANCE = 0.0025  # for each of two kinds
_CHECKPOINT_CHANCE = 0.001  # for each checkpoint
_CHECKPOINTS = (500, 1000, 2000, 4000, 8000)
# Until the checkpoints have tightened it, a frozen calibration's limit is loose and slow to react. Those
# bars get a larger share of the chance; the stakes still add up to 10,000 over 10,000 bars.
_EARLY_BARS, _EARLY_STAKE, _LATE_STAKE = 1000, 4.0, 2 / 3

# How far from the limit towards certainty each alternative lies: from a slow leak to a broken model.
_RISES = (0.05, 0.15, 0.4, 0.9)

_PASSED_TOLERANCE = 2.5  # passed entries are selected, and miss more often than other bars even when calm
_IDLE_BARS = 1000
_RECOVERY_RISE = 0.08
_RECOVERY_EVIDENCE = math.log(200)

_WIDTH_RAISE, _WIDTH_CLEAR, _WIDTH_CAP = math.log(1.75), math.log(1.25), math.log(4)
_WIDTH_UNBOUNDED = math.log(2)  # at a small alpha, spells of unbounded intervals come even in calm
_WIDTH_RECENT, _WIDTH_LEARN, _WIDTH_USUAL = 40, 100, 2000


@record
class Alarm(NamedTuple):
    """A change in one of the things watched.

    Attributes
    ----------
    kind : {"coverage", "passed_coverage", "width", "hit_rate"}
    state : {"raised", "cleared"}
    message : str
        One sentence, with the numbers.
    time : datetime or None
        The bar on which it was noticed.
    feed : str
    """

    kind: str
    state: str
    message: str
    time: datetime | None = None
    feed: str = ""


class Detector(Stateful):
    """A Shiryaev-Roberts e-detector, averaged over four higher rates.

    If each event has probability at most ``limit``, given all those at least ``horizon`` updates before
    it, the chance that the detector has fired is at most the stakes so far over ``threshold``. Each update
    stakes ``stake`` on a change that begins there. Updates are dealt in turn to ``horizon`` streams, so
    that no stream holds two outcomes that overlap.
    """

    STATE = ("limit", "stake", "_evidence", "_turn")

    def __init__(self, limit: float, horizon: int, threshold: float) -> None:
        self._horizon = horizon
        self._total_threshold = threshold * len(_RISES)
        self.stake = 1.0
        self.set_limit(limit)
        self.reset()

    def set_limit(self, limit: float) -> None:
        """Test against another rate from the next update on."""
        self.limit = limit
        on_event = tuple(1 + rise * (1 - limit) / limit for rise in _RISES)
        self._ratios = (tuple(1 - rise for rise in _RISES), on_event)

    def after_load(self) -> None:
        self.set_limit(self.limit)

    def reset(self) -> None:
        """Forget the evidence so far."""
        self._evidence = [(0.0, 0.0, 0.0, 0.0)] * self._horizon
        self._turn = 0

    def update(self, event: bool) -> bool:
        """Take one outcome, and say whether the evidence has reached the threshold."""
        # Unrolled, since this runs on every bar of every backtest.
        turn = self._turn = (self._turn + 1) % self._horizon
        a, b, c, d = self._evidence[turn]
        ratio_a, ratio_b, ratio_c, ratio_d = self._ratios[1 if event else 0]
        stake = self.stake
        a, b = (a + stake) * ratio_a, (b + stake) * ratio_b
        c, d = (c + stake) * ratio_c, (d + stake) * ratio_d
        self._evidence[turn] = a, b, c, d
        return a + b + c + d >= self._total_threshold


class _RateAlarm(Stateful):
    """Raised by an e-detector on failures; cleared by a CUSUM that finds them back within the limit."""

    STATE = ("raised", "detector", "_recovery", "_count", "_failures")

    def __init__(self, kind: str, subject: str, limit: float, horizon: int, chance: float) -> None:
        self.kind, self._subject, self._horizon = kind, subject, horizon
        self.detector = Detector(limit, horizon, _CALM_BARS / chance)
        self.raised = False
        self._recovery = 0.0
        self._count = self._failures = 0  # of the run of outcomes that the next message describes

    def update(self, failed: bool) -> Alarm | None:
        self._count += 1
        if failed:
            self._failures += 1
        limit = self.detector.limit
        if self.raised:
            ratio = 1 + _RECOVERY_RISE * (1 - limit) / limit if failed else 1 - _RECOVERY_RISE
            self._recovery -= math.log(ratio) / self._horizon
            if self._recovery >= _RECOVERY_EVIDENCE:
                return self.switch(self._describe("is back to"))
            if self._recovery <= 0:
                self._recovery, self._count, self._failures = 0.0, 0, 0
        elif self.detector.update(failed):
            return self.switch(self._describe("fell to"))
        elif self._failures < (limit + 0.05 * (1 - limit)) * self._count:
            self._count = self._failures = 0
        return None

    def switch(self, message: str) -> Alarm:
        self.raised = not self.raised
        self.detector.reset()
        self._recovery, self._count, self._failures = 0.0, 0, 0
        return Alarm(self.kind, "raised" if self.raised else "cleared", message)

    def _describe(self, verb: str) -> str:
        return (
            f"{self._subject} {verb} {1 - self._failures / self._count:.0%} over the last {self._count:,} "
            f"outcomes, against a floor of {1 - self.detector.limit:.0%}."
        )


class _WidthAlarm(Stateful):
    """Compares a quick average of the log width with a slow one."""

    STATE = ("raised", "_count", "_usual", "_excess")
    kind = "width"

    def __init__(self, alpha: float, horizon: int) -> None:
        # Overlapping outcomes and rare misses make the width itself noisier, so both averages are longer.
        stretch = horizon * max(1.0, 0.1 / alpha)
        self._learn = _WIDTH_LEARN * stretch
        self._recent_bars, self._usual_bars = _WIDTH_RECENT * stretch, _WIDTH_USUAL * stretch
        self.raised = False
        self._count = 0
        self._usual = self._excess = 0.0

    def update(self, width: float) -> Alarm | None:
        if 0 < width < math.inf:
            excess = math.log(width) - self._usual
            if self._count < self._usual_bars:
                self._count += 1
            self._usual += excess / self._count
        else:
            excess = _WIDTH_UNBOUNDED if width > 0 else 0.0
        if self._count <= self._learn:
            return None
        if not -_WIDTH_CAP <= excess <= _WIDTH_CAP:
            excess = math.copysign(_WIDTH_CAP, excess)
        self._excess += (excess - self._excess) / self._recent_bars
        if self._excess > _WIDTH_CLEAR if self.raised else self._excess < _WIDTH_RAISE:
            return None
        self.raised = not self.raised
        state, verb = ("raised", "have grown to") if self.raised else ("cleared", "are down to")
        return Alarm(
            self.kind, state, f"Intervals {verb} {math.exp(self._excess):.2f} times their usual width."
        )


class Watch(Stateful):
    """Watches one stream of outcomes, and raises and clears the four kinds of `Alarm`.

    Parameters
    ----------
    miss_rate : float
        The highest chance of a miss that counts as calm: alpha or, for a frozen calibration, the 99th
        percentile of the miss rate that its window may have left it with.
    horizon : int
        Bars that an outcome spans.
    alpha : float, optional
        The miss rate promised. Where ``miss_rate`` is above it, the coverage alarm moves down towards
        it as calm bars reveal the true rate, and so reacts sooner.
    hit_floor : float or None
        The lowest hit rate of passed entries that counts as calm; ``None`` if any does.

    Attributes
    ----------
    active : tuple of str
        The kinds now raised.
    """

    STATE = ("_coverage", "_passed", "_width", "_hits", "_bars", "_misses", "_idle", "active")

    def __init__(
        self, miss_rate: float, horizon: int = 1, *, alpha: float | None = None, hit_floor: float | None = 0.5
    ) -> None:
        check_fraction("miss_rate", miss_rate)
        if hit_floor is not None:
            check_fraction("hit_floor", hit_floor, 0.5)
        self._watches_hits = hit_floor is not None
        check_count("horizon", horizon)
        if alpha is not None:
            check_fraction("alpha", alpha)
        self._horizon = horizon
        self._alpha = miss_rate if alpha is None else alpha
        passed_limit = min(max(_PASSED_TOLERANCE * miss_rate, miss_rate + 0.1), (1 + miss_rate) / 2)
        self._frozen = miss_rate > self._alpha
        limit = miss_rate
        if self._frozen:
            # Overlapping scores say about as much as every horizon-th would, so the window's luck is wider.
            limit = min(self._alpha + (miss_rate - self._alpha) * math.sqrt(horizon), (1 + miss_rate) / 2)
        self._coverage = _RateAlarm("coverage", "Coverage", limit, horizon, _COVERAGE_CHANCE)
        if self._frozen:
            self._coverage.detector.stake = _EARLY_STAKE
        self._passed = _RateAlarm(
            "passed_coverage", "Coverage on passed entries", passed_limit, horizon, _PASSED_CHANCE
        )
        self._hits = _RateAlarm(
            "hit_rate", "The hit rate of passed entries", 1 - (hit_floor or 0.5), horizon, _PASSED_CHANCE
        )
        self._width = _WidthAlarm(self._alpha, horizon)
        self._alarms = (self._coverage, self._passed, self._width, self._hits)
        self._bars = self._misses = self._idle = 0
        self.active: tuple[str, ...] = ()

    def observe(self, miss: bool, width: float, passed: bool, hit: bool) -> Sequence[Alarm]:
        """Take the next ready bar's outcome, and return the alarms that it raises or clears.

        ``width`` may be infinite or zero. ``hit`` matters only if an entry ``passed``.
        """
        coverage, widened = self._coverage.update(miss), self._width.update(width)
        passed_coverage = hit_rate = None
        if passed:
            self._idle = 0
            passed_coverage = self._passed.update(miss)
            hit_rate = self._hits.update(not hit) if self._watches_hits else None
        elif self.active:
            self._idle += 1
            if self._idle >= _IDLE_BARS:
                passed_coverage, hit_rate = self._lapse(self._passed), self._lapse(self._hits)
        if self._frozen:
            self._tighten(miss)
        if not (coverage or widened or passed_coverage or hit_rate):
            return ()
        self._list_active()
        return tuple(alarm for alarm in (coverage, passed_coverage, widened, hit_rate) if alarm)

    def _lapse(self, alarm: _RateAlarm) -> Alarm | None:
        if not alarm.raised:
            return None
        return alarm.switch(f"No entry has passed for {self._idle:,} bars, so this alarm has lapsed.")

    def _tighten(self, miss: bool) -> None:
        """Lower the limit to a confidence bound on the miss rate of outcomes that do not overlap."""
        self._bars += 1
        detector = self._coverage.detector
        if self._bars == _EARLY_BARS:
            detector.stake = _LATE_STAKE
        count, overlapping = divmod(self._bars, self._horizon)
        if overlapping:
            return
        if miss:
            self._misses += 1
        if count in _CHECKPOINTS:
            bound = float(binomial_upper(self._misses, count, _CHECKPOINT_CHANCE))
            detector.set_limit(max(self._alpha, min(detector.limit, bound)))

    def _list_active(self) -> None:
        self.active = tuple(alarm.kind for alarm in self._alarms if alarm.raised)
