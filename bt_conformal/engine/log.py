"""The record of a run's decisions."""

import io
import struct
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from math import nan
from typing import IO, Any

import numpy as np
import pandas as pd

from bt_conformal.engine.signal import Signal
from bt_conformal.prices.clock import from_day_numbers
from bt_conformal.state import Stateful

_MEASURES = ("forecast", "lower", "upper", "outcome", "confidence", "scale", "volatility", "weight")
FIELDS = {
    "serial": "q",
    "time": "d",
    "feed": "i",
    "sign": "b",
    **dict.fromkeys(_MEASURES, "d"),
    "closed": "d",
    **dict.fromkeys(("ready", "proposed", "refit"), "?"),
    "reason": "I",
}
_pack = struct.Struct("=" + "".join(FIELDS.values())).pack
_RECORD = np.dtype(list(FIELDS.items()))
_CHUNK_BYTES = 4096 * _RECORD.itemsize


def row_of(signal: Signal) -> tuple[Any, ...]:
    """A signal's values for ``FIELDS``."""
    candidate = signal.candidate
    interval = candidate.interval
    return (
        signal.id,
        signal.time,
        signal.feed,
        signal.sign,
        interval.forecast,
        interval.lower,
        interval.upper,
        nan if signal.spans_gap else signal.outcome,
        interval.confidence,
        interval.scale,
        signal.volatility,
        signal.weight,
        signal.settled,
        candidate.ready,
        signal.proposed,
        signal.refit,
        signal.reason,
    )


def decision_frame(columns: Any, feeds: Sequence[str], reasons: np.ndarray) -> pd.DataFrame:
    """The public table, from an array for each of ``FIELDS`` and each row's reason as text."""
    return pd.DataFrame(
        {
            "time": from_day_numbers(columns["time"]),
            "feed": np.array(feeds, dtype=object)[columns["feed"]],
            "side": np.array(["short", "long"], dtype=object)[(columns["sign"] > 0).astype(int)],
            **{name: columns[name].astype(float) for name in _MEASURES},
            "reason": reasons,
            "ready": columns["ready"].astype(bool),
            "proposed": columns["proposed"].astype(bool),
            "passed": columns["weight"] > 0,
            "refit": columns["refit"].astype(bool),
            "closed": from_day_numbers(columns["closed"]),
        }
    )


class DecisionLog(Stateful):
    """A row for each recorded signal. Once its outcome is known, it is packed into about 100 bytes.

    With ``spill``, a long log moves to an unnamed temporary file, so memory stays level and no row is lost.

    Attributes
    ----------
    rows
        How many there have been, over all restarts.
    changes
        A journal sets a list here, which gets each signal that changes, and each alarm.
    replaying
        A journal is repeating what it holds already, so nothing is packed.
    """

    STATE = ("rows", "_fits_seen")

    def __init__(self, feeds: Sequence[str], spill: bool) -> None:
        self._feeds = list(feeds)
        self.rows, self._fits_seen = 0, [0] * len(feeds)
        self.changes: list[Any] | None = None
        self.replaying = False
        self._codes: dict[str, int] = {}
        self._recent = bytearray()
        self._store: IO[bytes] = io.BytesIO()
        self._stored = 0
        self._spill = spill

    def open(self, signal: Signal, fits: int) -> None:
        """Count a new row, whose feed's model has been fitted ``fits`` times."""
        self.rows += 1
        if fits != self._fits_seen[signal.feed]:
            signal.refit, self._fits_seen[signal.feed] = True, fits
        if self.changes is not None:
            self.changes.append(signal)

    def note(self, change: Any) -> None:
        if self.changes is not None:
            self.changes.append(change)

    def close(self, signal: Signal) -> None:
        """Keep a row that will change no more."""
        if self.changes is not None:
            self.changes.append(signal)
        if not self.replaying:
            self._recent += self._packed(row_of(signal))
            if len(self._recent) % _CHUNK_BYTES == 0:
                self._store_recent()

    def changed_rows(self) -> list[tuple[Any, ...]]:
        """The rows that are new or changed since ``changes`` was cleared."""
        changed = {each.id: each for each in self.changes or () if isinstance(each, Signal)}
        return [*map(row_of, changed.values())]

    def frames(self, pending: Iterable[tuple[Any, ...]], chunks: int = 1) -> Iterator[pd.DataFrame]:
        """The log in pieces of bounded size, in the order of settling, then the ``pending`` rows."""
        last = bytes(self._recent) + b"".join(map(self._packed, pending))
        start, size = 0, chunks * _CHUNK_BYTES
        while start + size < self._stored:
            yield self._frame(self._read(start, size))
            start += size
        yield self._frame(self._read(start, self._stored - start) + last)

    def frame(self, pending: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
        """Every decision, in the order in which they were made."""
        return next(self.frames(pending, chunks=self._stored // _CHUNK_BYTES + 1))

    def _packed(self, row: tuple[Any, ...]) -> bytes:
        return _pack(*row[:-1], self._codes.setdefault(row[-1], len(self._codes)))

    def _read(self, start: int, size: int) -> bytes:
        self._store.seek(start)
        return self._store.read(size)

    def _frame(self, packed: bytes) -> pd.DataFrame:
        records = np.frombuffer(packed, _RECORD)
        records = records[np.argsort(records["serial"], kind="stable")]
        return decision_frame(
            records, self._feeds, np.array(list(self._codes), dtype=object)[records["reason"]]
        )

    def _store_recent(self) -> None:
        try:
            if self._spill and isinstance(self._store, io.BytesIO):
                self._store = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._store.close)
            self._store.seek(self._stored)
            written = self._store.write(self._recent)
        except OSError:
            return  # A full disk must not stop a live run; the rows wait in memory.
        if written == len(self._recent):
            self._stored += written
            self._recent = bytearray()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_store": io.BytesIO(self._read(0, self._stored)), "_spill": False}
