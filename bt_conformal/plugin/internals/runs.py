"""The points of a Cerebro's run at which a gate joins it. backtrader offers no public hook for them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import backtrader as bt

from bt_conformal.plugin.internals.hooks import Hooks

_LOOPS = ("_runonce", "_runnext", "_runonce_old", "_runnext_old")


def around_loop(hooks: Hooks, wrapper: Callable[[Callable[[Any], None], Any], None]) -> None:
    """Wrap whichever loop over the bars this run uses."""
    for name in _LOOPS:
        hooks.wrap(name, wrapper)


def replace_broker_turn(hooks: Hooks, turn: Callable[[], None]) -> None:
    hooks.replace("_brokernotify", turn)


def around_stop(hooks: Hooks, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Wrap a strategy's own ``stop`` and its analyzers'."""
    hooks.wrap("_stop", wrapper)


def keep_picklable(cerebro: Any) -> None:
    """Python 3.14 cannot pickle the itertools objects that a Cerebro holds."""
    cerebro.__getstate__ = partial(_state_without_itertools, cerebro)


def _state_without_itertools(cerebro: Any) -> dict[str, Any]:
    cerebro.strats = [list(runs) for runs in cerebro.strats]
    state: dict[str, Any] = cerebro.__class__.__getstate__(cerebro)
    state.pop("stcount", None)  # Each run makes its own.
    state["_dataid"] = iter(range(len(cerebro.datas) + 1, sys.maxsize))
    return state


def joined(factory: Any, join: Callable[[Any], None]) -> Callable[..., Any]:
    """A maker of strategies that calls ``join`` before ``__init__``, which may keep the broker or use it."""
    return partial(_make, factory, join)


def _make(factory: Any, join: Callable[[Any], None], /, *args: Any, **kwargs: Any) -> Any:
    if type(factory).__call__ is not bt.metabase.MetaBase.__call__:  # A function that returns a strategy.
        strategy = factory(*args, **kwargs)
        join(strategy)
        return strategy
    factory, args, kwargs = factory.doprenew(*args, **kwargs)
    strategy, args, kwargs = factory.donew(*args, **kwargs)
    strategy, args, kwargs = factory.dopreinit(strategy, *args, **kwargs)
    join(strategy)
    strategy, args, kwargs = factory.doinit(strategy, *args, **kwargs)
    return factory.dopostinit(strategy, *args, **kwargs)[0]


def optimises(cerebro: Any) -> bool:
    return cerebro._dooptimize
