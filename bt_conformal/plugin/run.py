"""One run of a Cerebro's strategies behind their gates."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from bt_conformal.errors import SettingError
from bt_conformal.plugin.driver import feed_names
from bt_conformal.plugin.gate_analyzer import find_gate_analyzer
from bt_conformal.plugin.internals import runs
from bt_conformal.plugin.internals.hooks import Hooks
from bt_conformal.plugin.internals.strategies import TwoBooks
from bt_conformal.plugin.orders.desk import OrderDesk
from bt_conformal.plugin.orders.judge import TradeJudge
from bt_conformal.plugin.orders.position import NetPosition
from bt_conformal.plugin.orders.restart import Restart


class GatedRun:
    """Orders the events of a bar: the broker's turn, the strategy's, and the gate's.

    It lasts from the making of the first strategy until the last has stopped, and leaves no hook behind.
    """

    def __init__(self, cerebro: Any) -> None:
        self._cerebro, self.strategies = cerebro, cerebro.runningstrats
        self._desk = OrderDesk(cerebro.broker)
        self._router = self._desk.router
        self._books: dict[int, TwoBooks] = {}
        self._judges: dict[int, TradeJudge] = {}
        self._restarts: dict[int, Restart] = {}
        self._drivers: dict[int, ExitStack] = {}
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
            while self._drivers:
                driver = self._drivers.popitem()[1]
                driver.__exit__(error and type(error), error, error and error.__traceback__)  # type: ignore[arg-type]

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
        left = {name for restart in self._restarts.values() for name in restart.waiting}
        on_paper = all(not judge.sends_orders for judge in self._judges.values())
        desk.holdings.on_placed = self._hold
        desk.holdings.start(feeds, first, feeds if on_paper else left)
        self._router.started = True

    def _books_of(self, owner: Any) -> TwoBooks:
        return self._books[id(self.strategies[0] if owner is None else owner)]

    def _hold(self, position: NetPosition, view: Any) -> None:
        self._books_of(position.trade and position.trade.owner).hold(position.data, view, position.real)

    def _open_gate(self, strategy: Any, gate_analyzer: Any) -> None:
        key, driver = id(strategy), gate_analyzer.open(self._router)
        self._drivers[key] = ExitStack()
        self._drivers[key].enter_context(driver.running())
        self._router.judges[key] = self._judges[key] = judge = TradeJudge(driver, gate_analyzer.refuses)
        if driver.journal is not None:
            self._restarts[key] = Restart(strategy, judge, driver.journal, self._desk)

    def _report(self, key: int) -> None:
        changed = self._judges[key].report()
        if key in self._restarts:
            self._restarts[key].record_trades(changed)

    def _turn_of_broker(self) -> None:
        router = self._router
        for restart in self._restarts.values():
            if restart.waiting:
                restart.resume(gate_has_looked=False)
        if router.orders:
            router.flush()
        reports = self._desk.account.step()
        if self._desk.holdings.live:
            self._desk.holdings.check()
        for key, judge in self._judges.items():
            if judge.changes:
                self._report(key)
            judge.driver.bar_finished = True
        for order in reports:
            self._books_of(order.owner).tell_account(order)
        notices = router.paper.notifs
        while notices:
            order = notices.popleft()
            self._books_of(order.owner).tell_view(order, _mark)

    def _after_next(self, key: int) -> None:
        if self._router.orders:
            self._router.flush()
        self._desk.account.settle()
        if (judge := self._judges.get(key)) is not None:
            driver = judge.driver
            driver.catch_up()
            driver.bar_finished = False
            if judge.changes:
                self._report(key)
            if driver.journal is not None:
                if self._restarts[key].waiting:
                    self._restarts[key].resume(gate_has_looked=True)
                if driver.engine.live:
                    self._restarts[key].keep()
                driver.journal.commit()

    def _after_stop(self, key: int) -> None:
        self._router.flush()
        if key in self._drivers:
            self._report(key)
            if key in self._restarts:
                self._restarts[key].record_trades(self._router.open_trades)
                self._restarts[key].keep()
            self._drivers.pop(key).close()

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
