"""The reference experiment on the shifted bandit, run through Cerebro."""

import backtrader as bt
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from bt_conformal.engine.gate import Gate
from bt_conformal.engine.metrics import covered, hits
from bt_conformal.plugin.bandit import ShiftedBandit
from bt_conformal.plugin.gate_analyzer import decisions
from bt_conformal.plugin.strategy import ConformalStrategy
from bt_conformal.prices.bandit import FEATURES

DEFAULT_GATE = Gate(Ridge(alpha=1), features=FEATURES, sides=("long",))
REFERENCE_GATE = DEFAULT_GATE.replace(train=4000, calibration=2000, refit=None, method="frozen", scale=None)
BAND_EDGES = (0, 0.5, 1, 1.5, 2, np.inf)
_TEST_BARS = 6000
# An outcome is known two bars after its decision, so each window fills a bar late.
_FIRST_TEST_BAR = 6002


def reference_bandit(seed: int, shift: float = 0.0) -> ShiftedBandit:
    """A bandit with 6,000 test outcomes, all of them shifted."""
    return ShiftedBandit(_FIRST_TEST_BAR + _TEST_BARS + 2, shift, _FIRST_TEST_BAR, seed)


def bandit_cerebro(bandit: ShiftedBandit) -> bt.Cerebro:
    cerebro = bt.Cerebro(stdstats=False)
    cerebro.broker.setcash(1_000_000)
    for feed in bandit.feeds():
        cerebro.adddata(feed)
    return cerebro


def on_test_bars(bandit: ShiftedBandit, rows: pd.DataFrame) -> pd.DataFrame:
    """The decisions on the test bars, with whether each was ``covered`` and its ``band`` of abs(x0)."""
    x0 = bandit.frame()["x0"].iloc[_FIRST_TEST_BAR:]
    rows = rows[rows["time"].isin(x0.index) & rows["outcome"].notna()]
    return rows.assign(
        covered=covered(rows),
        band=pd.cut(x0[rows["time"]].abs().to_numpy(), BAND_EDGES),
    )


class SendsNothing(ConformalStrategy):
    """Makes the same decisions, with no log and no orders, which are most of a busy run's time."""

    def start(self) -> None:
        self.analyzers.gate.logs = False

    def next(self) -> None:
        pass


def run_on_test_bars(bandit: ShiftedBandit, gate: Gate, strategy: type = ConformalStrategy) -> pd.DataFrame:
    cerebro = bandit_cerebro(bandit)
    cerebro.addstrategy(strategy, gate=gate)
    return on_test_bars(bandit, decisions(cerebro.run()[0]))


def reference_figures(rows: pd.DataFrame) -> dict[str, float]:
    """Rates, and returns, over the rows of :func:`on_test_bars`."""
    passed = rows[rows["passed"]]
    return {
        "coverage": rows["covered"].mean(),
        "passed_coverage": passed["covered"].mean(),
        "width": (rows["upper"] - rows["lower"]).mean(),
        "ungated_hit_rate": hits(rows).mean(),
        "hit_rate": hits(passed).mean(),
        "participation": rows["passed"].mean(),
        "ungated_per_step": rows["outcome"].mean(),
        "per_step": passed["outcome"].sum() / len(rows),
    }
