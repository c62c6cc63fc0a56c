"""What a recorded backtest would have been under another alpha or rule, with no further backtest."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bt_conformal.engine.gate import Gate
from bt_conformal.engine.metrics import covered, scored
from bt_conformal.prices.clock import to_day_numbers
from bt_conformal.study.model_trades import ModelTrades
from bt_conformal.study.policy_replay import PolicyReplay
from bt_conformal.study.recalibration import Coverage
from bt_conformal.study.runs import Run
from bt_conformal.study.trade_gains import RebuiltAccount, TradeGains, equity_curve, gains_of

# These change no forecast, and no bar on which one is made.
REPLAYED_SETTINGS = ("alpha", "rule", "tails", "delta", "halt_on_alarm")
EXACT, CLOSE_ENOUGH = 1e-9, 0.005  # The widest gap between two equity curves, as a share.


class Trading(NamedTuple):
    """What a gate did, or would have done.

    Attributes
    ----------
    weights
        Of the run's judged trades.
    trades, equity
        How many trades the account took in all, and its value on every bar.
    """

    weights: np.ndarray
    trades: int
    equity: np.ndarray
    coverage: Coverage
    replayed: bool


def real_trading(run: Run) -> Trading:
    rows = run.decisions[scored(run.decisions)]
    coverage = Coverage(to_day_numbers(pd.DatetimeIndex(rows["time"])), covered(rows).to_numpy())
    weights, trades = run.judged["weight"].to_numpy(float), int((run.trades["weight"] > 0).sum())
    return Trading(weights, trades, run.bars["equity"].to_numpy(), coverage, replayed=False)


def gap(rebuilt: np.ndarray, real: np.ndarray) -> float:
    """The widest between two equity curves, as a share of the real one."""
    if len(rebuilt) != len(real):
        return np.inf
    return float(np.nan_to_num(np.abs(rebuilt - real) / np.maximum(real, real[0] / 100), nan=np.inf).max())


class Replayer:
    """Replays a recorded run. The ungated one shows how sizes follow equity, and how true a replay is."""

    def __init__(self, run: Run, ungated: Run) -> None:
        assert run.details is not None
        self.run, self._ungated, self._recording = run, ungated, run.details.recording
        self._policy = PolicyReplay(self._recording, run.gate, run.delay)

    @property
    def error(self) -> float:
        """The `gap` that is left when the two real runs are rebuilt from the record."""
        return self._errors[self.compounds]

    @property
    def compounds(self) -> bool:
        """Whether sizes are clearly better taken to follow equity than to be fixed."""
        return 2 * self._errors[1] < self._errors[0]

    def weights(self, gate: Gate) -> np.ndarray:
        """Those that this gate would give the judged trades."""
        return self._replay(gate)[0].weights[self._judged_rows]

    def trading(self, gate: Gate) -> Trading:
        taker, coverage = self._replay(gate)
        weights = taker.weights[self._judged_rows]
        if isinstance(taker, _Actions):
            gains, own = self._model_trades.gains(weights, self.compounds)
            trades, equity = len(own), equity_curve(gains, own, self.compounds)
        else:
            trades, equity = int(np.count_nonzero(taker.weights)), taker.account.curve()
        return Trading(weights, trades, equity, coverage or self._recorded.coverage, replayed=True)

    def _replay(self, gate: Gate) -> tuple["_Trades | _Actions", Coverage | None]:
        taker: _Trades | _Actions
        if self.run.model_trades:
            taker = _Actions(self._rows_of, self._model_trades.exposures(self.compounds))
        else:
            account = RebuiltAccount(self._gains, self.compounds)
            bar_of = None if self.compounds else self._bar_of
            taker = _Trades(self._rows_of, self._ungated_feeds, account, bar_of)
        return taker, self._policy.run(gate, taker)

    @cached_property
    def _ungated_feeds(self) -> np.ndarray:
        """The weights of the trades that no rule was asked about, and zero for the rest."""
        weights = self.run.trades["weight"].to_numpy(float, copy=True)
        weights[[row for rows in self._rows_of.values() for row in rows]] = 0
        return weights

    @cached_property
    def _errors(self) -> tuple[float, float]:
        """With fixed sizes, and with sizes that follow equity."""
        fixed = self._rebuilding_error(compounds=False)
        return fixed, np.inf if fixed < EXACT else self._rebuilding_error(compounds=True)

    def _rebuilding_error(self, compounds: bool) -> float:
        run = self.run
        if run.model_trades:
            choices = np.ones(len(run.judged)), self._recorded.weights
            curves = [equity_curve(*self._model_trades.gains(each, compounds), compounds) for each in choices]
        else:
            own = run.trades["weight"]
            curves = [
                equity_curve(self._gains, each, compounds) for each in (own.mask(run.trades["ready"], 1), own)
            ]
        reals = (each.bars["equity"].to_numpy() for each in (self._ungated, run))
        return max(map(gap, curves, reals))

    @cached_property
    def _recorded(self) -> Trading:
        return real_trading(self.run)

    @cached_property
    def _gains(self) -> TradeGains:
        return gains_of(self.run)

    @cached_property
    def _model_trades(self) -> ModelTrades:
        return ModelTrades(self.run, self._ungated)

    @cached_property
    def _judged_rows(self) -> np.ndarray:
        judged = self.run.judged
        return np.arange(len(judged)) if self.run.model_trades else judged.index.to_numpy()

    @cached_property
    def _rows_of(self) -> dict[int, list[int]]:
        """By signal: the rows of its trades, or of its action among the judged ones."""
        recording, rows = self._recording, defaultdict(list)
        if self.run.model_trades:
            signals = [signal for signal, candidate in recording.proposed.items() if candidate.ready]
            signals.sort(key=lambda signal: recording.proposed[signal].day)
            return {signal: [row] for row, signal in enumerate(signals)}
        for row, verdict in enumerate(self.run.trades["id"].tolist()):
            if verdict in recording.signal_of:
                rows[recording.signal_of[verdict]].append(row)
        return dict(rows)

    @cached_property
    def _bar_of(self) -> dict[int, int]:
        """By signal, the bar whose closing equity it was weighed against."""
        proposed, decided = self._recording.proposed, self._gains.decided
        days = to_day_numbers(self.run.bars.index)
        bars = days.searchsorted([candidate.day + 1e-8 for candidate in proposed.values()], "right") - 1
        unfilled = dict(zip(proposed, bars.tolist(), strict=True))
        return unfilled | {signal: decided[rows[0]] for signal, rows in self._rows_of.items()}


class _Trades:
    """Takes a strategy's trades. ``bar_of`` is given if an entry's value does not follow equity."""

    def __init__(
        self,
        rows_of: dict[int, list[int]],
        weights: np.ndarray,
        account: RebuiltAccount,
        bar_of: dict[int, int] | None,
    ) -> None:
        self._rows_of, self.weights, self.account, self._bar_of = rows_of, weights.copy(), account, bar_of
        for row in np.flatnonzero(weights).tolist():
            account.take(row, weights[row], follows_equity=False)

    def exposure(self, signal: int, value: float, recorded: float) -> float:
        if self._bar_of is None:
            return recorded
        equity = self.account.equity_at(self._bar_of[signal])
        return value / equity if value > 0 and equity > 0 else 1.0

    def take(self, signal: int, weight: float) -> None:
        for row in self._rows_of.get(signal, ()) if weight else ():
            self.weights[row] = weight
            self.account.take(row, weight)


class _Actions:
    """Notes the weights of the model's actions, which become trades afterwards."""

    def __init__(self, rows_of: dict[int, list[int]], exposures: np.ndarray) -> None:
        self._rows_of, self._exposures, self.weights = rows_of, exposures.tolist(), np.zeros(len(exposures))

    def exposure(self, signal: int, value: float, recorded: float) -> float:
        return self._exposures[self._rows_of[signal][0] if signal in self._rows_of else 0]

    def take(self, signal: int, weight: float) -> None:
        for row in self._rows_of.get(signal, ()):
            self.weights[row] = weight
