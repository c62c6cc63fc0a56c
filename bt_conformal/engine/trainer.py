"""A model and its training window, for one feed or for a pool."""

from collections.abc import Callable
from math import isclose, nan
from operator import mul
from time import perf_counter
from typing import ClassVar

import numpy as np

from bt_conformal.engine.gate import Gate
from bt_conformal.engine.windows import training_window
from bt_conformal.errors import JournalError, SettingError
from bt_conformal.features.bars import FeedSpec, Rows
from bt_conformal.features.features import Features
from bt_conformal.models.kinds import learns
from bt_conformal.models.model import FittedModel, Model
from bt_conformal.models.plausibility import UnitsCheck, flag_implausible
from bt_conformal.state import Stateful, load, save

# The columns of a training row. TARGET is a trade's outcome, or else the long return before costs.
DECIDED, FEED, SIGN, VOLATILITY, TARGET, VALUES = range(6)
# Stale prices have next to no volatility, and dividing by it would make one outcome the whole sample.
_LEAST_VOLATILITY = 0.1  # Of the median.
_SLOW_SECONDS = 0.2
_PROBED_ROWS = 8

Forecasts = tuple[list[float], list[float], list[float]]
Listener = Callable[[Model, tuple[str, ...], np.ndarray, int, np.ndarray], object]


class Trainer(Stateful):
    """Fits on the outcomes that it has been given, so it cannot look ahead.

    A model of a pool or of trades learns outcomes over their feed's volatility, and its forecasts are
    scaled back.

    Attributes
    ----------
    listener
        Called with the model, the features' names, the rows, the feed and the rows' times, at each forecast.
    """

    STATE: ClassVar[tuple[str, ...]] = (
        *("names", "_first_feed", "model", "_rows", "_moments", "_typical", "_unscreened"),
        *("fits", "slow", "_probe", "units"),
    )
    fits_at_once = True  # Otherwise a fit waits until a forecast needs it.

    def __init__(
        self,
        gate: Gate,
        feeds: list[FeedSpec],
        members: list[int],
        features: Features,
        fail: Callable[[Exception], None],
    ) -> None:
        self._gate, self._feeds, self._features, self._fail = gate, feeds, features, fail
        self.members, self.window = members, training_window(gate, len(members))
        self.learns = learns(gate.model)
        self._sided = gate.outcome == "trade"
        self.scaled = self.learns and (self._sided or gate.pool)
        self.places = {feed: sum(each.modelled for each in feeds[:feed]) for feed in members}
        self.names: tuple[str, ...] = ()
        self._first_feed = members[0]  # To have had features.
        self.model: Model | None = None
        self._rows = Rows(np.empty((0, VALUES)))
        self._moments: set[float] = set()
        self._typical = nan
        screens = not (features.built_in or all(feeds[feed].synthetic for feed in members))
        self._unscreened: int | None = self.window.size if screens else None  # Rows since the last check.
        self.fits, self.slow = 0, False
        self._probe: list[float] = []  # The model's forecasts for the last training rows, when it was saved.
        self.units = UnitsCheck(self.learns)
        self.listener: Listener | None = None

    @property
    def fitted(self) -> bool:
        return self.model is not None and self.model.fitted

    @property
    def count(self) -> int:
        return min(len(self._rows.rows), self.window.size)

    @property
    def missing(self) -> tuple[int, int]:
        """The outcomes, and the distinct times among them, that the first fit still waits for."""
        return max(self.window.first - self.count, 0), max(self.window.moments - len(self._moments), 0)

    def meet(self, feed: int) -> bool:
        """Make the model, once a feed's features have names. Says whether they have."""
        names = self._features.names(feed)
        if not names or names == self.names:
            return bool(names)
        if self.names:
            raise SettingError(
                f"pool needs the same features on every feed, but {self._feeds[feed].name!r} has "
                f"{list(names)} and another has {list(self.names)}. Make them alike, or set pool=False."
            )
        self.names, self._first_feed = names, feed
        self._rows, self.model = Rows(np.empty((0, VALUES + len(names)))), self.new_part("model")
        return True

    def new_part(self, name: str) -> Model:
        gate, labels = self._gate, self._features.labels(self._first_feed)
        feeds = sum(feed.modelled for feed in self._feeds)
        model = gate.models if len(gate.models) > 1 else gate.models[0]
        return Model(
            model,
            self.names,
            sides=gate.sides,
            feeds=feeds,
            sided=self._sided,
            labels=labels,
            sample_weight=gate.sample_weight,
            hidden=gate.carried_lines,
        )

    def add(self, rows: np.ndarray) -> None:
        """Take training rows whose outcomes are known."""
        if len(self._moments) < self.window.moments:
            self._moments.update(rows[:, DECIDED].tolist())
        if self._unscreened is not None:
            self._unscreened += len(rows)
        self._rows.append(rows)
        if len(self._rows.rows) > 2 * self.window.size:
            self._trim()

    def fit(self) -> None:
        assert self.model is not None
        self._trim()
        rows = self._rows.rows
        values, targets, volatility = rows[:, VALUES:], rows[:, TARGET], rows[:, VOLATILITY]
        self._typical = float(np.median(volatility[volatility > 0])) if (volatility > 0).any() else 1.0
        if self._unscreened is not None and 2 * self._unscreened >= len(rows):
            where = self._feeds[self.members[0]].name if len(self.members) == 1 else "the pooled feeds"
            span = self._gate.horizon * len(self.members)
            flagged = flag_implausible(where, self.names, values, targets * rows[:, SIGN], span)
            self._unscreened = None if flagged else 0
        if not self.learns:
            return
        if self.scaled:
            targets = targets / self._units(volatility.tolist())
        start = perf_counter()
        try:
            self.model.fit(values, targets, signs=rows[:, SIGN] if self._sided else None)
            if self.fits_at_once:
                self.model.fit_now()
        except Exception as error:
            self._fail(error)
        self.fits, self.slow = self.fits + 1, perf_counter() - start > _SLOW_SECONDS

    def fitted_model(self) -> FittedModel | None:
        return None if self.model is None else self.model.as_fitted()

    def unit(self, volatility: float) -> float:
        """A bar's volatility, kept away from zero; NaN if neither it nor a typical one is known."""
        if not volatility > 0:
            return self._typical
        return max(volatility, _LEAST_VOLATILITY * self._typical)

    def predict(
        self, feed: int, values: np.ndarray, volatility: list[float], times: list[float]
    ) -> Forecasts:
        """Each row's long forecast, short forecast and quantile spread; NaN where there are none."""
        if self.model is not None and self.model.fitted and len(values):
            try:
                if self.units.fault:  # A live run survives it, and must go on passing nothing.
                    raise SettingError(self.units.fault)
                forecasts = self.model.predict(values, self.places[feed])
            except Exception as error:
                self._fail(error)
            else:
                if self.listener is not None:
                    self.listener(self.model, self.names, values, feed, np.array(times))
                if not self.scaled:
                    return forecasts
                units = self._units(volatility)
                long, short, spread = ([*map(mul, each, units)] for each in forecasts)
                return long, short, spread
        unknown = [nan] * len(values)
        return unknown, unknown, unknown

    def check_same(self, feed: int, values: np.ndarray, long: float) -> None:
        """Refuse a trained model that no longer gives the long forecast that it gave for this row."""
        assert self.model is not None
        if not isclose(self.model.predict(values, self.places[feed])[0][0], long, rel_tol=1e-4):
            raise changed_since_written("trained model")

    def before_save(self) -> None:
        self._trim()
        self._probe = self._probed(self.model)

    def after_load(self) -> None:
        """Refuse a model whose code has changed. It has just been fitted again on the same rows."""
        now = self._probed(self.model)
        if self.model is None or not (now and self._probe) or _alike(now, self._probe):
            return
        twin = self.new_part("model")
        load(twin, save(self.model))
        if _alike(now, self._probed(twin)):  # A model that never repeats itself cannot be checked.
            raise changed_since_written("model" if self.learns else "trained model")

    def _probed(self, model: Model | None) -> list[float]:
        rows = self._rows.rows[-_PROBED_ROWS:, VALUES:]
        try:
            return model.predict(rows)[0] if model is not None and model.fitted and len(rows) else []
        except Exception:  # It is reported when a bar needs the forecast.
            return []

    def _units(self, volatility: list[float]) -> list[float]:
        return [*map(self.unit, volatility)]

    def _trim(self) -> None:
        rows = self._rows.rows
        if len(self.members) > 1 and not self._sided:  # Feeds hand over their rows in turn.
            rows = rows[np.lexsort((rows[:, FEED], rows[:, DECIDED]))]
        self._rows = Rows(rows[-self.window.size :].copy())


def _alike(first: list[float], second: list[float]) -> bool:
    return np.allclose(first, second, rtol=0, atol=1e-3 * max(map(abs, first)), equal_nan=True)


def changed_since_written(what: str) -> JournalError:
    return JournalError(
        f"The {what} no longer gives the values in the journal, so its calibration does not apply. "
        f"Restore the {what}, or start a new journal."
    )
