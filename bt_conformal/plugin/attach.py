"""Gating the strategies of a Cerebro, unedited."""

from collections.abc import Iterable, Mapping
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any

import backtrader as bt

from bt_conformal.engine.gate import Gate
from bt_conformal.errors import SettingError
from bt_conformal.plugin.analyzers import ANALYZERS
from bt_conformal.plugin.gate_analyzer import GateAnalyzer
from bt_conformal.plugin.internals.runs import keep_picklable
from bt_conformal.plugin.run import run_gated


def attach(
    cerebro: bt.Cerebro,
    gate: Gate | Iterable[Gate] | None = None,
    *,
    holdings: Mapping[str, float] | None = None,
) -> None:
    """Gate the entries of every strategy in ``cerebro``, added before or after this call.

    A refused trade is filled on paper, so the strategy runs as it would ungated, and the account takes only
    the trades that passed. Each strategy gains the analyzers ``coverage``, ``participation`` and
    ``hit_rate``.

    Parameters
    ----------
    gate
        A gate; by default ``Gate()``. Several gates are each run in turn, as by ``optstrategy``, and each
        result's gate is its ``analyzers.gate.gate``. A strategy's own ``gate`` parameter takes precedence.
    holdings
        By feed name, the positions that the strategy holds, where the broker does not report them.
    """
    if not isinstance(cerebro, bt.Cerebro):
        raise SettingError(f"attach takes a Cerebro first, then the gate; got a {type(cerebro).__name__}.")
    if any(issubclass(analyzer, GateAnalyzer) for analyzer, _, _ in cerebro.analyzers):
        raise SettingError("This Cerebro already has a gate. Attach once, or build a new Cerebro.")
    several = isinstance(gate, Iterable) and not hasattr(gate, "fit")
    gates: list[Any] = list(gate) if several else [Gate() if gate is None else gate]  # type: ignore[arg-type]
    if not gates or not all(isinstance(each, Gate) for each in gates):
        raise SettingError(f"gate must be a Gate, such as Gate(Ridge()), or a list of them; got {gate!r}.")
    if holdings is not None:
        sizes = holdings.values() if isinstance(holdings, Mapping) else [None]
        if not all(isinstance(size, Real) and isfinite(size) for size in sizes):
            raise SettingError(f"holdings gives feeds' positions, such as {{'BTC': 0.5}}; got {holdings!r}.")
        cerebro.declared_holdings = {name: float(size) for name, size in holdings.items()}
    if several:
        cerebro.optstrategy(_GateChoice, gate=gates)
    _add_gate(cerebro, GateAnalyzer, gate=None if several else gates[0])


def _add_gate(cerebro: bt.Cerebro, gate_analyzer: type[GateAnalyzer], **params: Any) -> None:
    cerebro.addanalyzer(gate_analyzer, _name="gate", **params)
    keep_picklable(cerebro)
    cerebro.runstrategies = partial(run_gated, cerebro)
    named = {settings.get("_name") for _, _, settings in cerebro.analyzers}  # As addanalyzer was given it.
    for analyzer in ANALYZERS:
        if analyzer.heading not in named:
            cerebro.addanalyzer(analyzer, _name=analyzer.heading)


def impose(
    cerebro: bt.Cerebro, gate: Gate, gate_analyzer: type[GateAnalyzer] = GateAnalyzer, **params: Any
) -> None:
    """Attach a gate in place of any other: one already attached, or a strategy's own."""
    cerebro.analyzers = [each for each in cerebro.analyzers if not issubclass(each[0], GateAnalyzer)]
    cerebro.gate_is_imposed = True
    _add_gate(cerebro, gate_analyzer, gate=gate, **params)


class _GateChoice(bt.Strategy):
    """Multiplies the optimisation grid by the gates, and is never run itself."""

    params = (("gate", None),)

    def __init__(self) -> None:
        self.cerebro.chosen_gate = self.p.gate
        raise bt.errors.StrategySkipError


def warm(cerebro: bt.Cerebro) -> None:
    """Run a gated Cerebro over history as backfill, so that its journal is ready on the first live bar.

    No decision passes, so no backtested trade counts towards a rule's ledger. Set the Cerebro up as the live
    one will be: the same gate, feed names, costs and kind of strategy.
    """
    cerebro.warming_gate = True
    try:
        cerebro.run()
    finally:
        cerebro.warming_gate = False
