"""Forecasts that one of a study's runs has made, so that the next need not fit the same models again."""

from hashlib import sha256
from typing import Any

import numpy as np

from bt_conformal.engine.trainer import Forecasts, Trainer
from bt_conformal.models.model import FittedModel

# For runs of one model on the same features. Answers go by a digest of the training rows and the question.
KnownForecasts = dict[bytes, Any]


class SharingTrainer(Trainer):
    """Fits only when it is asked something that no earlier run was asked on the same training rows."""

    fits_at_once = False

    def __init__(self, known: KnownForecasts, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._known, self._training = known, b""

    def fit(self) -> None:
        super().fit()
        self._training = sha256(self._rows.rows.tobytes()).digest()

    def predict(
        self, feed: int, values: np.ndarray, volatility: list[float], times: list[float]
    ) -> Forecasts:
        if not (self.learns and self._training):
            return super().predict(feed, values, volatility, times)
        key = sha256(self._training + np.array([feed, *volatility]).tobytes() + values.tobytes()).digest()
        if key not in self._known:
            self._known[key] = super().predict(feed, values, volatility, times)
        return self._known[key]

    def fitted_model(self) -> FittedModel | None:
        if self.model is None or not (self.learns and self._training):
            return super().fitted_model()
        if self._training not in self._known:
            self.model.fit_now()
            self._known[self._training] = super().fitted_model()
        return self._known[self._training]
