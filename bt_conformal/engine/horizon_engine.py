"""The engine for ``outcome="horizon"``: every bar has a forecast, and an outcome some bars later."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import nlargest
from math import inf, isclose, nan

import numpy as np

from bt_conformal.engine.decision import Arrival, Pick, Proposal, Verdict
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.forecaster import Bar, Forecaster, Schedule
from bt_conformal.engine.policy import FeatureRow
from bt_conformal.engine.signal import Signal
from bt_conformal.engine.trainer import changed_since_written
from bt_conformal.engine.units import FeedUnit
from bt_conformal.outcomes.costs import Costs
from bt_conformal.outcomes.sessions import Sessions
from bt_conformal.prices.screen import FILLER, UNPRICED
from bt_conformal.state import Stateful

_NO_BAR = Bar(nan, nan, nan, nan, nan, UNPRICED, 0, 0, 0, nan, nan, nan, nan, -1, "warm_up")


class _Feed(Stateful):
    """A feed's recent bars, and the signals that wait for its coming ones."""

    STATE = ("forecaster", "bars", "due", "unit", "gap_after")

    def __init__(self, forecaster: Forecaster, unit: FeedUnit, delay: int) -> None:
        self.forecaster, self.tape, self.unit = forecaster, forecaster.tape, unit
        self.bars = deque([_NO_BAR], maxlen=delay + 1)  # From a decision to its outcome.
        self.due: dict[int, list[Signal]] = {}  # By the bar count at which their outcomes are known.
        self.gap_after = 0  # The bar count at which bars were last missed.

    def next_bar(self) -> Bar:
        """Move on to the next loaded bar, which comes with its forecast."""
        bar = (self.forecaster.ahead or self.forecaster.forecast_ahead()).pop()
        self.tape.arrived += 1
        return bar

    def after_load(self) -> None:
        self.bars[-1] = replace(self.bars[-1], row=0)  # The restored batch of features holds this bar alone.


class HorizonEngine(Engine):
    """Records a signal on every bar: each feed's better side, or the best actions over all feeds."""

    STATE = ("_schedules", "_feeds")

    def _sessions(self) -> Sessions:
        return Sessions(self.horizon)

    def _start(self) -> None:
        self._delay, self._lag = self.horizon.delay, self.horizon.lag
        self._schedules = [Schedule(trainer, self.gate.refit) for trainer in self.trainers]
        self._feeds: dict[int, _Feed] = {}
        for schedule in self._schedules:
            for feed in schedule.trainer.members:
                unit = FeedUnit(self.gate, self.policy.stream_of[feed], self.policy.in_units)
                forecaster = Forecaster(self.tapes[feed], schedule, self.horizon)
                self._feeds[feed] = _Feed(forecaster, unit, self._delay)
        self._best: list[Signal] = []
        # A resampled copy is usually only read, so a plain backtest keeps its bars until it is asked about.
        plain = not (self.live or self.gate.journal or self.gate.feeds or self.features.joins_feeds)
        copies = [feed for feed in self._feeds if plain and self.feeds[feed].copy]
        self._asleep: dict[int, list[Arrival]] = {feed: [] for feed in copies}

    def step(self, arrivals: Sequence[Arrival]) -> None:
        """Move these feeds on by one loaded bar: settle the outcomes that it completes, then decide."""
        self.steps += 1
        if self._asleep:
            arrivals = self._awake(arrivals)
        feeds, moving = self._feeds, []
        for arrival in arrivals:
            index = arrival.feed
            self.arrivals[index] = arrival
            if index in feeds:
                moving.append(index)
                if self._unlearnt:
                    for settled in self._unlearnt.pop(index, ()):
                        self._learn(settled)
                if arrival.after_gap:
                    feeds[index].forecaster.break_outcomes()
                    feeds[index].gap_after = feeds[index].tape.arrived
        if not moving:
            return
        if self.pooled:
            self._schedules[0].tick([feeds[index].forecaster for index in moving])
        for index in moving:
            self._advance(feeds[index])
        if self.model_trades:
            self._best, self.picks = [], []
            for index in moving if len(moving) <= self.gate.best else self._strongest(moving):
                if (signal := self._decide(index)) is not None:
                    self._best.append(signal)
                    self._pick(signal)
        else:
            for index in moving:
                self._decide(index)

    def amend(self, feed: int, bar: np.ndarray, veto: str) -> bool:
        """The bar is decided on again, in the same row, unless a verdict on it has gone out."""
        if not super().amend(feed, bar, veto):
            return False
        held = self._feeds[feed]
        held.tape.arrived -= 1
        held.bars[-1] = held.next_bar()
        recorded = held.due.get(held.tape.arrived + self._delay)
        if recorded and not (recorded[0].proposed and (recorded[0].weight or not self.model_trades)):
            if recorded[0].proposed:
                self.policy.cancel(recorded[0])
            signal = self._new_signal(feed, None, self.costs(feed), recorded[0].id)
            signal.refit, recorded[0] = recorded[0].refit, signal
            self.log.note(signal)
            if self.model_trades:
                self._best = [signal if each.id == signal.id else each for each in self._best]
                self._pick(signal)
        return True

    @property
    def slow_fit_due(self) -> bool:
        return any(schedule.trainer.slow and schedule.due for schedule in self._schedules)

    def _awake(self, arrivals: Sequence[Arrival]) -> list[Arrival]:
        for arrival in arrivals:
            self._asleep.get(arrival.feed, []).append(arrival)
        return [arrival for arrival in arrivals if arrival.feed not in self._asleep]

    def _wake(self, feed: int | None) -> None:
        if feed in self._asleep:
            steps = self.steps
            for arrival in self._asleep.pop(feed):
                self.step([arrival])
            self.steps = steps

    def _advance(self, feed: _Feed) -> None:
        bar, bars = feed.next_bar(), feed.bars
        bars.append(bar)
        if bar.problem and bar.problem != "warm_up":
            self.skipped[bar.problem] += 1
        if len(bars) <= self._delay:
            return
        decided, entry, count = bars[0], bars[self._lag], feed.tape.arrived
        spans_gap = count - self._delay <= feed.gap_after
        sound = entry.fault < FILLER and bar.fault < FILLER and bar.splits == decided.splits and not spans_gap
        for signal in feed.due.pop(count, ()):
            if sound and not signal.problem:
                signal.outcome = signal.costs.outcome(signal.sign, entry, bar)
            else:  # Nothing is learnt from it, but what a position made still counts.
                signal.scores, signal.spans_gap = False, spans_gap
                signal.spans_split = bar.splits != decided.splits
                if signal.rule_weight if spans_gap else self._was_held(signal):
                    signal.outcome = signal.costs.outcome(signal.sign, entry, bar)
            signal.settled = bar.time
            self.log.close(signal)
            (self._hold_back if self.pooled else self._learn)(signal)
        if (self.policy.in_units or decided.session) and sound and not decided.problem:
            feed.unit.learn(decided, abs(bar.price / entry.price - 1 - decided.long))

    def _learn(self, signal: Signal) -> None:
        self.policy.settle(signal)
        if self._checks_size and signal.scores:
            self._check_forecast_size(signal)

    def _was_held(self, signal: Signal) -> bool:
        """By the account, or on paper by the strategy that proposed it."""
        return signal.proposed and (not self.model_trades or self._taken(signal) > 0)

    def _decide(self, index: int) -> Signal | None:
        feed = self._feeds[index]
        if feed.bars[-1].problem and not (self.log.rows and feed.forecaster.trainer.fitted):
            return None
        signal = self._new_signal(index, None, self.arrivals[index].costs, self.log.rows + 1)
        feed.due[feed.tape.arrived + self._delay] = [signal]
        self.log.open(signal, feed.forecaster.trainer.fits)
        return signal

    def _pick(self, signal: Signal) -> None:
        index = signal.feed
        if signal.problem or signal.veto == "backfill":
            return
        self.policy.propose((signal,), (1.0,), (self.arrivals[index].exposure,))
        if weight := self._taken(signal):
            self.last_entries[index] = self.bar_count(index)
            self.picks.append(Pick(signal.id, index, signal.sign, weight))

    def _taken(self, signal: Signal) -> float:
        """The share of the model's action that the mode lets it take."""
        free = self.mode == "observe" or (self.mode == "ungated" and signal.candidate.ready)
        return 1.0 if free else signal.weight

    def _strongest(self, feeds: list[int]) -> list[int]:
        best = self.gate.best
        return [max(feeds, key=self._strength)] if best == 1 else nlargest(best, feeds, key=self._strength)

    def _strength(self, index: int) -> tuple[float, int]:
        """The better side's net forecast over the feed's scale, so that a noisy feed does not always win."""
        feed, costs = self._feeds[index], self.arrivals[index].costs
        bar = feed.bars[-1]
        if bar.problem:
            return -inf, feed.forecaster.trainer.fitted
        forecast = (bar.long if self._better_side(bar) > 0 else bar.short) - costs.expected(bar.close)
        if self.policy.in_units:
            unit = feed.unit.at(bar)
            return forecast / unit if unit > 0 else -inf, 2
        if self.gate.scale is not None:
            signal = self._new_signal(index, None, costs, 0)
            return -inf if signal.problem else forecast / signal.candidate.interval.scale, 2
        return forecast, 2

    def _better_side(self, bar: Bar) -> int:
        return self._signs[-1] if bar.short > bar.long else self._signs[0]

    def _new_signal(self, index: int, sign: int | None, costs: Costs, identity: int) -> Signal:
        feed, policy = self._feeds[index], self.policy
        bar, features = feed.bars[-1], None
        sign = sign or self._better_side(bar)
        forecast = nan if bar.problem else (bar.long if sign > 0 else bar.short) - costs.expected(bar.close)
        if policy.needs_features and not bar.problem:
            features = FeatureRow(feed.forecaster.matrix, feed.forecaster.trainer.names, bar.row)
        signal = Signal(
            identity,
            index,
            sign,
            bar.time,
            forecast,
            bar.spread,
            bar.problem,
            self.arrivals[index].veto,
            feed.unit.at(bar) if policy.in_units or bar.session else 1.0,
            feed.unit.time_factor(bar) if bar.session else 1.0,
            bar.part,
            bar.volatility,
            costs,
        )
        policy.assess(signal, features)
        return signal

    def _signal(self, feed: int, sign: int | None, costs: Costs) -> Signal:
        recorded = self._current(feed)
        for signal in recorded:
            if sign in (None, signal.sign) and (signal.proposed or signal.costs == costs):
                return signal
        return self._new_signal(feed, sign, costs, recorded[0].id if recorded else 0)

    def _judge_legs(self, proposals: Sequence[Proposal]) -> list[Verdict]:
        signals = [self._signal(each.feed, each.sign, each.costs) for each in proposals]
        first = signals[0]
        if self.model_trades and not first.proposed and first.candidate.ready and first.reason != "backfill":
            signals = [replace(first, weight=0.0, reason="not_greedy")]
        if self.model_trades or (first.proposed and len(signals) == 1):
            return self._verdicts(signals, first.candidate.interval)
        recorded = [self._record(signal) for signal in signals]
        signals = [kept or signal for kept, signal in zip(recorded, signals, strict=True)]
        interval = self._propose(signals, proposals)
        for kept, signal in zip(recorded, signals, strict=True):
            if kept is None:  # It has no row, and will have no outcome.
                self.unrecorded_entries += 1
                self.policy.cancel(signal)
        return self._verdicts(signals, interval)

    def _record(self, signal: Signal) -> Signal | None:
        """An entry takes over its bar's row. A further one gets a row too, but the bar is scored once."""
        feed = self._feeds[signal.feed]
        recorded = feed.due.get(feed.tape.arrived + self._delay)
        if recorded is None:
            return None
        if not recorded[0].proposed:
            signal.refit, recorded[0] = recorded[0].refit, signal
            signal.proposed = True
            self.log.note(signal)
            return signal
        signal = self._new_signal(signal.feed, signal.sign, signal.costs, self.log.rows + 1)
        signal.scores = False
        recorded.append(signal)
        self.log.open(signal, feed.forecaster.trainer.fits)
        return signal

    def _current(self, feed: int | None) -> Sequence[Signal]:
        if feed not in self._feeds:
            return self._best if feed is None else ()
        return self._feeds[feed].due.get(self.tapes[feed].arrived + self._delay, ())

    def _pending(self) -> Iterable[Signal]:
        return (signal for feed in self._feeds.values() for due in feed.due.values() for signal in due)

    @property
    def failing(self) -> bool:
        return any(
            (self._current(index) or feed.bars)[-1].problem == "model_error"
            for index, feed in self._feeds.items()
        )

    def shortfall(self) -> str:
        gate, index = self.gate, max(self.tapes, key=self.bar_count)
        forecaster = self._feeds[index].forecaster
        trainer, stream = forecaster.trainer, self.policy.stream_of[index]
        if trainer.fitted and stream.scored:
            cause = f"the calibration window was not full after {stream.scored:,} outcomes"
        else:
            for each in trainer.members:
                self._feeds[each].forecaster.tidy()
            cause = f"the model had {trainer.count:,} of its {gate.train:,} training rows"
            if trainer.fitted:
                cause = "the calibration window was not full after 0 outcomes"
            elif not trainer.missing[0]:
                cause = f"the model's rows spanned fewer than {trainer.window.moments:,} bars"
            if why := self.features.why_unusable(index):
                cause = f"{cause}, as {why}" if trainer.names else why
        return (
            f"The run ended in warm-up after {self.bar_count(index):,} bars: {cause}. Give it more bars, or "
            f"lower train ({gate.train:,}) and calibration ({gate.calibration:,})."
        )

    def before_save(self) -> None:
        for feed in self._feeds.values():
            feed.forecaster.tidy()

    def after_load(self) -> None:
        """Code and trained weights are not among the stored settings, so their last results are compared."""
        super().after_load()
        for index, feed in self._feeds.items():
            bar, trainer = feed.bars[-1], feed.forecaster.trainer
            if bar.problem:
                continue
            if not trainer.learns:
                trainer.check_same(index, feed.forecaster.matrix, bar.long)
            for signal in self._current(index):
                if signal.id == self.log.rows and signal.scaled is not None:
                    self._check_same_functions(signal)

    def _check_same_functions(self, signal: Signal) -> None:
        before, now = signal.scaled, self._new_signal(signal.feed, signal.sign, signal.costs, 0).scaled
        if before is None or now is None:
            return
        same = {"scale": isclose(before.scale, now.scale, rel_tol=1e-6), "groups": before.group == now.group}
        for name in same:
            if callable(getattr(self.gate, name)) and not same[name]:
                raise changed_since_written(f"{name} function")
