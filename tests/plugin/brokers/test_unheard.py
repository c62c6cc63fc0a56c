"""Fills that a run might miss. Each position must be followed, or reported as a mismatch."""

import backtrader as bt
import pytest

from bt_conformal.live.reader import view_journal
from bt_conformal.plugin.orders import inherited, live_holdings
from tests.plugin.brokers import ccxt_like
from tests.plugin.brokers.random_runs import random_run
from tests.plugin.brokers.test_contract import FALLING, on_stores, stop
from tests.plugin.brokers.test_downtime import after, run
from tests.plugin.brokers.venue import Venue

on_wallets = pytest.mark.parametrize("broker", ["ccxt", "binance"])
LEAVE = {bar: lambda s: s.position and s.close() for bar in range(3, 12)}


def cancel_all(strategy):
    for order in [*strategy.broker.pending]:
        strategy.cancel(order)


def limit_at_any_price(strategy):
    strategy.buy(exectype=bt.Order.Limit, price=150)


def resting_entry(broker, path):
    """An entry for 5 rests at the exchange, for now out of reach."""
    run(broker, venue := Venue(FALLING, 1), path, {3: limit_at_any_price}, until=3)
    venue = venue.fork()
    venue.tickets[0].price, venue.slow_cancels = 1, []
    return venue


def come_within_reach(venue):
    venue.tickets[0].price = 150


@on_stores
def test_the_strategy_hears_of_an_inherited_order_that_fills_as_it_is_cancelled(tmp_path, broker):
    venue = resting_entry(broker, path := tmp_path / "run.db")
    steps = {2: lambda s: (cancel_all(s), come_within_reach(venue))} | LEAVE
    strategy = run(broker, venue, path, steps, history=0, until=15)
    assert [order.executed.size for order in strategy.orders if not order.alive()] == [10, -10]
    assert (venue.sent, venue.wallet) == ([("limit", 5), ("market", -5)], 0)


@pytest.mark.parametrize("broker", ["binance", "ib"])
def test_a_fill_after_the_wait_for_a_cancel_is_over_is_closed(tmp_path, monkeypatch, broker):
    monkeypatch.setattr(inherited, "PATIENCE", -1)
    venue = resting_entry(broker, path := tmp_path / "run.db")
    steps = {2: lambda s: (cancel_all(s), come_within_reach(venue))}
    strategy = run(broker, venue, path, steps, history=0, until=15)
    assert [order.getstatusname() for order in strategy.orders] == ["Canceled"]
    assert (venue.sent, venue.wallet) == ([("limit", 5), ("market", -5)], 0)


@on_stores
def test_an_order_that_the_restart_calls_off_may_still_fill(tmp_path, broker):
    venue = Venue(FALLING, 1)
    venue.cancel = lambda number: venue.tickets[0]  # The cancel is lost as the run ends.
    run(broker, venue, path := tmp_path / "run.db", {3: lambda s: s.cancel(stop(s, 0.1))}, until=3)
    (venue := venue.fork()).slow_cancels = []
    run(broker, venue, path, {1: lambda s: come_within_reach(venue)}, history=0, until=9)
    assert (venue.sent, venue.wallet) == ([("stop", -5), ("market", 5)], 0)


@on_wallets
def test_a_fill_while_the_run_takes_over_is_a_mismatch(tmp_path, monkeypatch, broker):
    venue = resting_entry(broker, path := tmp_path / "run.db")
    follow_again = live_holdings.stores.follow_again

    def too_late(*args, **terms):
        venue.wallet += 5
        return follow_again(*args, **terms)

    monkeypatch.setattr(live_holdings.stores, "follow_again", too_late)
    run(broker, venue, path, {}, history=0, until=6)
    assert "from 0 to 5 as this run took over" in view_journal(path, 1).mismatch


def test_a_fill_that_is_not_yet_reported_does_not_pass_for_the_users_own_coins(tmp_path):
    def buy_as_the_limit_fills(strategy):
        venue.wallet, venue.tickets[0].status = 5, "closed"
        strategy.buy()

    venue, path = Venue(FALLING, 1), tmp_path / "run.db"
    steps = {3: lambda s: s.buy(exectype=bt.Order.Limit, price=1), 4: buy_as_the_limit_fills}
    run("binance", venue, path, steps, until=5)
    run("binance", venue := venue.fork(), path, LEAVE, history=0, until=12)
    assert (venue.wallet, view_journal(path, 1).mismatch) == (0, "")


def test_a_trade_by_hand_beside_a_fill_is_followed(tmp_path, monkeypatch):
    def buy_beside_the_user(strategy):
        strategy.buy()
        strategy.broker.ib.positions[1].update(4, 100.0)
        venue.wallet += 4

    monkeypatch.setattr(live_holdings, "PATIENCE", -1)
    run("ib", venue := Venue(FALLING, 1), tmp_path / "run.db", {2: buy_beside_the_user} | LEAVE, until=12)
    assert (venue.sent, venue.wallet) == ([("market", 5), ("market", -9)], 0)


@pytest.mark.parametrize("lists_trades", [True, False])
def test_part_of_an_order_that_filled_on_ccxt_is_booked_once(tmp_path, monkeypatch, lists_trades):
    monkeypatch.setattr(ccxt_like.Client, "lists_trades", lists_trades)
    (venue := Venue(FALLING, 1)).depth = 1
    run("ccxt", venue, path := tmp_path / "run.db", {3: limit_at_any_price}, until=5)
    run("ccxt", venue := venue.fork(keeps_habits=True), path, {1: cancel_all} | LEAVE, history=0, until=12)
    assert (venue.sent, venue.wallet) == ([("limit", 5), ("market", -3)], 0)
    assert not view_journal(path, 1).mismatch


def test_ccxt_says_which_of_several_orders_filled_meanwhile(tmp_path):
    steps = {3: lambda s: (limit_at_any_price(s), limit_at_any_price(s), stop(s, 0.1))}
    run("ccxt", venue := Venue(FALLING, 1), path := tmp_path / "run.db", steps, until=3)
    seen = []
    run(
        "ccxt",
        venue := after(venue, 2),
        path,
        {2: lambda s: seen.append(s.position.size)},
        history=0,
        until=9,
    )
    assert (seen, venue.wallet, view_journal(path, 1).mismatch) == ([20], 10, "")


def test_random_runs_leave_nothing_unreported_at_the_broker(tmp_path):
    ends = {seed: random_run(seed, tmp_path / f"{seed}.db") for seed in range(60)}
    unreported = {seed: venue for seed, (venue, mismatch) in ends.items() if not mismatch}
    assert [seed for seed, venue in unreported.items() if abs(venue.wallet) > 1e-3 or venue.resting] == []
    assert len(unreported) > len(ends) / 2
