"""The built-in features: a few scale-free ones, from past closes alone."""

from math import sqrt
from operator import itemgetter

import numpy as np
import pandas as pd

LOOKBACK = 20
_LAGS = (1, 2, 5, LOOKBACK)
_STARTS = LOOKBACK - np.array([[*_LAGS, 0]])  # The last column holds the place for volatility.
NAMES = (*(f"return_{lag}" for lag in _LAGS), "volatility")
_starts_of = itemgetter(*(LOOKBACK - lag for lag in _LAGS))


def price_columns(closes: np.ndarray, count: int) -> np.ndarray:
    """The features of the last ``count`` of ``closes``, with volatility in the last column."""
    closes = closes[-count - LOOKBACK :]
    if len(closes) < count + LOOKBACK:
        closes = np.concatenate([np.full(count + LOOKBACK - len(closes), np.nan), closes])
    # Both ways add in the same order, since a model can blow a last digit up into another forecast.
    if count == 1 and all(values := closes.tolist()):  # On one bar, lists are faster than numpy.
        total, last = 0.0, values[0]
        for close in values[1:]:
            move, last = close / last - 1.0, close
            total += move * move
        return np.array([[*[last / start - 1.0 for start in _starts_of(values)], sqrt(total / LOOKBACK)]])
    squares = (closes[1:] / closes[:-1] - 1.0) ** 2
    starts = _STARTS + np.arange(count)[:, None]
    columns = closes[LOOKBACK:, None] / closes.take(starts) - 1.0
    columns[:, -1] = np.sqrt(sum(squares[lag : lag + count] for lag in range(LOOKBACK)) / LOOKBACK)
    return columns


def price_features(bars: pd.DataFrame) -> pd.DataFrame:
    """Returns over 1, 2, 5 and 20 bars, and the root mean square of the last 20 one-bar returns.

    These are a gate's default features. Put this function in a list to use them beside your own.

    Examples
    --------
    >>> price_features(pd.DataFrame({"close": [100.0, 125.0]}))["return_1"].tolist()
    [nan, 0.25]
    """
    columns = price_columns(bars["close"].to_numpy(float), len(bars)) if len(bars) else None
    return pd.DataFrame(columns, index=bars.index, columns=list(NAMES), dtype=float)
