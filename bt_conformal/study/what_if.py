"""What other rules would have done to the same trades."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bt_conformal.engine.gate import Gate
from bt_conformal.errors import SettingError
from bt_conformal.rules.expectancy import Expectancy
from bt_conformal.rules.protocol import LowerBound
from bt_conformal.rules.risk_cap import RiskCap
from bt_conformal.rules.skip_worst import SkipWorst
from bt_conformal.study.numbers import percent
from bt_conformal.study.performance import max_drawdown
from bt_conformal.study.placebo import adjusted_p_values, placebo_tests
from bt_conformal.study.replay import EXACT, Replayer

COLUMNS = ("trades", "share", "profit", "judged_profit", "drawdown", "p_value", "gate")
_TAKE_ALL: dict[str, Any] = {"rule": [], "halt_on_alarm": False}
# Fixed beforehand, so that no row is fitted to the trades that judge it.
_ALTERNATIVES: dict[str, dict[str, Any]] = {
    **{f"Skip the worst {share:.0%}": {"rule": SkipWorst(share)} for share in (0.1, 0.2, 0.5)},
    "Long only": {"sides": "long", **_TAKE_ALL},
    "Short only": {"sides": "short", **_TAKE_ALL},
    "Expectancy": {"rule": Expectancy()},
    "Risk cap of 1%": {"rule": RiskCap(0.01)},
    **{
        f"Lower bound, alpha {alpha}": {"rule": LowerBound(), "alpha": alpha}
        for alpha in (0.2, 0.4, 0.6, 0.8)
    },
}


def what_if(gate: Gate, replayer: Replayer) -> pd.DataFrame:
    """A row for each alternative to the gate; none if the run has no trade after warm-up."""
    run = replayer.run
    gates = dict(_alternatives(gate, run.model_trades)) if len(run.judged) else {}
    results = [replayer.trading(each) for each in gates.values()]
    rows = []
    if results:
        tests = placebo_tests(run.marked, np.array([result.weights for result in results]))
        profits = np.nan_to_num(run.judged["profit"].to_numpy())
        rows = [
            (
                result.trades,
                np.mean(result.weights),
                result.equity[-1] - result.equity[0],
                result.weights @ profits,
                max_drawdown(result.equity),
                p_value,
                each,
            )
            for each, result, p_value in zip(gates.values(), results, adjusted_p_values(tests), strict=True)
        ]
    return pd.DataFrame(rows, pd.Index(list(gates), name="rule"), list(COLUMNS))


def what_if_note(replayer: Replayer) -> str:
    """Why the rows are estimates, or nothing if they are exact."""
    if replayer.run.judged.empty:
        return ""
    if replayer.run.reads_decisions:
        return "The strategy or its sizer reads the gate, so under another it may trade otherwise than here."
    if replayer.error < EXACT and not replayer.compounds:
        return ""
    sizes = "in proportion to equity" if replayer.compounds else "as they were recorded"
    return (
        f"The rows are estimates, with sizes {sizes}. Rebuilt in the same way, the two real runs are off by "
        f"at most {percent(round(replayer.error, 6))} of equity."
    )


def _alternatives(gate: Gate, model_trades: bool) -> Iterator[tuple[str, Gate]]:
    for name, changes in _ALTERNATIVES.items():
        if model_trades and "sides" in changes:
            continue  # The model would choose other actions, which were not recorded.
        with suppress(SettingError):  # Such as a window too short for that alpha.
            yield name, gate.replace(**changes)
