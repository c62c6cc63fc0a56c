"""What a trade is expected to earn, once its forecast is held against the record of earlier forecasts."""

import math

from bt_conformal.rules.overlapping_sum import OverlappingSum
from bt_conformal.rules.protocol import Candidate
from bt_conformal.rules.track_record import is_scaled
from bt_conformal.state import Stateful

# What is believed before any trade closes. The strategy has a small edge, in standard deviations of one
# trade, and neither side is better; each belief is worth so many independent trades.
_EDGE, _EDGE_TRADES, _SIDE_TRADES = 0.08, 300, 50
# Forecasts are as likely as not to be useless. If they are of use, they deserve this share of their face
# value, give or take; shrunken ones can deserve more than all of it.
_TRUST, _TRUST_DOUBT, _MOST_TRUST = 0.25, 0.5, 1.5


class ExpectedOutcome(Stateful):
    """A Bayesian regression of outcomes on a constant, the side and the forecast, all over their scale.

    Every forecast was made before its outcome was known. So a model that has only fitted noise earns no
    trust, and what is left is the record of each side.
    """

    STATE = ("_outcomes", "_sums", "_edge", "_side", "trust")

    def __init__(self) -> None:
        self._outcomes = OverlappingSum()
        # Of products, where s is the side, f the forecast and y the outcome: s, f, sf, ff, sy, fy, yy.
        self._sums = [0.0] * 7
        self._edge = self._side = 0.0
        self.trust = _TRUST / 2

    def of(self, candidate: Candidate) -> float:
        """The expected outcome, in scales. It is NaN with no forecast or no scale."""
        interval = candidate.interval
        if not is_scaled(interval):
            return math.nan
        return self._edge + self._side * candidate.sign + self.trust * interval.forecast / interval.scale

    def open(self, candidate: Candidate) -> None:
        self._outcomes.open(candidate.id)

    def close(self, candidate: Candidate, outcome: float) -> None:
        """Learn from an outcome, unless it is NaN."""
        interval = candidate.interval
        if not (is_scaled(interval) and math.isfinite(interval.forecast + outcome)):
            self._outcomes.close(candidate.id, math.nan)
            return
        s, f, y = candidate.sign, interval.forecast / interval.scale, outcome / interval.scale
        self._outcomes.close(candidate.id, y)
        products = s, f, s * f, f * f, s * y, f * y, y * y
        self._sums = [total + product for total, product in zip(self._sums, products, strict=True)]
        self._fit()

    def _fit(self) -> None:
        """Solve the three normal equations by hand, which on every bar is far quicker than numpy."""
        s, f, sf, ff, sy, fy, yy = self._sums
        count, crowding = self._outcomes.count, self._outcomes.crowding
        variance = yy / count
        if not variance:
            return
        # Crowded trades count for less, which is the same as the beliefs counting for more.
        edge_weight, trust_weight = crowding * _EDGE_TRADES, crowding * variance / _TRUST_DOUBT**2
        y = self._outcomes.total + edge_weight * _EDGE * math.sqrt(variance)
        # The side is taken about its mean, or a strategy with one side would escape the belief in its edge.
        mean_side = s / count
        sf, sy = sf - mean_side * f, sy - mean_side * self._outcomes.total
        ones, sides = count + edge_weight, count - mean_side * s + crowding * _SIDE_TRADES
        covariance = fy + trust_weight * _TRUST - f * y / ones - sf * sy / sides
        precision = trust_weight + max(ff - f * f / ones - sf * sf / sides, 0.0)
        if_useful = covariance / precision
        evidence = (if_useful * covariance - trust_weight * _TRUST**2) / (2 * crowding * variance)
        odds_useless = math.sqrt(precision / trust_weight) * math.exp(-evidence)
        self.trust = min(max(if_useful / (1 + odds_useless), 0.0), _MOST_TRUST)
        self._side = (sy - self.trust * sf) / sides
        self._edge = (y - self.trust * f) / ones - self._side * mean_side
