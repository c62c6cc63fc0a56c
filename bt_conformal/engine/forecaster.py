"""Walk-forward forecasts for every bar."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from math import ceil, inf, isfinite, nan
from typing import Any

import numpy as np

from bt_conformal.engine.tape import FAULT, PRICE, SESSION, SPLITS, TIME, USABLE, VALUES, VOLATILITY, Tape
from bt_conformal.engine.trainer import Trainer
from bt_conformal.outcomes.horizon import Horizon
from bt_conformal.prices.screen import AFTER_SPLIT, FILLER, SPLIT, UNPRICED
from bt_conformal.state import Stateful, record

_MOST_AHEAD = 2048
_TIDY_AFTER = 512
_FAULTS: dict[float, str] = {
    SPLIT: "split",
    AFTER_SPLIT: "split",
    FILLER: "filler_bar",
    UNPRICED: "bad_price",
}


@record
@dataclass(slots=True)
class Bar:
    """One bar and its forecast. It begins with the columns of ``Tape.market``."""

    time: float
    price: float
    high: float
    low: float
    close: float
    fault: float
    splits: float
    part: int
    session: float
    volatility: float
    long: float  # Each side's forecast, before costs.
    short: float
    spread: float  # Half the distance between two quantile forecasts.
    row: int  # The bar's place in its matrix of features.
    problem: str  # Why it has no forecast; empty when it has one.


_Columns = Iterable[Iterable[Any]]


class Schedule(Stateful):
    """Refits a model every ``refit`` bars, on the outcomes that its feeds have completed.

    One feed's clock is its count of bars. A pool's counts distinct times.
    """

    STATE = ("next_fit", "clock", "_time")

    def __init__(self, trainer: Trainer, refit: int | None) -> None:
        self.trainer, self._refit = trainer, refit
        self.forecasters: list[Forecaster] = []
        self.pooled = len(trainer.members) > 1
        self.next_fit: float = 0
        self.clock, self._time = 0, -inf

    @property
    def due(self) -> bool:
        """Whether the next bar brings a fit."""
        return (self.clock + 1 if self.pooled else self.forecasters[0].tape.arrived) >= self.next_fit

    def tick(self, arriving: list["Forecaster"]) -> None:
        """Move a pool's clock on to these feeds' next bars, and fit if that is due."""
        time = max(each.tape.market(each.tape.arrived, each.tape.arrived + 1).item(TIME) for each in arriving)
        if time <= self._time:
            return
        self.clock, self._time = self.clock + 1, time
        if self.clock < self.next_fit:
            return
        # Bars of one stamp end hours apart around the world. Only its feed's next bar shows that one is over.
        moving = set(arriving)
        for each in self.forecasters:
            each.harvest(each.tape.arrived - (1 if each in moving else 2))
        if self.fit_if_able(self.clock):
            for each in self.forecasters:
                each.discard_forecasts()

    def fit_if_able(self, clock: int) -> bool:
        trainer = self.trainer
        (rows, moments), feeds = trainer.missing, len(trainer.members)
        if rows or moments:
            self.next_fit = clock + max(ceil(rows / feeds), moments)
            return False
        trainer.fit()
        if self._refit is None or not trainer.learns:
            self.next_fit = inf
        else:  # While a pool's window is still filling, it is refitted each time that it has doubled.
            filling = trainer.count < trainer.window.size
            self.next_fit = clock + min(self._refit, ceil(trainer.count / feeds) if filling else inf)
        return True


class Forecaster(Stateful):
    """Hands out one feed's bars, each with a forecast from a model trained only on outcomes known by then.

    Bars that are loaded ahead of the clock are predicted in one call for each fit.
    """

    STATE = ("_harvested", "_had_features")

    def __init__(self, tape: Tape, schedule: Schedule, horizon: Horizon) -> None:
        self.tape, self._schedule, self._horizon = tape, schedule, horizon
        self.trainer = schedule.trainer
        schedule.forecasters.append(self)
        self.ahead: list[Bar] = []  # The coming bars, with the next one last.
        self._met = False  # Whether the trainer has been shown the names of its features.
        self._harvested = self._tidied = 0  # The first bar that is not yet a training row.
        self._had_features = not schedule.pooled  # A pool's model may be older than one of its feeds.
        self.matrix = np.empty((0, 0))  # The features of the bars being handed out.

    def discard_forecasts(self) -> None:
        self.ahead = []

    def break_outcomes(self) -> None:
        """Bars are missing before the next one, so no row learns from prices across the gap."""
        self.harvest(self.tape.arrived - 1)
        self._harvested = self.tape.arrived

    def harvest(self, now: int) -> None:
        """Give the trainer the rows whose outcomes are known on bar ``now``."""
        start, end = self._harvested, now - self._horizon.delay + 1
        if end <= start:
            return
        self._harvested = end
        if self._schedule.next_fit == inf:
            return
        features, market = self.tape.features(start, end), self.tape.market(start, now + 1)
        entry, leave = self._horizon.fills(market, 0, end - start)
        kept = (features[:, USABLE] > 0) & (entry[:, FAULT] < FILLER) & (leave[:, FAULT] < FILLER)
        kept &= market[: end - start, SPLITS] == leave[:, SPLITS]
        kept &= entry[:, SESSION] == leave[:, SESSION]
        if count := np.count_nonzero(kept):
            self.trainer.meet(self.tape.feed)
            features, returns = features[kept], leave[kept, PRICE] / entry[kept, PRICE] - 1
            about = market[: end - start][kept, TIME], np.full(count, self.tape.feed), np.ones(count)
            self.trainer.add(
                np.column_stack([*about, features[:, VOLATILITY], returns, features[:, VALUES:]])
            )

    def tidy(self) -> None:
        """Drop the bars that nothing needs any longer."""
        arrived = self._tidied = self.tape.arrived
        self.harvest(arrived - (2 if self._schedule.pooled else 1))
        self.tape.forget(min(self._harvested, arrived - 1))

    def after_load(self) -> None:
        if arrived := self.tape.arrived:
            self.matrix = self.tape.features(arrived - 1, arrived)[:, VALUES:]

    def forecast_ahead(self) -> list[Bar]:
        """Fit if that is due, and fill ``ahead`` with the loaded bars up to the next fit."""
        tape, schedule = self.tape, self._schedule
        start = tape.arrived
        if start >= self._tidied + _TIDY_AFTER and start + 1 == tape.loaded:
            self.tidy()
        if not schedule.pooled and start >= schedule.next_fit:
            self.harvest(start)
            schedule.fit_if_able(start)
        end = start + 1
        if end < tape.loaded:
            until_fit = max(schedule.next_fit - (schedule.clock if schedule.pooled else start), 1)
            end = int(min(start + _MOST_AHEAD, tape.loaded, start + until_fit))
        market, features = tape.market(start, end).T.tolist(), tape.features(start, end)
        self._met = self._met or self.trainer.meet(tape.feed)
        volatilities, usable = features[:, :VALUES].T.tolist()
        if all(usable):
            forecasts = self._forecasts(features[:, VALUES:], volatilities, market[TIME])
            self._had_features = True
        else:
            about = ([*compress(column, usable)] for column in (volatilities, market[TIME]))
            forecasts = self._forecasts(features[features[:, USABLE] > 0, VALUES:], *about)
            forecasts = self._with_unusable(forecasts, usable, market[FAULT])
        self.ahead = [*map(Bar, *market, volatilities, *forecasts)]
        self.ahead.reverse()
        return self.ahead

    def _forecasts(self, matrix: np.ndarray, volatilities: list[float], times: list[float]) -> _Columns:
        """The last five columns of `Bar`, for bars that have features."""
        self.matrix = matrix
        long, short, spread = self.trainer.predict(self.tape.feed, matrix, volatilities, times)
        problems = [""] * len(long)
        if not isfinite(sum(long) + sum(short) + sum(spread)):
            problem = "model_error" if self.trainer.fitted else "warm_up"
            problems = [
                "" if isfinite(sum(each)) else problem for each in zip(long, short, spread, strict=True)
            ]
        return long, short, spread, range(len(long)), problems

    def _with_unusable(self, forecasts: _Columns, usable: list[float], faults: list[float]) -> _Columns:
        given, fitted, rows = zip(*forecasts, strict=True), self.trainer.fitted, []
        for has_features, fault in zip(usable, faults, strict=True):
            if has_features:
                self._had_features = True
                rows.append(next(given))
            else:
                problem = missing_features(fault, self.tape.failed, fitted and self._had_features)
                rows.append((nan, nan, nan, -1, problem))
        return zip(*rows, strict=True)


def missing_features(fault: float, failed: bool, warm: bool) -> str:
    """Why a bar has no features for the model."""
    return _FAULTS[fault] if fault else "model_error" if failed else "nan_feature" if warm else "warm_up"
