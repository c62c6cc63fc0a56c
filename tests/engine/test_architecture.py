import re
import sys
from pathlib import Path

import backtrader as bt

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


def test_the_table_of_one_bar_lists_the_files_that_it_enters():
    entered = set()

    class Profiled(bt.Strategy):
        def next(self):
            driver = self.analyzers.gate.driver
            driver.catch_up()
            assert driver.engine.steps == len(self)  # Reading the engine runs the steps that wait.
            if len(self) in (180, 181):
                sys.setprofile(self.note if len(self) == 180 else None)

        def note(self, frame, event, argument):
            if event == "call":
                entered.add(Path(frame.f_code.co_filename))

    run(btc.Gate(**SMALL), bt.feeds.PandasData(dataname=prices(200)), strategy=Profiled)
    ours = {path.relative_to(PACKAGE).as_posix() for path in entered if path.is_relative_to(PACKAGE)}
    table = re.search(r"## One bar.*?((?:^\|[^\n]*\n)+)", PAGE, re.DOTALL | re.MULTILINE)[1]
    assert ours == files_named(table)
