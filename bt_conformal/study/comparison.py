"""A gated backtest beside the same one ungated."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from bt_conformal.engine.gate import Gate
from bt_conformal.errors import DataWarning, LookAheadWarning
from bt_conformal.study import attribution, breakdowns, placebo, verdict
from bt_conformal.study.backtest import run_once, run_ungated
from bt_conformal.study.builds import Build, gate_for, new_cerebro
from bt_conformal.study.diagnosis import Diagnosis, diagnose
from bt_conformal.study.forecasts import KnownForecasts
from bt_conformal.study.notes import notes
from bt_conformal.study.performance import bar_returns
from bt_conformal.study.placebo import PlaceboTest
from bt_conformal.study.replay import Replayer
from bt_conformal.study.result import Result, plain
from bt_conformal.study.runs import Details, Run
from bt_conformal.study.table import comparison_table
from bt_conformal.study.verdict import Answer
from bt_conformal.study.what_if import what_if, what_if_note


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of :func:`compare`. Its tables are worked out when first asked for, with no backtest.

    Attributes
    ----------
    gate
        The gate as it ran.
    gated, ungated
        Each run's ``trades``, ``decisions``, ``summary`` and ``equity``.
    notes
        What to know before trusting the figures.
    """

    gate: Gate
    gated: Run
    ungated: Run
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """The result in one sentence, after any `suspicion`."""
        return (
            f"{self.suspicion} {verdict.verdict(self.finding, self.gated, self.placebo, self.table)}".lstrip()
        )

    @cached_property
    def finding(self) -> str:
        """The verdict's kind. It is ``"better"`` only if the gate chose well and the account gained."""
        return verdict.finding(self.gated, self.placebo, self.table)

    @property
    def choice(self) -> Answer:
        """Did the gate choose well?"""
        return verdict.chose_well(self.placebo)

    @property
    def account(self) -> Answer:
        """Did the account gain?"""
        return verdict.account_gained(self.table)

    @property
    def suspicion(self) -> str:
        """Why the forecasts are too good to be true, if they are."""
        return self.gated.summary["hit_rate"]["suspicion"]

    @cached_property
    def placebo(self) -> PlaceboTest:
        return placebo.placebo_test(self.gated.marked)

    @property
    def p_value(self) -> float:
        """The chance that a gate that knows nothing would choose trades as well; 1 if it made no choice."""
        return self.placebo.p_value

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each figure: ``gated``, ``ungated``, ``difference``, and its 95% ``low`` and ``high``."""
        return comparison_table(self.gated, self.ungated)

    @property
    def trades(self) -> pd.DataFrame:
        """The strategy's trades in the gated run. Where the model trades, its action on each ready bar."""
        return self.gated.judged if self.gated.model_trades else self.gated.trades

    @cached_property
    def profit_split(self) -> pd.Series:
        """Gated less ungated profit, split into trading less, side, feed, choosing and sizing."""
        ours, theirs = (run.bars["equity"].iloc[-1] for run in (self.gated, self.ungated))
        return attribution.profit_split(self.gated.judged, ours - theirs)

    @cached_property
    def what_if(self) -> pd.DataFrame:
        """What other rules would have done to the same trades, and the ``gate`` that does each."""
        return what_if(self.gate, self._replayer)

    @property
    def what_if_note(self) -> str:
        """Why the rows of `what_if` are estimates; empty if they equal real runs."""
        return what_if_note(self._replayer)

    @cached_property
    def placebo_band(self) -> pd.DataFrame:
        """The profit of each ``share`` of the trades after warm-up, when they are taken at random."""
        return placebo.placebo_band(self.gated.judged)

    @property
    def taken(self) -> tuple[float, float]:
        """This gate's own ``share`` and ``judged_profit``, as `what_if` has them."""
        judged = self.gated.judged
        return float(judged["weight"].mean()), float((judged["weight"] * judged["profit"]).sum())

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        """Why few entries passed, or ``None`` if many did."""
        return diagnose(self._replayer)

    @property
    def equity(self) -> pd.DataFrame:
        """Both accounts' values, from the first bar on which the gate was ready."""
        return pd.DataFrame({"gated": self.gated.equity, "ungated": self.ungated.equity}).ffill()

    @property
    def returns(self) -> pd.DataFrame:
        """Both accounts' dated returns, a bar at a time. Each column suits quantstats."""
        return pd.DataFrame({name: bar_returns(equity) for name, equity in self.equity.items()})

    @property
    def prices(self) -> pd.DataFrame:
        """Each feed's closes."""
        return self._details.closes

    @cached_property
    def buy_and_hold(self) -> pd.Series:
        """Beside `equity`, the value of equal money held in each feed that was traded, with no costs."""
        traded = self.prices.columns.intersection(self.trades["feed"].unique())
        return breakdowns.buy_and_hold(self.prices[traded] if len(traded) else self.prices, self.gated.equity)

    @cached_property
    def yearly(self) -> pd.DataFrame:
        """Returns and trades by calendar year."""
        return breakdowns.yearly(self.equity.assign(buy_and_hold=self.buy_and_hold), self.gated.judged)

    @cached_property
    def by_symbol(self) -> pd.DataFrame:
        """Trades, win rates and profits by feed."""
        return breakdowns.by_symbol(self.gated, self.ungated, self.prices)

    @cached_property
    def by_confidence(self) -> pd.DataFrame:
        """The win rate of all the trades, taken or not, from the gate's least to its most confident."""
        return breakdowns.by_confidence(self.gated.judged)

    @property
    def importance(self) -> pd.DataFrame:
        """How much the out-of-sample squared error grows, as a share, when each feature is shuffled."""
        return self._details.importance

    @property
    def alarms(self) -> list[dict[str, Any]]:
        """The alarms raised and cleared in the gated run."""
        return self.gated.summary["coverage"]["alarms"]

    def to_dict(self) -> dict[str, Any]:
        """The result as values that strict JSON can hold. A missing number is ``None``."""
        times, diagnosis = self.gated.equity.index, self.diagnosis
        tables = ("table", "what_if", "yearly", "by_symbol", "importance")
        return plain(
            {
                **{
                    name: getattr(self, name)
                    for name in ("verdict", "finding", "p_value", "choice", "account")
                },
                "strategy": self.gated.strategy,
                "feeds": self.gated.feeds,
                "start": times.min(),
                "end": times.max(),
                **{name: getattr(self, name).to_dict("index") for name in tables},
                "what_if_note": self.what_if_note,
                "profit_split": self.profit_split.to_dict(),
                "by_confidence": self.by_confidence.to_dict("records"),
                "diagnosis": diagnosis and vars(diagnosis),
                "notes": self.notes,
                "alarms": self.alarms,
                "settings": self.gate.settings(),
            }
        )

    @property
    def _details(self) -> Details:
        assert self.gated.details is not None
        return self.gated.details

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self.gated, self.ungated)


def compare(build: Build, gate: Gate | None = None) -> Comparison:
    """Run a backtest with and without a gate. Did the gate choose well, and did the account gain?

    Both runs pay the same costs, and trade alike until the gate is ready. The gate enforces whatever its
    ``mode``, and writes no journal.

    Parameters
    ----------
    build
        Returns a new Cerebro with feeds, a broker and one strategy; with none, ``ConformalStrategy`` trades.
        It is called twice, or three times for a strategy whose entries depend on its equity.
    gate
        It replaces any gate that ``build`` sets up. By default that one, or else ``Gate()``.
    """
    with warnings.catch_warnings(record=True) as caught:
        cerebro = new_cerebro(build)
        gate = gate_for(cerebro, gate)
        known: KnownForecasts = {}
        gated = run_once(cerebro, gate, known, record=True, importance=True)
        del cerebro
        ungated = run_ungated(partial(new_cerebro, build), gate, gated, known)
        if not gated.bars.index.equals(ungated.bars.index):
            warnings.warn("The two runs saw different bars. build() should give the same.", DataWarning, 1)
    if gated.model_trades and len(ungated.trades):
        # Actions overlap for the horizon, and share one position.
        value = ungated.trades["value"].iloc[0] / gate.horizon
        gated, ungated = (replace(run, action_value=value) for run in (gated, ungated))
    distinct = {str(each.message): each for each in caught}
    for each in distinct.values():
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    suspected = distinct.pop(gated.summary["hit_rate"]["suspicion"], None)  # The verdict opens with it.
    warned = [text for text, each in distinct.items() if each.category in (LookAheadWarning, DataWarning)]
    if suspected:
        warned.append("Trust none of these figures until look-ahead and untradable prices are ruled out.")
    return Comparison(gate, gated, ungated, tuple(dict.fromkeys((*warned, *notes(gate, gated, ungated)))))
