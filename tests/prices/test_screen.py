import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bt_conformal import read_prices, state
from bt_conformal.prices.clock import to_day_numbers
from bt_conformal.prices.screen import AFTER_SPLIT, FILLER, SOUND, SPLIT, UNPRICED, PriceScreen, find_splits

pytestmark = pytest.mark.filterwarnings("ignore::bt_conformal.DataWarning")


def walk(bars=60, sd=0.01, days=1.0):
    rng = np.random.default_rng(0)
    opens, closes = 100 * np.exp(rng.normal(0, sd / 2**0.5, 2 * bars).cumsum()).reshape(-1, 2).T
    highs, lows = np.maximum(opens, closes) * (1 + sd), np.minimum(opens, closes) * (1 - sd)
    return np.column_stack([days * np.arange(bars), opens, highs, lows, closes, rng.uniform(900, 1100, bars)])


def closes_only(bars):
    return np.column_stack([bars[:, 0], *[bars[:, 4]] * 4, np.zeros(len(bars))])


def jumped(bars, ratio, volume=1.0):
    bars = bars.copy()
    bars[40:, 1:5] /= ratio
    bars[40, 5] *= volume
    return bars


def rows_of(code, bars):
    return np.flatnonzero(np.array(PriceScreen().extend(bars)) == code).tolist()


def real(path):
    frame = read_prices(path)
    return frame.index, np.column_stack([to_day_numbers(frame.index), frame.iloc[:, :5]])


@pytest.mark.parametrize("form", [np.asarray, closes_only])
@pytest.mark.parametrize("ratio", [1.5, 2, 2.5, 3, 7, 20, 100, 1 / 2, 1 / 8, 1 / 100])
def test_splits_up_and_down_are_found(ratio, form):
    bars = form(jumped(walk(), ratio, volume=ratio))
    assert rows_of(SPLIT, bars) == find_splits(bars) == [40]


@pytest.mark.parametrize("ratio", [6 / 5, 5 / 4, 4 / 3, 1.38, 7 / 4, 2.25, 4 / 7])
def test_a_small_or_odd_split_is_found_on_a_day_of_ordinary_trading(ratio):
    bars = jumped(walk(), ratio, volume=ratio)
    assert rows_of(SPLIT, bars) == find_splits(bars) == [40]


def test_a_split_is_found_in_the_burst_that_opens_a_session():
    assert rows_of(SPLIT, jumped(walk(sd=0.001, days=1 / 288), 2.06, volume=30)) == [40]


@pytest.mark.parametrize(("lookback", "wait"), [(1, 20), (100, 100), (300, 252)])
def test_the_wait_after_a_split_lasts_while_a_ready_made_column_spans_it(lookback, wait):
    bars = walk(700, sd=0.002)
    bars[350:, 1:5] /= 2
    returns = bars[:, 4] / np.roll(bars[:, 4], lookback) - 1
    bars = np.column_stack([bars, np.zeros(700), np.sin(np.arange(700)), returns])
    assert rows_of(AFTER_SPLIT, bars) == list(range(351, 350 + wait))


def test_news_is_not_a_split():
    wide, within = jumped(walk(), 2), jumped(walk(), 2)
    wide[40, 3] *= 0.8
    within[40, 1:3] *= 2
    locked, panic = jumped(walk(), 1.25), jumped(walk(sd=0.001, days=1 / 288), 2)
    locked[40, 3:5] = locked[40, 1]
    panic[40, 3] *= 0.9
    misprint, unranged = walk(), closes_only(jumped(walk(sd=0.03), 1.5))
    misprint[40, 1] *= 2.25
    unranged[:, 5] = jumped(walk(), 1, volume=5)[:, 5]
    news = {
        "an open outside its bar": misprint,
        "a third on closes with raised volume": unranged,
        "heavy volume": jumped(walk(), 2, volume=15),
        "a wide range": wide,
        "a fall within the bar": within,
        "an odd ratio on raised volume": jumped(walk(), 1.72, volume=5),
        "an odd ratio on closes alone": closes_only(jumped(walk(), 1.72)),
        "too small": jumped(walk(), 1.15),
        "a fifth on heavy volume": jumped(walk(), 1.25, volume=4),
        "a fifth on closes alone": closes_only(jumped(walk(), 1.25)),
        "a fifth at a session's open": jumped(walk(sd=0.001, days=1 / 288), 1.25),
        "a rise of a quarter": jumped(walk(), 1 / 1.25),
        "limit down": locked,
        "a half in a wild opening bar": panic,
        "a wild market": closes_only(jumped(walk(sd=0.15), 2)),
        "a bid on closes alone": closes_only(jumped(walk(), 1 / 1.5)),
    }
    assert [kind for kind, bars in news.items() if rows_of(SPLIT, bars)] == []


def test_the_one_split_in_the_real_prices_is_found_and_no_crash(shared_data):
    for form in (np.asarray, closes_only, lambda bars: bars[:, [0, 4, 4, 4, 4, 5]]):
        found = []
        for path in [*shared_data.glob("prices/**/*_[14][dh].csv"), shared_data / "dow" / "AABA.csv"]:
            times, bars = real(path)
            found += [(path.stem, f"{times[row]:%Y-%m-%d}") for row in find_splits(form(bars))]
        assert found == [("ko_unadjusted_1d", "2012-08-13")]


def test_copies_and_untraded_flat_bars_are_fillers():
    bars = walk()
    bars[10:12, 1:] = bars[9, 1:]
    bars[20:22, 1:] = [*[bars[19, 4]] * 4, 0]
    bars[30, 1:] = [*[bars[29, 4]] * 4, 5]  # It traded, at one price.
    assert rows_of(FILLER, bars) == [10, 11, 20, 21]


def test_unchanged_closes_are_fillers_only_in_a_long_run():
    bars = closes_only(walk(days=1 / 24))
    bars[10:14, 1:5], bars[30:37, 1:5] = bars[9, 4], bars[29, 4]
    assert rows_of(FILLER, bars) == [34, 35, 36]


def test_a_flat_bar_is_a_filler_if_its_volume_was_carried_forward_too():
    bars = walk()
    bars[20:22, 1:] = [*[bars[19, 4]] * 4, bars[19, 5]]
    assert rows_of(FILLER, bars) == [20, 21]
    bars[:, 0] /= 1440
    assert rows_of(FILLER, bars) == []


def test_closes_that_are_carried_over_weekends_are_fillers():
    closes = pd.Series(walk()[:, 4], pd.bdate_range("2024-01-01", periods=60)).asfreq("D").ffill()
    closes["2024-01-10"] = closes["2024-01-09"]  # A Wednesday.
    bars = np.column_stack([to_day_numbers(closes.index), *[closes] * 4, np.zeros(len(closes))])
    assert rows_of(FILLER, bars) == np.flatnonzero(closes.index.day_of_week > 4).tolist()


@pytest.mark.parametrize("price", [0, -37, np.nan, np.inf])
def test_a_bar_without_a_positive_price_is_set_aside(price):
    bars = walk()
    bars[30, 4] = price
    assert PriceScreen().extend(bars) == [SOUND] * 30 + [UNPRICED] + [SOUND] * 29


@given(st.integers(0, 60))
def test_a_restart_and_later_bars_change_no_code(stop):
    bars = closes_only(jumped(walk(), 2))
    bars[20:30, 1:5] = bars[19, 4]
    first, second = PriceScreen(), PriceScreen()
    codes = first.extend(bars[:stop])
    state.load(second, state.save(first))
    assert codes + second.extend(bars[stop:]) == PriceScreen().extend(bars)
