"""A restart reads the whole checkpoint, so that must not grow with the journal."""

import sqlite3
from contextlib import closing

import pytest

import bt_conformal as btc
from tests.support import assert_same, decide, prices, run

FEATURES = {"own": None, "ranked": ["return_5", btc.Rank("return_5")]}


@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
def test_a_backtests_checkpoint_has_only_the_bars_that_features_need(tmp_path, features):
    gate, sizes = btc.Gate(features=features, train=100, calibration=100), []
    frames = [prices(3050, seed=seed) for seed in (0, 1)]
    for bars in (1000, 3000):
        path = tmp_path / f"{bars}.db"
        run(gate.replace(journal=path), *(frame[:bars] for frame in frames))
        with closing(sqlite3.connect(path)) as database:
            sizes += database.execute("SELECT length(state) FROM checkpoint").fetchone()
    assert sizes[1] < 1.1 * sizes[0]
    run(gate.replace(journal=path), *(frame[2990:] for frame in frames))
    assert_same(btc.read_journal(path), decide(gate, *frames))
