"""How a study's backtests differ from a plain gated one: one is recorded, and one repeats its verdicts."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from bt_conformal.engine.decision import Decision, Verdict
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.policy import Policy
from bt_conformal.plugin.driver import Driver, Entry
from bt_conformal.plugin.gate_analyzer import GateAnalyzer
from bt_conformal.plugin.orders.trade import Trade
from bt_conformal.study.forecasts import SharingTrainer
from bt_conformal.study.recording import RecordingPolicy
from bt_conformal.study.runs import EntryKey, Run


class Diverged(BaseException):
    """A repeated run asked what the first did not. A strategy's ``except Exception`` must not catch it."""


class StudyDriver(Driver):
    """Keeps each verdict."""

    def __init__(self, strategy: Any, gate: Gate, model_trades: bool, **engine_options: Any) -> None:
        super().__init__(strategy, gate, model_trades, **engine_options)
        self.verdicts: list[tuple[EntryKey, Verdict]] = []

    def judge(self, entries: Sequence[Entry]) -> list[Verdict]:
        verdicts, policy = super().judge(entries), self.engine.policy
        for key, verdict in zip(map(self._key, entries), verdicts, strict=True):
            self.verdicts.append((key, verdict))
            if isinstance(policy, RecordingPolicy) and verdict.id > 0:
                policy.note_verdict(verdict.id, *key[1:])
        return verdicts

    def _key(self, entry: Entry) -> EntryKey:
        return len(self._strategy), self.index_of(entry.data), entry.sign


class RepeatDriver(StudyDriver):
    """Runs ungated with no model, for as long as the strategy proposes what it did in an earlier run."""

    def __init__(self, strategy: Any, gate: Gate, earlier: Run) -> None:
        super().__init__(strategy, gate, model_trades=False)
        self.repeating = False
        self._script: dict[EntryKey, deque[Verdict]] = defaultdict(deque)
        for key, verdict in earlier.verdicts:
            self._script[key].append(verdict._replace(weight=1.0) if verdict.ready else verdict)

    @contextmanager
    def running(self) -> Iterator[None]:
        self.repeating = True
        yield
        self.repeating = False
        if any(self._script.values()):
            raise Diverged

    @property
    def may_be_hedged(self) -> bool:
        return False

    def catch_up(self) -> None:
        pass

    def judge(self, entries: Sequence[Entry]) -> list[Verdict]:
        try:
            return [self._script[self._key(entry)].popleft() for entry in entries]
        except IndexError:
            raise Diverged from None

    def close_trade(self, trade: int, outcome: float) -> None:
        pass

    def drop_trade(self, trade: int) -> None:
        pass

    def look(self, data: Any, sign: int | None) -> Decision:
        raise Diverged


class StudyAnalyzer(GateAnalyzer):
    """With ``earlier``, its decisions and figures are that run's."""

    params: Any = (("record", False), ("earlier", None), ("known", None))
    logs = False

    def make_driver(self) -> Driver:
        self._places: dict[Trade, int] = {}
        if self.p.earlier is not None:
            return RepeatDriver(self.strategy, self.gate, self.p.earlier)
        policy, trainer = RecordingPolicy if self.p.record else Policy, partial(SharingTrainer, self.p.known)
        return StudyDriver(self.strategy, self.gate, self.model_trades, policy=policy, trainer=trainer)

    def row_of(self, trade: Trade) -> int:
        """The place of one of `open_trades` in the table of trades."""
        if trade not in self._places:
            assert self._router is not None
            known = len(self._places)
            self._places.update((each, row) for row, each in enumerate(self._router.trades[known:], known))
        return self._places[trade]

    def summary(self) -> dict[str, dict[str, Any]]:
        return super().summary() if self.p.earlier is None else self._earlier().summary

    def decisions(self) -> pd.DataFrame:
        return super().decisions() if self.p.earlier is None else self._earlier().decisions

    def _earlier(self) -> Run:
        if isinstance(self.driver, RepeatDriver) and self.driver.repeating:
            raise Diverged  # The earlier run's figures would show the strategy its future.
        return self.p.earlier
