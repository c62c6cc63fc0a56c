"""Writing a run to its journal."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from bt_conformal.alarms.alarms import Alarm
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.log import FIELDS
from bt_conformal.engine.summary import run_status
from bt_conformal.errors import JournalError
from bt_conformal.live import files, schema
from bt_conformal.live.heartbeat import Heartbeat
from bt_conformal.live.identity import check_identity, identity
from bt_conformal.live.reader import recent_bars
from bt_conformal.live.recovery import CHECKPOINT_LAYOUT, CHECKPOINT_STEPS, InputLog, recover
from bt_conformal.live.totals import store_totals
from bt_conformal.live.trade_rows import write_trades
from bt_conformal.state import StateError, save

logger = logging.getLogger("bt_conformal")
_BACKTEST_STEPS = 2000
_STAMP_SECONDS = 0.5
_WRITE_DECISION = f"REPLACE INTO decisions ({', '.join(FIELDS)}) VALUES (? + {{}}{', ?' * (len(FIELDS) - 1)})"
_AMEND_BAR = """
UPDATE bars SET lines = ?, closed = ?
WHERE id = (SELECT id FROM bars WHERE feed = ? AND time = ? ORDER BY id DESC)
"""


class Journal:
    """The one writer of a journal. Opening it brings ``engine`` to where the last run stopped.

    Bars and events are the record from which the state can be rebuilt; decisions, trades and alarms are what
    came of them. Each commit is one transaction, so a kill leaves whole bars only.

    Attributes
    ----------
    fault
        A reason to pass nothing, while writing fails.
    stored_bars
        For each feed, the time, open and close of its last bars when the journal was opened.
    """

    def __init__(self, path: str | os.PathLike[str], engine: Engine) -> None:
        self.path, self._engine = Path(path).expanduser().resolve(), engine
        self.fault, self._warned_of_state = "", False
        self._changes: list[Any] = []
        self._database: sqlite3.Connection | None = None
        self._amended: list[tuple[str, str, int, float]] = []
        self._stamped: dict[int, float] = {}  # By feed, when a bar's time of writing was last stored.
        self._status: dict[str, Any] = {}
        self._unwritten_trades: dict[int, Mapping[str, Any]] = {}
        self._unwritten_meta = {"identity": json.dumps(identity(engine)), "ended": "false"}
        self._opened = ExitStack()
        try:
            self._lock()
            checkpointed = self._resume()
            self._heartbeat = self._opened.enter_context(closing(Heartbeat(self.path)))
            self._committed = self._checkpointed = self.inputs.step
            self._failures = engine.incidents.failures
            self._save(checkpoint=not checkpointed)
        except BaseException:
            self._opened.close()
            raise
        engine.log.changes = self._changes

    def record_trades(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Note rows of the table of trades for the next commit. Each replaces any with its ``id``."""
        self._unwritten_trades.update({row["id"]: dict(row) for row in rows})

    def amend_bar(self, feed: int, bar: list[float], veto: str) -> None:
        """Note the finished values of a feed's last bar, which take the place of those recorded."""
        self._amended.append((json.dumps(bar[1:]), veto, feed, bar[0]))

    def keep(self, name: str, state: Any) -> None:
        """Note some plain values for the next commit, which a later run can ask for by name.

        They are compared with those of the next call, so they must not be changed in place.
        """
        key = f"kept:{name}"
        if key not in self._kept or self._kept[key] != state:
            self._unwritten_meta[key] = json.dumps(state)
            self._kept[key] = state

    def kept(self, name: str, default: Any = None) -> Any:
        return json.loads(json.dumps(self._kept[key])) if (key := f"kept:{name}") in self._kept else default

    def commit(self, final: bool = False) -> None:
        """Write what is new: at once when live, in batches otherwise.

        Live, a failure withdraws the entries that just passed, and the rows wait for the next try.
        """
        engine, step = self._engine, self.inputs.step
        unwritten = self.inputs.unwritten or self._unwritten_meta or self._unwritten_trades or self._amended
        if final:
            self._unwritten_meta["ended"] = "true"
        elif not (unwritten and (engine.live or step - self._committed >= _BACKTEST_STEPS)):
            return
        # A failure may not happen again on replay, so the state after one is stored.
        upset = bool(self.fault or self._amended) or engine.incidents.failures != self._failures
        self._save(checkpoint=final or upset or step - self._checkpointed >= CHECKPOINT_STEPS)

    def _save(self, checkpoint: bool) -> None:
        try:
            self._write(checkpoint)
        except (sqlite3.Error, OSError) as error:
            self._fail(error)
            return
        if self.fault:
            logger.warning("%s can be written again, and has every bar.", self.path)
        self.fault = ""
        self._heartbeat.note_write(failed=False)

    def close(self) -> None:
        """Release the file. Rows not yet committed are left out, as after a kill."""
        self._engine.log.changes = None
        self._opened.close()

    def _lock(self) -> None:
        if self.path.exists():
            files.open_read_only(self.path).close()  # Leave no lock file beside a stranger.
        advice = "Check that its folder exists, is writable and has room."
        if not files.may_write(self.path):
            raise JournalError(f"{self.path} cannot be opened for writing. {advice}")
        try:
            self._opened.enter_context(closing(files.lock(self.path)))
        except sqlite3.Error as error:
            raise JournalError(f"{self.path} cannot be opened for writing ({error}). {advice}") from error

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        if self.path.exists():
            with files.reading(self.path) as database:
                yield database
        else:
            with closing(sqlite3.connect(":memory:")) as database:
                yield database.executescript(schema.NEW_JOURNAL).connection

    def _resume(self) -> bool:
        """Only reads, so that a journal that is refused is left as it was, and a full disk stops nothing.

        Returns whether the checkpoint is up to date.
        """
        engine, checkpointed = self._engine, False
        with self._reading() as database:
            meta = schema.read_meta(database)
            if meta:
                check_identity(self.path, meta["identity"], engine)
                status = meta["status"]
                checkpointed = recover(database, engine, status["mode"], status["halt_on_alarm"])
            self.inputs = InputLog(database)
            self.stored_bars = [recent_bars(database, feed) for feed in range(len(engine.feeds))]
            (last_serial,) = database.execute("SELECT coalesce(max(serial), 0) FROM decisions").fetchone()
        self._kept = {key: value for key, value in meta.items() if key.startswith("kept:")}
        # Another version may have recorded more or fewer decisions on the same bars. None is overwritten.
        self._serial_shift = last_serial - engine.log.rows
        self._write_decision = _WRITE_DECISION.format(self._serial_shift)
        return checkpointed

    def _fail(self, error: Exception) -> None:
        self._heartbeat.note_write(failed=True)
        if not self._engine.live:
            raise JournalError(
                f"{self.path} cannot be written ({error}). Make room, and run again."
            ) from error
        if not self.fault:
            logger.error(
                "%s cannot be written (%s); is there room? No entry passes until it can; exits are free.",
                self.path,
                error,
            )
        self.fault = "journal_error"
        self._engine.withdraw(self.fault)

    def _connected(self) -> sqlite3.Connection:
        if self._database is None:
            if not self.path.exists():
                files.create(self.path, self._unwritten_meta.items(), len(self._engine.feeds))
            self._database = self._opened.enter_context(closing(files.connect(self.path)))
        return self._database

    def _write_checkpoint(self, database: sqlite3.Connection) -> None:
        try:
            schema.write_checkpoint(database, CHECKPOINT_LAYOUT, json.dumps(save(self._engine)))
        except StateError as error:
            if not self._warned_of_state:
                logger.warning("%s A restart will be slower, as it replays the journal's bars.", error)
            self._warned_of_state = True

    def _write(self, checkpoint: bool) -> None:
        engine, inputs, meta = self._engine, self.inputs, self._unwritten_meta
        status = run_status(engine)
        if status != self._status:
            self._status, meta["status"] = status, json.dumps(status)
        now = time.time()
        for bar in inputs.bars:
            if abs(now - self._stamped.get(bar[1], 0)) > _STAMP_SECONDS:
                self._stamped[bar[1]], meta[f"bar_written_at:{bar[1]}"] = now, repr(now)
        if meta or checkpoint:
            meta["written_at"] = repr(now)
        checkpoint = checkpoint and engine.caught_up
        with self._connected() as database:
            database.execute("BEGIN")  # Left to the module, BEGIN and COMMIT would be compiled each time.
            inputs.write(database)
            if self._amended:
                database.executemany(_AMEND_BAR, self._amended)
            database.executemany(self._write_decision, engine.log.changed_rows())
            if alarms := [change for change in self._changes if isinstance(change, Alarm)]:
                rows = [(str(each.time), each.feed, each.kind, each.state, each.message) for each in alarms]
                database.executemany("INSERT INTO alarms VALUES (NULL, ?, ?, ?, ?, ?)", rows)
            if self._unwritten_trades:
                write_trades(database, self._unwritten_trades.values())
            if meta:
                schema.write_meta(database, meta.items())
            if checkpoint:
                self._write_checkpoint(database)
                first_pending = min((row[0] for row in engine.pending_rows()), default=engine.log.rows + 1)
                store_totals(database, first_pending - 1 + self._serial_shift)
            database.execute("COMMIT")
        for written in (inputs, self._changes, meta, self._unwritten_trades, self._amended):
            written.clear()
        self._committed, self._failures = inputs.step, engine.incidents.failures
        if checkpoint:
            self._checkpointed = inputs.step
