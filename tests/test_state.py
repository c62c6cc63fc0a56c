import json
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bt_conformal.state import StateError, Stateful, load, record, save


@record
class Fill(NamedTuple):
    price: float
    tags: tuple = ()


@record
@dataclass(frozen=True, slots=True)
class Order:
    fill: Fill


class Box(Stateful):
    def __init__(self, value=None):
        self.value = value


class Tally(Stateful):
    STATE = ("count",)

    def __init__(self, step):
        self.step, self.count = step, 0


class Book(Stateful):
    STATE = ("step", "fixed", "by_feed")

    def __init__(self):
        self.step, self.fixed, self.by_feed = 1, [Tally(5)], {}

    def new_part(self, name):
        return Tally(self.step)

    def after_load(self):
        self.total = sum(tally.count for tally in self.by_feed.values())


def restored(owner, blank):
    load(blank, json.loads(json.dumps(save(owner))))
    return blank


keys = st.none() | st.booleans() | st.integers() | st.text() | st.tuples(st.integers(), st.text())
values = st.recursive(
    keys | st.floats() | st.datetimes() | st.dates() | st.timedeltas(),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(lambda items: deque(items, 3)),
        st.dictionaries(keys | st.sampled_from(["part", "tuple", "record"]), inner),
        st.builds(Order, st.builds(Fill, st.floats(), st.tuples(inner))),
    ),
    max_leaves=8,
)


@given(values)
def test_any_value_comes_back_with_its_type(value):
    assert repr(restored(Box(value), Box()).value) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.empty((0, 3)),
        np.array([[0.1, np.nan]]),
        np.array([True]),
        Counter(a=2),
        {3},
        datetime(2020, 1, 1, tzinfo=UTC),
    ],
)
def test_arrays_counters_and_zones_come_back(value):
    assert repr(restored(Box(value), Box()).value) == repr(value)


def test_a_default_dictionary_keeps_its_default():
    box = restored(Box(defaultdict(list, a=[1])), Box(defaultdict(list)))
    assert (box.value["a"], box.value["b"]) == ([1], [])


def test_parts_keep_their_settings_and_new_ones_come_from_their_owner():
    book = Book()
    book.step, book.by_feed["KO"] = 7, Tally(7)
    book.fixed[0].count, book.by_feed["KO"].count = 2, 3
    again = restored(book, Book())
    assert (vars(again.fixed[0]), vars(again.by_feed["KO"])) == (
        {"step": 5, "count": 2},
        {"step": 7, "count": 3},
    )
    assert again.total == 3


@pytest.mark.parametrize(
    "saved",
    [
        {},
        [1],
        {"count": 1, "step": 9},
        {"count": {"record": "fractions.Fraction", "fields": {}}},
        {"count": {"array": "AAAAAAAAAAA=", "shape": [1], "dtype": "object"}},
        {"count": {"part": {}}},
    ],
)
def test_state_that_does_not_fit_is_refused(saved):
    with pytest.raises(StateError):
        load(Tally(1), saved)


def test_a_file_cannot_replace_a_method():
    with pytest.raises(StateError):
        load(Box(), {"value": 1, "after_load": 1})


def test_what_cannot_be_saved_is_named():
    with pytest.raises(StateError, match="function"):
        save(Box(lambda: 0))
