"""The engine for ``outcome="trade"``: a forecast at each entry, and an outcome when its trade closes."""

from collections.abc import Iterable, Sequence
from math import isfinite, nan

import numpy as np

from bt_conformal.engine.decision import Arrival, Proposal, Verdict
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.forecaster import missing_features
from bt_conformal.engine.policy import FeatureRow
from bt_conformal.engine.signal import Signal
from bt_conformal.engine.tape import FAULT, TIME, USABLE, VALUES, VOLATILITY
from bt_conformal.engine.trainer import TARGET
from bt_conformal.outcomes.costs import Costs

_TIDY_EVERY = 512  # Bars
_REFIT_SHARE = 0.05  # By default a model waits until this share of its trades are new.


class TradeEngine(Engine):
    """Records a signal for each trade, taken or not. A bar with no entry costs next to nothing."""

    STATE = ("_open", "_examples", "_newest", "_unfitted", "_last_problem")

    def _start(self) -> None:
        self._open: dict[int, Signal] = {}  # By the verdict's id, which is also the signal's.
        self._examples: dict[int, list[float]] = {}  # Likewise, the training row that each will become.
        self._newest: dict[int, tuple[int, list[int]]] = {}  # By feed, a bar count and that bar's trades.
        self._unfitted = dict.fromkeys((trainer.members[0] for trainer in self.trainers), 0)
        self._last_problem = ""

    def load(self, feed: int, bars: np.ndarray) -> None:
        tape = self.tapes.get(feed)
        if tape is not None and tape.loaded % _TIDY_EVERY == 0:
            tape.forget(tape.arrived - 1)
        super().load(feed, bars)

    def step(self, arrivals: Sequence[Arrival]) -> None:
        self.steps += 1
        latest, tapes, unlearnt = self.arrivals, self.tapes, self._unlearnt
        for arrival in arrivals:
            feed = arrival[0]
            latest[feed] = arrival
            if feed in tapes:
                tapes[feed].arrived += 1
                if feed in unlearnt:
                    for signal in unlearnt.pop(feed):
                        self._learn(signal)

    @property
    def slow_fit_due(self) -> bool:
        return any(trainer.slow for trainer in self.trainers)  # Any close may bring one.

    def close_trade(self, trade: int, outcome: float) -> None:
        super().close_trade(trade, outcome)
        if (signal := self._open.pop(trade, None)) is not None:
            signal.outcome = outcome if isfinite(outcome) else nan
            signal.settled = self.tapes[signal.feed].latest(TIME)
            if self.screened[signal.feed].split_between(signal.time, signal.settled):
                signal.scores, signal.spans_split = False, True
            self.log.close(signal)
            (self._hold_back if self.pooled else self._learn)(signal)

    def drop_trade(self, trade: int) -> None:
        super().drop_trade(trade)
        if (signal := self._open.pop(trade, None)) is not None:
            self._examples.pop(trade, None)
            self.policy.cancel(signal)
            signal.proposed = False  # It was never a trade.
            self.log.close(signal)

    def _learn(self, signal: Signal) -> None:
        self.policy.settle(signal)
        if self._checks_size and signal.scores:
            self._check_forecast_size(signal)
        example = self._examples.pop(signal.id, None)
        if example is not None and signal.scores and signal.outcome == signal.outcome:
            trainer, example[TARGET] = self.trainer_of[signal.feed], signal.outcome
            trainer.add(np.array([example]))
            self._unfitted[trainer.members[0]] += 1
            self._fit_if_due(signal.feed)

    def _fit_if_due(self, feed: int) -> None:
        """Fits follow the count of closed trades alone, so that merely asking changes no later verdict."""
        trainer, refit = self.trainer_of[feed], self.gate.refit
        if any(trainer.missing):
            return
        if trainer.fits or not trainer.learns:
            if refit is None and trainer.learns:
                return
            least = _REFIT_SHARE * trainer.count if "refit" in self.gate.defaulted else 0
            if self._unfitted[trainer.members[0]] < max(refit or trainer.count, least):
                return
        self._unfitted[trainer.members[0]] = 0
        trainer.fit()

    def _signal(self, feed: int, sign: int | None, costs: Costs) -> Signal:
        for signal in self._current(feed):
            if sign in (None, signal.sign):
                return signal
        return self._new_signal(feed, sign, costs, 0)[0]

    def _new_signal(
        self, feed: int, sign: int | None, costs: Costs, identity: int
    ) -> tuple[Signal, list[float] | None]:
        """The signal, and its training row if it has the features for one."""
        tape, trainer = self.tapes[feed], self.trainer_of[feed]
        time, forecast, spread, volatility = tape.latest(TIME), nan, nan, nan
        problem, example, features = "warm_up", None, None
        if tape.arrived:
            row = tape.features(tape.arrived - 1, tape.arrived)
            trainer.meet(feed)
            values = row[0].tolist()
            volatility = values[VOLATILITY]
            if values[USABLE]:
                matrix = row[:, VALUES:]
                (long,), (short,), (spread,) = trainer.predict(feed, matrix, [volatility], [time])
                sign = sign or self._signs[-1 if short > long else 0]
                forecast = long if sign > 0 else short
                if not trainer.learns:  # Only outcomes that were learnt from are already net of costs.
                    forecast -= costs.expected(self.last_close(feed))
                problem = (
                    "" if isfinite(forecast + spread) else "model_error" if trainer.fitted else "warm_up"
                )
                example = [time, feed, sign, volatility, nan, *values[VALUES:]]
                features = FeatureRow(matrix, trainer.names, 0) if self.policy.needs_features else None
            else:
                problem = missing_features(tape.latest(FAULT), tape.failed, trainer.fitted)
        unit = trainer.unit(volatility) if self.policy.in_units else 1.0
        about = problem, self.arrivals[feed].veto, unit, 1.0, 0, volatility, costs
        signal = Signal(identity, feed, sign or self._signs[0], time, forecast, spread, *about)
        self.policy.assess(signal, features)
        return signal, example

    def _judge_legs(self, proposals: Sequence[Proposal]) -> list[Verdict]:
        signals = []
        for feed, sign, costs, *_ in proposals:
            signal, example = self._new_signal(feed, sign, costs, self.log.rows + 1)
            self._open[signal.id], self._last_problem = signal, signal.problem
            if example is not None:
                self._examples[signal.id] = example
            if signal.problem and signal.problem != "warm_up":
                self.skipped[signal.problem] += 1
            self._newest[feed] = self.bar_count(feed), [*(each.id for each in self._current(feed)), signal.id]
            self.log.open(signal, self.trainer_of[feed].fits)
            signals.append(signal)
        return self._verdicts(signals, self._propose(signals, proposals))

    def _current(self, feed: int | None) -> Sequence[Signal]:
        if feed not in self._newest or self._newest[feed][0] != self.bar_count(feed):
            return ()
        return [self._open[trade] for trade in self._newest[feed][1] if trade in self._open]

    def _pending(self) -> Iterable[Signal]:
        return self._open.values()

    @property
    def failing(self) -> bool:
        return self._last_problem == "model_error"

    def shortfall(self) -> str:
        trainer = max(self.trainers, key=lambda each: each.count)
        stream, feed = self.policy.stream_of[trainer.members[0]], trainer.members[0]
        to_fit, to_calibrate = trainer.window.first * trainer.learns, stream.window.first
        closed = f"{self.closed_trades:,} trade{'s' * (self.closed_trades != 1)}"
        if len(self.trainers) > 1:
            closed += f", at most {trainer.count:,} on one feed,"
        sentence = (
            f"The run ended in warm-up, with too few trades to learn from: the strategy closed {closed} "
            f"and the gate needs at least {to_fit + to_calibrate:,}"
        )
        if to_fit:
            sentence += f" ({to_fit:,} to fit the model, then {to_calibrate:,} later ones to calibrate it)"
        if moments := trainer.window.moments * trainer.learns + stream.window.moments:
            sentence += f", opened on {moments:,} or more different bars"
        if self.closed_trades >= to_fit + to_calibrate and len(self.trainers) == 1:
            sentence += (
                "; only trades that had features count, and only those opened after the fit calibrate it"
            )
        if self.log.rows and (why := self.features.why_unusable(feed)):
            sentence += f"; besides, {why}"
        if len(self.trainers) > 1:
            return f"{sentence}. Pooling would help: set pool=True, so that all feeds' trades count together."
        return f"{sentence}. Pooling the trades of more feeds would help, as would more bars."

    def before_save(self) -> None:
        for tape in self.tapes.values():
            tape.forget(tape.arrived - 1)
