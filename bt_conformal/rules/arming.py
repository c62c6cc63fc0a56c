"""The evidence that a loss-rate rule waits for before its first trade."""

import math

import numpy as np

from bt_conformal.risk.bounds import Floats
from bt_conformal.rules.track_record import strongest
from bt_conformal.state import Stateful

_SHARES = np.array([0.03, 0.1, 0.25, 0.5, 1.0])  # of the signals, strongest first
_RATE_FACTORS = (0.95, 0.85, 0.5, 0.15)  # loss rates bet on, as multiples of the target
_EARLY_TRADES = 30  # half of each stake goes in over this many trades


class Arming(Stateful):
    """An e-process that bets on signals losing less often than ``target``.

    One unit of wealth is split over several shares of the strongest forecasts, several loss rates and
    all starting times, so an edge that appears late is still found. If every trade given to it loses
    with probability at least ``target``, Ville's inequality says that the wealth ever reaches 1 / delta
    with probability at most delta.
    """

    STATE = ("_cutoffs", "_counts", "_wealth")

    def __init__(self, target: float) -> None:
        self._on_win = [(1 - factor * target) / (1 - target) for factor in _RATE_FACTORS]
        self._cutoffs = [math.inf] * len(_SHARES)
        self.reset()

    def reset(self) -> None:
        """Start again with no evidence."""
        self._counts = [0] * len(_SHARES)
        self._wealth = [[0.0] * len(_RATE_FACTORS) for _ in _SHARES]

    def rank(self, ascending: Floats) -> None:
        """Say which trades count as strong, from the strengths of earlier ones."""
        self._cutoffs = strongest(ascending, _SHARES).tolist()

    def update(self, strength: float, lost: bool) -> None:
        """Bet on one signal, which must not overlap the last."""
        ratios = _RATE_FACTORS if lost else self._on_win
        for share, cutoff in enumerate(self._cutoffs):
            if strength >= cutoff:
                age = self._counts[share] + _EARLY_TRADES
                stake = _EARLY_TRADES / (age * (age + 1))  # these add up to one
                self._counts[share] += 1
                bets = zip(self._wealth[share], ratios, strict=True)
                self._wealth[share] = [(wealth + stake) * ratio for wealth, ratio in bets]

    @property
    def evidence(self) -> float:
        """The wealth of the bets placed so far."""
        return math.fsum(map(math.fsum, self._wealth)) / (len(_SHARES) * len(_RATE_FACTORS))
