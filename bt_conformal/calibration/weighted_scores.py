"""A group's scores, where each has a weight."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import inf, nan
from operator import itemgetter

import numpy as np

from bt_conformal.calibration.window import SCORE, SIGNED, WEIGHT, Entry, Level, SortedScores

# Sums of weights round; without this slack, equal weights would sometimes give a rank one too high.
_SLACK = 1 - 1e-12


class WeightedScores(SortedScores):
    """Scores with a weight each. The row being predicted keeps its own weight, as a score of infinity."""

    def __init__(self, level: Level, entries: Sequence[Entry] = ()) -> None:
        super().__init__(level, entries)
        self._score_weights, self._signed_weights = (
            array("d", [entry[WEIGHT] for entry in sorted(entries, key=itemgetter(column))])
            for column in (SCORE, SIGNED)
        )
        self._sums: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, entry: Entry) -> None:
        # Ties enter on the right and leave on the left, so the oldest takes its own weight with it.
        index = bisect_right(self.scores, entry[SCORE])
        self.scores.insert(index, entry[SCORE])
        self._score_weights.insert(index, entry[WEIGHT])
        index = bisect_right(self.signed, entry[SIGNED])
        self.signed.insert(index, entry[SIGNED])
        self._signed_weights.insert(index, entry[WEIGHT])
        self._sums = None

    def remove(self, entry: Entry) -> None:
        index = bisect_left(self.scores, entry[SCORE])
        del self.scores[index], self._score_weights[index]
        index = bisect_left(self.signed, entry[SIGNED])
        del self.signed[index], self._signed_weights[index]
        self._sums = None

    def answer(self, break_even: float, weight: float) -> tuple[float, float]:
        if not self.scores:
            return inf, nan
        if self._sums is None:
            self._sums = _running_sum(self._score_weights), _running_sum(self._signed_weights)
        by_score, by_signed = self._sums
        held = by_signed.item(-1)
        if not held:
            return inf, nan
        below = bisect_right(self.signed, break_even)
        confidence = (held - by_signed.item(below - 1) if below else held) / (held + weight)
        level = self.level
        if level.value >= level.whole:
            return nan, confidence
        share = (level.whole - level.value) / level.whole + level.extra / (len(self.scores) + 1)
        needed = share * (held + weight) * _SLACK
        bound = self.ranked(int(by_score.searchsorted(needed)) + 1) if share < 1 else inf
        return bound if bound < inf else self._beyond(), confidence


def _running_sum(weights: array) -> np.ndarray:
    return np.add.accumulate(np.frombuffer(weights))
