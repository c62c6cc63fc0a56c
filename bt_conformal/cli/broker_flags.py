"""The flags for the strategy and the broker, and the Cerebro that they describe."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

import bt_conformal as btc
from bt_conformal.cli.gate_flags import GateOptions
from bt_conformal.cli.loading import load_strategy
from bt_conformal.cli.values import Repeated, literal, pairs
from bt_conformal.errors import SettingError, check_positive

if TYPE_CHECKING:
    import backtrader as bt
    import pandas as pd

    from bt_conformal.engine.gate import Gate


@Parameter(name="*", group="Strategy and broker")
@dataclass(frozen=True, kw_only=True)
class BrokerOptions:
    """Who trades, with how much, and at what cost.

    Parameters
    ----------
    strategy
        The strategy to gate, as file.py:Name or module:Name. Without one, the model trades.
    param
        A parameter of the strategy, as NAME=VALUE. Repeat it for more.
    cash
        Starting cash.
    commission
        Commission on each fill, as a fraction: 0.0005 is 5 basis points.
    slippage
        Slippage on each fill, as a fraction. It stays within the bar, unless a file has only closes.
    share
        The share of equity to trade, unless the strategy sizes its own orders; by default 0.5.
    cheat_on_close
        Fill market orders at the deciding bar's close, not at the next open.
    """

    strategy: str | None = None
    param: Repeated = ()
    cash: float = 100_000
    commission: float = 0.0
    slippage: float = 0.0
    share: float | None = None
    cheat_on_close: bool = False

    @property
    def strategy_file(self) -> str | None:
        return self.strategy and (self.strategy.rpartition(":")[0] or self.strategy)

    def check(self) -> None:
        """Refuse what cannot run, before any long work."""
        check_positive("--cash", self.cash, 100_000)
        if self.share is not None and not 0 < self.share <= 1:
            raise SettingError(f"--share is a fraction of equity, such as 0.5; got {self.share:g}.")
        for name in ("commission", "slippage"):
            if not 0 <= getattr(self, name) < 0.1:
                raise SettingError(
                    f"--{name} is a fraction below 0.1, such as 0.0005 for 5 basis points; "
                    f"got {getattr(self, name):g}."
                )
        self.chosen_strategy()

    def chosen_strategy(self) -> tuple[type, dict[str, Any]]:
        """The strategy's class and its parameters."""
        from bt_conformal.plugin.internals.strategies import parameters_of

        strategy: Any = btc.ConformalStrategy if self.strategy is None else load_strategy(self.strategy)
        params = {name: literal(text) for name, text in pairs("--param", self.param).items()}
        known = parameters_of(strategy)
        if unknown := params.keys() - set(known):
            raise SettingError(f"{strategy.__name__} has no parameter {min(unknown)!r}; it has {known}.")
        if issubclass(strategy, btc.ConformalStrategy) and self.share is not None:
            params.setdefault("share", self.share)
        return strategy, params

    def gate(self, flags: GateOptions | None) -> Gate:
        """The gate of the flags or, if none was given, the strategy's own."""
        from bt_conformal.plugin.gate_analyzer import own_gate

        strategy: Any = self.chosen_strategy()[0]
        if (own := own_gate(strategy)) is None:
            return (flags or GateOptions()).gate()
        if flags is None:
            return own
        warnings.warn(f"The gate flags replace the whole of {strategy.__name__}'s own gate.", stacklevel=1)
        return flags.gate()

    def cerebro(self, frames: Mapping[str, pd.DataFrame], feed: Any = None) -> bt.Cerebro:
        """A new Cerebro with the broker, the strategy, and a ``feed`` for each frame. It has no gate."""
        import backtrader as bt

        from bt_conformal.cli.sizing import with_default_size
        from bt_conformal.engine.decision import DEFAULT_SHARE

        self.check()
        cerebro = bt.Cerebro(stdstats=False)
        for name, frame in frames.items():
            cerebro.adddata((feed or btc.PriceFeed)(dataname=frame), name)
        cerebro.broker.setcash(self.cash)
        cerebro.broker.setcommission(commission=self.commission)
        cerebro.broker.set_coc(self.cheat_on_close)
        if self.slippage:
            cerebro.broker.set_slippage_perc(self.slippage)
        strategy, params = self.chosen_strategy()
        cerebro.addstrategy(with_default_size(strategy, self.share or DEFAULT_SHARE), **params)
        return cerebro
