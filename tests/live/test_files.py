"""Journals that are damaged, read-only or on a full disk, and what else they keep."""

import json
import multiprocessing
import os
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bt_conformal as btc
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.start import start_engine
from bt_conformal.features.bars import Rows
from bt_conformal.live.files import reading
from bt_conformal.live.journal import Journal
from bt_conformal.live.schema import write_checkpoint
from bt_conformal.live.trade_rows import read_trades
from bt_conformal.plugin.driver import feed_specs
from bt_conformal.state import load, save
from tests.support import LiveFeed, assert_same, decide, prices, run, signal_gate

resource = pytest.importorskip("resource")
FRAME = prices(330, edge=2)
forking = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


def live(path, frame, **options):
    return run(signal_gate(journal=path), LiveFeed(dataname=frame), **options)


def in_another_process(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    "damage",
    [
        "state = substr(state, 1, 500)",
        "state = replace(state, '0.00', '0.07')",
        "state = x'fffe'",
        "state = NULL",
        "last_bar = 17",
    ],
)
def test_a_damaged_checkpoint_is_rebuilt_from_the_bars(path, damage):
    live(path, FRAME[:200])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE checkpoint SET {damage}")
    live(path, FRAME[200:])
    assert_same(btc.read_journal(path), decide(signal_gate(), FRAME))


def test_a_checkpoint_that_no_longer_fits_is_rebuilt_from_the_bars(path):
    live(path, FRAME[:200])
    with closing(sqlite3.connect(path)) as database, database:
        layout, state = database.execute("SELECT layout, state FROM checkpoint").fetchone()
        write_checkpoint(database, layout, state.replace('"gap_after"', '"renamed"'))
        assert '"gap_after"' in state
    live(path, FRAME[200:])
    assert_same(btc.read_journal(path), decide(signal_gate(), FRAME))


def test_state_that_cannot_be_saved_costs_only_the_checkpoint(path, caplog, monkeypatch):
    monkeypatch.setattr(Engine, "STATE", (*Engine.STATE, "incidents"))
    live(path, FRAME[:200])
    assert caplog.text.count("A restart will be slower") == 1
    live(path, FRAME[200:])
    assert_same(btc.read_journal(path), decide(signal_gate(), FRAME))


def test_a_journal_cut_to_nothing_is_not_a_new_one(path):
    live(path, FRAME[:200])
    path.write_bytes(b"")
    for use in (lambda: live(path, FRAME[200:]), lambda: btc.read_journal(path)):
        with pytest.raises(btc.JournalError, match="is empty"):
            use()


@forking
@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_a_journal_is_read_from_a_read_only_folder(path, ending):
    class Killed(btc.ConformalStrategy):
        def next(self):
            if len(self) == len(FRAME) and ending == "killed":
                os._exit(0)

    assert in_another_process(lambda: live(path, FRAME, strategy=Killed)) == 0
    with tempfile.TemporaryDirectory() as folder:
        for file in {*path.parent.iterdir()} - {path.with_name("run.db-shm")}:
            Path(shutil.copy(file, folder)).chmod(0o444)
        Path(folder).chmod(0o555)
        expected = btc.read_journal(path)
        assert expected.time.iloc[-1] >= FRAME.index[-2]

        def read():
            if os.getuid() == 0:
                os.setuid(65534)  # Permissions do not bind root.
            assert_same(btc.read_journal(Path(folder) / "run.db"), expected)

        assert in_another_process(read) == 0


@contextmanager
def full_disk():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("stored", [0, 150])
def test_a_live_run_starts_on_a_full_disk_and_loses_nothing(path, stored):
    if stored:
        live(path, FRAME[:stored])

    class Relieved(btc.ConformalStrategy):
        def next(self):
            super().next()
            if len(self) == 250 - stored:
                make_room()

    with full_disk() as make_room:
        result = live(path, FRAME[stored:], strategy=Relieved)
    rows, unbroken = btc.read_journal(path), decide(signal_gate(), FRAME)
    assert_same(rows[["time", "forecast", "lower"]], unbroken[["time", "forecast", "lower"]])
    assert set(rows.reason[rows.time.between(FRAME.index[150], FRAME.index[249])]) == {"journal_error"}
    assert result.analyzers.fills.rets[0][0] > FRAME.index[250]


def test_a_backtest_on_a_full_disk_says_so(path):
    with full_disk(), pytest.raises(btc.JournalError, match="Make room"):
        run(signal_gate(journal=path), FRAME)


def test_trades_and_named_state_outlast_the_run(path):
    def opened():
        gate = signal_gate()
        feeds = feed_specs(gate, [btc.PriceFeed(dataname=FRAME)], False, [{}])
        return closing(Journal(path, start_engine(gate, feeds, model_trades=False, live=True)))

    first = {
        "id": 1,
        "feed": "A",
        "opened": datetime(2024, 1, 2, 9),
        "closed": pd.NaT,
        "weight": np.float32(1),
    }
    closed = first | {"closed": datetime(2024, 1, 3)}
    with opened() as journal:
        journal.record_trades([first, first | {"id": 2}])
        journal.keep("book", {"size": 3})
        journal.commit()
        journal.record_trades([closed])
        journal.commit()
        journal.keep("book", "never committed")
    with opened() as journal:
        assert (journal.kept("book"), journal.kept("other", 7)) == ({"size": 3}, 7)
    with reading(path) as database:
        assert read_trades(database) == [closed, first | {"id": 2, "closed": None}]


def test_a_checkpoint_keeps_every_bit_of_its_arrays():
    values = np.random.default_rng(0).normal(size=(40, 3))
    values[0] = np.nan, -np.inf, -0.0
    text, restored = json.dumps(save(Rows(values))), Rows(np.empty((0, 3)))
    load(restored, json.loads(text))
    assert restored.rows.tobytes() == values.tobytes()
    assert len(text) < 1.5 * values.nbytes
