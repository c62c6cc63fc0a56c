"""A running gate's health, as words and tables, and as a terminal view."""

from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable

from bt_conformal.engine.decision import REASONS
from bt_conformal.engine.metrics import ROLLING_WINDOW, rolling_coverage, share
from bt_conformal.live.health import EXIT_CODES, FeedHealth, Health, duration
from bt_conformal.report.tables import Row, Table
from bt_conformal.report.terminal import TableView, text
from bt_conformal.study.numbers import MISSING, basis_points, count, number, percent, plural

_LEVELS, _PLAIN_LEVELS = "▁▂▃▄▅▆▇█", "_.-=#"
_TREND_POINTS = 50
_EVENTS_SHOWN = 6
_FEEDS_IN_TERMINAL = 12


class Reading(NamedTuple):
    label: str
    value: str
    detail: str


def readings(health: Health) -> list[Reading]:
    """The monitor's figures, for the terminal and the page alike."""
    coverage, counts = health.summary["coverage"], health.summary["participation"]
    rolling, hits = coverage["rolling"]["latest"], health.summary["hit_rate"]["passed"]
    one_sided = rolling["mean_width"] is None and rolling["mean_half_width"] is not None
    skipped = health.skipped
    amount = number(abs(skipped.saved)) if skipped.in_money else percent(abs(skipped.saved))
    target = f"target {100 * coverage['target']:g}%; "
    return [
        Reading("Rolling coverage", percent(rolling["coverage"]), _limits(rolling, target)),
        Reading("Coverage on passed", percent(coverage["passed"]["coverage"]), _limits(coverage["passed"])),
        Reading(
            "Participation",
            percent(counts["participation"]),
            f"{counts['passed']:,} of {counts['proposed']:,} proposed",
        ),
        Reading("Hit rate of passed", percent(hits["hit_rate"]), _limits(hits)),
        Reading(
            "Forecast to bound" if one_sided else "Interval width",
            basis_points(rolling["mean_half_width" if one_sided else "mean_width"]),
            f"rolling mean; {rolling['unbounded']:,} unbounded",
        ),
        Reading(
            "Skipping has cost" if skipped.saved < 0 else "Skipping has saved",
            amount if skipped.trades else MISSING,
            f"{'on' if skipped.in_money else 'summed returns of'} {plural(skipped.trades, 'closed trade')}",
        ),
    ]


def _limits(rate: dict[str, Any], before: str = "") -> str:
    if not rate["count"]:
        return f"{before}no outcome yet"
    return f"{before}{rate['low']:.0%} to {rate['high']:.0%} from {plural(rate['count'], 'outcome')}"


def scope(health: Health) -> str:
    """What the figures are about."""
    feeds = [feed.name for feed in health.feeds]
    names = ", ".join(feeds) if len(feeds) <= 3 else plural(len(feeds), "feed")
    decisions = plural(len(health.view.decisions), "decision")
    return f"{names}: {health.view.status['mode']} mode, rates from the last {decisions}"


def feed_table(health: Health) -> Table:
    """A row for each feed: the gravest first, then those with a trade open."""
    gravity = list(EXIT_CODES)
    feeds = sorted(health.feeds, key=lambda feed: (gravity.index(feed.state), not feed.open_trades))
    return Table(
        "Feeds",
        f"Age is since the last bar was written. Coverage is over up to {ROLLING_WINDOW} recent outcomes.",
        ("Feed", "State", "Last bar", "Age", "Coverage", "Open trade"),
        [Row(_feed_cells(feed), (1,) if EXIT_CODES[feed.state] else ()) for feed in feeds],
        words=(0, 1, 5),
    )


def _feed_cells(feed: FeedHealth) -> tuple[str, ...]:
    state = ": ".join(filter(None, [feed.state.replace("_", " "), feed.cause]))
    last_bar = MISSING if feed.last_bar is None else f"{feed.last_bar:%Y-%m-%d %H:%M:%S}"
    trades = "; ".join(map(_trade_words, feed.open_trades))
    age = MISSING if feed.age is None else duration(feed.age)
    return feed.name, state, last_bar, age, percent(feed.coverage), trades or "none"


def _trade_words(trade: dict[str, Any]) -> str:
    weight = trade["weight"]
    taken = "taken" if weight == 1 else f"{weight:.0%} taken" if weight else "on paper"
    since = f" since {trade['opened']:%Y-%m-%d %H:%M}" if trade["opened"] else ""
    return f"{trade['side']}{since}, {taken}"


def entry_table(health: Health) -> Table:
    totals = sorted(health.view.totals.items(), key=lambda item: (item[0] != "passed", -item[1].entries))
    cells = [
        (
            REASONS.get(reason, reason),
            count(total.entries),
            basis_points(share(total.outcome, total.settled), True),
        )
        for reason, total in totals
    ]
    return Table(
        "What became of the proposed entries",
        "Since the gate was ready, over every run.",
        ("Verdict", "Entries", "Mean outcome"),
        list(map(Row, cells)),
    )


def events(health: Health) -> list[str]:
    """The rules' states, then the latest alarms, newest first."""
    streams = [stream for stream in health.view.streams if stream["rule"]["summary"]]
    rules = [f"{health.named(stream['feed'])}: {stream['rule']['summary']}" for stream in streams]
    alarms = [
        f"{alarm.time:%Y-%m-%d %H:%M} {alarm.state} on {health.named(alarm.feed)}: {alarm.message}"
        for alarm in reversed(health.view.alarms)
    ]
    return rules[:_EVENTS_SHOWN] + alarms[:_EVENTS_SHOWN]


def health_view(health: Health, ascii_only: bool = False) -> RenderableType:
    state, message = health.state
    colour = "red" if EXIT_CODES[state] else "green" if state == "ok" else "yellow"
    table = RichTable(box=box.SIMPLE, show_header=False, pad_edge=False)
    for justify, style in (("left", ""), ("right", "bold"), ("left", "dim")):
        table.add_column(justify=justify, style=style)  # type: ignore[arg-type]
    for reading in readings(health):
        table.add_row(*reading)
    feeds = feed_table(health)
    hidden = len(feeds.rows) - _FEEDS_IN_TERMINAL
    return Group(
        text(f"{state.replace('_', ' ').upper()}  {message}", f"bold {colour}"),
        text(scope(health), "dim"),
        table,
        TableView(feeds._replace(rows=feeds.rows[:_FEEDS_IN_TERMINAL])),
        text(f"and {hidden:,} more, which --json and --serve list" if hidden > 0 else "", "dim"),
        *map(text, [*_trend(health, _PLAIN_LEVELS if ascii_only else _LEVELS), *events(health)]),
    )


def waiting_view(error: Exception) -> RenderableType:
    return text(f"WAITING  {error}", "bold yellow")


def _trend(health: Health, levels: str) -> list[str]:
    rates = rolling_coverage(health.view.decisions).to_numpy()[ROLLING_WINDOW - 1 :]
    if len(rates) < _TREND_POINTS:
        return []
    low, high = rates.min(), rates.max()
    points = rates[np.linspace(0, len(rates) - 1, _TREND_POINTS).astype(int)]
    steps = np.interp(points, [low, high], [0, len(levels) - 1]).round().astype(int)
    return [f"Coverage {''.join(levels[step] for step in steps)} {low:.0%} to {high:.0%}"]
