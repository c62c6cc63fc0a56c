"""A quicker loop for `Calibrator.run` when scores are unweighted, ungrouped and need no features.

It builds no `Interval` and computes no confidence. Its bounds, and the state that it leaves, are bit for bit
those of streaming.
"""

from bisect import bisect_left, insort
from copy import copy
from math import inf, nan

import numpy as np

from bt_conformal.calibration.scales import Scale
from bt_conformal.calibration.window import COVERED, MISSED, NOTHING, SCORE, SIGNED, Window


def run_unweighted(
    window: Window,
    scale: Scale,
    two_sided: bool,
    frozen: bool,
    forecasts: np.ndarray,
    outcomes: np.ndarray,
    delay: int,
) -> np.ndarray:
    """Two columns of bounds. A NaN outcome is not scored, and a NaN forecast must have one."""
    rows = len(forecasts)
    residuals = (outcomes - forecasts)[: max(rows + 1 - delay, 0)]
    scales, divisors = _scales(scale, np.abs(residuals), rows, delay)
    signed = residuals / divisors
    scores = np.abs(signed) if two_sided else -signed
    admitted = ~np.isnan(scores)
    if frozen:
        admitted &= np.cumsum(admitted) <= window.size - len(window.entries)

    # Row t is followed by the outcome of row t + 1 - delay.
    arrivals = np.concatenate([np.zeros(rows - len(admitted), dtype=bool), admitted])
    held = [entry[SCORE] for entry in window.entries]
    ordered = sorted(held)
    count, entering, leaving = len(held), len(held), 0
    held += scores[admitted].tolist()
    level = copy(window.groups.get(None, window.no_scores).level)
    size, adapts, move, rank, news = window.size, level.adapts, level.move, level.rank, NOTHING
    centres, results = (forecasts.tolist(), outcomes.tolist()) if adapts else ([], [])
    reaches = []
    for due, unit, arrives in zip(range(1 - delay, rows), scales, arrivals.tolist(), strict=False):
        if rank <= count:
            reaches.append(ordered[rank - 1] * unit if rank > 0 else nan)
        else:
            reaches.append(level.beyond(count, ordered[count // 2], ordered[-1]) * unit if count else inf)
        if not arrives:
            continue
        if adapts:
            centre, reach, outcome = centres[due], reaches[due], results[due]
            if not centre - reach <= outcome or (two_sided and outcome > centre + reach):
                news = MISSED
            else:
                news = COVERED if centre - reach != centre else NOTHING
        insort(ordered, held[entering])
        entering += 1
        if count < size:
            count += 1
        else:
            del ordered[bisect_left(ordered, held[leaving])]
            leaving += 1
            if not news:
                continue
        rank = move(news, count)

    kept = [entry[SIGNED] for entry in window.entries] + signed[admitted][-size:].tolist()
    if count:
        pairs = zip(held[-count:], kept[-count:], strict=True)
        window.refill([(None, score, sign, 1.0, None) for score, sign in pairs], {None: level.value})
    half_widths = np.array(reaches)
    return np.column_stack([forecasts - half_widths, forecasts + (half_widths if two_sided else inf)])


def _scales(scale: Scale, sizes: np.ndarray, rows: int, delay: int) -> tuple[list[float], np.ndarray]:
    """Each row's scale when its interval is issued, and the divisor of each residual that arrives."""
    if type(scale) is Scale:
        return [1.0] * rows, np.ones(len(sizes))
    observe, values = scale.observe, [scale.value]
    for size in np.nan_to_num(sizes).tolist():
        observe(size, None)
        values.append(scale.value)
    known = np.array(values)
    at_issue = known[np.maximum(np.arange(rows) + 1 - delay, 0)]
    divisors = at_issue[: len(sizes)]
    for stand_in in (known[:-1], sizes, 1.0):
        divisors = np.where(divisors > 0, divisors, stand_in)
    return np.where(at_issue > 0, at_issue, 1.0).tolist(), divisors
