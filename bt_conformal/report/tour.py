"""The demo's experiments, and what is said about them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import backtrader as bt
import numpy as np
import pandas as pd
from arch.data import sp500
from rich.console import Console, Group, RenderableType
from sklearn.ensemble import HistGradientBoostingRegressor

from bt_conformal.engine.gate import Gate
from bt_conformal.engine.metrics import hits
from bt_conformal.plugin.feeds.price_feed import PriceFeed
from bt_conformal.report import macd_example, trade_tables
from bt_conformal.report.results import compare
from bt_conformal.report.tables import Row, Table, money
from bt_conformal.report.terminal import TableView, text, titled_view, verdict_view
from bt_conformal.rules.loss_rate import LossRate
from bt_conformal.study import reference
from bt_conformal.study.numbers import basis_points, count, number, percent

_SHIFT = 3
_LOSS_TARGET = 0.1


def tour(console: Console, seed: int, synthetic_report: Path, real_report: Path) -> None:
    """Run each experiment, and print its result as soon as it is known."""
    demo = _Demo(seed, synthetic_report)
    steps: dict[str, Callable[[], RenderableType]] = {
        "A synthetic market with a planted edge": demo.planted_edge,
        "The features shift": demo.shift,
        "Calm and volatile bars": demo.bands,
        "A promise about the trades taken": demo.loss_rate,
        "Real prices: the strictest gate": _default_gate,
        "Real prices: an ordinary strategy": partial(_ordinary_strategy, real_report),
    }
    for index, (title, step) in enumerate(steps.items(), 1):
        console.print(text(f"[{index}/{len(steps)}] {title}", "bold cyan"))
        with console.status("Running through Cerebro"):
            result = step()
        console.print(result)
        console.print()
    console.print(text(f"Open {real_report} to explore those trades."), soft_wrap=True)
    console.print(text(f"The report on the synthetic market is {synthetic_report}."), soft_wrap=True)


def _table(headings: tuple[str, ...], *rows: tuple[str, ...]) -> RenderableType:
    return TableView(Table("", "", headings, [Row(cells) for cells in rows]))


def _points(value: float) -> str:
    return number(value, 2, unit=" bp", per=10_000)


class _Demo:
    def __init__(self, seed: int, report: Path) -> None:
        self._seed, self._report, self._bandit = seed, report, reference.reference_bandit(seed)

    @cached_property
    def _plain(self) -> pd.DataFrame:
        result = compare(partial(reference.bandit_cerebro, self._bandit), reference.REFERENCE_GATE)
        result.to_html(self._report)
        return reference.on_test_bars(self._bandit, result.gated.decisions)

    @cached_property
    def _scaled(self) -> pd.DataFrame:
        """One run serves two steps, since a rule changes no interval."""
        scale = HistGradientBoostingRegressor(max_depth=2, max_iter=60, min_samples_leaf=40)
        gate = reference.REFERENCE_GATE.replace(scale=scale, rule=LossRate(_LOSS_TARGET))
        return reference.run_on_test_bars(self._bandit, gate, reference.SendsNothing)

    def planted_edge(self) -> RenderableType:
        got = reference.reference_figures(self._plain)
        return Group(
            text(
                f"Ridge picks one of three actions on each of {len(self._plain):,} test bars. Its 90% "
                f"intervals are frozen, unscaled and {_points(got['width'])} wide."
            ),
            _table(
                ("", "Ungated", "Gated"),
                ("Participation", percent(1), percent(got["participation"])),
                ("Hit rate", percent(got["ungated_hit_rate"]), percent(got["hit_rate"])),
                ("Reward per step", _points(got["ungated_per_step"]), _points(got["per_step"])),
                ("Coverage on entries", percent(got["coverage"]), percent(got["passed_coverage"])),
            ),
            text("The gate takes fewer, surer trades, and gives up reward to do so."),
        )

    def shift(self) -> RenderableType:
        def row(name: str, gate: Gate) -> tuple[str, ...]:
            shifted = reference.reference_bandit(self._seed, _SHIFT)
            rows = reference.run_on_test_bars(shifted, gate, reference.SendsNothing)
            got = reference.reference_figures(rows)
            rates = (percent(got[key]) for key in ("coverage", "passed_coverage", "participation"))
            return name, *rates, _points(got["width"])

        return Group(
            text(f"The same test bars, with the feature x0 moved by {_SHIFT}, to where the noise is larger:"),
            _table(
                ("Calibration", "Coverage", "On entries", "Participation", "Width"),
                row("Frozen", reference.REFERENCE_GATE),
                row("The default", reference.DEFAULT_GATE),
            ),
            text("Frozen calibration breaks. The default keeps learning, and widens."),
        )

    def bands(self) -> RenderableType:
        edges = reference.BAND_EDGES
        labels = [f"{low:g}–{high:g}" for low, high in pairwise(edges[:-1])] + [f"over {edges[-2]:g}"]
        runs = {"Unscaled": self._plain, "Learned scale": self._scaled}
        return Group(
            text("Coverage by volatility band. 90% on average can hide much less where it matters:"),
            _table(
                ("|x0|", *labels),
                *(
                    (name, *map(percent, rows.groupby("band", observed=False)["covered"].mean()))
                    for name, rows in runs.items()
                ),
            ),
        )

    def loss_rate(self) -> RenderableType:
        runs = {
            "Lower bound above zero": self._plain,
            f"LossRate({_LOSS_TARGET}), learned scale": self._scaled,
        }
        figures = {name: reference.reference_figures(rows) for name, rows in runs.items()}
        return Group(
            _table(
                ("Rule", "Participation", "Hit rate", "Reward per step"),
                *(
                    (name, percent(got["participation"]), percent(got["hit_rate"]), _points(got["per_step"]))
                    for name, got in figures.items()
                ),
            ),
            text("LossRate limits the share of trades that lose, not how much they lose."),
        )


def _default_gate() -> RenderableType:
    bars = sp500.load()
    cerebro = bt.Cerebro(stdstats=False)
    cerebro.adddata(PriceFeed(dataname=bars), "S&P 500")
    cerebro.addstrategy(reference.SendsNothing)
    summary = cerebro.run()[0].analyzers.gate.summary()
    coverage, ungated = summary["coverage"], summary["hit_rate"]["ungated"]
    passed = coverage["passed"]
    on_passed = f", and {percent(passed['coverage'])} of the {passed['count']:,} passed entries"
    return Group(
        text(
            f"The default gate, on daily S&P 500 bars from {bars.index[0]:%Y} to {bars.index[-1]:%Y}, with "
            f"no costs. Its intervals covered {percent(coverage['coverage'])} of {coverage['count']:,} "
            f"outcomes{on_passed if passed['count'] else ''}."
        ),
        text(summary["participation"]["explanation"]),
        text(
            f"Ungated, the model would have been right {percent(ungated['hit_rate'])} of the time, for "
            f"{basis_points(ungated['mean_per_trade'], signed=True)} a trade. A gate cannot create an "
            "edge; it can only decline to trade without one."
        ),
    )


def _ordinary_strategy(report: Path) -> RenderableType:
    result = compare(macd_example.build, macd_example.GATE)
    result = replace(result, notes=(*result.notes, macd_example.CREDIT))
    result.to_html(report)
    trades = result.gated.judged
    rows = [
        (
            f"{side.title()}, {verdict}",
            count(len(part)),
            percent(hits(part.dropna(subset="outcome")).mean()),
            money(part["profit"].sum()),
        )
        for (side, verdict), part in trades.groupby(
            ["side", np.where(trades["weight"] > 0, "taken", "skipped")]
        )
    ]
    return Group(
        text(
            "A MACD crossover, long and short, with costs. The strategy is not edited. The gate learns from "
            "its closed trades, and skips those that it expects to lose."
        ),
        "",
        verdict_view(result),
        "",
        _table(("After warm-up", "Trades", "Winners", "Profit, if taken"), *rows),
        titled_view(trade_tables.tables(result)["profit_split"]),
        "",
        *(text(note, "dim") for note in result.notes),
    )
