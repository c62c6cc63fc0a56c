"""A sweep's job for one worker: the settings that share a symbol, a strategy and its forecasts.

One of them runs, and the rest are replayed from it. Any that might be picked then runs too.
"""

import traceback
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bt_conformal.engine.gate import Gate
from bt_conformal.errors import ConformalError
from bt_conformal.rules.combined import combine
from bt_conformal.study.backtest import run_once, run_ungated
from bt_conformal.study.builds import Build, new_cerebro
from bt_conformal.study.forecasts import KnownForecasts
from bt_conformal.study.periods import Split
from bt_conformal.study.replay import CLOSE_ENOUGH, Replayer, gap, real_trading
from bt_conformal.study.runs import Run
from bt_conformal.study.trials import Trial, measure

_AT_ONCE = 100  # Replays whose equity curves are held together.


class Job(NamedTuple):
    """``gates`` are by their place in the grid."""

    symbol: str
    build: Build
    params: dict[str, Any]
    gates: dict[int, Gate]
    split: Split


@dataclass
class Batch:
    """What a worker sends back, by place in the grid. An ungated trial has the place of a gated one."""

    symbol: str
    trials: dict[int, Trial] = field(default_factory=dict)
    ungated: dict[int, Trial] = field(default_factory=dict)
    failures: dict[int, tuple[str, str]] = field(default_factory=dict)  # A message and its traceback.
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)
    edges: list[pd.Timestamp] = field(default_factory=list)  # When each fold begins, and the last one ends.

    def absorb(self, other: "Batch") -> None:
        self.trials |= other.trials
        self.ungated |= other.ungated
        self.failures |= other.failures
        self.warnings += other.warnings
        self.edges = self.edges or other.edges


def run_job(job: Job) -> Batch:
    with warnings.catch_warnings(record=True) as caught:
        batch = _Worker(job).work()
    batch.warnings = [(str(each.message), each.category) for each in caught]
    kept = leaders(batch.trials)
    for place in batch.trials.keys() - set(kept):
        batch.trials[place] = batch.trials[place]._replace(trades=None, weights=None)
    return batch


def leaders(trials: dict[int, Trial]) -> list[int]:
    """For each fold, the place with the highest score; of equals, the first."""
    places = sorted(trials)
    best = np.argmax([trials[place].scores for place in places], axis=0) if places else []
    return [places[row] for row in best]


def failure(error: BaseException) -> tuple[str, str]:
    """As text, since an exception may not survive the trip from a worker."""
    message = str(error) if isinstance(error, ConformalError) else f"{type(error).__name__}: {error}"
    return message, "".join(traceback.format_exception(error))


class _Worker:
    def __init__(self, job: Job) -> None:
        self._job, self._batch = job, Batch(job.symbol)
        self._new_cerebro = partial(new_cerebro, job.build, job.params)
        self._known_forecasts: KnownForecasts = {}
        self._baselines: dict[float, tuple[Run, Trial]] = {}  # By the weight of a trade in warm-up.

    def work(self) -> Batch:
        waiting = list(self._job.gates)
        recorded = None
        while waiting and recorded is None:
            first = waiting.pop(0)
            recorded = self._try(first, record=len(waiting) > 1)
        if recorded is not None and len(waiting) > 1 and self._replay(first, recorded, waiting):
            return self._batch
        for place in waiting:
            trial = self._batch.trials.get(place)
            if place not in self._batch.failures and (trial is None or trial.figures["replayed"]):
                self._try(place)
        return self._batch

    def _try(self, place: int, record: bool = False) -> Run | None:
        """Run a setting for real. If it fails, it fails alone."""
        batch = self._batch
        batch.trials.pop(place, None)
        try:
            run = run_once(self._new_cerebro(), self._job.gates[place], self._known_forecasts, record=record)
            cuts = self._job.split.cuts(run)
            batch.trials[place] = measure(run, [real_trading(run)], cuts, [self._baseline(place, run)[1]])[0]
        except (Exception, SystemExit) as error:
            batch.failures[place] = failure(error)
            return None
        batch.edges = [*cuts, run.bars.index[-1]]
        return run

    def _replay(self, first: int, run: Run, places: list[int]) -> bool:
        """Whether replays gave every setting's trial, and the real runs of the leaders bore them out."""
        if run.reads_decisions:
            return False
        job, batch, cuts = self._job, self._batch, self._job.split.cuts(run)
        replayer = Replayer(run, self._baseline(first, run)[0])
        if replayer.error > CLOSE_ENOUGH:
            return False
        for start in range(0, len(places), _AT_ONCE):
            some = places[start : start + _AT_ONCE]
            try:
                tradings = [replayer.trading(job.gates[place]) for place in some]
                baselines = [self._baseline(place, run)[1] for place in some]
            except Exception:
                return False  # A user's rule raised. Real runs tell which.
            batch.trials |= zip(some, measure(run, tradings, cuts, baselines), strict=True)
        while unconfirmed := self._unconfirmed():
            real, replayed = self._try(unconfirmed[0]), replayer.trading(job.gates[unconfirmed[0]])
            if real is None or gap(replayed.equity, real.bars["equity"].to_numpy()) > CLOSE_ENOUGH:
                return False
        return True

    def _unconfirmed(self) -> list[int]:
        """The replayed leaders that beat both staying out and staying ungated."""
        trials = self._batch.trials
        floor = np.max([trial.scores for trial in self._batch.ungated.values()], axis=0, initial=0)
        return [
            place
            for fold, place in enumerate(leaders(trials))
            if trials[place].figures["replayed"] and trials[place].scores[fold] > floor[fold]
        ]

    def _baseline(self, place: int, gated: Run) -> tuple[Run, Trial]:
        gate = self._job.gates[place]
        early_weight = combine(gate.rule).fallback
        known = self._baselines.get(early_weight)
        # A strategy that sizes orders by the interval has its own ungated run for each setting.
        if known is None or (known[0].reads_decisions and place not in self._batch.ungated):
            run = run_ungated(self._new_cerebro, gate, gated, self._known_forecasts)
            cuts = self._job.split.cuts(gated)
            known = self._baselines[early_weight] = run, measure(run, [real_trading(run)], cuts, [None])[0]
            self._batch.ungated[place] = known[1]
        return known
