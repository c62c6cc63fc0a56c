"""The broker as a strategy's own code sees it."""

from functools import partial
from typing import Any

from bt_conformal.plugin.internals.feeds import is_real
from bt_conformal.plugin.orders.router import Router

_FROM_VIEW = ("buy", "sell", "submit", "positions", "orders", "pending", "submitted", "orderstatus")


class View:
    """Orders and positions are real and paper together. Everything else is the account's own."""

    def __init__(self, broker: Any, router: Router, getposition: Any) -> None:
        own = {name: getattr(router.view, name) for name in _FROM_VIEW}
        own.update(cancel=router.cancel, getposition=getposition, getcommissioninfo=broker.getcommissioninfo)
        own.update(getcash=router.cash.free, get_cash=router.cash.free)
        if not is_real(broker):
            value = partial(_value, broker, router.view)
            own.update(getvalue=value, get_value=value, get_orders_open=router.view.get_orders_open)
        vars(self).update(own, account=broker)

    def close(self) -> None:
        """After the run, a reference that the strategy kept leads to the account."""
        account = self.account
        vars(self).clear()
        vars(self)["account"] = account

    @property
    def cash(self) -> float:
        return self.getcash()

    # These run on every bar, where a failed look-up first would be slow.
    @property
    def fundvalue(self) -> float:
        return self.account.fundvalue

    @property
    def fundshares(self) -> float:
        return self.account.fundshares

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.account)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.account, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.account, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _the_account, (self.account,)


def _value(account: Any, view: Any, datas: Any = None, *args: Any, **kwargs: Any) -> float:
    """A backtest broker answers for one feed with its position's value, which targets are sized by."""
    return (view if datas is not None and len(datas) == 1 else account).getvalue(datas, *args, **kwargs)


def _the_account(account: Any) -> Any:
    return account
