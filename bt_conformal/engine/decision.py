"""What the gate decided on one bar, and why."""

from datetime import datetime
from math import nan
from typing import NamedTuple

from bt_conformal.outcomes.costs import Costs
from bt_conformal.rules.protocol import RULE_REASONS
from bt_conformal.state import record

SIGNS = {"long": 1, "short": -1}
SIDES = {sign: side for side, sign in SIGNS.items()}
DEFAULT_SHARE = 0.5  # Of equity, over all the positions that the model holds.

REASONS = {
    "passed": "the entry passed",
    "warm_up": "the model or the calibration window was still warming up",
    "side": "the gate does not allow that side",
    "bad_price": "the bar's price was missing or not positive",
    "filler_bar": "the bar only repeated the last price, as a vendor's filler does",
    "split": "the features were not yet clear of a jump that looks like a split",
    "nan_feature": "a feature was missing",
    "model_error": "the model or a feature failed",
    "backfill": "the bar was history, not live",
    "repeated_bar": "the bar had been seen before",
    "forming_bar": "the bar was not finished",
    "stale_bar": "the bar was too old for a live broker",
    "late": "the bar could not be decided on in time",
    "not_greedy": "it was not the action with the highest forecast",
    "not_gated": "the feed is not one that the gate judges",
    "not_running": "the order came before the first bar or after the last",
    "journal_error": "the journal could not be written",
    "mismatch": "the broker and the journal disagreed about a position",
    "alarm": "an alarm had halted entries",
    **RULE_REASONS,
}


class Decision(NamedTuple):
    """The gate's answer for one feed and side on the latest bar.

    ``forecast``, ``lower`` and ``upper`` are returns over the horizon, net of costs, and NaN when the
    bar has no forecast. ``reason`` is ``"passed"`` or names the cause of the refusal.
    """

    time: datetime | None
    feed: str
    side: str
    forecast: float
    lower: float
    upper: float
    confidence: float
    ready: bool
    passed: bool
    reason: str


@record
class Arrival(NamedTuple):
    """A feed's next loaded bar, as an input of the engine's step."""

    feed: int
    costs: Costs
    veto: str = ""  # A reason to pass nothing on it.
    after_gap: bool = False  # Bars are missing before it.
    exposure: float = 1.0  # The share of equity that the model would trade.


class Pick(NamedTuple):
    """An action that the model chose on the latest step, and that the mode lets it take."""

    id: int
    feed: int
    sign: int
    weight: float


class Proposal(NamedTuple):
    """The first entry of a trade, as the engine is told of it."""

    feed: int
    sign: int
    costs: Costs
    value: float = 1.0  # In money.
    exposure: float = nan  # As a share of equity.


class Verdict(NamedTuple):
    """The gate's answer for one trade. The legs of a hedge share all of it but the ``id``.

    ``weight`` is the share of the trade that the gate would take, whatever the mode; under ``"ungated"``
    it is 1 once the gate is ready.
    """

    id: int
    weight: float
    reason: str
    passed: bool = False
    ready: bool = False
    forecast: float = nan
    lower: float = nan
    upper: float = nan
    confidence: float = nan
