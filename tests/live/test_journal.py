import random
import sqlite3
from contextlib import closing
from itertools import repeat

import backtrader as bt
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge

import bt_conformal as btc
from bt_conformal.live.gaps import spans_gap
from bt_conformal.live.reader import view_journal
from bt_conformal.prices.clock import to_day_numbers
from tests.support import BuyAndClose, LiveFeed, assert_same, build, decide, prices, run, signal_gate

FRAME = prices(330, edge=2)


class Crash(Exception):
    pass


class AlwaysBuys(bt.Strategy):
    def next(self):
        self.close()
        self.buy(size=0.01)


def live(gate, frame, backfill=0, **options):
    return run(gate, LiveFeed(dataname=frame, backfill=backfill), **options)


def crashing(frame):
    class Crashing(LiveFeed):
        def _load(self):
            if not super()._load():
                raise Crash
            return True

    return Crashing(dataname=frame)


def smoothed(bars):
    return bars.signal.ewm(span=3).mean().rename("smoothed")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


@pytest.mark.parametrize("options", [{}, {"exactbars": 1}, {"live": True}])
def test_the_journal_holds_the_runs_decisions(path, options):
    got = decide(signal_gate(journal=path), FRAME, FRAME[20:] * 2 if not options else FRAME, **options)
    assert btc.read_journal(path).equals(got)


@settings(max_examples=15)
@given(
    stop=st.integers(1, 325),
    backfill=st.sampled_from([0, 1, 30]),
    strategy=st.sampled_from([btc.ConformalStrategy, AlwaysBuys]),
    changes=st.sampled_from(
        [
            {"horizon": 3, "features": ["signal", btc.price_features]},
            {"model": RandomForestRegressor(3), "rule": btc.LossRate(0.4)},
            {"features": [smoothed, (bt.ind.EMA, {"period": 5})], "scale": Ridge()},
        ]
    ),
)
def test_a_restart_equals_an_uninterrupted_run(tmp_path_factory, stop, backfill, strategy, changes):
    # With no backfill, a weekend is told from missed bars only once one has been seen.
    stop = stop if backfill else max(stop, 10)
    gate, path = signal_gate(**changes), tmp_path_factory.mktemp("journal") / "run.db"
    with pytest.raises(Crash):
        run(gate.replace(journal=path), crashing(FRAME[:stop]), strategy=strategy)
    start = max(stop - backfill, 0)
    live(gate.replace(journal=path), FRAME[start:], backfill=stop - start, strategy=strategy)
    assert_same(btc.read_journal(path), decide(gate, FRAME, strategy=strategy))


def test_a_checkpoint_of_another_layout_is_rebuilt_from_the_bars(path):
    frame, gate = prices(700, edge=2), signal_gate(rule=btc.LossRate(0.4))
    run(gate.replace(journal=path), frame[:600], strategy=AlwaysBuys)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE checkpoint SET layout = 0, state = 'unreadable'")
    live(gate.replace(journal=path), frame[600:], strategy=AlwaysBuys)
    assert_same(btc.read_journal(path), decide(gate, frame, strategy=AlwaysBuys))


@pytest.mark.parametrize("strategy", [btc.ConformalStrategy, BuyAndClose])
def test_backfill_warms_the_gate_and_passes_nothing(strategy):
    result = live(signal_gate(), FRAME, backfill=200, strategy=strategy)
    rows = btc.decisions(result)
    history = rows[rows.time < FRAME.index[200]]
    assert set(history.reason) == {"warm_up", "backfill"}
    assert FRAME.index[200] < result.analyzers.fills.rets[0][0] < FRAME.index[220]
    assert "backfill" not in result.analyzers.participation.get_analysis()["reasons"]


def test_a_warmed_journal_is_ready_on_the_first_live_bar(path):
    gate = signal_gate(journal=path)
    cerebro = build(FRAME[:200])
    cerebro.addstrategy(btc.ConformalStrategy, gate=gate)
    btc.warm(cerebro)
    assert not btc.read_journal(path).passed.any()
    rows = btc.decisions(live(gate, FRAME[200:]))
    assert_same(rows[rows.time >= FRAME.index[200]], decide(signal_gate(), FRAME).tail(130))


def test_repeated_bars_are_ignored():
    repeated = pd.concat([FRAME[:200], FRAME[195:200], FRAME[200:]])
    assert_same(btc.decisions(live(signal_gate(), repeated)), decide(signal_gate(), FRAME))


@pytest.mark.parametrize("cause", ["restart", "disconnection"])
def test_an_outcome_across_a_gap_is_not_made_up(path, cause):
    gate, before, after = signal_gate(journal=path, horizon=2), FRAME[:200], FRAME[202:] * 1.15
    after["signal"] /= 1.15
    if cause == "restart":
        live(gate, before)
        live(gate, after)
    else:
        run(gate, LiveFeed(dataname=pd.concat([before, after]), breaks_before=200))
    rows = btc.read_journal(path)[:-3]
    assert rows.time[rows.outcome.isna()].tolist() == before.index[-3:].tolist()
    assert rows[["outcome", "forecast"]].abs().max().max() < 0.1


def test_closed_markets_are_not_gaps():
    hours = pd.date_range("2024-01-01", "2024-02-01", freq="h")
    times = to_day_numbers(hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 16)])
    for last in range(50, len(times) - 1):
        assert not spans_gap(times[:last], times[last])
        assert spans_gap(times[:last], times[last + 1])


def test_a_position_from_before_a_restart_closes_on_time(path):
    gate = signal_gate(journal=path, horizon=3, alpha=0.4, sides="long")
    frame = prices(330, edge=2, horizon=3)
    rows = decide(gate.replace(journal=None), frame)
    lone = rows[rows.passed & ~rows.passed[::-1].shift().rolling(4).max().astype(bool)].time.iloc[0]
    stop = frame.index.get_loc(lone) + 2
    live(gate, frame[:stop])

    class Holding(btc.ConformalStrategy):
        def start(self):
            self.position.update(5, 100.0, lone)

    fills = live(gate, frame[stop:], strategy=Holding).analyzers.fills.rets
    assert fills[0] == (frame.index[stop + 2], "", -5)


def edited(statement):
    def edit(path):
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)

    return edit


@pytest.mark.parametrize(
    ("spoil", "changes", "message"),
    [
        (None, {"alpha": 0.2}, "alpha was 0.1 and is 0.2"),
        (None, {"model": Ridge(3)}, r"model was None and is Ridge\(alpha=3\)"),
        (edited("PRAGMA user_version = 99"), {}, "format 99.*Upgrade"),
        (edited("PRAGMA application_id = 0"), {}, "not a bt_conformal journal"),
        (lambda path: path.write_text("date,close\n" * 50), {}, "cannot be read as a journal"),
    ],
)
def test_a_journal_that_does_not_fit_is_refused_and_untouched(path, spoil, changes, message):
    live(signal_gate(journal=path), FRAME[:150])
    if spoil:
        spoil(path)
    before = path.read_bytes()
    with pytest.raises(btc.JournalError, match=message):
        live(signal_gate(journal=path, **changes), FRAME[150:])
    assert path.read_bytes() == before


def test_changed_code_or_weights_are_noticed(tmp_path):
    def frozen(slope):
        return {"model": FrozenEstimator(Ridge().fit([[0], [1]], [0, slope]))}

    def scaled(factor):
        return {"features": lambda bars: bars.signal * factor}

    def divided(factor):
        return {"scale": lambda features: factor * (1 + features.signal.abs())}

    for variant, culprit in ((frozen, "trained model"), (scaled, "feature set"), (divided, "scale function")):
        path = tmp_path / f"{culprit}.db"
        live(signal_gate(journal=path, **variant(1)), FRAME[:100])
        live(signal_gate(journal=path, **variant(1), mode="observe"), FRAME[100:150])
        with pytest.raises(btc.JournalError, match=f"The {culprit} no longer"):
            live(signal_gate(journal=path, **variant(2)), FRAME[150:])


@pytest.mark.parametrize("outcome", ["horizon", "trade"])
def test_edited_model_code_is_noticed_and_a_random_model_is_not_refused(path, outcome):
    class Scaled(Ridge):
        def predict(self, rows):
            return factor() * super().predict(rows)

    gate = signal_gate(Scaled(), journal=path, outcome=outcome, train=20, calibration=20)
    factor = repeat(1).__next__
    live(gate, FRAME[:200], strategy=BuyAndClose)
    factor = repeat(2).__next__
    with pytest.raises(btc.JournalError, match="The model no longer"):
        live(gate, FRAME[200:], strategy=BuyAndClose)
    factor = random.Random(0).random
    live(gate, FRAME[200:], strategy=BuyAndClose)
    assert view_journal(path, 1).bars == len(FRAME)


def test_a_second_writer_is_refused(path):
    class Intruded(bt.Strategy):
        def nextstart(self):
            with pytest.raises(btc.JournalError, match="Another writer"):
                live(signal_gate(journal=path), FRAME, strategy=bt.Strategy)

    assert len(btc.decisions(live(signal_gate(journal=path), FRAME, strategy=Intruded))) == len(
        btc.read_journal(path)
    )


def test_a_finished_backtest_run_again_says_so(path, caplog):
    gate = signal_gate(journal=path)
    run(gate, FRAME[:200])
    with pytest.raises(btc.JournalError, match="already held 200 of this run's 200 bars"):
        run(gate, FRAME[:200])
    run(gate, FRAME)
    assert "already held 200 of this run's 330 bars" in caplog.text
    assert_same(btc.read_journal(path), decide(signal_gate(), FRAME))


def test_a_missing_folder_or_journal_is_named(tmp_path):
    with pytest.raises(btc.JournalError, match="folder exists"):
        run(signal_gate(journal=tmp_path / "none" / "run.db"), FRAME)
    with pytest.raises(btc.JournalError, match="no journal at"):
        btc.read_journal(tmp_path / "run.db")
    assert not list(tmp_path.iterdir())


class Fragile(Ridge):
    def predict(self, rows):
        if (rows["signal"] > 0.5).any():
            raise RuntimeError("model server is down")
        return super().predict(rows)


def test_live_a_failing_model_shuts_entries_and_leaves_exits_free(path, caplog):
    result = live(signal_gate(Fragile(), journal=path, alpha=0.9), FRAME, strategy=BuyAndClose)
    rows = btc.read_journal(path)
    failed = rows[rows.reason == "model_error"]
    assert failed.time.tolist() == [time for time in rows.time if FRAME.signal[time] > 0.5]
    decided = [
        (FRAME.index[FRAME.index.get_loc(time) - 1], size) for time, _, size in result.analyzers.fills.rets
    ]
    assert {size for time, size in decided if time in set(failed.time)} == {-1}
    assert any(
        record.levelname == "ERROR" and "model server is down" in record.message for record in caplog.records
    )
    with pytest.raises(RuntimeError, match="model server"):
        run(signal_gate(Fragile()), FRAME)


@pytest.mark.parametrize("base", [btc.ConformalStrategy, BuyAndClose])
def test_live_a_full_disk_shuts_entries_and_loses_nothing(path, caplog, base):
    class Squeezed(base):
        def next(self):
            super().next()
            if len(self) in (150, 280):
                database = self.analyzers.gate.driver.journal._database
                database.execute(f"PRAGMA max_page_count = {1 if len(self) == 150 else 10**6}")

    result = live(signal_gate(journal=path, alpha=0.4), FRAME, strategy=Squeezed)
    rows = btc.read_journal(path)
    shut = rows.time[rows.reason == "journal_error"]
    assert len(shut) > 50
    assert "disk is full" in caplog.text
    assert rows.equals(btc.decisions(result))
    fills = pd.DataFrame(result.analyzers.fills.rets, columns=["time", "feed", "size"]).set_index("time")
    held = fills["size"].cumsum().groupby(level=0).last().reindex(FRAME.index).ffill()
    assert (held[shut.iloc[2] : shut.iloc[-1]] == 0).all()
    assert held[shut.iloc[-1] :].any()


def test_an_alarm_is_logged_journalled_handed_over_and_halts(path, caplog):
    frame, heard = prices(900, edge=2), []
    frame.loc[frame.index[600] :, "signal"] *= -1
    gate = signal_gate(journal=path, method="frozen", scale=None, refit=None, calibration=200)
    result = live(gate.replace(on_alarm=heard.append, halt_on_alarm=True), frame)
    view = view_journal(path, 1000)
    assert frame.index[600] < heard[0].time < frame.index[640]
    assert view.alarms == heard
    assert result.analyzers.coverage.get_analysis()["alarms"] == [alarm._asdict() for alarm in heard]
    assert heard[0].message in caplog.text
    assert "coverage" in view.streams[0]["alarms"]
    later = view.decisions[view.decisions.time >= heard[0].time]
    assert set(later.reason) == {"alarm", "lower_bound"}
