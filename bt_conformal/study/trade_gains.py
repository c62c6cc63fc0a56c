"""What each trade of a run made on each bar, from which an account with other weights is rebuilt."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bt_conformal.plugin.orders.trade import share_of
from bt_conformal.study.runs import Run


class TradeGains(NamedTuple):
    """Some trades, at full weight.

    Attributes
    ----------
    cash, bars
        The account's first value, and how many bars it lasted.
    decided, size, equity
        For each trade: the last bar before it was held, its first entry's size, and the equity on that bar.
    edges
        Where each trade's part of ``gains`` begins, and the last one's ends.
    gains
        What a trade made on each bar from the one after ``decided``.
    held, unit_gains
        On those bars, the size at the close, and what one unit held since the last close made. Without
        them a trade is taken to keep its first size.
    """

    cash: float
    bars: int
    decided: list[int]
    size: list[float]
    equity: list[float]
    edges: list[int]
    gains: np.ndarray
    held: np.ndarray | None = None
    unit_gains: np.ndarray | None = None


def gains_of(run: Run) -> TradeGains:
    """The trades of a recorded run, in the order of its table."""
    assert run.details is not None
    trades, times, equity = run.trades, run.bars.index, run.bars["equity"].to_numpy()
    bars, rows, profits, sizes = run.details.marks
    # The profit is final on the bar after the last mark. A trade that lasted under a bar has no mark.
    last = np.full(len(trades), -1)
    np.maximum.at(last, rows, bars)
    ends = np.where(trades["closed"].isna(), last, np.maximum(last + 1, times.searchsorted(trades["closed"])))
    ends = np.clip(ends, 0, len(times) - 1)
    starts = ends.copy()
    np.minimum.at(starts, rows, bars)
    decided = np.maximum(np.minimum(times.searchsorted(trades["decided"]), starts - 1), 0)
    ends = np.maximum(ends, decided + 1)
    edges = np.append(0, (ends - decided).cumsum())
    so_far, held = np.zeros((2, edges[-1]))
    cells = edges[rows] + np.maximum(bars - decided[rows] - 1, 0)
    so_far[cells], held[cells] = profits, sizes
    so_far[edges[1:] - 1] = trades["profit"]
    gains = np.diff(so_far, prepend=0)
    gains[edges[:-1]] = so_far[edges[:-1]]
    moves = np.nan_to_num(run.details.closes.ffill().diff().to_numpy() * run.details.multipliers)
    row = np.repeat(np.arange(len(trades)), ends - decided)
    bar = np.minimum(np.arange(edges[-1]) + (decided + 1 - edges[:-1])[row], len(times) - 1)
    feeds, signs = pd.Index(run.feeds).get_indexer(trades["feed"]), np.where(trades["side"] == "long", 1, -1)
    about = decided.tolist(), trades["size"].tolist(), equity[decided].tolist(), edges.tolist()
    return TradeGains(equity[0], len(times), *about, gains, held, moves[bar, feeds[row]] * signs[row])


class RebuiltAccount:
    """Takes trades in the order decided, each at any weight, and knows its equity so far.

    With ``compounds`` a trade's size follows this account's equity, as it followed the recorded one's.
    """

    def __init__(self, trades: TradeGains, compounds: bool) -> None:
        self._trades, self._compounds = trades, compounds
        self._gains = np.zeros(trades.bars + 1)
        self._equity, self._summed = trades.cash, 0

    def equity_at(self, bar: int) -> float:
        """The value at a bar's close, or at a later one that was asked for already."""
        if bar >= self._summed:
            self._equity += sum(self._gains[self._summed : bar + 1].tolist())
            self._summed = bar + 1
        return self._equity

    def take(self, trade: int, weight: float, follows_equity: bool = True) -> None:
        trades = self._trades
        decided, start, end = trades.decided[trade], trades.edges[trade], trades.edges[trade + 1]
        gains = trades.gains[start:end] if weight == 1 else _part(trades, trade, weight)
        if self._compounds and follows_equity and trades.equity[trade] > 0:
            gains = gains * (max(self.equity_at(decided), 0) / trades.equity[trade])
        self._gains[decided + 1 : decided + 1 + end - start] += gains

    def curve(self) -> np.ndarray:
        return self._trades.cash + self._gains[:-1].cumsum()


def equity_curve(trades: TradeGains, weights: np.ndarray | pd.Series, compounds: bool) -> np.ndarray:
    """The value on each bar of the account that takes the trades at these weights."""
    account, given = RebuiltAccount(trades, compounds), weights.tolist()
    for trade in np.argsort(trades.decided, kind="stable").tolist():
        if given[trade]:
            account.take(trade, given[trade])
    return account.curve()


def _part(trades: TradeGains, trade: int, weight: float) -> np.ndarray:
    """The gains of part of a trade. Whole sizes stay whole, so each add and partial exit rounds apart."""
    size, bars = trades.size[trade], slice(trades.edges[trade], trades.edges[trade + 1])
    first_share, gains = share_of(size, weight, size % 1 == 0) / size, trades.gains[bars]
    if trades.held is None or trades.unit_gains is None or set(trades.held[bars].tolist()) <= {0, size}:
        return first_share * gains
    held = np.append(0, trades.held[bars])
    ours = np.array([share_of(each, weight, size % 1 == 0) for each in held.tolist()])
    filled = np.diff(held)
    of_fills = np.divide(np.diff(ours), filled, out=np.full(len(filled), first_share), where=filled != 0)
    return of_fills * (gains - held[:-1] * trades.unit_gains[bars]) + ours[:-1] * trades.unit_gains[bars]
