"""A run's figures, with a sentence on why it traded as little as it did."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bt_conformal.engine.decision import REASONS
from bt_conformal.engine.engine import Engine
from bt_conformal.engine.metrics import Frames, summarize
from bt_conformal.models.plausibility import too_good

_SHORT_RUN = 16_384  # Decisions that are tabled once. More are read in pieces, in bounded memory.
_WILD = 1.5  # Forecasts over outcomes, in mean size. A perfect forecast has 1.


def run_summary(engine: Engine) -> dict[str, dict[str, Any]]:
    """What :func:`summarize` gives, plus what only the engine knows."""
    whole = [engine.frame()] if engine.log.rows <= _SHORT_RUN else None

    def frames() -> Iterable[pd.DataFrame]:
        return whole or engine.frames()

    summary = summarize(frames, engine.gate.alpha, engine.gate.span)
    summary["coverage"] |= {
        "alarms": [alarm._asdict() for alarm in engine.incidents.alarms],
        "active_alarms": sorted({kind for stream in engine.policy.streams for kind in stream.watch.active}),
    }
    suspicions = (too_good(frame, engine.gate.span) for frame in frames())
    made_up = any(feed.synthetic for feed in engine.feeds)
    summary["hit_rate"]["suspicion"] = "" if made_up else next(filter(None, suspicions), "")
    participation = summary["participation"]
    participation["before_ready"] += engine.unrecorded_entries
    participation["skipped_bars"] = dict(engine.skipped)
    shared = "greedy" if engine.model_trades else "pooled"
    participation["rule"] = {stream.name or shared: stream.rule.status() for stream in engine.policy.streams}
    participation["judged_together"] = engine.legs.joined
    participation["explanation"] = _explain(engine, summary, frames) + _trading(engine) + _skips(engine)
    return summary


def run_status(engine: Engine) -> dict[str, Any]:
    """Plain values for the monitor."""
    failure = engine.incidents.last_failure or "The forecast is not a number."
    return {
        "mode": engine.mode,
        "halt_on_alarm": engine.gate.halt_on_alarm,
        "ready": any(stream.ready for stream in engine.policy.streams),
        "failure": failure if engine.failing else "",
        "warming": [feed for feed in engine.tapes if not engine.policy.stream_of[feed].ready],
        "lanes": [  # The streams, under their name in every journal.
            {"feed": stream.name, "alarms": stream.watch.active, "rule": stream.rule.status()}
            for stream in engine.policy.streams
        ],
    }


def _explain(engine: Engine, summary: dict[str, dict[str, Any]], frames: Frames) -> str:
    participation = summary["participation"]
    if not participation["ready_bars"]:
        taken = " Until then, the rule takes entries unjudged." if engine.policy.fallback else ""
        return engine.shortfall() + taken
    proposed, passed = participation["proposed"], participation["passed"]
    if not proposed and any(arrival.veto == "backfill" for arrival in engine.arrivals):
        return (
            "No entry could pass, as every bar was history: the feed is live, and never announced LIVE. "
            "For a backtest, give it historical=True, or load its bars into a PriceFeed."
        )
    if not proposed and engine.unjudged:
        reason, count = engine.unjudged.most_common(1)[0]
        return f"None of {engine.unjudged.total():,} entries was judged: for {count:,}, {REASONS[reason]}."
    if not proposed:
        return f"No entry was proposed in the {participation['ready_bars']:,} bars after warm-up."
    if passed:
        return f"{passed:,} of {proposed:,} proposed entries passed.{_wildness(frames)}"
    reason, count = next(iter(participation["reasons"].items()))
    often = "each time" if count == proposed else f"for {count:,} of them"
    sentence = f"None of {proposed:,} proposed entries passed: {often}, {REASONS.get(reason, reason)}."
    half_width = summary["coverage"]["mean_half_width"]
    if reason == "lower_bound" and half_width is not None:
        return (
            f"{sentence} A forecast must exceed the interval's half-width, which averaged "
            f"{1e4 * half_width:,.1f} bp, and the forecasts' mean size was "
            f"{1e4 * _mean_sizes(frames)[0]:,.1f} bp. "
            "That is usual on real prices, where noise dwarfs what a model can predict. "
            "compare(build, gate).what_if shows what other rules would have done."
        )
    return f"{sentence} {engine.policy.streams[0].rule.status()['summary']}".strip()


def _wildness(frames: Frames) -> str:
    """An honest forecast is smaller than its outcomes. A wild one's extremes pass, whatever follows them."""
    forecasts, outcomes = _mean_sizes(frames)
    if not forecasts > _WILD * outcomes > 0:
        return ""
    return (
        f" But the forecasts were {forecasts / outcomes:,.1f} times the size of the outcomes, so passes may "
        "be the model's own noise. Regularise it, or scale its target with TransformedTargetRegressor."
    )


def _mean_sizes(frames: Frames) -> list[float]:
    """Of a ready gate's forecasts, and of its outcomes."""
    totals, counts = np.zeros((2, 2))
    for frame in frames():
        sizes = abs(np.array([frame["forecast"], frame["outcome"]])[:, frame["ready"]])
        totals, counts = totals + np.nansum(sizes, axis=1), counts + np.isfinite(sizes).sum(axis=1)
    return (totals / np.maximum(counts, 1)).tolist()


def _trading(engine: Engine) -> str:
    notes = ""
    if joined := engine.legs.joined:
        notes += (
            f" On {joined:,} bar{'s' * (joined > 1)} the entries were judged together as a hedge,"
            " on their value-weighted forecast and bound; legs='apart' judges each alone."
        )
    if not engine.model_trades and engine.trades > engine.dropped_trades and not engine.closed_trades:
        notes += (
            " The strategy never went flat, so each position got one verdict only, at its first entry;"
            " adds and rebalances are not judged."
        )
    return notes


def _skips(engine: Engine) -> str:
    return "".join(
        f" On {count:,} bar{'s' * (count > 1)} {REASONS[reason]}." for reason, count in engine.skipped.items()
    )
