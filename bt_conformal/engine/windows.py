"""How much a gate waits for before it starts, and how much it keeps."""

from math import ceil
from typing import NamedTuple

from bt_conformal.engine.gate import Gate

# Trades are scarce, so by default a gate starts on few and keeps many.
_FIRST_FIT_TRADES, _FIRST_SCORES = 40, 30
_MOST_POOLED_SCORES = 10_000


class WindowSize(NamedTuple):
    """It starts after ``first`` outcomes, of ``moments`` distinct times or more, and keeps ``size``."""

    first: int
    size: int
    moments: int


def training_window(gate: Gate, feeds: int) -> WindowSize:
    """For a model that ``feeds`` feeds share."""
    if gate.outcome == "horizon":
        return _window(gate.train, gate.train * feeds, feeds)
    return _window(_FIRST_FIT_TRADES if "train" in gate.defaulted else gate.train, gate.train, feeds)


def calibration_window(gate: Gate, feeds: int) -> WindowSize:
    """For a calibrator that is given the outcomes of ``feeds`` feeds at a time."""
    first = size = gate.calibration
    if gate.method == "frozen":
        return _window(first, size, feeds)
    if gate.outcome == "horizon":
        size = max(size, min(size * feeds, _MOST_POOLED_SCORES))
    elif "calibration" in gate.defaulted:
        first = min(size, max(_FIRST_SCORES, ceil(2 / gate.alpha)))
    return _window(first, size, feeds)


def trade_gamma(feeds: int) -> float:
    """The adaptive step. One bad day is a miss on every feed, and should not move the level as many would."""
    return min(0.005, 0.02 / feeds)


def _window(first: int, size: int, feeds: int) -> WindowSize:
    # Feeds move together, so many outcomes of a few days are no sample.
    return WindowSize(first, size, min(first, max(20, first // 10)) if feeds > 1 else 0)
