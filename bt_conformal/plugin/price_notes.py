"""What a run found wrong with its prices, as sentences for their owner."""

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import Any

import backtrader as bt

from bt_conformal.engine.engine import Engine
from bt_conformal.engine.tape import FAULT, TIME
from bt_conformal.plugin.costs import caps_slippage
from bt_conformal.plugin.internals.stores import can_trade
from bt_conformal.prices.clock import from_day_number
from bt_conformal.prices.screen import FILLER, UNPRICED

_MANY_FILLERS = 0.05
_NAMED = 5
_MISSED_BARS = 3  # A feed has ended if the others go on for this many of its longest recent waits.
_CRASH = " On closes alone a real crash can look the same: whole bars with volume tell the two apart."


def price_notes(engine: Engine, datas: Sequence[Any], broker: Any) -> Iterator[str]:
    """One note for each kind of fault, once the last bar has run."""
    end = max((tape.latest(TIME) for tape in engine.tapes.values() if tape.arrived), default=0.0)
    traded = [engine.screened[feed].screen.last_traded for feed in engine.tapes]
    last_trade = max(filter(isfinite, traded), default=0.0)
    splits, fillers, repeats, ended, closes_only = [], [], [], [], []
    may_be_crash = False
    for feed, tape in engine.tapes.items():
        name, data, screened = engine.feeds[feed].name, datas[feed], engine.screened[feed]
        screen, last = screened.screen, tape.latest(TIME)
        # A table of several symbols pads one that ends, with blanks or with its last price.
        if tape.latest(FAULT) in (FILLER, UNPRICED):
            last = screen.last_traded
        until = last_trade if tape.latest(FAULT) == FILLER else end  # Fillers also pad a closed market.
        may_be_crash |= bool(screened.splits) and not screen.has_range
        splits += [f"{name} on {_date(time)}" for time in screened.splits]
        if screen.fillers > _MANY_FILLERS * tape.loaded:
            fillers.append(f"{name} ({screen.fillers / tape.loaded:.0%})")
        if 2 * screen.repeated_times >= tape.loaded > 0 and data.p.timeframe >= bt.TimeFrame.Days:
            repeats.append(name)
        is_over = until - last > _MISSED_BARS * screen.longest_wait
        if is_over and can_trade(broker, data) and broker.getposition(data).size:
            ended.append(f"{name} on {_date(last)}")
        if tape.loaded and not screen.has_range and caps_slippage(broker):
            closes_only.append(name)

    if splits:
        yield (
            f"The price jumps as at an unadjusted split: {_some(splits)}. The gate learnt nothing across the "
            "jump, and passed no entry until its features were clear of it. A position held across it keeps "
            "the gain or loss that the broker booked, so use adjusted prices."
        ) + (_CRASH if may_be_crash else "")
    if fillers:
        yield (
            f"Many bars only repeat the last price, as fillers do: {_some(fillers)}. The gate made no "
            "forecast on them and learnt nothing from them, but orders still fill there. Drop them."
        )
    if repeats:
        yield (
            f"Most bars of {_some(repeats)} have the same time as the bar before, as intraday bars do when "
            "they share one stamp a day. A market order then waits for the next day. Give the feed its "
            "timeframe, such as timeframe=bt.TimeFrame.Minutes, and prices with the time of day."
        )
    if ended:
        yield (
            f"A feed ended early, as after a delisting, with a position still open: {_some(ended)}. "
            "It stays in the account at its last close, which a sale may not have fetched. "
            "Drop any blank rows after that close, since they make the account's value NaN."
        )
    if closes_only:
        yield (
            f"Slippage was allowed for in full on {_some(closes_only)}, whose bars have only a close. A run "
            "with no gate may show more profit: backtrader stops slippage at a bar's high or low, and so "
            "charges none there unless you pass slip_out=True."
        )


def _date(time: float) -> str:
    return f"{from_day_number(time):%Y-%m-%d}"


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
