"""What the engine does whatever the outcome: it takes inputs, gives verdicts and keeps the record."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf, nan
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bt_conformal.alarms.alarms import Alarm
from bt_conformal.calibration.interval import Interval
from bt_conformal.engine.decision import SIDES, SIGNS, Arrival, Decision, Pick, Proposal, Verdict
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.incidents import Incidents
from bt_conformal.engine.legs import Legs
from bt_conformal.engine.log import DecisionLog, row_of
from bt_conformal.engine.policy import Policy
from bt_conformal.engine.signal import Signal
from bt_conformal.engine.tape import CLOSE, TIME, ScreenedFeed, Tape
from bt_conformal.engine.trainer import Trainer
from bt_conformal.errors import ConformalError, SettingError
from bt_conformal.features.bars import FeedSpec
from bt_conformal.features.features import Features
from bt_conformal.features.sources import IndicatorSources, no_indicators
from bt_conformal.models.kinds import chooses_its_units, learns, takes_missing
from bt_conformal.outcomes.costs import Costs
from bt_conformal.outcomes.horizon import Horizon
from bt_conformal.outcomes.sessions import Sessions
from bt_conformal.prices.clock import from_day_number
from bt_conformal.state import Stateful


class Engine(Stateful, ABC):
    """A gate's run state. The same inputs always lead to the same decisions.

    The inputs are `load` and `step` for bars, and `judge`, `close_trade` and `drop_trade` for trades. Feeds
    go by their place in ``feeds``. Its state can be saved whenever it has `caught_up`.

    Parameters
    ----------
    model_trades
        The engine proposes the best actions itself on each step, and calibrates on those.
    on_close
        Market orders fill at the deciding bar's close, not at the next open.
    live
        A failing model shuts entries and is logged, where a backtest would raise.
    spill
        Keep a long record of decisions on disk.
    policy, trainer
        What makes those parts. A study puts in its own, which record and share.
    """

    STATE: ClassVar[tuple[str, ...]] = (
        *("features", "screened", "tapes", "trainers", "policy", "legs", "arrivals", "last_entries"),
        *("log", "steps", "trades", "closed_trades", "dropped_trades", "_unlearnt"),
    )

    def __init__(
        self,
        gate: Gate,
        feeds: list[FeedSpec],
        *,
        model_trades: bool,
        on_close: bool = False,
        live: bool = False,
        spill: bool = False,
        indicators: IndicatorSources = no_indicators,
        policy: Callable[[Gate, list[FeedSpec], bool], Policy] = Policy,
        trainer: Callable[..., Trainer] = Trainer,
    ) -> None:
        options = {"on_close": on_close, "live": live, "spill": spill, "indicators": indicators}
        self._options: dict[str, Any] = options | {"model_trades": model_trades}
        self._options |= {"policy": policy, "trainer": trainer}
        self.gate, self.feeds, self.model_trades = gate, feeds, model_trades
        self.on_close, self.live, self.mode = on_close, live, gate.mode
        self.horizon = Horizon(gate.horizon, 0 if on_close else 1)
        self.incidents = Incidents(live, gate.on_alarm)
        self.policy = policy(gate, feeds, model_trades)
        self.policy.on_error, self.policy.on_alarm = self._fail, self._announce
        modelled = [index for index, feed in enumerate(feeds) if feed.modelled]
        missing = takes_missing(gate.model) and not self.policy.needs_features
        self.features = Features(gate.inputs, feeds, missing, indicators)
        self.screened = [
            ScreenedFeed(index, self.features, feed.modelled, on_close) for index, feed in enumerate(feeds)
        ]
        closes_gaps = gate.features is None and learns(gate.model)  # Features that were named stay exact.
        self.tapes = {
            feed: Tape(self.screened[feed], on_close, self._sessions(), closes_gaps, self._fail)
            for feed in modelled
        }
        self.pooled = gate.pool and len(modelled) > 1
        groups = [modelled] if self.pooled else [[feed] for feed in modelled]
        self.trainers = [trainer(gate, feeds, group, self.features, self._fail) for group in groups]
        self.trainer_of = {feed: each for each in self.trainers for feed in each.members}
        self.slots = min(gate.horizon * gate.best, len(modelled))  # Positions that the model may hold.
        self.legs = Legs(gate.legs if sum(feed.gated for feed in feeds) > 1 and not model_trades else "apart")
        self.log = DecisionLog([feed.name for feed in feeds], spill)
        self.steps = self.trades = self.closed_trades = self.dropped_trades = 0
        self.picks: list[Pick] = []
        self.last_entries: dict[int, int] = {}  # By feed, its bar count at the last pick.
        self.skipped: Counter[str] = Counter()
        self.unjudged: Counter[str] = Counter()  # Entries refused before they got here, by reason.
        self.unrecorded_entries = 0  # Those proposed before there were rows.
        self.arrivals = [Arrival(feed, Costs()) for feed in range(len(feeds))]  # Each feed's latest.
        self._unlearnt: dict[int, list[Signal]] = {}  # By feed, outcomes that its pool may not see yet.
        self._checks_size = chooses_its_units(gate.model)
        self._signs = sorted((SIGNS[side] for side in gate.sides), reverse=True)
        self._start()

    def reset(self) -> None:
        """Forget every input, and any state that was loaded."""
        Engine.__init__(self, self.gate, self.feeds, **self._options)

    def load(self, feed: int, bars: np.ndarray) -> None:
        """Take a feed's next bars, one or many. Each is decided on when a step says that it has arrived."""
        if feed in self.tapes:
            self.tapes[feed].load(bars)
        elif self.features.joins_feeds:
            self.screened[feed].add(bars, bars)

    def amend(self, feed: int, bar: np.ndarray, veto: str) -> bool:
        """Take the finished values of a feed's latest bar, which arrived while it was still forming."""
        self.arrivals[feed] = self.arrivals[feed]._replace(veto=veto)
        if feed not in self.tapes:
            self.screened[feed].amend(bar, bar)
            return False
        return self.tapes[feed].amend(bar)

    @property
    def slow_fit_due(self) -> bool:
        """Whether the next step may take long enough to hold up an exit."""
        return False

    @abstractmethod
    def step(self, arrivals: Sequence[Arrival]) -> None:
        """Move these feeds on by one loaded bar."""

    def judge(self, proposals: Sequence[Proposal]) -> list[Verdict]:
        """Record the trades that a strategy wants to open on the latest bar, and give each its verdict."""
        for proposal in proposals:
            if lacks := self.feeds[proposal.feed].lacks:
                raise SettingError(f"{lacks} To let its orders through ungated, leave it out of feeds=.")
            self._wake(proposal.feed)
        if self.legs.together(proposals, self.steps):
            return self._judge_legs(proposals)
        return [self._judge_legs([proposal])[0] for proposal in proposals]

    def close_trade(self, trade: int, outcome: float) -> None:
        """Take the outcome of the trade that got the verdict with this id."""
        self.closed_trades += 1

    def drop_trade(self, trade: int) -> None:
        """Note that a trade's entry never filled."""
        self.dropped_trades += 1

    def look(self, feed: int, sign: int | None, costs: Costs | None = None) -> Decision:
        """The decision for a side, or for the better one, without proposing it."""
        name = self.feeds[feed].name
        self._wake(feed)
        if not self.bar_count(feed):
            reason = "warm_up" if feed in self.tapes else "not_gated"
            return Decision(None, name, SIDES[sign or 1], nan, nan, nan, nan, False, False, reason)
        signal = self._signal(feed, sign, costs or self.costs(feed))
        lower, upper, forecast, _, confidence = signal.candidate.interval[:5]
        verdict = signal.candidate.ready, signal.weight > 0, signal.reason
        time = from_day_number(signal.time)
        return Decision(time, name, SIDES[signal.sign], forecast, lower, upper, confidence, *verdict)

    def half_width(self, feed: int, sign: int) -> float:
        """What a position is sized on: see `Policy.half_width`. It is NaN where there is no forecast."""
        self._wake(feed)
        if not self.bar_count(feed):
            return nan
        return self.policy.half_width(self._signal(feed, sign, self.costs(feed)))

    def recorded(self, feed: int | None) -> tuple[Interval | None, bool | None]:
        """The interval in a feed's row of the latest bar, or the best action's, and whether its entry passed.

        The second is ``None`` unless an entry was proposed once the gate was ready.
        """
        self._wake(feed)
        signal = next((each for each in self._current(feed) if not each.problem), None)
        if signal is None:
            return None, None
        return (
            signal.candidate.interval,
            signal.weight > 0 if signal.proposed and signal.candidate.ready else None,
        )

    def withdraw(self, reason: str) -> None:
        """Refuse after all the entries that passed on the latest bar."""
        if self.mode in ("enforce", "paper"):
            self.picks = []
        for feed in self.tapes:
            for signal in self._current(feed):
                if signal.weight:
                    signal.weight, signal.reason = 0.0, reason
                    self.log.note(signal)

    def bar_count(self, feed: int) -> int:
        return self.tapes[feed].arrived if feed in self.tapes else 0

    def last_close(self, feed: int) -> float:
        """The close of the feed's last finished bar; NaN before the first."""
        return self.tapes[feed].latest(CLOSE) if feed in self.tapes else nan

    def costs(self, feed: int) -> Costs:
        return self.arrivals[feed].costs

    @property
    def best_feed(self) -> int:
        """The feed of the model's best action, or else the first that is modelled."""
        return next((signal.feed for signal in self._current(None)), next(iter(self.tapes)))

    @property
    def caught_up(self) -> bool:
        """Whether every loaded bar has arrived."""
        return all(tape.arrived == tape.loaded for tape in self.tapes.values())

    def pending_rows(self) -> list[tuple[Any, ...]]:
        return [*map(row_of, self._pending())]

    def frame(self) -> pd.DataFrame:
        return self.log.frame(self.pending_rows())

    def frames(self) -> Iterator[pd.DataFrame]:
        return self.log.frames(self.pending_rows(), chunks=4)

    def after_load(self) -> None:
        self.features.check_restored()

    @abstractmethod
    def shortfall(self) -> str:
        """Why the gate is still warming up, and what would help."""

    def _wake(self, feed: int | None) -> None:
        """Bring a feed up to date, if its work was put off until something asked about it."""

    def _sessions(self) -> Sessions | None:
        return None

    @abstractmethod
    def _start(self) -> None:
        """Set up what this kind of outcome needs."""

    @abstractmethod
    def _signal(self, feed: int, sign: int | None, costs: Costs) -> Signal:
        """An assessed signal for the feed's latest bar."""

    @abstractmethod
    def _judge_legs(self, proposals: Sequence[Proposal]) -> list[Verdict]:
        """Record entries that share a verdict."""

    @abstractmethod
    def _current(self, feed: int | None) -> Sequence[Signal]:
        """The recorded signals of a feed's latest bar; with no feed, the best actions of the latest step."""

    @abstractmethod
    def _pending(self) -> Iterable[Signal]:
        """The recorded signals whose outcomes are not known yet."""

    @property
    @abstractmethod
    def failing(self) -> bool:
        """Whether the user's model or functions failed when last used."""

    def _propose(self, signals: Sequence[Signal], proposals: Sequence[Proposal]) -> Interval:
        exposures = [each.exposure if 0 < each.exposure < inf else 1.0 for each in proposals]
        return self.policy.propose(signals, [each.value for each in proposals], exposures)[0]

    def _verdicts(self, signals: Sequence[Signal], interval: Interval) -> list[Verdict]:
        first, ready = signals[0], all(signal.candidate.ready for signal in signals)
        weight = 1.0 if self.mode == "ungated" and ready and first.reason != "backfill" else first.weight
        lower, upper, forecast, _, confidence = interval[:5]
        shared = weight, first.reason, first.weight > 0, ready, forecast, lower, upper, confidence
        self.trades += len(signals)
        return [Verdict(self.trades - back, *shared) for back in reversed(range(len(signals)))]

    def _hold_back(self, signal: Signal) -> None:
        """Bars of one stamp end hours apart around the world, so a pool waits for the feed's next bar."""
        self._unlearnt.setdefault(signal.feed, []).append(signal)

    def _check_forecast_size(self, signal: Signal) -> None:
        try:
            self.trainer_of[signal.feed].units.record(signal.forecast, signal.outcome)
        except SettingError as error:
            self._fail(error)

    def _announce(self, alarm: Alarm, feed: int) -> None:
        if not self.log.replaying:
            alarm = alarm._replace(time=from_day_number(self.tapes[feed].latest(TIME)))
            self.log.note(alarm)
            self.incidents.announce(alarm)

    def _fail(self, error: Exception) -> None:
        # A mistake in the set-up stops even a live run, before its first decision.
        if isinstance(error, ConformalError) and not self.log.rows:
            raise error
        self.incidents.fail(error, "The gate passes no entry while this fails; exits are free.")
