"""The default gate on real prices: ``python -m benchmarks.real_prices [PRICE_FILE ...] [--elec2 FILE]``.

The S&P 500 and Nasdaq bars that ``arch`` ships are always included.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from arch.data import nasdaq

import bt_conformal as btc
from benchmarks.risk import backtest, sp500

ALPHA = 0.1


def settled(feeds: list, gate: btc.Gate) -> pd.DataFrame:
    """The scored decisions of a ready gate, with whether each was covered."""
    run = btc.decisions(backtest(feeds, gate)).query("ready").dropna(subset="outcome")
    return run.assign(covered=run.outcome.between(run.lower, run.upper))


def winkler(run: pd.DataFrame) -> pd.Series:
    """The interval's width, plus 2 / alpha times the distance by which it missed."""
    beyond = np.maximum(run.lower - run.outcome, run.outcome - run.upper).clip(lower=0)
    return run.upper - run.lower + 2 / ALPHA * beyond


def by_hour(name: str, run: pd.DataFrame) -> dict[str, float]:
    """Coverage in the worst and the best hour of the day, among those with 200 bars."""
    hours = run.covered.groupby(run.time.dt.hour).agg(["mean", "size"]).query("size >= 200")["mean"]
    return {f"{name}worst hour": hours.min(), f"{name}best hour": hours.max()}


def measure(prices: pd.DataFrame) -> dict[str, float]:
    default, plain, long = (
        settled([btc.PriceFeed(dataname=prices)], gate)
        for gate in (btc.Gate(), btc.Gate(method="rolling", scale=None), btc.Gate(horizon=100))
    )
    terciles = pd.qcut(default.volatility, 3, labels=["low", "mid", "high"])
    finite = np.isfinite(winkler(default))
    return {
        "bars": len(default),
        "coverage": default.covered.mean(),
        **default.covered.groupby(terciles, observed=True).mean(),
        **by_hour("", default),
        **by_hour("plain ", plain),
        "plain high": plain.covered[terciles == "high"].mean(),
        "winkler ratio": winkler(default)[finite].mean() / winkler(plain)[finite].mean(),
        "infinite": (~finite).sum(),
        "passed": default.passed.sum(),
        "coverage at 100": long.covered.mean(),
        "finite at 100": np.isfinite(long.lower).mean(),
    }


def elec2(path: Path) -> tuple[float, float]:
    """Coverage and mean width from row 100 on, around least squares whose weights decay by 0.99 a row.

    Forecasts start on row 20, so that row 100 has scores and no interval counted is infinite.
    """
    table = pd.read_csv(path)
    outcomes, features = table.pop("transfer").to_numpy(), table.to_numpy()
    forecasts = np.full(len(table), np.nan)
    for row in range(20, len(table)):
        roots = 0.99 ** (np.arange(row, 0, -1) / 2)
        weights = np.linalg.lstsq(features[:row] * roots[:, None], outcomes[:row] * roots, rcond=None)[0]
        forecasts[row] = features[row] @ weights
    bounds = btc.Calibrator().run(forecasts, outcomes).assign(outcome=outcomes)[100:]
    return bounds.outcome.between(bounds.lower, bounds.upper).mean(), (bounds.upper - bounds.lower).mean()


def main() -> None:
    logging.getLogger("bt_conformal").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--elec2", type=Path)
    arguments = parser.parse_args()
    series = {"S&P 500": sp500(), "Nasdaq": nasdaq.load().drop(columns="Adj Close").rename(columns=str.lower)}
    series |= {path.stem: btc.read_prices(path) for path in arguments.files}
    print(
        pd.DataFrame.from_dict({name: measure(bars) for name, bars in series.items()}, "index")
        .round(3)
        .to_string()
    )
    if arguments.elec2:
        print("ELEC2: coverage {:.3f}, mean width {:.3f}".format(*elec2(arguments.elec2)))


if __name__ == "__main__":
    main()
