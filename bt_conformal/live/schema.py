"""The journal's file format, and the way to it from the earlier one."""

import json
import sqlite3
import zlib
from collections.abc import Iterable
from typing import Any

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"btcf")

# Times are day numbers: datetime(time + 1721424.5) shows one in SQL. Lists and records are JSON.
# A bar's veto is in its column `closed`.
_NEW_IN_2 = """
CREATE TABLE checkpoint (id INTEGER PRIMARY KEY, layout INTEGER, last_bar INTEGER, last_event INTEGER,
    checksum INTEGER, state TEXT);
CREATE TABLE events (id INTEGER PRIMARY KEY, step INTEGER, kind TEXT, data TEXT);
CREATE TABLE trades (id INTEGER PRIMARY KEY, feed TEXT, open INTEGER, ready INTEGER, weight REAL, profit REAL,
    row TEXT);
CREATE INDEX open_trades ON trades (id) WHERE open;
"""
NEW_JOURNAL = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE bars (id INTEGER PRIMARY KEY, step INTEGER, feed INTEGER, time REAL, lines TEXT, closed TEXT,
    after_gap INTEGER, costs TEXT);
CREATE TABLE decisions (serial INTEGER PRIMARY KEY, time REAL, feed INTEGER, sign INTEGER, forecast REAL,
    lower REAL, upper REAL, outcome REAL, confidence REAL, scale REAL, volatility REAL, ready INTEGER,
    proposed INTEGER, repeat INTEGER, refit INTEGER, reason TEXT, weight REAL, closed REAL);
CREATE TABLE alarms (id INTEGER PRIMARY KEY, time TEXT, feed TEXT, kind TEXT, state TEXT, message TEXT);
{_NEW_IN_2}
"""
# With one feed it finds nothing sooner, and is one more page to write on every bar.
FEED_INDEX = "CREATE INDEX bars_by_feed ON bars (feed);"
# The old checkpoint is a cache of a state that no longer exists. Everything else is kept.
_FROM_FORMAT_1 = f"""
BEGIN;
DROP TABLE checkpoint;
{_NEW_IN_2}
INSERT INTO events
    SELECT id, step, 'entries', printf('[{{"feed": %d, "sign": %d, "costs": %s}}]', feed, sign, costs)
    FROM proposals;
DROP TABLE proposals;
ALTER TABLE decisions ADD COLUMN weight REAL;
ALTER TABLE decisions ADD COLUMN closed REAL;
UPDATE decisions SET weight = reason = 'passed';
PRAGMA user_version = 2;
COMMIT;
"""


def format_of(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def migrate(database: sqlite3.Connection) -> None:
    """Bring a journal to the present format, wholly or not at all."""
    if format_of(database) == 1:
        with database:
            database.executescript(_FROM_FORMAT_1)


def read_meta(database: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in database.execute("SELECT key, value FROM meta")}


def write_meta(database: sqlite3.Connection, texts: Iterable[tuple[str, str]]) -> None:
    """Store each key's JSON."""
    database.executemany(
        "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value", texts
    )


def last_inputs(database: sqlite3.Connection) -> tuple[int, int]:
    """The ids of the last bar and the last event."""
    query = "SELECT (SELECT coalesce(max(id), 0) FROM bars), (SELECT coalesce(max(id), 0) FROM events)"
    return database.execute(query).fetchone()


def write_checkpoint(database: sqlite3.Connection, layout: int, state: str) -> None:
    """Store the state that follows from every input written so far."""
    last_bar, last_event = last_inputs(database)
    checksum = _checksum(last_bar, last_event, state.encode())
    database.execute(
        "REPLACE INTO checkpoint VALUES (1, ?, ?, ?, ?, ?)", [layout, last_bar, last_event, checksum, state]
    )


def read_checkpoint(database: sqlite3.Connection, layout: int) -> tuple[int, int, bytes | None]:
    """The last bar and event that the state includes, and the state; ``None`` unless it is sound."""
    query = "SELECT last_bar, last_event, CAST(state AS BLOB), checksum FROM checkpoint WHERE layout = ?"
    try:
        row = database.execute(query, [layout]).fetchone()
    except sqlite3.DatabaseError:
        row = None
    return row[:3] if row and row[2] and _checksum(*row[:3]) == row[3] else (0, 0, None)


def _checksum(last_bar: object, last_event: object, state: bytes) -> int:
    return zlib.crc32(state, zlib.crc32(f"{last_bar} {last_event}".encode()))
