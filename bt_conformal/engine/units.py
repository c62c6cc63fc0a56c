"""What a feed's outcomes are divided by, so that a calibrator finds them alike."""

from collections import deque
from math import nan, sqrt

from bt_conformal.calibration.scales import EwmaScale
from bt_conformal.engine.forecaster import Bar
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.policy import Stream
from bt_conformal.outcomes.sessions import OPENING, REGULAR
from bt_conformal.state import Stateful

_LEAST_RESIDUALS = 20  # Before a late feed's own scale is trusted with a ready calibrator.
# A day's slots. Prices calm down within minutes of the open, and change more slowly after that.
_SLOTS = {REGULAR: 48, OPENING: 1440}
# A slot's starting factor of 1 counts for a week of its outcomes, within these limits.
_LEAST_PRIOR, _MOST_PRIOR = 5, 20
_SLACK = 1e-3  # Of a slot, as day numbers round.
_MEMORY = 250  # Outcomes of one slot that do not overlap.
_HOUR, _OPENS_KEPT = 1 / 24, 20
_OUTLIER = 4.0  # No residual counts for more than this many of its slot's usual ones.


class FeedUnit(Stateful):
    """It is 1, unless the feed ``shares`` its calibrator, and so needs a moving scale of its own.

    Under the default scale, a feed that has trading sessions also follows the time of day. Its nights and
    openings are too few for a moving average, and go by that of its regular bars.
    """

    STATE = ("_scale", "_residuals", "_value", "_clocks", "_local")

    def __init__(self, gate: Gate, stream: Stream, shares: bool) -> None:
        self._stream, self._shares, self._horizon = stream, shares, gate.horizon
        self._scale, self._residuals, self._value = EwmaScale(gate.horizon), 0, nan if shares else 1.0
        slots = _SLOTS if gate.scale == "ewma" and not callable(gate.method) else {}
        self._clocks = {part: TimeOfDay(count, gate.horizon) for part, count in slots.items()}
        self._local = LocalTime()
        # A frozen regressor already widens with the features, and a moving unit would count that again.
        self._freezes = gate.method == "frozen" and hasattr(gate.scale, "fit")

    def at(self, bar: Bar) -> float:
        """The unit of a decision on this bar; NaN while it is unknown."""
        if self._residuals < _LEAST_RESIDUALS and self._shares and self._stream.ready:
            return nan
        if not (bar.session and self._clocks):
            return self._value
        level = self._value
        if bar.part:  # The first opening comes before any regular bar was known to be one.
            level = self._clocks[REGULAR].average.value or bar.volatility * sqrt(self._horizon) or nan
        return level * self.time_factor(bar)

    def time_factor(self, bar: Bar) -> float:
        clock = self._clocks.get(bar.part)
        return 1.0 if clock is None else clock.factor(bar.time - self._local.shift)

    def learn(self, bar: Bar, size: float) -> None:
        """Take the absolute residual of a decision on this bar."""
        if bar.session and bar.part in self._clocks:
            if bar.session != self._local.session:
                self._local.note_open(bar.session, bar.time)
            size /= self._clocks[bar.part].observe(bar.time - self._local.shift, size)
        if bar.part or not self._shares:
            return
        if not (self._freezes and self._stream.ready and self._residuals >= _LEAST_RESIDUALS):
            scale = self._scale
            scale.observe(size, None)
            self._residuals += 1
            self._value = (scale.slow if self._freezes else scale.value) or nan


class LocalTime(Stateful):
    """Follows summer time in stamps that do not have it, such as UTC, by the hour at which sessions open.

    Attributes
    ----------
    shift
        In days, what to take off a stamp so that the market keeps its hours all year.
    """

    STATE = ("session", "shift", "_opens", "_moved")

    def __init__(self) -> None:
        self.session, self.shift, self._moved = 0.0, 0.0, 0.0
        self._opens: deque[float] = deque(maxlen=_OPENS_KEPT)

    def note_open(self, session: float, time: float) -> None:
        """One odd open may be a vendor's gap, so the clock moves once two in a row are an hour off."""
        moved = max((0.0, _HOUR, -_HOUR), key=lambda by: self._times_seen(time - self.shift - by))
        self._opens.append(time - self.shift - moved)
        if moved and moved == self._moved:
            self.shift, moved = self.shift + moved, 0.0
        self.session, self._moved = session, moved

    def _times_seen(self, time: float) -> int:
        return sum(abs((time - each + 0.5) % 1 - 0.5) < _HOUR / 6 for each in self._opens)


class TimeOfDay(Stateful):
    """How large residuals are in each slot of the clock, against their ``average``.

    A moving average cannot see a busy hour coming, so it is too narrow then and too wide in a quiet one.
    """

    STATE = ("average", "_factors", "_last")

    def __init__(self, slots: int, horizon: int) -> None:
        self.average = EwmaScale(horizon)
        self._slots, self._horizon, self._last = slots, horizon, 0.0
        self._factors: dict[int, tuple[int, float]] = {}  # With each one's count.

    def factor(self, time: float) -> float:
        return self._factors.get(self._slot(time), (0, 1.0))[1]

    def observe(self, time: float, size: float) -> float:
        """Learn from the absolute residual of a decision at this time, and give the factor until now."""
        count, factor = self._factors.get(slot := self._slot(time)) or (self._prior(time - self._last), 1.0)
        self._last = time
        if size:
            self.average.observe(size, None)
            count = min(count + 1, _MEMORY * self._horizon)
            relative = min(size / self.average.slow, _OUTLIER * factor)
            self._factors[slot] = count, factor + (relative - factor) / count
        return factor

    def _prior(self, wait: float) -> int:
        bars_a_slot = 1 / (self._slots * wait) if wait > 0 else 1
        return round(min(max(_LEAST_PRIOR * bars_a_slot, _LEAST_PRIOR), _MOST_PRIOR)) * self._horizon

    def _slot(self, time: float) -> int:
        return int(time * self._slots + _SLACK) % self._slots
