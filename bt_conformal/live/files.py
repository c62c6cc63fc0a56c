"""A journal on disk: making it, opening it, and the files beside it."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bt_conformal.errors import JournalError
from bt_conformal.live import schema

_WITHOUT_LOCKS = "win32-none" if os.name == "nt" else "unix-none"


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def create(path: Path, meta: Iterable[tuple[str, str]], feeds: int) -> None:
    """Make an empty journal, which appears whole or not at all."""
    draft = beside(path, "draft")
    # SQLite would apply the leftovers of a deleted journal to the new one.
    for leftover in ("wal", "shm", "draft", "draft-wal", "draft-shm", "draft-journal"):
        beside(path, leftover).unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as database:
        # A commit rewrites a few whole pages for one bar, so small ones are quicker.
        index = schema.FEED_INDEX if feeds > 1 else ""
        database.executescript(f"PRAGMA page_size = 1024; BEGIN; {schema.NEW_JOURNAL} {index}")
        schema.write_meta(database, meta)
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")
    os.replace(draft, path)


def connect(path: Path, timeout: float = 5) -> sqlite3.Connection:
    """Connect to an existing journal, to write."""
    with ExitStack() as failing:
        database = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=timeout)
        failing.callback(database.close)
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA wal_autocheckpoint = 4000")
        schema.migrate(database)
        failing.pop_all()
    return database


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[sqlite3.Connection]:
    """One commit of a journal, in the present format. The file is not changed."""
    with ExitStack() as opened:
        database = opened.enter_context(closing(open_read_only(Path(path).expanduser())))
        try:
            if schema.format_of(database) < schema.FORMAT_VERSION:
                stored, database = database, opened.enter_context(closing(sqlite3.connect(":memory:")))
                stored.backup(database)
                database.execute("PRAGMA temp_store = MEMORY")
                schema.migrate(database)
            database.execute("BEGIN")
            yield database
        except sqlite3.Error as error:
            raise JournalError(f"{path} is damaged ({error}). Restore it from a backup.") from error


def open_read_only(path: Path) -> sqlite3.Connection:
    """Connect to a journal that this version understands."""
    if not path.exists():
        raise JournalError(f"There is no journal at {path}. Give the path set by Gate(journal=...).")
    if path.is_file() and not path.stat().st_size:
        raise JournalError(
            f"{path} is empty, which a journal never is, so it may have been cut short. Restore it from a "
            "backup, or delete it to start a new journal that knows of no open trade."
        )
    try:
        database = _connect_read_only(path.resolve())
    except sqlite3.Error as error:
        raise JournalError(
            f"{path} cannot be read as a journal ({error}). Check the path and its permissions, or restore "
            "it from a backup."
        ) from error
    version = schema.format_of(database)
    if database.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
        problem = "is a database, but not a bt_conformal journal. Give another path."
    elif version > schema.FORMAT_VERSION:
        problem = (
            f"has format {version}, newer than this version's {schema.FORMAT_VERSION}. Upgrade bt_conformal."
        )
    else:
        return database
    database.close()
    raise JournalError(f"{path} {problem}")


def _connect_read_only(path: Path) -> sqlite3.Connection:
    try:
        return _tried(path, "", "NORMAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise
    # A reader shares an index file with the writer. If there is no writer, and the folder is read-only or
    # the disk full, it cannot make that file and has to do without.
    has_log = beside(path, "wal").exists()
    return _tried(path, f"&vfs={_WITHOUT_LOCKS}" if has_log else "&immutable=1", "EXCLUSIVE")


def _tried(path: Path, options: str, locking: str) -> sqlite3.Connection:
    with ExitStack() as failing:
        database = sqlite3.connect(f"{path.as_uri()}?mode=ro{options}", uri=True, timeout=30)
        failing.callback(database.close)
        database.execute(f"PRAGMA locking_mode = {locking}")
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        failing.pop_all()
    return database


def lock(path: Path) -> sqlite3.Connection:
    """Claim the right to write, until the result is closed or the process ends, however it ends."""
    holder = sqlite3.connect(beside(path, "lock"), timeout=0, isolation_level=None)
    try:
        holder.execute("PRAGMA journal_mode = OFF")
        holder.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        holder.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise JournalError(
            f"Another writer has {path} open. Stop that run, or give each run and strategy its own journal."
        ) from None
    return holder


def may_write(path: Path) -> bool:
    """Whether permissions allow it, so that a failed write is the disk's fault and may mend."""
    return all(os.access(each, os.W_OK) for each in (path.parent, *[path] * path.exists()))
