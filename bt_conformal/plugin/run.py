"""One run of a Cerebro's strategies behind their gates."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bt_conformal.errors import SettingError
from bt_conformal.plugin.driver import Driver, feed_names
from bt_conformal.plugin.gate_analyzer import find_gate_analyzer
from bt_conformal.plugin.internals import brokers, runs
from bt_conformal.plugin.internals.hooks import Hooks
from bt_conformal.plugin.internals.strategies import TwoBooks
from bt_conformal.plugin.orders.desk import OrderDesk
from bt_conformal.plugin.orders.followed import FollowedAccount
from bt_conformal.plugin.orders.judge import TradeJudge
from bt_conformal.plugin.orders.position import NetPosition
from bt_conformal.plugin.orders.restart import Restart
from bt_conformal.plugin.orders.simulated import SimulatedAccount


@dataclass
class _Gated:
    """What runs one strategy's gate."""

    driver: Driver
    judge: TradeJudge
    restart: Restart | None = None  # With a journal.
    ending: ExitStack = field(default_factory=ExitStack)

    def report_trades(self) -> None:
        changed = self.judge.report()
        if self.restart is not None:
            self.restart.record_trades(changed)


class GatedRun:
    """Orders the events of a bar: the broker's turn, the strategy's, and the gate's.

    It lasts from the making of the first strategy until the last has stopped, and leaves no hook behind.
    """

    def __init__(self, cerebro: Any) -> None:
        self._cerebro, self.strategies = cerebro, cerebro.runningstrats
        self._broker, self._desk = cerebro.broker, OrderDesk(cerebro.broker)
        self._router = self._desk.router
        self._books: dict[int, TwoBooks] = {}
        self._gated: dict[int, _Gated] = {}
        account = self._desk.account
        self._simulated = account if isinstance(account, SimulatedAccount) else None
        self._followed = account if isinstance(account, FollowedAccount) else None
        self._undo = ExitStack()
        self._undo.callback(vars(cerebro).pop, "gated_run")
        self._undo.callback(self._desk.close)
        hooks = self._hooks(cerebro)
        runs.around_loop(hooks, self._loop)
        runs.replace_broker_turn(hooks, self._turn_of_broker)
        cerebro.gated_run = self

    def join(self, strategy: Any) -> TwoBooks:
        key = id(strategy)
        if key not in self._books:
            self._books[key] = books = TwoBooks(
                strategy, self._desk.view, partial(self._after_next, key), partial(self._after_stop, key)
            )
            self._undo.callback(books.close)
            runs.around_stop(self._hooks(strategy), partial(self._stop, strategy))
        return self._books[key]

    def close(self, error: BaseException | None = None) -> None:
        with self._undo:
            while self._gated:
                ending = self._gated.popitem()[1].ending
                ending.__exit__(error and type(error), error, error and error.__traceback__)  # type: ignore[arg-type]

    def forget_past(self) -> None:
        """backtrader keeps copies of every order and trade, which is gigabytes over a million busy bars."""
        for books in self._books.values():
            books.forget_past()
        brokers.forget_orders(self._broker)
        brokers.forget_orders(self._router.view)

    def _hooks(self, target: Any) -> Hooks:
        hooks = Hooks(target)
        self._undo.callback(hooks.undo)
        return hooks

    def _loop(self, loop: Callable[[Any], None], strategies: list[Any]) -> None:
        try:
            self._start()
            loop(strategies)
        except BaseException as error:
            self.close(error)
            raise

    def _start(self) -> None:
        """This late, because a strategy may set up the broker in its own ``start``."""
        desk, first, datas = self._desk, self.strategies[0], self._cerebro.datas
        feeds = dict(zip(feed_names(datas), datas, strict=True))
        desk.holdings.declared = getattr(self._cerebro, "declared_holdings", {})
        if unknown := [name for name in desk.holdings.declared if name not in feeds]:
            raise SettingError(f"holdings names {unknown[0]!r}, which is not a feed. They are {list(feeds)}.")
        for strategy in self.strategies:
            if id(strategy) not in self._books:  # It runs beside a ConformalStrategy, with no gate attached.
                self.join(strategy).divide_notices()
            if (gate_analyzer := find_gate_analyzer(strategy)) is not None:
                self._open_gate(strategy, gate_analyzer)
        left = {name for gated in self._gated.values() if gated.restart for name in gated.restart.waiting}
        on_paper = all(not gated.judge.sends_orders for gated in self._gated.values())
        desk.holdings.on_placed = self._hold
        desk.holdings.start(feeds, first, feeds if on_paper else left)
        self._router.started = True

    def _books_of(self, owner: Any) -> TwoBooks:
        return self._books[id(self.strategies[0] if owner is None else owner)]

    def _hold(self, position: NetPosition, view: Any) -> None:
        self._books_of(position.trade and position.trade.owner).hold(position.data, view, position.real)

    def _open_gate(self, strategy: Any, gate_analyzer: Any) -> None:
        key, driver = id(strategy), gate_analyzer.open(self._router)
        self._gated[key] = gated = _Gated(driver, TradeJudge(driver, gate_analyzer.refuses))
        gated.ending.enter_context(driver.running())
        self._router.judges[key] = gated.judge
        if driver.journal is not None:
            gated.restart = Restart(strategy, gated.judge, driver.journal, self._desk)

    def _turn_of_broker(self) -> None:
        router, simulated, reports = self._router, self._simulated, []
        for gated in self._gated.values():
            if gated.restart is not None and gated.restart.waiting:
                gated.restart.resume(gate_has_looked=False)
        if router.orders:
            router.flush()
        at_rest = simulated and simulated.resting_cash == self._broker.cash and not any(simulated.inboxes)
        if not at_rest or router.orders or router.open_trades:
            reports = self._desk.account.step()
            if self._desk.live is not None:
                self._desk.live.check()
        for gated in self._gated.values():
            if gated.judge.changes:
                gated.report_trades()
            gated.driver.bar_finished, gated.driver.bar_read = True, False
        for order in reports:
            self._books_of(order.owner).tell_account(order)
        notices = router.view.notifs
        while notices:
            order = notices.popleft()
            self._books_of(order.owner).tell_view(order, _mark)

    def _after_next(self, key: int) -> None:
        if self._router.orders:
            self._router.flush()
        if self._followed is not None:
            self._followed.settle()
        if (gated := self._gated.get(key)) is None:
            return
        driver, restart = gated.driver, gated.restart
        driver.catch_up()
        driver.bar_finished = driver.bar_read = False
        if gated.judge.changes:
            gated.report_trades()
        if restart is not None and driver.journal is not None:
            if restart.waiting:
                restart.resume(gate_has_looked=True)
            if driver.engine.live:
                restart.keep()
            driver.journal.commit()

    def _after_stop(self, key: int) -> None:
        self._router.flush()
        if (gated := self._gated.get(key)) is not None:
            gated.report_trades()
            if gated.restart is not None:
                gated.restart.record_trades(self._router.open_trades)
                gated.restart.keep()
            self._gated.pop(key).ending.close()

    def _stop(self, strategy: Any, stop: Callable[[], None]) -> None:
        try:
            stop()
        except BaseException as error:
            self.close(error)
            raise
        if strategy is self.strategies[-1]:
            self.close()


def _mark(notified: Any, order: Any) -> None:
    """Give one of backtrader's trades the weight of ours, and a reason if any of it is on paper."""
    closed, opened = order.executed.exbits[order.executed.p2 - 1].gate_trades
    trade = closed if notified.isclosed else opened
    notified.gate_weight = 1.0 if trade is None else trade.weight
    notified.gate_reason = trade.reason if notified.gate_weight < 1 else None


def join_run(strategy: Any) -> None:
    """Put a strategy that is being made behind the view."""
    cerebro = strategy.cerebro
    run = vars(cerebro).get("gated_run")
    if run is not None and run.strategies is not cerebro.runningstrats:  # That one failed before its loop.
        run.close()
        run = None
    (run or GatedRun(cerebro)).join(strategy)


def run_gated(cerebro: Any, makers: Any, predata: bool = False) -> Any:
    """Stands for ``Cerebro.runstrategies``."""
    makers = [(runs.joined(factory, join_run), args, kwargs) for factory, args, kwargs in makers]
    try:
        return type(cerebro).runstrategies(cerebro, makers, predata=predata)
    finally:
        if (run := vars(cerebro).get("gated_run")) is not None:
            run.close()
