"""One strategy's run through the engine."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from math import nan
from typing import Any, NamedTuple

from bt_conformal.engine.decision import Arrival, Decision, Proposal, Verdict
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.feed_roles import FeedSpec, select_feeds
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.policy import weighs_size
from bt_conformal.engine.start import start_engine
from bt_conformal.errors import SettingError
from bt_conformal.live.journal import Journal
from bt_conformal.outcomes.costs import Costs
from bt_conformal.plugin.costs import BrokerCosts, fills_on_close
from bt_conformal.plugin.feeds.readers import BarReader, FeedSet
from bt_conformal.plugin.indicators import indicator_source
from bt_conformal.plugin.internals.feeds import is_live, is_preloaded, line_names, name_of, origin
from bt_conformal.plugin.internals.indicators import period_of
from bt_conformal.plugin.own_indicators import own_indicators

_LONGEST_BACKLOG = 500  # Steps


def feed_names(datas: list[Any]) -> list[str]:
    """A distinct name for each feed."""
    names: list[str] = []
    for index, data in enumerate(datas):
        name = name_of(data) or f"data{index}"
        names.append(f"{name}#{index}" if name in names else name)
    return names


def feed_specs(
    gate: Gate, datas: list[Any], model_trades: bool, indicators: list[dict[str, Any]]
) -> list[FeedSpec]:
    """Cerebro's feeds as the engine knows them. It refuses names and lines that they do not have."""
    origins = [id(origin(data)) for data in datas]
    feeds = [
        FeedSpec(
            name,
            (*line_names(data), *own),
            synthetic=getattr(origin(data), "synthetic", False),
            copy=origins.index(id(origin(data))) < index,
            delivers_finished=bool(data.resampling or data.replaying),
            indicators=tuple(own),
            indicator_period=max(map(period_of, own.values()), default=0),
        )
        for index, (name, data, own) in enumerate(zip(feed_names(datas), datas, indicators, strict=True))
    ]
    return select_feeds(gate, feeds, model_trades)


class Entry(NamedTuple):
    """The first entry of one trade."""

    data: Any
    sign: int
    size: float
    price: float


class Driver:
    """Feeds the engine from a running Cerebro, and answers for it.

    Attributes
    ----------
    bar_finished
        False before the broker's turn, when the feeds already show a close that nobody may use.
    bar_read
        Whether every feed's finished bar has been taken. Both are reset on each turn.
    """

    def __init__(self, strategy: Any, gate: Gate, model_trades: bool, **engine_options: Any) -> None:
        self._strategy, self._cerebro, self._broker = strategy, strategy.cerebro, strategy.cerebro.broker
        indicators = own_indicators(strategy, gate.inputs, feed_names(strategy.datas))
        feeds = feed_specs(gate, strategy.datas, model_trades, indicators)
        self._backlog: list[list[Arrival]] = []
        self._engine = start_engine(
            gate,
            feeds,
            model_trades=model_trades,
            on_close=fills_on_close(self._broker),
            live=self._cerebro.p.live or any(map(is_live, strategy.datas)),
            spill=not is_preloaded(self._cerebro),
            indicators=indicator_source,
            **engine_options,
        )
        self.journal: Journal | None = None
        self.warming = getattr(self._cerebro, "warming_gate", False)
        if self.warming and gate.journal is None:
            raise SettingError("warm() keeps what it learns in a journal. Set Gate(journal='run.db').")
        self.feeds = FeedSet(self._cerebro, strategy.datas, self.engine, self.warming, indicators)
        self.was_asked = False  # Whether the strategy or its sizer has looked at a decision.
        self._running = False
        self._indexes = {id(data): index for index, data in enumerate(strategy.datas)}
        self._unrecorded = count(1)
        self._broker_costs = BrokerCosts(strategy, model_trades, lambda feed: self.engine.last_close(feed))
        self._forecasts_bars = gate.outcome == "horizon"
        self._fixed_costs: Sequence[Costs] = ()  # Of each feed's bars.
        if gate.cost != "broker":
            self._fixed_costs = [Costs(float(gate.cost))] * len(feeds)
        else:
            self._broker_costs.check_known([feed.name if feed.gated else "" for feed in feeds])
            if not self._forecasts_bars:  # Trades need costs only at their entries.
                self._fixed_costs = [Costs()] * len(feeds)
        self._weighs_size = model_trades and weighs_size(gate)
        self._closes: list[tuple[int, float]] = []  # Of trades, on a bar that the engine has yet to see.
        self._arrivals = list(self._engine.arrivals)
        # Steps in a row run faster than steps between backtrader's, so they wait if nothing can tell.
        watched = model_trades or gate.journal is not None or gate.on_alarm is not None
        self._may_wait = is_preloaded(self._cerebro) and not watched
        self._has_indicators = any(indicators)
        self.bar_finished = self.bar_read = False

    @property
    def engine(self) -> Engine:
        """The engine, once it has taken every step so far."""
        if self._backlog:
            backlog, self._backlog = self._backlog, []
            for arrivals in backlog:
                self._engine.step(arrivals)
        return self._engine

    @contextmanager
    def running(self) -> Iterator[None]:
        """Spans Cerebro's loop over the bars, so that the journal is released however that ends."""
        engine = self.engine
        with ExitStack() as ending:
            if engine.gate.journal is not None:
                self.journal = ending.enter_context(closing(Journal(engine.gate.journal, engine)))
            ending.enter_context(self.feeds.reading(self.journal))
            self._running = True
            ending.callback(setattr, self, "_running", False)
            yield
            for readers in self.feeds.last_steps():
                self._step(readers)
            self._report_closes()
            if self.journal is not None:
                self.journal.commit(final=True)
                self.feeds.report_repeats(self.journal)

    @property
    def saw_new_bars(self) -> bool:
        return self.feeds.saw_new_bars

    def catch_up(self) -> None:
        """Decide on each feed's new bar."""
        if not self.bar_read:  # Or each entry would scan every feed.
            for readers in self.feeds.steps():
                self._step(readers)
            # A timer comes before the strategy's indicators have moved, and their feeds wait for them.
            self.bar_read = self.bar_finished and not (self._has_indicators and self.feeds.behind)
        if self._closes:
            self._report_closes()

    def gates(self, data: Any) -> bool:
        """Whether entries on this feed are judged."""
        return self._engine.feeds[self.index_of(data)].gated

    @property
    def may_be_hedged(self) -> bool:
        """Whether this bar's entries should be held until ``next`` ends, and judged in one call."""
        return self._engine.legs.possible or self.slow_step_ahead

    @property
    def slow_step_ahead(self) -> bool:
        """Whether exits should go out before the gate looks at this bar, since it will refit."""
        return self._engine.live and self.engine.slow_fit_due

    def judge(self, entries: Sequence[Entry]) -> list[Verdict]:
        """Record the first entries of some trades, and give each its verdict."""
        if not self._running:
            return self.refused(entries, "not_running")
        self.catch_up_if_due()
        proposals = [self._proposal(entry) for entry in entries]
        refusals = [self.feeds.refusal(entry.data) for entry in entries]
        if not any(refusals):
            return self._verdicts(proposals)
        if self._engine.legs.would_join(proposals):  # Half a hedge is worse than none.
            return self.refused(entries, next(filter(None, refusals)))
        judged = [each for each, refusal in zip(proposals, refusals, strict=True) if not refusal]
        verdicts = iter(self._verdicts(judged) if judged else ())
        pairs = zip(entries, refusals, strict=True)
        return [self.refused([entry], refusal)[0] if refusal else next(verdicts) for entry, refusal in pairs]

    def _verdicts(self, proposals: list[Proposal]) -> list[Verdict]:
        verdicts = self.engine.judge(proposals)
        if self.journal is not None:
            self.journal.inputs.record("entries", [each._asdict() for each in proposals])
            if any(verdict.weight for verdict in verdicts):
                self.journal.commit()  # No entry goes out before it is on disk.
                if fault := self.journal.fault:
                    return [verdict._replace(weight=0.0, passed=False, reason=fault) for verdict in verdicts]
        return verdicts

    def close_trade(self, trade: int, outcome: float) -> None:
        """Report a trade's profit after costs, over the value of its first entry."""
        if trade > 0:
            self._closes.append((trade, outcome))
            if self._forecasts_bars or not self.feeds.behind:
                self._report_closes()

    def drop_trade(self, trade: int) -> None:
        """Report that a trade's entry never filled."""
        if trade > 0:
            self.engine.drop_trade(trade)
            self._record("drop", {"trade": trade})

    def _report_closes(self) -> None:
        closes, self._closes = self._closes, []
        for trade, outcome in closes:
            self.engine.close_trade(trade, outcome)
            self._record("close", {"trade": trade, "outcome": outcome})

    def _record(self, kind: str, data: Any) -> None:
        if self.journal is not None:
            self.journal.inputs.record(kind, data)

    def refused(self, entries: Sequence[Entry], reason: str) -> list[Verdict]:
        """Verdicts that the engine never hears of. Their ids are negative, and follow on from its own."""
        first = self.engine.steps << 24
        self.engine.unjudged[reason] += len(entries)
        return [Verdict(-first - next(self._unrecorded), 0.0, reason) for _ in entries]

    def _proposal(self, entry: Entry) -> Proposal:
        data, index = entry.data, self.index_of(entry.data)
        self._broker_costs.sizes[index] = abs(entry.size)
        equity = self._broker.getvalue()
        # An order's own price is by default the bar's close, which may not be known yet.
        price = entry.price if self.bar_finished else self.engine.last_close(index)
        value = abs(entry.size * price) * self._broker.getcommissioninfo(data).p.mult
        return Proposal(index, entry.sign, self.costs_of(index), value, value / equity if equity > 0 else nan)

    def costs_of(self, feed: int) -> Costs:
        """For an entry now."""
        return self._broker_costs.of(feed) if self._engine.gate.cost == "broker" else self._fixed_costs[feed]

    def index_of(self, data: Any) -> int:
        if id(data) not in self._indexes:
            raise SettingError(
                f"The gate knows only the feeds added to Cerebro; got a {type(data).__name__}."
            )
        return self._indexes[id(data)]

    def look(self, data: Any, sign: int | None) -> Decision:
        """The latest decision for a feed; with none given, the best action's or the first feed's."""
        self.was_asked = True
        self.catch_up_if_due()
        engine = self.engine
        if data is None:
            data = self._strategy.datas[engine.best_feed]
        index = self.index_of(data)
        decision = engine.look(index, sign, None if self._forecasts_bars else self.costs_of(index))
        refusal = self.feeds.refusal(data)
        return decision._replace(passed=False, reason=refusal) if refusal else decision

    def catch_up_if_due(self) -> None:
        if self._running and self.bar_finished:
            self.catch_up()

    def _step(self, readers: list[BarReader]) -> None:
        if not readers:
            return
        journal, fault = self.journal, self.journal.fault if self.journal else ""
        if self._broker.comminfo != self._broker_costs.schemes:
            self._broker_costs.note_schemes()
        latest, steady, arrivals = self._arrivals, self._fixed_costs or self._broker_costs.steady, []
        for reader in readers:
            index, veto = reader.index, reader.veto or fault
            arrival, costs = latest[index], steady[index] or self._broker_costs.of(index)
            exposure = self._exposure(reader) if self._weighs_size else 1.0
            if arrival != (index, costs, veto, reader.after_gap, exposure):
                arrival = latest[index] = Arrival(index, costs, veto, reader.after_gap, exposure)
            arrivals.append(arrival)
        if self._may_wait and len(self._backlog) < _LONGEST_BACKLOG:
            self._backlog.append(arrivals)
            return
        if journal is not None:
            journal.inputs.record_step(arrivals, [reader.values for reader in readers])
        self.engine.step(arrivals)
        if journal is not None and self._engine.model_trades:
            journal.commit()

    def _exposure(self, reader: BarReader) -> float:
        return self._strategy.entry_exposure(reader.data, self.engine.slots)
