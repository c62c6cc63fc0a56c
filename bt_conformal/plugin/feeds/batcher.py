"""Choosing among live feeds whose bars of one time arrive a moment apart."""

from collections.abc import Iterator
from math import inf
from typing import Generic, Protocol, TypeVar

from bt_conformal.features.bars import TIME


class Reader(Protocol):
    """What the batcher needs of a feed's reader."""

    values: list[float]
    veto: str

    @property
    def moved(self) -> bool: ...
    def take(self) -> bool: ...


_Reader = TypeVar("_Reader", bound=Reader)


class Batcher(Generic[_Reader]):
    """Holds a bar back until the other feeds have delivered theirs, so that one action is chosen among all.

    It waits only once feeds have been seen to arrive apart, and only for those that had the previous bar.
    Bars whose company never came, or that missed it, are ``late``: they teach the gate, and pass nothing.
    """

    def __init__(self, readers: list[_Reader]) -> None:
        self._readers = readers
        self._held: list[_Reader] = []
        self._expected: set[_Reader] = set()
        self._decided = -inf
        self._arrive_apart = False
        self._times: dict[_Reader, float] = {}

    def batches(self) -> Iterator[list[_Reader]]:
        """The groups of readers that are ready for a step. Step each before reading the next."""
        if any(reader.moved for reader in self._held):
            yield self.overdue()
        arrived = [reader for reader in self._readers if reader.take()]
        for reader in arrived:
            if reader.values[TIME] <= self._times.get(reader, -inf):
                self._decided = -inf  # Its clock has gone back.
            self._times[reader] = reader.values[TIME]
        stragglers = [reader for reader in arrived if reader.values[TIME] <= self._decided]
        if stragglers:
            self._arrive_apart = True
            self._expected.update(stragglers)
            yield _late(stragglers)
        fresh = [reader for reader in arrived if reader not in stragglers]
        if fresh and self._held and fresh[0].values[TIME] > self._held[0].values[TIME]:
            yield self.overdue()
        self._held += fresh
        if self._held and not (self._arrive_apart and self._expected.difference(self._held)):
            yield self._release()

    def overdue(self) -> list[_Reader]:
        return _late(self._release()) if self._held else []

    def _release(self) -> list[_Reader]:
        readers, self._held = sorted(self._held, key=self._readers.index), []
        self._expected, self._decided = set(readers), max(reader.values[TIME] for reader in readers)
        return readers


def _late(readers: list[_Reader]) -> list[_Reader]:
    for reader in readers:
        reader.veto = reader.veto or "late"
    return readers
