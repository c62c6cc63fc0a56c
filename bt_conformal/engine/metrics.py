"""Coverage, participation and hit rate, from tables of decisions."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bt_conformal.outcomes.overlap import independent_bars, independent_trades

ROLLING_WINDOW = 250
BANDS = ("low", "mid", "high")
_Z = 1.959964  # Two-sided 95%.
_SAMPLE = 32_768

Frames = Callable[[], Iterable[pd.DataFrame]]


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def wilson_limits(successes: float, count: float, horizon: float = 1) -> tuple[float, float]:
    """95% limits for a rate. Overlapping outcomes count as ``1 / horizon`` of a sample each."""
    if not count:
        return 0.0, 1.0
    rate, samples = successes / count, max(count / horizon, 1.0)
    centre = rate + _Z**2 / (2 * samples)
    margin = _Z * math.sqrt(rate * (1 - rate) / samples + _Z**2 / (4 * samples**2))
    shrink = 1 + _Z**2 / samples
    return max((centre - margin) / shrink, 0.0), min((centre + margin) / shrink, 1.0)


def covered(decisions: pd.DataFrame) -> pd.Series:
    """Whether each interval held its outcome. An empty interval, or a pending outcome, gives False."""
    return within(decisions["outcome"], decisions["lower"], decisions["upper"])


def within(outcomes: Any, lower: Any, upper: Any) -> Any:
    return (lower <= outcomes) & (outcomes <= upper)


def hits(rows: pd.DataFrame) -> pd.Series:
    """Whether each decision or trade gained. A pending outcome gives False."""
    return rows["outcome"] > 0


def scored(decisions: pd.DataFrame) -> np.ndarray:
    """A mask of the rows that coverage counts: those of a ready gate, with a forecast and an outcome."""
    return (decisions["ready"] & decisions["forecast"].notna() & decisions["outcome"].notna()).to_numpy()


def rolling_coverage(decisions: pd.DataFrame, window: int = ROLLING_WINDOW) -> pd.Series:
    """After each outcome of a ready gate, the share covered of the last ``window``, or of all so far."""
    known = decisions[scored(decisions)]
    return pd.Series(_rolling_share(covered(known).to_numpy(), window), known["time"])


def coverage_by_feed(decisions: pd.DataFrame) -> dict[str, float]:
    """The latest `rolling_coverage` of each feed that has a scored interval."""
    by_feed = decisions[scored(decisions)].groupby("feed")
    return {str(feed): float(rolling_coverage(rows).iloc[-1]) for feed, rows in by_feed}


def _rolling_share(hits: np.ndarray, window: int) -> np.ndarray:
    running = np.cumsum(hits, dtype=float)
    running[window:] -= running[:-window].copy()
    return running / np.minimum(np.arange(1, len(hits) + 1), window)


def entries(decisions: pd.DataFrame) -> np.ndarray:
    """A mask of the entries proposed once the gate was ready."""
    proposed = decisions["ready"].to_numpy() & decisions["proposed"].to_numpy()
    proposed[proposed] = decisions["reason"].to_numpy(object)[proposed] != "backfill"
    return proposed


def summarize(frames: Frames, alpha: float, horizon: int | None) -> dict[str, dict[str, Any]]:
    """The analyzers' figures, under ``coverage``, ``participation`` and ``hit_rate``.

    ``frames()`` gives the decisions in pieces, so a long run is summed in bounded memory. ``horizon`` is
    ``None`` where the rows are trades.
    """
    tally = _Tally(_volatility_edges(frames()), horizon)
    for frame in frames():
        tally.add(frame)
    return {
        "coverage": tally.coverage(alpha),
        "participation": tally.participation(),
        "hit_rate": tally.hit_rate(),
    }


def _volatility_edges(frames: Iterable[pd.DataFrame]) -> list[float]:
    """Terciles of volatility, from an evenly thinned sample if the run is long."""
    sample, stride = np.empty(0), 1
    for frame in frames:
        values = frame["volatility"].to_numpy()[frame["ready"].to_numpy()]
        sample = np.concatenate([sample, values[np.isfinite(values)][::stride]])
        while len(sample) > _SAMPLE:
            sample, stride = sample[::2], 2 * stride
    return np.quantile(sample, [1 / 3, 2 / 3]).tolist() if len(sample) else [math.nan, math.nan]


def _independent(frame: pd.DataFrame, horizon: int | None) -> Callable[[np.ndarray], float]:
    """A function from a mask of rows to the number of independent outcomes that they are worth."""
    times = frame["time"].to_numpy("M8[ms]").view("i8")
    if horizon is not None:
        return lambda rows: independent_bars(times[rows], horizon)
    feeds, closed = pd.factorize(frame["feed"])[0], frame["closed"].to_numpy("M8[ms]").view("i8")
    return lambda rows: independent_trades(feeds[rows], times[rows], closed[rows])


def _overlap(total: dict[str, float]) -> float:
    return total["count"] / total["samples"] if total["samples"] else 1.0


class _Tally:
    # For each group of rows with a known outcome.
    SUMS = (
        *("count", "covered", "unbounded", "widths", "width", "halves", "half"),
        *("hits", "outcome", "scored", "samples"),
    )

    def __init__(self, edges: list[float], horizon: int | None) -> None:
        self._edges, self._horizon = edges, horizon
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self.SUMS)))
        self._counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._tail = np.empty((0, len(self.SUMS)))
        self._series: dict[Any, float] = {}
        self._extremes: list[float] = []

    def add(self, frame: pd.DataFrame) -> None:
        forecast, lower, upper, outcome, volatility = (
            frame[name].to_numpy() for name in ("forecast", "lower", "upper", "outcome", "volatility")
        )
        ready, proposed = frame["ready"].to_numpy(), entries(frame)
        passed = proposed & frame["passed"].to_numpy()
        self._reasons.update(frame["reason"].to_numpy(object)[proposed & ~passed].tolist())
        counted = {
            "ready": ready,
            "proposed": proposed,
            "passed": passed,
            "early": frame["proposed"].to_numpy() & ~proposed,
        }
        self._counts.update({name: int(mask.sum()) for name, mask in counted.items()})

        with np.errstate(invalid="ignore"):
            width, half = upper - lower, forecast - lower
        finite, bounded = np.isfinite(width), np.isfinite(half)
        has_interval = scored(frame)
        values = np.column_stack(
            [
                np.ones(len(frame)),
                covered(frame),
                lower == -np.inf,
                finite,
                np.where(finite, np.maximum(width, 0), 0),
                bounded,
                np.where(bounded, half, 0),
                hits(frame),
                outcome,
                has_interval,
                np.zeros(len(frame)),
            ]
        )
        known = ready & ~np.isnan(outcome)
        long, (low, high) = frame["side"].to_numpy(object) == "long", self._edges
        groups = {
            "all": known,
            "passed": passed,
            "refused": proposed & ~passed,
            "ungated": proposed,
            "long": long,
            "short": ~long,
            "low": volatility <= low,
            "mid": (low < volatility) & (volatility <= high),
            "high": high < volatility,
        }
        independent = _independent(frame, self._horizon)
        for name, mask in groups.items():
            self._sums[name] += values[known & mask].sum(axis=0)
            self._sums[name][-1] += independent(known & mask)
        values[known, -1] = independent(known) / max(known.sum(), 1)
        self._roll(values[has_interval], frame["time"].to_numpy()[has_interval])

    def _roll(self, values: np.ndarray, times: np.ndarray) -> None:
        earlier = int(self._sums["all"][self.SUMS.index("scored")]) - len(values)
        values = np.vstack([self._tail, values])
        self._tail = values[-ROLLING_WINDOW:]
        rates = _rolling_share(values[:, 1], ROLLING_WINDOW)[ROLLING_WINDOW - 1 :].tolist()
        if rates:
            self._extremes = [min(rates + self._extremes), max(rates + self._extremes)]
            for row in range(-(earlier + 1) % ROLLING_WINDOW, len(times), ROLLING_WINDOW):
                self._series[pd.Timestamp(times[row]).isoformat()] = rates[row - len(times)]

    def _intervals(self, sums: np.ndarray) -> dict[str, Any]:
        total = dict(zip(self.SUMS, sums.tolist(), strict=True))
        low, high = wilson_limits(total["covered"], total["scored"], _overlap(total))
        return {
            "coverage": share(total["covered"], total["scored"]),
            "count": int(total["scored"]),
            "covered": int(total["covered"]),
            "low": low,
            "high": high,
            "mean_width": share(total["width"], total["widths"]),
            "mean_half_width": share(total["half"], total["halves"]),
            "unbounded": int(total["unbounded"]),
        }

    def _trades(self, group: str) -> dict[str, Any]:
        total = dict(zip(self.SUMS, self._sums[group].tolist(), strict=True))
        low, high = wilson_limits(total["hits"], total["count"], _overlap(total))
        return {
            "hit_rate": share(total["hits"], total["count"]),
            "count": int(total["count"]),
            "hits": int(total["hits"]),
            "low": low,
            "high": high,
            "mean_per_trade": share(total["outcome"], total["count"]),
            "mean_per_step": share(total["outcome"], self._sums["all"][0]),
        }

    def coverage(self, alpha: float) -> dict[str, Any]:
        lowest, highest = self._extremes or (None, None)
        return {
            **self._intervals(self._sums["all"]),
            "target": float(1 - alpha),
            "passed": self._intervals(self._sums["passed"]),
            "by_side": {side: self._intervals(self._sums[side]) for side in ("long", "short")},
            "by_volatility": {band: self._intervals(self._sums[band]) for band in BANDS},
            "rolling": {
                "window": ROLLING_WINDOW,
                "latest": self._intervals(self._tail.sum(axis=0)),
                "lowest": lowest,
                "highest": highest,
                "series": self._series,
            },
        }

    def participation(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "participation": share(counts["passed"], counts["proposed"]),
            "proposed": counts["proposed"],
            "passed": counts["passed"],
            "refused": counts["proposed"] - counts["passed"],
            "reasons": dict(self._reasons.most_common()),
            "before_ready": counts["early"],
            "ready_bars": counts["ready"],
        }

    def hit_rate(self) -> dict[str, Any]:
        groups = {group: self._trades(group) for group in ("passed", "refused", "ungated")}
        return {"hit_rate": groups["passed"]["hit_rate"], **groups}
