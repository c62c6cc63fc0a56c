"""A record of all that an engine asked of its policy in one run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bt_conformal.calibration.interval import Interval
from bt_conformal.engine.gate import Gate
from bt_conformal.engine.policy import FeatureRow, Policy
from bt_conformal.engine.signal import Signal
from bt_conformal.features.bars import FeedSpec
from bt_conformal.rules.protocol import Candidate

ASSESS, PROPOSE, CANCEL, SETTLE = range(4)


class Recording(NamedTuple):
    """A signal goes by the place in ``calls`` at which it was assessed.

    Attributes
    ----------
    calls
        Plain tuples, as there are two a bar: ``(ASSESS, the signal's inputs, features)``,
        ``(PROPOSE, signals, values, exposures)``, ``(CANCEL, signal)`` and
        ``(SETTLE, signal, outcome, time, scores, spans_split)``.
    proposed
        Each proposed signal's candidate, as it was assessed.
    signal_of
        By the id of a trade's verdict.
    """

    feeds: Sequence[FeedSpec]
    model_trades: bool
    calls: list[tuple[Any, ...]]
    proposed: dict[int, Candidate]
    signal_of: dict[int, int]


class RecordingPolicy(Policy):
    """Decides as any policy does, and fills a `Recording`."""

    def __init__(self, gate: Gate, feeds: Sequence[FeedSpec], model_trades: bool) -> None:
        super().__init__(gate, feeds, model_trades)
        self.recording = Recording(feeds, model_trades, [], {}, {})
        self._calls = self.recording.calls
        self._places: dict[int, int] = {}  # By id(signal), which is not reused while the engine holds it.
        self._unsettled: dict[int, Signal] = {}  # Of those proposed.
        self._latest: dict[tuple[int, int], int] = {}  # The signal last proposed, by feed and sign.

    def assess(self, signal: Signal, features: FeatureRow | None) -> None:
        super().assess(signal, features)
        self._places[id(signal)] = len(self._calls)
        inputs = (
            *(signal.id, signal.feed, signal.sign, signal.time, signal.forecast, signal.spread),
            *(signal.problem, signal.veto, signal.unit, signal.time_factor, signal.part),
            *(signal.volatility, signal.costs),
        )
        self._calls.append((ASSESS, inputs, features))

    def propose(
        self, signals: Sequence[Signal], values: Sequence[float], exposures: Sequence[float]
    ) -> tuple[Interval, str]:
        places = [self._places[id(signal)] for signal in signals]
        for place, signal in zip(places, signals, strict=True):
            self._unsettled[place] = signal
            self.recording.proposed[place], self._latest[signal.feed, signal.sign] = signal.candidate, place
        self._calls.append((PROPOSE, places, values, exposures))
        return super().propose(signals, values, exposures)

    def cancel(self, signal: Signal) -> None:
        self._calls.append((CANCEL, self._places[id(signal)]))
        super().cancel(signal)

    def settle(self, signal: Signal) -> None:
        self._note_outcome(signal)
        super().settle(signal)

    def finish(self) -> Recording:
        """A pool hears of an outcome a bar late, so the last ones are added here."""
        for signal in list(self._unsettled.values()):
            if signal.settled == signal.settled:
                self._note_outcome(signal)
        return self.recording

    def note_verdict(self, verdict: int, feed: int, sign: int) -> None:
        """Tie a trade to the signal that was just proposed for it."""
        if (feed, sign) in self._latest:
            self.recording.signal_of[verdict] = self._latest[feed, sign]

    def _note_outcome(self, signal: Signal) -> None:
        place = self._places[id(signal)]
        self._unsettled.pop(place, None)
        self._calls.append((SETTLE, place, signal.outcome, signal.settled, signal.scores, signal.spans_split))
