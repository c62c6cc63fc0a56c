import re
import sys
from pathlib import Path

import backtrader as bt
import pytest

import bt_conformal as btc
from tests.support import SMALL, prices, run

PACKAGE = Path(btc.__file__).parent
PAGE = (PACKAGE.parent / "docs/architecture.md").read_text()


def files_named(text):
    named = re.findall(r"`([\w/]*)(?:\{([\w,]+)\})?\.py`", text)
    return {f"{start}{name}.py" for start, names in named for name in names.split(",")}


def test_the_architecture_page_names_real_files():
    assert len(files_named(PAGE)) > 30
    assert [path for path in files_named(PAGE) if not (PACKAGE / path).exists()] == []


def table_under(heading):
    return re.search(rf"# {heading}\n.*?((?:^\|[^\n]*\n)+)", PAGE, re.DOTALL | re.MULTILINE)[1]


def files_entered(base=bt.Strategy, feed=bt.feeds.PandasData, **options):
    entered = set()

    class Profiled(base):
        def next(self):
            super().next()
            driver = self.analyzers.gate.driver
            driver.catch_up()
            assert driver.engine.steps == len(self)  # Reading the engine runs the steps that wait.
            if len(self) in (180, 181):
                sys.setprofile(self.note if len(self) == 180 else None)

        def note(self, frame, event, argument):
            if event == "call":
                entered.add(Path(frame.f_code.co_filename))

    run(btc.Gate(**SMALL), feed(dataname=prices(200)), strategy=Profiled, **options)
    return {path.relative_to(PACKAGE).as_posix() for path in entered if path.is_relative_to(PACKAGE)}


def test_the_table_of_one_bar_lists_the_files_that_it_enters():
    entered = files_entered()
    assert entered == files_named(table_under("One bar"))
    assert f"these {len(entered)} files" in PAGE


def test_the_table_of_forecasts_lists_what_a_bar_adds_without_preloading():
    added = files_entered(preload=False) - files_entered()
    assert added == files_named(table_under("Where the forecast comes from"))


class Holds(bt.Strategy):
    def nextstart(self):
        self.buy()


@pytest.mark.parametrize(
    ("kind", "options", "before"),
    [
        ("`ConformalStrategy`", {"base": btc.ConformalStrategy}, {}),
        ("A `PriceFeed`", {"feed": btc.PriceFeed}, {}),
        ("An open position", {"base": Holds}, {}),
        ("A live feed", {"live": True}, {"preload": False}),
    ],
)
def test_other_kinds_of_run_add_the_files_of_their_row(kind, options, before):
    (row,) = (row for row in table_under("Other kinds of run").splitlines() if row.startswith(f"| {kind} |"))
    assert files_entered(**options) - files_entered(**before) == files_named(row)
