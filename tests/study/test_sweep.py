import itertools
import json
import os

import joblib
import numpy as np
import pandas as pd
import pytest

import bt_conformal as btc
from bt_conformal.study.numbers import percent
from tests.study.rig import Counted, EveryThird, Swings, builder, plain_run
from tests.support import prices, signal_gate

EDGE = prices(500, edge=0.7)
ALPHAS = [0.1, 0.3, 0.6]
SYMBOLS = {"edge": builder(EDGE, strategy=EveryThird), "noise": builder(prices(500, seed=1))}


@pytest.fixture(scope="module")
def result():
    return btc.sweep(SYMBOLS, signal_gate(), alpha=ALPHAS, progress=True)


def test_the_pick_is_judged_on_the_later_period(result):
    pick = result.picks.iloc[0]
    assert pick["earlier_sharpe"] == result.table.query("symbol == 'edge'")["earlier_sharpe"].max()
    assert result.gates["edge"].alpha == pick["alpha"]
    alone = btc.compare(SYMBOLS["edge"], result.gates["edge"])
    later = alone.equity.loc[pick["split"] :]
    assert (later.iloc[-1] / later.iloc[0] - 1).tolist() == pytest.approx(
        [pick["return"], pick["ungated_return"]]
    )
    assert pick["passed"] == alone.trades.set_index("decided").loc[pick["split"] :, "passed"].sum()
    assert f"on edge, the earlier period picked alpha={pick['alpha']}" in result.verdict
    assert pick["p_value"] <= result.p_value <= pick["adjusted_p_value"] < 0.05
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] == result.verdict


def test_later_bars_do_not_change_the_pick(result):
    cut = result.table["split"][0]
    flipped = EDGE.assign(signal=EDGE["signal"].where(EDGE.index <= cut, -EDGE["signal"]))
    other = btc.sweep(
        builder(flipped, strategy=EveryThird), signal_gate(), alpha=ALPHAS, split=str(cut.date())
    )
    columns = ["picked", "earlier_passed", "earlier_sharpe"]
    pd.testing.assert_frame_equal(other.table[columns], result.table[columns][:3])
    assert other.best.alpha == result.gates["edge"].alpha
    assert other.table["return"].sum() < result.table["return"][:3].sum()


def test_alphas_and_rules_take_three_backtests_however_many_they_are():
    def work(**grid):
        Counted.fits, built = 0, []
        btc.sweep(builder(EDGE, strategy=EveryThird, setup=built.append), signal_gate(Counted()), **grid)
        return Counted.fits, len(built)

    fits, runs = work()
    assert fits
    assert runs == 2
    assert work(alpha=np.linspace(0.1, 0.9, 20), tails=["both", "lower"]) == (fits, 3)


RULES = [btc.LowerBound(), btc.SkipWorst(0.3), btc.Expectancy(), [btc.SkipWorst(0.5), btc.RiskCap(0.0005)]]


@pytest.mark.parametrize(
    ("make", "gate"),
    [
        (builder(EDGE, strategy=Swings, commission=0.0005), signal_gate()),
        (
            builder(EDGE[:300], prices(300, seed=1, edge=0.7), strategy=Swings),
            signal_gate(outcome="trade", train=20, calibration=20),
        ),
    ],
)
def test_replayed_rows_equal_real_runs_and_the_pick_is_one(make, gate):
    swept = btc.sweep(make, gate, alpha=[0.3, 0.6], rule=RULES)
    assert swept.table["replayed"].sum() >= 6
    assert swept.picks[["choice", "replayed"]].values.tolist() == [["gate", False]]
    columns = swept.table.columns.drop(["alpha", "rule", "picked", "replayed", "adjusted_p_value"])
    for row, (alpha, rule) in enumerate(itertools.product([0.3, 0.6], RULES)):
        alone = btc.sweep(make, gate.replace(alpha=alpha, rule=rule)).table
        pd.testing.assert_series_equal(
            swept.table.loc[row, columns], alone.loc[0, columns], check_names=False
        )


def test_a_strategy_that_a_replay_cannot_rebuild_is_run_each_time():
    class Timid(EveryThird):
        def buy(self):
            return super().buy(size=50 if self.broker.getvalue() < 10_050 else 5)

    assert not btc.sweep(builder(EDGE, strategy=Timid), signal_gate(), alpha=ALPHAS).table["replayed"].any()


def test_strategy_parameters_are_swept_beside_the_gate():
    swept = btc.sweep(
        builder(EDGE, strategy=Swings), signal_gate(), params={"every": [5, 7]}, alpha=[0.4, 0.7]
    )
    assert swept.swept == ("alpha", "every")
    pick = swept.picks.iloc[0]
    assert swept.params == {"": {"every": pick["every"]}}
    assert swept.name(pick) in swept.verdict
    make = builder(EDGE, setup=lambda cerebro: cerebro.addstrategy(Swings, **swept.params[""]))
    later = btc.compare(make, swept.best).equity.loc[pick["split"] :, "gated"]
    assert later.iloc[-1] / later.iloc[0] - 1 == pytest.approx(pick["return"])
    with pytest.raises(btc.DataError, match="Swings has no parameter 'evry'; it has every, stake"):
        btc.sweep(builder(EDGE, strategy=Swings), signal_gate(), params={"evry": [5]})


def test_each_fold_is_a_sweep_of_the_bars_up_to_its_end():
    def swept(bars, **options):
        return btc.sweep(builder(bars, strategy=EveryThird), signal_gate(), alpha=[0.2, 0.5, 0.8], **options)

    walked = swept(EDGE, split=0.25, folds=3)
    assert walked.folds["start"][1:].tolist() == walked.folds["end"][:-1].tolist()
    for fold in walked.folds.itertuples():
        alone = swept(EDGE[: fold.end], split=fold.start).folds.iloc[0]
        assert alone["setting"] == fold.setting
        assert [alone["earlier_sharpe"], alone["return"]] == pytest.approx([fold.earlier_sharpe, fold[8]])
    assert percent((1 + walked.folds["return"]).prod() - 1, signed=True) in walked.verdict


def test_an_ungated_run_that_is_sized_by_the_interval_is_not_shared():
    make = builder(EDGE, setup=lambda cerebro: cerebro.addsizer(btc.IntervalSizer, risk=0.001))
    assert btc.sweep(make, signal_gate(), alpha=[0.04, 0.07, 0.1]).table["ungated_return"].nunique() == 3


def test_a_failed_symbol_loses_no_other(result):
    steps = []
    symbols = {"broken": lambda: 1 / 0, **SYMBOLS, "short": builder(EDGE[:50])}
    other = btc.sweep(symbols, signal_gate(), alpha=ALPHAS, progress=lambda *step: steps.append(step))
    pd.testing.assert_frame_equal(other.table, result.table)
    assert other.failures["broken"].startswith("ZeroDivisionError")
    assert "warm-up" in other.failures["short"]
    assert "failed for 2 symbols" in other.verdict
    assert steps[-1] == (12, 12)


def test_a_worker_that_dies_loses_no_other_symbol():
    def empty():
        raise ValueError("still heard")

    with pytest.raises(btc.DataError, match="empty: ValueError: still heard"):
        btc.sweep({"empty": empty, "fatal": lambda: os._exit(1)}, signal_gate(), n_jobs=2)


def test_a_dask_cluster_gives_the_same(result):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        other = btc.sweep(SYMBOLS, signal_gate(), alpha=ALPHAS)
        assert cluster.scheduler.n_tasks >= 2
    pd.testing.assert_frame_equal(other.table, result.table)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"alfa": [0.1]}, "no setting 'alfa'"),
        ({"alpha": [0.1, 2]}, "alpha must be"),
        ({"alpha": []}, "no values"),
        ({"journal": ["a.db"]}, "cannot be swept"),
        ({"split": 1.5}, "split must be"),
        ({"split": "soon"}, "split must be"),
        ({"train": range(2, 10**30)}, "limited to"),
        ({"params": {"fast": itertools.count()}}, "limited to"),
        ({"params": [5]}, "params must map"),
        ({"folds": 0}, "folds"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"train": range(2, 999), "refit": range(1, 999)}, "limited to"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(grid, message):
    with pytest.raises(btc.SettingError, match=message):
        btc.sweep(lambda: pytest.fail("it ran"), signal_gate(), **grid)


def test_a_setting_that_cannot_warm_up_fails_alone():
    swept = btc.sweep(builder(EDGE), signal_gate(alpha=0.4), train=[60, 3000])
    assert swept.table["train"].tolist() == [60]
    assert "warm-up" in swept.failures[""]


def test_staying_out_beats_losing():
    make = builder(prices(500, seed=1), commission=0.003)
    swept = btc.sweep(make, signal_gate(cost=0), alpha=[0.8, 0.9, 0.95])
    assert (swept.table["earlier_sharpe"] < 0).all()
    assert not swept.table["picked"].any()
    assert swept.picks[["choice", "return"]].values.tolist() == [["stay_out", 0]]
    assert "No setting beat staying out" in swept.verdict
    assert plain_run(make, swept.best).broker.getvalue() == 10_000


def test_staying_ungated_beats_a_gate_that_only_drops_winners():
    rising = prices(500, seed=1)
    rising[["open", "high", "low", "close"]] *= 1.004 ** np.arange(500)[:, np.newaxis]
    swept = btc.sweep({"UP": builder(rising, strategy=EveryThird)}, signal_gate(), alpha=[0.1, 0.2, 0.3])
    pick = swept.picks.iloc[0]
    assert (pick["choice"], swept.best.mode) == ("ungated", "ungated")
    assert pick["return"] == pick["ungated_return"] > 0
    assert "On UP, no setting beat staying ungated" in swept.verdict
