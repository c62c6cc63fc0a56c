"""Open trades across a restart: kept in the journal, and reconciled with the broker."""

import logging
from copy import deepcopy
from math import inf
from typing import Any

from bt_conformal.live.journal import Journal
from bt_conformal.plugin.internals import stores
from bt_conformal.plugin.orders import records
from bt_conformal.plugin.orders.desk import OrderDesk
from bt_conformal.plugin.orders.downtime import explanations_given, likeliest
from bt_conformal.plugin.orders.judge import TradeJudge
from bt_conformal.plugin.orders.position import NetPosition, RoutedOrder
from bt_conformal.plugin.orders.records import Record
from bt_conformal.plugin.orders.table import journal_row
from bt_conformal.plugin.orders.trade import DUST

logger = logging.getLogger("bt_conformal")
_REMEDY = (
    "No position is opened in this run; exits are free. Check the account, and start again, "
    "with attach(..., holdings=...) if the broker is wrong."
)


class Restart:
    """Keeps one strategy's positions, and brings them back at the first bar that the last run did not see.

    Until then the strategy is reliving history, on which it must not close a real position.
    """

    def __init__(self, strategy: Any, judge: TradeJudge, journal: Journal, desk: OrderDesk) -> None:
        self._owner, self._judge, self._driver, self._journal = strategy, judge, judge.driver, journal
        self._router, self._holdings = desk.router, desk.holdings
        self._live = desk.live.account if desk.live else None
        self._others = desk.live.others if desk.live else {}
        desk.holdings.journalled.add(id(strategy))
        if self._live is not None:
            self._live.journals.append(self._write_down)
        self._names = [feed.name for feed in self._driver.engine.feeds]
        kept = journal.kept("positions")
        self._kept: dict[str, Record] = kept or {}
        last_times = (bars[-1][0] if bars else -inf for bars in journal.stored_bars)
        self._last_times = dict(zip(self._names, last_times, strict=True))
        # A position that the strategy's start() has set by hand stands.
        feeds = zip(self._names, strategy.datas, strict=True) if kept is not None else ()
        self.waiting = {
            name: data
            for name, data in feeds
            if not self._router.view.positions.get(data) and stores.can_trade(desk.holdings.broker, data)
        }
        # A declaration is news once. After that the journal knows better.
        declared, self._declared = desk.holdings.declared, {}
        if declared != journal.kept("declared", {}):
            self._declared = declared
        self._mismatches: list[str] = []
        self._warned: set[str] = set()
        journal.keep("mismatch", "")

    def keep(self) -> None:
        """Note the positions for the next commit, with any order that is about to go to the broker."""
        if self._driver.warming:  # History's trades are not to be managed live.
            return
        kept = {name: self._kept[name] for name in self.waiting if name in self._kept}
        for name, data in zip(self._names, self._owner.datas, strict=True):
            position = self._router.positions.get(id(data))
            if position is not None and position.data is data and name not in self.waiting:
                kept[name] = self._record(position)
        self._journal.keep("positions", kept)
        if not self.waiting:
            self._journal.keep("declared", self._holdings.declared)

    def record_trades(self, trades: Any) -> None:
        own = (each for each in trades if each.owner is self._owner and each.has_begun and (each.id or 0) > 0)
        names, index_of = self._names, self._driver.index_of
        self._journal.record_trades(journal_row(each, names[index_of(each.data)]) for each in own)

    def resume(self, gate_has_looked: bool) -> None:
        """Once any feed has a new bar, restore each that has caught up: by its time, or the gate's word."""
        latest, driver = max(self._last_times.values()), self._driver
        moved_on = any(len(data) and data.datetime[0] > latest for data in self._owner.datas)
        for name, data in list(self.waiting.items()):
            if len(data) and (
                (moved_on and data.datetime[0] >= self._last_times[name])
                or (gate_has_looked and driver.saw_new_bars and not driver.feeds.refusal(data))
            ):
                position, record = self._router.position_of(data), deepcopy(self._kept.get(name))
                theirs = record is not None and record.get("theirs")
                if position.data is not data or theirs or self._restore(name, position, record):
                    del self.waiting[name]

    def _write_down(self) -> None:
        self.keep()
        self._journal.commit()

    def _record(self, position: NetPosition) -> Record:
        waiting = (*position.at_market, *position.resting)
        first = position.trade.owner if position.trade else waiting[0].order.owner if waiting else self._owner
        if first is not self._owner and id(first) in self._holdings.journalled:
            return {"theirs": True}  # That strategy's journal has it.
        out = [] if self._live is None else [*self._live.real_orders.values(), self._live.sending]
        real_orders = [real for real in out if real is not None and real.position is position]
        by_routed = {real.routed: real for real in real_orders}
        orders = [
            records.order_record(routed, by_routed.get(routed))
            for routed in waiting
            if routed.order.owner is self._owner and (routed.sent or self._live is None)
        ]
        return {
            "view": [position.view.size, position.view.price],
            "real": [position.real.size, position.real.price],
            "trade": records.trade_record(position.trade if first is self._owner else None),
            "orders": sorted(orders, key=lambda order: order["ref"]),
            "sending": [real.left for real in real_orders if real.routed is None],
            "unheard": records.unheard_fills(self._router, position, self._owner),
            "others": self._others.get(position),
        }

    def _restore(self, name: str, position: NetPosition, record: Record | None) -> bool:
        record = record or {"view": [0, 0], "real": [0, 0], "trade": None, "orders": [], "sending": []}
        real, price = record["real"]
        out = [order for order in record["orders"] if "real" in order]
        if not self._judge.sends_orders:
            if (real or out) and name not in self._warned:
                self._warned.add(name)
                logger.warning("The account held %g of %s, which mode='paper' will not close.", real, name)
            if not (real or out):
                self._bring_back(position, record, record["orders"], [])
            return not (real or out)
        held, declared = self._held(name, position, record), name in self._declared
        size, wallet = real if held is None else held, stores.forgets_positions(self._holdings.broker)
        slack = DUST + stores.FEE_IN_KIND * wallet * max(map(abs, [real, *(order["real"] for order in out)]))
        if abs(size - real - sum(record["sending"])) <= slack:  # An excess was being closed.
            real += sum(record["sending"])
            record = record | {"real": [real, price]}
        ways = [[]] if held is None else self._explain(position.data, out, size - real, slack)
        unsure = sum(order["real"] for order in out if order["at_market"])
        if not ways and not declared:
            self._mismatch(f"The journal has {real:g} of {name}, and the broker has {size:g}.")
            if wallet and size * real >= 0:  # What else is in a wallet is the user's.
                size = min(size, real, key=abs)
        elif held is None and unsure:
            self._mismatch(f"An order for {unsure:g} of {name} may have filled as the last run ended.")
            record = record | {"orders": [each for each in record["orders"] if not each["at_market"]]}
        if ways and not position.real.size:
            if not declared:  # While orders are out, the wallet may give no better reading.
                self._others[position] = record.get("others")
            lost = self._go_on(name, position, record, ways)
            # No store reports a fill that came between the reading of the wallet and the listening.
            now = self._held(name, position, record) if wallet and out else None
            if now is not None and abs(now - size) > slack:
                self._mismatch(f"The broker's {name} went from {size:g} to {now:g} as this run took over.")
        else:
            self._cancel([*position.at_market, *position.resting])
            self._bring_back(position, record | {"unheard": []}, [], [])
            self._holdings.adopt(position, size, price or position.data.close[0])
            lost = [order for order in out if not order["at_market"]]
        if lost and not declared:
            self._mismatch(f"The last run left orders resting on {name}, which this one cannot follow.")
        return True

    def _go_on(
        self, name: str, position: NetPosition, record: Record, ways: list[list[Record]]
    ) -> list[Record]:
        """Take up the journal's trade after the fills of one of ``ways``. Gives the orders that are lost."""
        data, out = position.data, [order for order in record["orders"] if "real" in order]
        # A stop and its target explain the same fill, and neither may be left at the broker.
        rivals = [way[-1] for way in ways if way and not stores.is_polled(way[-1]["handle"] or ())]
        rivals = [order for order in rivals if not order["at_market"]]
        stale = [order for order in out if (order["ending"] or order["at_market"]) and order not in ways[0]]
        called_off = [order for order in out if order in rivals + stale]
        for order in called_off:
            self._call_off(position, order)
        filled = likeliest(ways, data.close[0])
        orders, gone, lost = [], set(), []
        for order in record["orders"]:
            if order in filled:
                known = len(ways) == 1 and not order["at_market"]
                order["filled_at"] = order["created"]["price"] if known else data.open[0]
            elif order["parent"] in gone:
                gone.add(order["ref"])
                if "real" in order and order not in called_off:
                    self._call_off(position, order)
                continue
            elif "real" not in order:
                pass
            elif order["ending"] == "replaced" or (order["at_market"] and order["handle"] is None):
                del order["real"]  # It is not at the broker, and is sent now.
            elif order in called_off or not order["handle"]:
                if order["at_market"]:
                    logger.warning(
                        "An order for %g of %s had not filled, and is dropped.", order["real"], name
                    )
                elif not order["handle"]:
                    lost.append(order)
                gone.add(order["ref"])
                continue
            orders.append(order)
        if lost:  # What history led the strategy to send would double them.
            self._cancel([*position.resting])
        self._bring_back(position, record, orders, filled)
        return lost

    def _follow_again(self, data: Any, order: Record) -> Any:
        terms = {"price": order["created"]["price"], "exectype": order["terms"]["exectype"]}
        broker = self._holdings.broker
        return stores.follow_again(broker, self._owner, data, order["real"], order["handle"], **terms)

    def _call_off(self, position: NetPosition, order: Record) -> None:
        """Cancel an order that may be gone already, or may yet fill."""
        if self._live is None or not order["handle"]:
            return
        copy = self._follow_again(position.data, order)
        self._live.inherited.given_up[copy.ref] = records.real_order(order, position, None, copy)
        try:
            self._live.cancel_at_broker(copy)
        except Exception as error:
            logger.warning("An order of the last run could not be cancelled: %s", error)

    def _explain(self, data: Any, out: list[Record], change: float, slack: float) -> list[list[Record]]:
        found = {}
        for order in out:
            if stores.is_polled(order["handle"] or ()):
                if (progress := stores.look_up(self._holdings.broker, data, order["handle"])) is None:
                    return []
                found[order["ref"]] = progress
        return explanations_given(out, change, slack, found)

    def _held(self, name: str, position: NetPosition, record: Record) -> float | None:
        """The strategy's position by the user's or the broker's word."""
        broker, others = self._holdings.broker, record.get("others")
        if name in self._declared:
            return self._declared[name]
        if stores.forgets_positions(broker):
            if others is None:
                return None
            reported = stores.reported_size(broker, position.data)
            return None if reported is None else reported - others
        reported = stores.reported_size(broker, position.data)
        # A simulated account starts afresh, unless the user has set it up.
        return reported or (0 if self._live else record["real"][0])

    def _mismatch(self, what: str) -> None:
        self._mismatches.append(what)
        logger.error("%s %s", what, _REMEDY)
        self._journal.keep("mismatch", " ".join([*self._mismatches, _REMEDY]))
        self._router.halted = True

    def _bring_back(
        self, position: NetPosition, record: Record, orders: list[Record], filled: list[Record]
    ) -> None:
        router, (size, price) = self._router, record["view"]
        router.started = False  # Nothing is judged or sent until all is in place.
        may_fill = not any("real" in order for order in orders)
        relived = self._end_history(position, size, price, may_fill)
        if record["trade"] is not None:
            records.reopen_trade(router, position, self._owner, record["trade"])
        self._holdings.place(position, (size, price), record["real"])
        restored = records.restore_orders(router, position, self._owner, orders)
        # An add that history led to, and that the journal does not have, was sent by the earlier run.
        waiting = (*position.at_market, *position.resting)
        self._cancel(
            [each for each in waiting if each not in restored.values() and each.remaining * size > 0]
        )
        for units, at in () if relived else record.get("unheard", ()):
            records.retell_fill(router, position, self._owner, units, at)
        view = position.view.clone()
        if self._live is not None:
            for order in orders:
                if "real" in order and order not in filled and (routed := restored.get(order["ref"])):
                    routed.copy = copy = self._follow_again(position.data, order)
                    self._live.real_orders[copy.ref] = records.real_order(order, position, routed, copy)
                    if not stores.is_polled(order["handle"]):
                        self._live.inherited.refs.add(copy.ref)
            for order in filled:
                if routed := restored.get(order["ref"]):
                    self._live.fill_unseen(routed, order["real"], order["filled_at"])
        self._holdings.announce(position, view)
        for lost in records.verdict_ids(record["orders"]) - records.verdict_ids(orders):
            self._driver.drop_trade(lost)
        router.started = True
        router.resend(position)

    def _end_history(self, position: NetPosition, size: float, price: float, may_fill: bool) -> bool:
        """Whether what the strategy did on history leads to the journal's position. If not, it is ended."""
        if abs(position.view.size - size) <= DUST:
            return True
        view, on_paper = self._router.view, [each for each in position.at_market if each.copy is None]
        if may_fill and abs(position.view.size + sum(each.remaining for each in on_paper) - size) <= DUST:
            view.open_turn(lambda: inf)
            for routed in on_paper:
                self._router.judge_fill(routed, routed.remaining)
                view.fill_now(routed.order, routed.remaining, price or position.data.close[0])
            return True
        self._cancel([*position.at_market, *position.resting])
        self._holdings.end_trade(position)
        return False

    def _cancel(self, orders: list[RoutedOrder]) -> None:
        for routed in orders:
            if routed.order.alive():
                self._router.view.end(routed.order, routed.order.Canceled)
