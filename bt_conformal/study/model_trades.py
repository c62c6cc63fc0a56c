"""The trades that ``ConformalStrategy`` would make of some of a recorded run's actions."""

from typing import NamedTuple

import numpy as np

from bt_conformal.study.runs import Run
from bt_conformal.study.trade_gains import TradeGains


class _FeedActions(NamedTuple):
    """One feed's own bars, and the run's actions on it."""

    bars: np.ndarray  # Their places among the run's.
    closes: np.ndarray
    fills: np.ndarray
    half_costs: np.ndarray  # Of a fill, for one unit.
    actions: np.ndarray  # Places among the judged ones.
    at: np.ndarray  # Each action's own bar.
    size: float
    multiplier: float


class ModelTrades:
    """An action is held for the horizon, kept when it passes again, and reversed when its other side does.

    Sizes are those of the ungated run: a fixed size, or with ``compounds`` a share of equity.
    """

    def __init__(self, run: Run, ungated: Run) -> None:
        assert run.details is not None
        details, actions, times = run.details, run.judged, run.bars.index
        self._run, self._signs = run, np.where(actions["side"] == "long", 1, -1)
        decided = times.searchsorted(actions["decided"])
        real = ungated.trades
        equity = ungated.bars["equity"].reindex(real["decided"], method="ffill").to_numpy()
        self._share = float((real["size"] * real["price"] / equity).median())
        self._feeds = []
        for name, own in real.groupby("feed"):
            place = run.feeds.index(name)
            costs, multiplier = details.costs[place], details.multipliers[place]
            closes, fills = details.closes[name].to_numpy(), details.fills[name].to_numpy()
            bars = np.flatnonzero(np.isfinite(closes))
            fills = np.where(np.isfinite(fills), fills, closes)[bars]
            with np.errstate(all="ignore"):
                half_costs = np.nan_to_num(costs.expected(np.abs(fills)) * np.abs(fills) / 2)
            places = np.flatnonzero(actions["feed"] == name)
            about = places, bars.searchsorted(decided[places]), float(own["size"].median()), multiplier
            self._feeds.append(_FeedActions(bars, closes[bars], fills, half_costs, *about))

    def exposures(self, compounds: bool) -> np.ndarray:
        """Each action's value over equity. Fixed sizes are set against the first equity."""
        shares, cash = np.ones(len(self._signs)), self._run.bars["equity"].iloc[0]
        for feed in self._feeds:
            closes = feed.closes[np.minimum(feed.at, len(feed.closes) - 1)]
            shares[feed.actions] = feed.multiplier * (self._share if compounds else feed.size * closes / cash)
        return shares

    def gains(self, weights: np.ndarray, compounds: bool) -> tuple[TradeGains, np.ndarray]:
        """The trades of the actions that have a weight, and each trade's weight."""
        cash = self._run.bars["equity"].iloc[0]
        decided, sizes, firsts, lengths, gains = [], [], [], [], []
        for feed in self._feeds:
            taken = (weights[feed.actions] > 0) & (feed.at + 1 < len(feed.bars))
            actions, at = feed.actions[taken], feed.at[taken]
            signs, horizon = self._signs[actions], self._run.gate.horizon
            opens = np.flatnonzero(
                (np.diff(at, prepend=-horizon - 1) > horizon) | (np.diff(signs, prepend=0) != 0)
            )
            starts = at[opens]
            exits = np.minimum(
                np.append(at[opens[1:] - 1], at[-1:]) + horizon, np.append(starts[1:], len(feed.bars))
            )
            size = self._share * cash / feed.closes[starts] if compounds else np.full(len(starts), feed.size)
            length, gain = _gains(feed, starts, exits, signs[opens])
            decided += feed.bars[starts].tolist()
            sizes += size.tolist()
            firsts += actions[opens].tolist()
            lengths += length.tolist()
            gains.append(gain * np.repeat(size * feed.multiplier, length))
        edges = np.append(0, np.cumsum(lengths, dtype=int)).tolist()
        equity, joined = [cash] * len(sizes), np.concatenate([[], *gains])
        return TradeGains(cash, len(self._run.bars), decided, sizes, equity, edges, joined), weights[firsts]


def _gains(
    feed: _FeedActions, starts: np.ndarray, exits: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many bars each trade spans, and what one unit made on each. Orders fill a bar later."""
    closed = exits + 1 < len(feed.bars)
    ends = np.minimum(exits + 1, len(feed.bars) - 1)
    length = feed.bars[ends] - feed.bars[starts]
    edges = np.append(0, length.cumsum())
    moves = np.zeros(feed.bars[-1] + 1)
    moves[feed.bars[1:]] = np.diff(feed.closes)
    gain = moves[np.arange(edges[-1]) + np.repeat(feed.bars[starts] + 1 - edges[:-1], length)] * np.repeat(
        signs, length
    )
    entry = starts + 1
    gain[edges[:-1] + feed.bars[entry] - feed.bars[starts] - 1] -= (
        signs * (feed.fills[entry] - feed.closes[starts]) + feed.half_costs[entry]
    )
    gain[edges[1:] - 1] -= closed * (signs * (feed.closes[ends] - feed.fills[ends]) + feed.half_costs[ends])
    return length, gain
