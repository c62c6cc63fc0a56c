"""A journal's health as Prometheus metrics."""

from collections.abc import Iterator
from datetime import UTC
from itertools import product
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from bt_conformal.alarms.alarms import KINDS
from bt_conformal.engine.decision import SIGNS
from bt_conformal.live.health import EXIT_CODES, Health

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each key of Health.to_dict, with its metric's name and meaning.
_FIGURES = {
    "target": ("coverage_target_ratio", "The coverage that the gate aims at."),
    "coverage": ("coverage_ratio", "Rolling coverage over all bars."),
    "passed_coverage": ("passed_coverage_ratio", "Coverage on recent passed entries."),
    "participation": ("participation_ratio", "Recent entries passed over entries proposed."),
    "hit_rate": ("hit_ratio", "Share of recent passed entries with an outcome above zero."),
    "half_width": ("half_width_ratio", "Rolling mean distance from forecast to lower bound, as a return."),
    "age_seconds": ("last_bar_age_seconds", "Time since the last bar was written."),
    "heartbeat_age_seconds": ("heartbeat_age_seconds", "Time since the run last gave a sign of life."),
}


def exposition(health: Health | None) -> bytes:
    """The metrics page; ``None`` stands for a journal that cannot be read."""
    collector: Any = SimpleNamespace(collect=lambda: _metrics(health))
    return generate_latest(collector)


def _gauge(name: str, meaning: str, **options: Any) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"bt_conformal_{name}", meaning, **options)


def _metrics(health: Health | None) -> Iterator[Metric]:
    yield _gauge("journal_readable", "Whether the journal can be read.", value=health is not None)
    if health is None:
        return
    figures, status = health.to_dict(), health.view.status
    for key, (name, meaning) in _FIGURES.items():
        if figures[key] is not None:
            yield _gauge(name, meaning, value=figures[key])
    yield CounterMetricFamily("bt_conformal_bars", "Bars in the journal.", value=health.view.bars)
    yield _gauge("ready", "Whether warm-up is over.", value=status["ready"])
    yield _gauge("failing", "Whether a fault keeps entries from passing.", value=bool(health.failure))
    yield _gauge("stale", "Whether the run has stopped, or a feed is silent.", value=health.stale)
    yield _gauge("writes_failing", "Whether the journal cannot be written.", value=health.writes_failing)
    skipped = health.skipped
    if skipped.in_money:
        yield _gauge(
            "skipped_saved", "Money saved by skipping trades; a cost is negative.", value=skipped.saved
        )
    else:
        yield _gauge("skipped_saved_ratio", "Summed returns saved by skipping trades.", value=skipped.saved)
    yield from _feed_metrics(health)
    alarms = _gauge("alarm", "Whether an alarm is raised.", labels=["feed", "kind"])
    shut = _gauge("ledger_shut", "Whether the loss ledger has shut for good.", labels=["feed"])
    for stream in health.view.streams:
        shut.add_metric([health.named(stream["feed"])], bool(stream["rule"].get("shut")))
        for kind in KINDS:
            alarms.add_metric([health.named(stream["feed"]), kind], kind in stream["alarms"])
    yield from (alarms, shut)


def _feed_metrics(health: Health) -> Iterator[Metric]:
    states = _gauge("feed_state", "Whether a feed is in a state.", labels=["feed", "state"])
    ages = _gauge("feed_last_bar_age_seconds", "Time since a feed's last bar was written.", labels=["feed"])
    stamps = _gauge("feed_last_bar_timestamp_seconds", "The time of a feed's last bar.", labels=["feed"])
    coverage = _gauge("feed_coverage_ratio", "A feed's rolling coverage.", labels=["feed"])
    trades = _gauge("feed_open_trades", "A feed's open trades.", labels=["feed", "side", "book"])
    for feed in health.feeds:
        for state in EXIT_CODES:
            states.add_metric([feed.name, state], state == feed.state)
        if feed.age is not None and feed.last_bar is not None:
            ages.add_metric([feed.name], feed.age)
            stamps.add_metric([feed.name], feed.last_bar.replace(tzinfo=UTC).timestamp())
        if feed.coverage is not None:
            coverage.add_metric([feed.name], feed.coverage)
        held = [(trade["side"], "account" if trade["weight"] else "paper") for trade in feed.open_trades]
        for kind in product(SIGNS, ("account", "paper")):
            trades.add_metric([feed.name, *kind], held.count(kind))
    yield from (states, ages, stamps, coverage, trades)
