"""The view, the router and the account of one run, joined to its broker."""

from collections.abc import Callable
from typing import Any

from bt_conformal.plugin.internals import brokers
from bt_conformal.plugin.internals.feeds import is_real
from bt_conformal.plugin.internals.hooks import Hooks
from bt_conformal.plugin.orders.followed import FollowedAccount
from bt_conformal.plugin.orders.holdings import Holdings
from bt_conformal.plugin.orders.live_holdings import LiveHoldings
from bt_conformal.plugin.orders.router import Router
from bt_conformal.plugin.orders.simulated import SimulatedAccount
from bt_conformal.plugin.orders.view import View


class OrderDesk:
    """Takes every order, also those sent straight to ``cerebro.broker``, until it is closed."""

    def __init__(self, broker: Any) -> None:
        self._hooks = hooks = Hooks(broker)
        self.router = router = Router(broker)
        self.account: SimulatedAccount | FollowedAccount
        self.live: LiveHoldings | None = None
        if brokers.is_simulated(broker):
            self.account = SimulatedAccount(broker, router, hooks)
        else:
            self.account = FollowedAccount(broker, router)
            if is_real(broker):
                self.live = LiveHoldings(broker, router, self.account)
            else:
                brokers.skip_history(hooks)
        router.account = self.account
        self.holdings = self.live or Holdings(broker, router)
        self.view = View(broker, router, self.holdings.getposition)
        for name in ("buy", "sell", "submit", "cancel"):
            hooks.wrap(name, self._through_view(getattr(self.view, name)))

    def close(self) -> None:
        self._hooks.undo()
        self.view.close()
        self.router.judges.clear()  # A strategy that kept a method of the view must still pickle.

    def _through_view(self, routed: Callable[..., Any]) -> Callable[..., Any]:
        def call(direct: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return (direct if self.account.busy else routed)(*args, **kwargs)

        return call
