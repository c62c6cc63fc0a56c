"""A calibrator for outcomes that come once a session, and so take weeks to be enough for a rank."""

from math import inf, sqrt
from typing import Any

from scipy.special import stdtrit

from bt_conformal.calibration.calibrator import Calibrator
from bt_conformal.calibration.feature_batch import FeatureBatch
from bt_conformal.calibration.interval import Interval
from bt_conformal.calibration.window import SIGNED


class ThinCalibrator(Calibrator):
    """Until its window is full, gives Student's prediction interval in place of an infinite one.

    That is exact for independent normal residuals of mean zero. It is widened to hold every residual so far.

    Examples
    --------
    >>> calibrator = ThinCalibrator(scale=None)
    >>> missed = calibrator.update(calibrator.interval(0.0), 1.0)
    >>> round(calibrator.interval(0.0).upper, 2)
    6.31
    """

    _runs_quickly = False

    def __init__(self, *args: Any, overlap: int | None = 1, **settings: Any) -> None:
        super().__init__(*args, overlap=overlap, **settings)
        self._overlap = overlap or 1

    def issue(self, forecast: float, spread: float, batch: FeatureBatch | None, row: int) -> Interval:
        interval = super().issue(forecast, spread, batch, row)
        if interval.lower != -inf or self.ready:
            return interval
        sizes = [abs(entry[SIGNED]) for entry in self._window.entries]
        if not any(sizes):
            return interval
        tail = self.alpha / 2 if self._two_sided else self.alpha
        deviations = float(stdtrit(max(len(sizes) / self._overlap, 1), 1 - tail))
        bound = max(deviations * sqrt(sum(size * size for size in sizes) / len(sizes)), *sizes)
        reach = bound * (spread if spread > 0.0 else interval.scale)
        return interval._replace(lower=forecast - reach, upper=forecast + reach if self._two_sided else inf)
