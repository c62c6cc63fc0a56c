"""A strategy's two sets of books: the view for its own code, and the account for what measures it."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import backtrader as bt

from bt_conformal.plugin.internals.brokers import position_feed
from bt_conformal.plugin.internals.hooks import Hooks

_BOOKS = ("broker", "_orders", "_orderspending", "_trades", "_tradespending")
_books_of = itemgetter(*_BOOKS)
_NOTICES = ("_notify_order", "_notify_trade", "_notify_cashvalue", "_notify_fund")


def _ignore(*arguments: Any) -> None:
    pass


def parameters_of(strategy: Any) -> list[str]:
    """The names of a strategy class's parameters."""
    return list(strategy.params._getkeys())


def add_analyzer(strategy: Any, analyzer: type, name: str) -> None:
    strategy._addanalyzer(analyzer, _name=name)


def leave_idle(analyzer: Any) -> None:
    """Spare backtrader's calls on every bar to an analyzer that does nothing with them."""
    analyzer._next = _ignore
    analyzer.hears_nothing = True


def owner_of(observer: Any) -> Any:
    return observer._owner


class PreparedStrategy(bt.Strategy):
    """Has a say after Cerebro has added its analyzers, and before they start."""

    def _prepare_gate(self) -> None:
        raise NotImplementedError

    def _start(self) -> None:
        self._prepare_gate()
        super()._start()


class _AccountBooks:
    """Stands where a strategy would, so that backtrader's own code turns orders into trades and notices."""

    notify_order = notify_trade = notify_cashvalue = notify_fund = staticmethod(_ignore)
    _addnotification, _notify = bt.Strategy._addnotification, bt.Strategy._notify
    _slave_analyzers = ()

    def __init__(self, cerebro: Any) -> None:
        self.cerebro, self.broker = cerebro, cerebro.broker
        self._orders: list[Any] = []
        self._orderspending: list[Any] = []
        self._trades: dict[Any, Any] = defaultdict(bt.utils.AutoDictList)
        self._tradespending: list[Any] = []
        self._tradehistoryon = False
        self.analyzers: list[SimpleNamespace] = []


class TwoBooks:
    """Shows a strategy the view, except while its analyzers and observers run.

    Parameters
    ----------
    after_next
        Called when the strategy's own code has had its turn on a bar.
    after_stop
        Called when the strategy's own ``stop`` has returned.
    """

    def __init__(
        self, strategy: Any, view: Any, after_next: Callable[[], None], after_stop: Callable[[], None]
    ) -> None:
        self._strategy, self._view, self._attributes = strategy, view, vars(strategy)
        self._after_next, self._after_stop = after_next, after_stop
        self._account = _AccountBooks(strategy.cerebro)
        self._hidden: tuple[Any, ...] | None = None  # The view's books, while the account's are shown.
        self._settings = strategy.cerebro.p
        self._measured = self._stopped = False
        self._lacking = 0
        hooks = Hooks(strategy)
        self._hooks = [hooks]
        self._use(view, strategy.broker)
        hooks.wrap("_addanalyzer", self._as_account)
        hooks.wrap("_addobserver", self._as_account)
        hooks.wrap("_start", self._start)
        hooks.wrap("_stage2", self._stage2)
        hooks.wrap("_notify", self._notify)
        hooks.wrap("_getminperstatus", self._bars_lacking)
        hooks.wrap("_next_analyzers", self._next_analyzers)
        hooks.wrap("_next_observers", self._next_observers)

    def tell_view(self, order: Any, mark: Callable[[Any, Any], None]) -> None:
        """Notify the strategy of an order in the view. ``mark`` sees each trade that this changes."""
        strategy = self._strategy
        earlier = len(strategy._tradespending)
        strategy._addnotification(order)
        trades = strategy._tradespending[earlier:]
        if trades:
            for trade in (*trades, strategy._trades[position_feed(order.data)][order.tradeid][-1]):
                mark(trade, order)
        if self._settings.quicknotify:
            strategy._notify(qorders=[order], qtrades=trades)

    def tell_account(self, order: Any) -> None:
        """Notify analyzers and observers of an order in the account."""
        account = self._account
        account._tradehistoryon = self._strategy._tradehistoryon
        if self._settings.quicknotify:
            self._as_account(account._addnotification, order, True)
        else:
            account._addnotification(order)

    def hold(self, data: Any, view: Any, real: Any) -> None:
        """Open backtrader's trades on positions that no order made, so that an exit closes them."""
        for trades, held in ((self._strategy._trades, view), (self._account._trades, real)):
            trades = trades[data][0]
            if trades and trades[-1].isopen:
                trades.pop()
            if held.size:
                trades.append(bt.Trade(data=data))
                order = SimpleNamespace(p=SimpleNamespace(simulated=not len(data)))
                scheme = self._account.broker.getcommissioninfo(data)
                trades[-1].update(order, held.size, held.price, 0.0, 0.0, 0.0, scheme)

    def forget_past(self) -> None:
        """Keep no past order, and only each feed's last trade, in either set of books."""
        for _, orders, _, trades, _ in (
            self._hidden or _books_of(self._attributes),
            _books_of(vars(self._account)),
        ):
            orders.clear()
            for of_feed in trades.values():
                del of_feed[0][:-1]

    def close(self) -> None:
        """From now on the strategy shows the account, and holds nothing of ours."""
        while self._hooks:
            self._hooks.pop().undo()
        self._show_account()
        self._use(self._account.broker, self._view)
        self._strategy._alnames = {}  # Spent counters, which Python 3.14 cannot send to another process.

    def _use(self, broker: Any, in_place_of: Any) -> None:
        self._strategy.broker = broker
        if self._strategy._sizer.broker is in_place_of:
            self._strategy._sizer.broker = broker

    def _show_account(self) -> None:
        if self._hidden is None:
            self._hidden = _books_of(self._attributes)
            self._attributes.update(zip(_BOOKS, _books_of(vars(self._account)), strict=False))

    def _show_view(self) -> None:
        if self._hidden is not None:
            self._attributes.update(zip(_BOOKS, self._hidden, strict=False))
            self._hidden = None

    def _as_account(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._hidden is not None:
            return call(*args, **kwargs)
        self._show_account()
        try:
            return call(*args, **kwargs)
        finally:
            self._show_view()

    def _start(self, start: Callable[[], None]) -> None:
        self._show_account()
        start()

    def _stage2(self, switch_operators: Callable[[], None]) -> None:
        """backtrader calls this between the analyzers' ``start`` and the strategy's."""
        switch_operators()
        self.divide_notices()

    def divide_notices(self) -> None:
        """From now on the analyzers hear only of the account."""
        strategy = self._strategy
        for analyzer in (*strategy.analyzers, *strategy._slave_analyzers):
            hooks = Hooks(analyzer)
            self._hooks.append(hooks)
            hooks.wrap("_stop", self._stop_analyzer)
            if not getattr(analyzer, "hears_nothing", False):
                self._account.analyzers.append(
                    SimpleNamespace(**{name: getattr(analyzer, name) for name in _NOTICES})
                )
            for name in _NOTICES:
                hooks.replace(name, _ignore)
        self._measured = bool(self._account.analyzers or strategy.getobservers())
        self._show_view()

    def _notify(self, notify: Callable[..., None], /, **quick: Any) -> None:
        # Analyzers hear first, so that a strategy that reads one finds it up to date.
        if not quick and self._account.analyzers:
            self._as_account(self._account._notify)
        if quick or self._attributes["_orderspending"] or self._hears_every_bar:
            notify(**quick)

    @cached_property
    def _hears_every_bar(self) -> bool:
        """Otherwise a bar with no orders has nothing to tell the strategy."""
        strategy, plain = self._strategy, bt.Strategy
        return type(strategy)._notify not in (plain._notify, bt.SignalStrategy._notify) or any(
            getattr(getattr(strategy, name), "__func__", None) is not getattr(plain, name)
            for name in ("notify_cashvalue", "notify_fund")
        )

    def _bars_lacking(self, count: Callable[[], int]) -> int:
        """backtrader uses only the sign, which is settled below -1: a feed rewinds by one bar at most."""
        if self._lacking >= -1:
            self._lacking = count()
        return self._lacking

    def _next_analyzers(self, advance: Callable[..., None], status: int, once: bool = False) -> None:
        self._after_next()
        if self._measured:
            self._show_account()
            advance(status, once)

    def _next_observers(self, advance: Callable[..., None], status: int, once: bool = False) -> None:
        if self._measured:
            advance(status, once)
            self._show_view()
        account = self._account
        if account._orderspending:
            account._orders.extend(account._orderspending)
            account._orderspending, account._tradespending = [], []

    def _stop_analyzer(self, stop: Callable[[], None]) -> None:
        if not self._stopped:
            self._stopped = True
            self._after_stop()
            self._show_account()
        stop()
