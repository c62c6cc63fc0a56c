"""The calibration window: the scores that it holds, and which of them bounds an interval."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable, Sequence
from copy import copy
from math import inf, nan

from bt_conformal.calibration.interval import Label
from bt_conformal.calibration.ranks import as_written, fewest_scores
from bt_conformal.state import Stateful

# (group, score, signed score, weight, features). Scores size the interval; signed ones give the confidence.
Entry = tuple
GROUP, SCORE, SIGNED, WEIGHT, FEATURES = range(5)

# Up to this overlap, a window holds enough independent outcomes to be treated as if all were.
_SHORT_OVERLAP = 10
_HALVES_STEP = 40  # further outcomes of overlap
_RANKS_PER_OVERLAP, _MOST_EXTRA = 0.6, 0.4
_EXTRAPOLATION = 1.5

# What an outcome tells the level.
NOTHING, COVERED, MISSED = range(3)


def excess_overlap(overlap: int | None) -> int:
    """How far an overlap is past the point where it needs allowing for."""
    return max((overlap or 1) - _SHORT_OVERLAP, 0)


class Level:
    """Adaptive conformal inference (Gibbs and Candès, 2021): each miss lowers the level, each cover lifts it.

    The level is ``value`` over ``whole``. Both are whole numbers, so ranks are exact however far it moves.

    Parameters
    ----------
    gamma
        The step; zero for a level that stays at alpha.
    only_widens
        Keep the level at or below alpha.
    overlap
        As for `Calibrator`. Overlapping outcomes miss in runs, and a window of them has seen few extremes.
        So the step is smaller, the rank starts higher, and a rank past the window is extrapolated.

    Attributes
    ----------
    rank
        Of the bounding score, counting from 1. At zero or below, the interval is empty; above the count of
        scores, ask `beyond`.
    extra
        The ranks that are added for overlap.
    """

    __slots__ = ("_ceiling", "_extrapolates", "_steps", "extra", "fewest", "rank", "value", "whole")

    def __init__(
        self, alpha: float, gamma: float, window: int, only_widens: bool, overlap: int | None
    ) -> None:
        excess = excess_overlap(overlap) if gamma else 0
        target, step = as_written(alpha), as_written(gamma) * _HALVES_STEP / (_HALVES_STEP + excess)
        self.whole = target.denominator * step.denominator
        self.value = target.numerator * step.denominator
        rise = step.numerator * target.numerator
        self._steps = (0, rise, rise - step.numerator * target.denominator)
        self._ceiling = self.value if only_widens else None
        self.extra = int(min(_RANKS_PER_OVERLAP * max(1 - 2 * alpha, 0) * excess, _MOST_EXTRA * window))
        self._extrapolates = bool(gamma) and overlap != 1
        self.fewest = fewest_scores(alpha)
        self.rank = 1

    @property
    def adapts(self) -> bool:
        return self._steps[MISSED] != 0

    def move(self, news: int, count: int) -> int:
        """Take an outcome's news and the number of scores now held, and give the new `rank`."""
        if news:
            self.value += self._steps[news]
            if self._ceiling is not None and self.value > self._ceiling:
                self.value = self._ceiling
        rank = count + 1
        if count >= self.fewest:
            rank += self.extra - rank * self.value // self.whole
        self.rank = rank
        return rank

    def beyond(self, count: int, median: float, highest: float) -> float:
        """The bound at a rank above ``count``. It is infinite in the end, so that a miss rate holds."""
        if not self._extrapolates or count < self.fewest or self.rank <= count or self.value <= -self.whole:
            return inf
        return highest + _EXTRAPOLATION * (highest - median) * (self.rank - count) / (count + 1)


class SortedScores:
    """A group's equally weighted scores, sorted so that a quantile is one look-up, and its `Level`."""

    def __init__(self, level: Level, entries: Sequence[Entry] = ()) -> None:
        self.level = level
        self.scores: list[float] = sorted(entry[SCORE] for entry in entries)
        self.signed: list[float] = sorted(entry[SIGNED] for entry in entries)
        level.move(NOTHING, len(entries))

    def __len__(self) -> int:
        return len(self.signed)

    def add(self, entry: Entry) -> None:
        insort(self.scores, entry[SCORE])
        insort(self.signed, entry[SIGNED])

    def remove(self, entry: Entry) -> None:
        del self.scores[bisect_left(self.scores, entry[SCORE])]
        del self.signed[bisect_left(self.signed, entry[SIGNED])]

    def answer(self, break_even: float, weight: float) -> tuple[float, float]:
        """The bounding score (NaN for an empty interval), and the share of signed ones above a value."""
        signed = self.signed
        count = len(signed)
        if not count:
            return inf, nan
        rank = self.level.rank
        bound = self._beyond() if rank > count else self.ranked(rank) if rank > 0 else nan
        return bound, (count - bisect_right(signed, break_even)) / (count + 1)

    def ranked(self, rank: int) -> float:
        return self.scores[rank - 1] if rank <= len(self.scores) else inf

    def _beyond(self) -> float:
        count = len(self.signed)
        return self.level.beyond(count, self.ranked(count // 2 + 1), self.ranked(count))


class FoldedScores(SortedScores):
    """For scores that are the signed ones without their sign: one sorted list then serves for both."""

    def __init__(self, level: Level, entries: Sequence[Entry] = ()) -> None:
        super().__init__(level, entries)
        self.scores = []
        self._start = 0

    def add(self, entry: Entry) -> None:
        insort(self.signed, entry[SIGNED])

    def remove(self, entry: Entry) -> None:
        del self.signed[bisect_left(self.signed, entry[SIGNED])]

    def ranked(self, rank: int) -> float:
        # The scores nearest zero are neighbours in the list, and their run barely moves between calls.
        signed, start = self.signed, self._start
        last = len(signed) - rank
        if last < 0:
            return inf
        if start > last:
            start = last
        while start and -signed[start - 1] < signed[start + rank - 1]:
            start -= 1
        while start < last and signed[start + rank] < -signed[start]:
            start += 1
        self._start = start
        left, right = -signed[start], signed[start + rank - 1]
        return left if left > right else right


class Window(Stateful):
    """At most ``size`` scores, in the order that they came and sorted within each group.

    Parameters
    ----------
    first_level
        Each group starts with a copy of it.
    kind
        The class that holds a group's scores.
    balanced
        Make room in the largest group, and not by age alone, so that a long regime leaves the others stocked.
    """

    STATE = ("entries", "_saved_levels")

    def __init__(self, size: int, first_level: Level, kind: type[SortedScores], balanced: bool) -> None:
        self.size, self.kind, self._balanced = size, kind, balanced
        self.entries: deque[Entry] = deque()
        self._labels: deque[Label] = deque()
        self.groups: dict[Label, SortedScores] = {}
        self.no_scores = SortedScores(first_level)

    def before_save(self) -> None:
        self._saved_levels = self.levels()

    def after_load(self) -> None:
        self.refill(self.entries, self._saved_levels)

    def push(self, entry: Entry, news: int) -> None:
        """Add a score, give its group's level the ``news``, and drop a score if there are too many."""
        entries, groups = self.entries, self.groups
        scores = groups.get(entry[GROUP])
        if scores is None:
            scores = groups[entry[GROUP]] = self.kind(copy(self.no_scores.level))
        # A group that stays thin is always unbounded, and must not wind its level up by covering.
        if news == COVERED and len(scores.signed) < scores.level.fewest and len(entries) == self.size:
            news = NOTHING
        scores.add(entry)
        entries.append(entry)
        if self._balanced:
            self._labels.append(entry[GROUP])
        if len(entries) > self.size:
            oldest = self._take_from_largest(entry[GROUP]) if self._balanced else entries.popleft()
            shrunk = groups[oldest[GROUP]]
            shrunk.remove(oldest)
            if shrunk is not scores:
                shrunk.level.move(NOTHING, len(shrunk.signed))
                if not shrunk.signed:
                    del groups[oldest[GROUP]]
            elif not news:
                return
        scores.level.move(news, len(scores.signed))

    def _take_from_largest(self, group: Label) -> Entry:
        for other, scores in self.groups.items():
            if len(scores.signed) > len(self.groups[group].signed):
                group = other
        index = self._labels.index(group)
        oldest = self.entries[index]
        del self.entries[index], self._labels[index]
        return oldest

    def unfold(self) -> None:
        """Get ready for scores that differ from the signed ones by more than their sign."""
        if self.kind is FoldedScores:
            self.kind = SortedScores
            self.refill(self.entries, self.levels())

    def rescale(self, factors: list[tuple[float, float]]) -> None:
        """Multiply each score and each signed score by a factor of its own."""
        entries = [
            (group, score * first, signed * second, *rest)
            for (group, score, signed, *rest), (first, second) in zip(self.entries, factors, strict=True)
        ]
        self.refill(entries, self.levels())

    def reweigh(self, weights: list[float]) -> None:
        pairs = zip(self.entries, weights, strict=True)
        self.refill([(*entry[:WEIGHT], weight, entry[FEATURES]) for entry, weight in pairs], self.levels())

    def levels(self) -> dict[Label, int]:
        return {group: scores.level.value for group, scores in self.groups.items()}

    def refill(self, entries: Iterable[Entry], levels: dict[Label, int]) -> None:
        """Replace everything held. ``entries`` come oldest first."""
        self.entries = deque(entries)
        if self._balanced:
            self._labels = deque(entry[GROUP] for entry in self.entries)
        if self.kind is FoldedScores and any(entry[SCORE] != abs(entry[SIGNED]) for entry in self.entries):
            self.kind = SortedScores
        members: dict[Label, list[Entry]] = {group: [] for group in levels}
        for entry in self.entries:
            members[entry[GROUP]].append(entry)
        self.groups = {}
        for group, value in levels.items():
            level = copy(self.no_scores.level)
            level.value = value
            self.groups[group] = self.kind(level, members[group])
