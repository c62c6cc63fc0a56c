"""A recording's intervals under another alpha, from `Calibrator.run` over whole series."""

from math import nan
from typing import NamedTuple

import numpy as np

from bt_conformal.calibration.calibrator import Calibrator
from bt_conformal.calibration.interval import Interval
from bt_conformal.engine.metrics import within
from bt_conformal.engine.policy import Policy
from bt_conformal.engine.signal import Signal
from bt_conformal.rules.protocol import Candidate
from bt_conformal.study.recording import ASSESS, SETTLE, Recording

_new = tuple.__new__  # Quicker than calling the class.


class Coverage(NamedTuple):
    """Whether each interval held its outcome, and when it was issued."""

    days: np.ndarray
    covered: np.ndarray


class Calibrated(NamedTuple):
    """The proposed signals' candidates under one calibration."""

    candidates: dict[int, Candidate]
    coverage: Coverage | None


class Series(NamedTuple):
    """One calibrator's rows, each settled ``delay`` rows on. Values are in multiples of ``units``."""

    feed: int
    part: int
    delay: int
    forecasts: np.ndarray
    outcomes: np.ndarray
    units: np.ndarray
    days: np.ndarray
    signals: list[int]  # Those that were proposed, and their rows.
    rows: np.ndarray


def series_of(recording: Recording, policy: Policy, delay: int) -> list[Series] | None:
    """``None`` unless every outcome reached its calibrator in order, the same number of bars late."""
    calls, proposed = recording.calls, recording.proposed
    streams = {feed: policy.streams.index(stream) for feed, stream in policy.stream_of.items()}
    outcomes: list[dict[int, float]] = [{} for _ in policy.streams]
    known: dict[int, int] = {}  # How many of its stream's outcomes had come when a signal was assessed.
    for place, call in enumerate(calls):
        if call[0] == ASSESS:
            known[place] = len(outcomes[streams[call[1][1]]])
        elif call[0] == SETTLE:
            outcomes[streams[calls[call[1]][1][1]]][call[1]] = call[2] if call[4] else nan
    for place, candidate in proposed.items():
        if candidate.interval.forecast == candidate.interval.forecast:
            outcomes[streams[calls[place][1][1]]].setdefault(place, nan)
    found = []
    for own in filter(None, outcomes):
        parts = _stream_series(recording, own, np.array([known[place] for place in own]), delay)
        if parts is None:
            return None
        found += parts
    return found


def recalibrated(recording: Recording, all_series: list[Series], policy: Policy) -> Calibrated:
    """Under the calibrators of a new policy, which are used up."""
    candidates, days, covered = dict(recording.proposed), [], []
    for series in all_series:
        stream = policy.stream_of[series.feed]
        calibrator = stream.new_part("calibrators") if series.part else stream.calibrators[0]
        assert isinstance(calibrator, Calibrator)
        bounds = calibrator.run(series.forecasts, series.outcomes, series.delay).to_numpy()
        scored = np.isfinite(series.forecasts + series.outcomes)
        days.append(series.days[scored])
        covered.append(within(series.outcomes, *bounds.T)[scored])
        own = (bounds[series.rows] * series.units[series.rows, np.newaxis]).tolist()
        for signal, (lower, upper) in zip(series.signals, own, strict=True):
            old = candidates[signal]
            interval = _new(Interval, (lower, upper, *old.interval[2:]))
            candidates[signal] = _new(Candidate, (*old[:4], interval, *old[5:]))
    return Calibrated(candidates, Coverage(np.concatenate([[], *days]), np.concatenate([[], *covered])))


def _stream_series(
    recording: Recording, outcomes: dict[int, float], known: np.ndarray, delay: int
) -> list[Series] | None:
    """A series for each part of the session."""
    assessed = [Signal(*recording.calls[place][1]) for place in outcomes]
    table = np.array([(x.time, nan if x.problem else x.forecast, x.spread, x.part, x.unit) for x in assessed])
    days, spreads = table[:, 0], table[:, 2]
    if (np.diff(days) < 0).any() or (spreads > 0).any():
        return None
    bars = np.unique(days, return_inverse=True)[1]
    for lag in (delay, delay + 1):  # A pool hears a bar later.
        # Signals are placed by what was known to them, as the last bars' unproposed ones are missing.
        last_known = np.where(known > 0, bars[np.maximum(known - 1, 0)], -1)
        placed = np.where(known > 0, last_known + lag, bars)
        in_order = (np.diff(placed) >= 0).all()
        if in_order and (placed.searchsorted(placed - lag, "right") == known).all():
            break
    else:
        return None
    # A bar's signals must all be issued before the next outcome, so the outcomes come during blank rows.
    places = np.arange(len(placed)) - placed.searchsorted(placed)
    width = int(places.max()) + 1
    rows = placed * (2 * width - 1) + places
    spaced = np.full((rows[-1] + 1, 6), nan)
    spaced[rows] = np.column_stack([table, list(outcomes.values())])
    days, forecasts, _, parts, units, results = spaced.T
    forecasts, signals = forecasts / units, np.array(list(outcomes))
    proposed, series = np.array([signal in recording.proposed for signal in outcomes]), []
    for part in np.unique(parts[np.isfinite(forecasts)]).tolist():
        own = np.where(parts == part, forecasts, nan)
        asked = proposed & np.isfinite(own[rows])
        about = assessed[0].feed, int(part), lag * (2 * width - 1) - width + 1
        series.append(Series(*about, own, results / units, units, days, signals[asked].tolist(), rows[asked]))
    return series
