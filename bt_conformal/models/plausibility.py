"""Features and forecasts held against outcomes: are they in the right units, or too good to be true?"""

import warnings
from collections.abc import Sequence
from math import isfinite, sqrt

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bt_conformal.errors import LookAheadWarning, SettingError
from bt_conformal.state import Stateful

# An honest forecast is smaller than its outcomes. After so many, this multiple of them is not chance.
_LARGEST_RATIO = {16: 10.0, 64: 3.0, 256: 3.0}
_LARGEST_LEARNT_RATIO = 100.0
# The best honest predictors of liquid prices correlate about 0.05 with the next return.
_PLAUSIBLE_CORRELATION = 0.25
_STANDARD_ERRORS, _FEWEST_ROWS = 4, 16
_LEVEL = 0.004
_FEWEST_BEST = 25
_CAUSES = (
    "Likely causes: bars that cannot be traded, such as Heikin-Ashi, Renko, averaged or made-up prices; "
    "look-ahead in a column, indicator or forecast, such as swing points; or a trained model that has seen "
    "these dates."
)


class UnitsCheck(Stateful):
    """Refuses ready-made forecasts that are far larger than the returns that follow them.

    A model that ``learns`` may merely be wild, which calibration allows for. It is refused only at the size
    of a price, and only if its forecasts move, since it is their drift that lets entries pass.
    """

    STATE = ("_sizes", "_squares", "fault")

    def __init__(self, learns: bool = False) -> None:
        self._learns = learns
        self._sizes: list[float] = []
        self._squares = 0.0
        self.fault = ""

    def record(self, forecast: float, outcome: float) -> None:
        """Both are before any scaling."""
        if len(self._sizes) >= max(_LARGEST_RATIO) or not (
            forecast and outcome and isfinite(forecast + outcome)
        ):
            return
        self._sizes.append(abs(forecast))
        self._squares += outcome * outcome
        count = len(self._sizes)
        if count not in _LARGEST_RATIO:
            return
        size, usual = float(np.median(self._sizes)), (self._squares / count) ** 0.5
        excused = self._learns and (size < _LARGEST_LEARNT_RATIO * usual or len(set(self._sizes)) == 1)
        if size > _LARGEST_RATIO[count] * usual and not excused:
            self.fault = (
                f"The forecasts are in the wrong units: they are typically {size:.3g}, and the returns that "
                f"followed {usual:.3g}. A forecast must be a return, such as 0.01 for 1%, over the gate's "
                "horizon. For a predicted price use price / close - 1, and for a percentage divide by 100. "
                "For a probability or a score, give it as a feature, or give the classifier as the model."
            )
            raise SettingError(self.fault)


def flag_implausible(
    feed: str, names: Sequence[str], rows: np.ndarray, targets: np.ndarray, span: int
) -> bool:
    """Warn of columns that rank the outcome too well to be honest, and say whether there were any."""
    suspects = []
    for name, column in zip(names, rows.T, strict=True):
        known = ~np.isnan(column)
        count = int(known.sum())
        if count < _FEWEST_ROWS:
            continue
        ranks = pd.DataFrame({"column": column[known], "target": targets[known]}).rank().to_numpy()
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = np.corrcoef(ranks, rowvar=False)[0, 1]
        limit = max(_PLAUSIBLE_CORRELATION, _STANDARD_ERRORS * sqrt(span / count))
        if abs(correlation) > min(limit, 0.95):
            suspects.append(f"{name!r} ({correlation:+.2f})")
    if suspects:
        warnings.warn(
            f"On {feed}, feature {', '.join(suspects)} predicts the outcome implausibly well (rank "
            "correlation), which suggests look-ahead. Check that it is computed from past bars only; "
            "coverage will not reveal a leak.",
            LookAheadWarning,
            stacklevel=2,
        )
    return bool(suspects)


def too_good(table: pd.DataFrame, span: int | None) -> str:
    """The evidence and likely causes, if entries won more often than any real market allows; else empty.

    Parameters
    ----------
    table
        Decisions.
    span
        Bars that an outcome spans; ``None`` for trades. Outcomes that overlap count as one.
    """
    table = table[table["ready"].astype(bool) & table["outcome"].notna() & table["forecast"].notna()]
    if table.empty:
        return ""
    won, long = (table["outcome"] > 0).to_numpy(), (table["side"] == "long").to_numpy()
    if span is None:
        # Exits can make most trades win, so each side is held against its own record.
        usual = pd.Series(won).groupby(long).transform("mean").to_numpy()
        held = (table["closed"] - table["time"]).median()
        periods = (table["time"] - table["time"].min()) // max(held, pd.Timedelta(1, "s"))
    else:
        rising = np.mean(won == long)
        usual = np.where(long, rising, 1 - rising)
        periods = pd.factorize(table["time"], sort=True)[0] // span
    passed = np.flatnonzero(table["passed"].to_numpy(bool))
    best = np.argsort(-table["forecast"].to_numpy(), kind="stable")
    # With each choice, the share of the usual losses that it must avoid: as seen, and beyond doubt.
    for chosen, what, seen, certain in [
        (passed, "entries that passed", 0.8, 0.3),
        (best[:_FEWEST_BEST], "highest forecasts", 0.8, 0.6),
        (best[: len(best) // 20], "highest forecasts", 0.8, 0.6),
        (best[: len(best) // 4], "highest forecasts", 0.55, 0.45),
    ]:
        if len(chosen) and _beats(
            won[chosen], np.asarray(periods)[chosen], usual[chosen].mean(), seen, certain
        ):
            return (
                f"Too good to be true: {won[chosen].mean():.0%} of the {len(chosen):,} {what} won, where "
                f"{usual[chosen].mean():.0%} is usual. {_CAUSES}"
            )
    return ""


def _beats(won: np.ndarray, periods: np.ndarray, usual: float, seen: float, certain: float) -> bool:
    by_period = pd.Series(won).groupby(periods).mean()
    rate, count, losses = by_period.mean(), len(by_period), min(1 - usual, 0.5)
    chance = bdtrc(round(rate * count) - 1, count, 1 - (1 - certain) * losses)
    return bool(rate >= 1 - (1 - seen) * losses and chance < _LEVEL)
