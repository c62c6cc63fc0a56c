"""Where the difference between a gated and an ungated account came from."""

from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd


def profit_split(trades: pd.DataFrame, difference: float) -> pd.Series:
    """Split a difference in profit, by moving from the ungated weights to the gate's in four steps.

    The steps take the gate's mean weight of every trade, then its mean on that side, then its mean on that
    feed and side, then the trade's own. ``sizing`` is the rest, as sizes follow the two accounts' equity.
    """
    weights = trades["weight"]
    steps = {
        "trading_less": weights.mean(),
        "side": weights.groupby(trades["side"]).transform("mean"),
        "feed": weights.groupby([trades["side"], trades["feed"]]).transform("mean"),
        "choosing": weights,
    }
    profits = [trades["profit"].sum(), *((trades["profit"] * each).sum() for each in steps.values())]
    split = pd.Series(np.diff(profits), list(steps), dtype=float, name="profit")
    split["sizing"] = round(difference - split.sum(), 6) + 0.0
    return split


class Tilt(NamedTuple):
    """An account's net position over its gross one, with each trade at the value of its first entry.

    Attributes
    ----------
    net
        1 if only long, and -1 if only short.
    unhedged
        The same with no sign on any bar, so 0 only if the account was always balanced.
    """

    net: float
    unhedged: float


def tilt(trades: pd.DataFrame, times: pd.Index) -> Tilt:
    """Of the account that takes these trades at their weights, over these bars."""
    values = np.nan_to_num((trades["value"].abs() * trades["weight"]).to_numpy(float))
    opened = times.searchsorted(trades["opened"])
    closed = np.where(trades["closed"].isna(), len(times), times.searchsorted(trades["closed"]))
    closed = np.maximum(closed, opened + 1)
    gross = values @ (closed - opened)
    if not gross:
        return Tilt(nan, nan)
    signed = np.where(trades["side"] == "long", values, -values)
    net = (np.bincount(opened, signed, len(times) + 2) - np.bincount(closed, signed, len(times) + 2)).cumsum()
    return Tilt(float(net.sum() / gross), float(np.abs(net).sum() / gross))
