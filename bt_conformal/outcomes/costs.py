"""What a round trip costs."""

from math import inf, nan
from typing import NamedTuple, Protocol

from bt_conformal.state import record


class FillBar(Protocol):
    """A bar on which a market order fills, at ``price`` before slippage."""

    @property
    def price(self) -> float: ...
    @property
    def high(self) -> float: ...
    @property
    def low(self) -> float: ...


@record
class Costs(NamedTuple):
    """A cost model. All but ``flat`` apply to each of the two fills.

    Attributes
    ----------
    flat
        The whole round trip, as a fraction of the entry price.
    commission, fee
        A fraction of the fill price, and an amount in points of price.
    slip_fraction, slip_points
        Slippage, likewise.
    capped
        Whether slippage stops at the bar's high or low.
    """

    flat: float = 0.0
    commission: float = 0.0
    fee: float = 0.0
    slip_fraction: float = 0.0
    slip_points: float = 0.0
    capped: bool = False

    def expected(self, price: float) -> float:
        """The round trip's cost as a return, if both fills are near ``price``."""
        flat, commission, fee, slip_fraction, slip_points, _ = self
        return flat + 2 * (commission + slip_fraction + (fee + slip_points) / price)

    def outcome(self, sign: int, entry: FillBar, leave: FillBar) -> float:
        """A trade's net profit over its entry's value, at any sign of price; NaN if that has no meaning."""
        flat, commission, fee, slip_fraction, slip_points, _ = self
        if slip_fraction or slip_points:
            opened, closed = self._slipped(entry, sign), self._slipped(leave, -sign)
        else:
            opened, closed = entry.price, leave.price
        value = abs(opened)
        if not (0 < value < inf and abs(closed) < inf):
            return nan
        return (sign * (closed - opened) - commission * (value + abs(closed)) - 2 * fee) / value - flat

    def _slipped(self, bar: FillBar, sign: int) -> float:
        price = bar.price * (1 + sign * self.slip_fraction) + sign * self.slip_points
        if not self.capped:
            return price
        return min(price, bar.high) if sign > 0 else max(price, bar.low)
