"""The gate in ``cerebro.plot()``."""

from math import isfinite

import backtrader as bt

from bt_conformal.plugin.gate_analyzer import gate_analyzer_of
from bt_conformal.plugin.internals.strategies import owner_of

_BOUND = {"color": "grey", "linewidth": 0.6}


class GateObserver(bt.Observer):
    """Draws the forecast and its interval, in percent, and marks each passed and refused entry.

    Use ``cerebro.addobserver`` for the first feed, or the best action under ``ConformalStrategy``, and
    ``cerebro.addobservermulti`` for a panel per feed.
    """

    lines = ("forecast", "lower", "upper", "passed", "refused")
    plotinfo = {
        "plot": True,
        "subplot": True,
        "plotname": "Gate, %",
        "plothlines": [0.0],
        "plotlinelabels": True,
    }
    plotlines = {
        "forecast": {"color": "steelblue", "linewidth": 0.8},
        "lower": _BOUND,
        "upper": _BOUND,
        "passed": {"marker": "^", "markersize": 6.0, "color": "green", "ls": ""},
        "refused": {"marker": "x", "markersize": 4.0, "color": "red", "ls": ""},
    }

    def next(self) -> None:
        driver = gate_analyzer_of(owner_of(self)).driver
        assert driver is not None
        whole_run = driver.engine.model_trades and len(self.datas) > 1
        interval, passed = driver.engine.recorded(None if whole_run else driver.index_of(self.data))
        if interval is None:
            return
        for name in ("forecast", "lower", "upper"):
            value = getattr(interval, name)
            if isfinite(value):
                getattr(self.lines, name)[0] = 100 * value
        if passed is not None:
            getattr(self.lines, "passed" if passed else "refused")[0] = 100 * interval.forecast
