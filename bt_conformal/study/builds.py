"""The Cerebro and the gate that a study is given."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import backtrader as bt

from bt_conformal.engine.gate import Gate, check_gate
from bt_conformal.errors import SettingError
from bt_conformal.plugin.gate_analyzer import GateAnalyzer, own_gate
from bt_conformal.plugin.internals.feeds import is_live, is_real
from bt_conformal.plugin.internals.runs import optimises
from bt_conformal.plugin.internals.strategies import parameters_of
from bt_conformal.plugin.strategy import ConformalStrategy

Build = Callable[[], bt.Cerebro]


def check_build(build: Build) -> None:
    if isinstance(build, bt.Cerebro) or not callable(build):
        raise SettingError(
            f"build must be a function that returns a new Cerebro on each call; got a {type(build).__name__}."
        )


def new_cerebro(build: Build, params: Mapping[str, Any] | None = None) -> bt.Cerebro:
    """Call ``build``, and refuse a Cerebro that cannot be compared. ``params`` go to its strategy."""
    check_build(build)
    cerebro = build()
    if not isinstance(cerebro, bt.Cerebro):
        raise SettingError(f"build() must return a Cerebro; got a {type(cerebro).__name__}.")
    faults = {
        "has already been run. Make a new one on each call, and do not run it": hasattr(cerebro, "runstrats"),
        "has no feed. Add one with adddata": not cerebro.datas,
        "uses optstrategy or several gates. Use addstrategy, and sweep for settings": optimises(cerebro),
        "has several strategies, whose results one broker would mix. Compare one at a time": (
            len(cerebro.strats) + bool(cerebro.signals) > 1
        ),
        "has a live feed or broker, on which both runs would trade. Use history and the default broker": (
            any(map(is_live, cerebro.datas)) or is_real(cerebro.broker)
        ),
    }
    for fault, found in faults.items():
        if found:
            raise SettingError(f"build() returned a Cerebro that {fault}.")
    if not cerebro.strats and not cerebro.signals:
        cerebro.addstrategy(ConformalStrategy)
    if params:
        _set_params(cerebro, params)
    return cerebro


def _set_params(cerebro: bt.Cerebro, params: Mapping[str, Any]) -> None:
    if not cerebro.strats:
        raise SettingError(
            "params needs a strategy added with addstrategy, but this Cerebro has only signals."
        )
    [[(strategy, args, given)]] = cerebro.strats
    # backtrader drops a misspelled parameter in silence, which would make all its values look alike.
    known = [*parameters_of(strategy), *list(inspect.signature(strategy.__init__).parameters)[1:], *given]
    for name in params.keys() - set(known):
        listed = ", ".join(each for each in dict.fromkeys(known) if each not in ("args", "kwargs")) or "none"
        raise SettingError(f"{strategy.__name__} has no parameter {name!r}; it has {listed}.")
    cerebro.strats = [[(strategy, args, {**given, **params})]]


def gate_for(cerebro: bt.Cerebro, gate: Gate | None) -> Gate:
    """The gate to study: the one given, or else the Cerebro's own. It enforces, and keeps no journal."""
    if gate is None:
        own = [own_gate(cls, **kwargs) for [(cls, _, kwargs)] in cerebro.strats]
        own += [kwargs.get("gate") for cls, _, kwargs in cerebro.analyzers if issubclass(cls, GateAnalyzer)]
        gate = next(filter(None, own), Gate())
    return as_studied(gate)


def as_studied(gate: Gate) -> Gate:
    check_gate(gate)
    return gate.replace(mode="enforce", journal=None)
