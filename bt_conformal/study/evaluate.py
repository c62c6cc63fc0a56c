"""A gate's decisions on prices, with no backtest."""

import warnings
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from bt_conformal.engine.decision import DEFAULT_SHARE, Arrival
from bt_conformal.engine.feed_roles import select_feeds
from bt_conformal.engine.gate import Gate, check_gate
from bt_conformal.engine.policy import weighs_size
from bt_conformal.engine.start import start_engine
from bt_conformal.errors import DataError, LookAheadWarning, SettingError
from bt_conformal.features.bars import LINES, TIME, FeedSpec
from bt_conformal.models.plausibility import too_good
from bt_conformal.outcomes.costs import Costs
from bt_conformal.prices.clock import to_day_numbers
from bt_conformal.prices.frames import split_frame


def evaluate(prices: pd.DataFrame | Mapping[str, pd.DataFrame], gate: Gate | None = None) -> pd.DataFrame:
    """The table that :func:`decisions` gives for ``ConformalStrategy``, without importing backtrader.

    Parameters
    ----------
    prices
        Bars as ``PriceFeed`` takes them, or a dictionary of them by name. One frame is named ``data0``.
    gate
        By default ``Gate()``. There is no broker, so trading is free unless it sets ``cost``.
    """
    gate = Gate() if gate is None else gate
    check_gate(gate)
    if gate.journal is not None:
        raise SettingError("evaluate writes no journal. Leave journal out, or fill one with warm().")
    frames = prices if isinstance(prices, Mapping) else {"data0": prices}
    if not frames or not all(isinstance(frame, pd.DataFrame | pd.Series) for frame in frames.values()):
        raise DataError(
            "prices must be a DataFrame of bars, or a dictionary of them by name. "
            "Load files with read_prices or read_universe."
        )
    lines = [_lines(frame) for frame in frames.values()]
    offered = [FeedSpec(str(name), tuple(each)) for name, each in zip(frames, lines, strict=True)]
    feeds = select_feeds(gate, offered, model_trades=True)
    engine = start_engine(gate, feeds, model_trades=True)
    times = {}
    for index, (feed, columns) in enumerate(zip(feeds, lines, strict=True)):
        if len(columns["close"]):
            engine.load(index, np.column_stack([columns[name] for name in feed.lines]))
        if feed.modelled:
            times[index] = columns[LINES[TIME]]
    costs = Costs() if gate.cost == "broker" else Costs(float(gate.cost))
    exposure = DEFAULT_SHARE / engine.slots if weighs_size(gate) else 1.0
    for arrivals in _steps(times, [Arrival(feed, costs, exposure=exposure) for feed in range(len(feeds))]):
        engine.step(arrivals)
    decisions = engine.frame()
    if suspicion := too_good(decisions, gate.horizon):
        warnings.warn(suspicion, LookAheadWarning, stacklevel=2)
    return decisions


def _lines(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    wanted = {**dict.fromkeys(LINES, -1), LINES[TIME]: None}
    times, columns = split_frame(frame, wanted, nocase=True, keep_dates=True)
    absent = dict.fromkeys(LINES, np.full(len(times), np.nan))
    return absent | columns | {LINES[TIME]: to_day_numbers(times)}


def _steps(times: dict[int, np.ndarray], arrivals: list[Arrival]) -> Iterator[list[Arrival]]:
    """The feeds that move together, time by time. A feed's bars of one stamp take a step each."""
    stamps = np.concatenate(list(times.values()))
    repeats = np.concatenate([np.arange(len(each)) - each.searchsorted(each) for each in times.values()])
    feeds = np.repeat(list(times), [len(each) for each in times.values()])
    order = np.lexsort((feeds, repeats, stamps))
    starts = np.flatnonzero((np.diff(stamps[order]) > 0) | (np.diff(repeats[order]) > 0)) + 1
    ordered = [arrivals[feed] for feed in feeds[order].tolist()]
    return (ordered[start:end] for start, end in pairwise([0, *starts.tolist(), len(ordered)]))
