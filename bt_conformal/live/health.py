"""Whether a running gate still keeps its promise, judged from the end of its journal."""

import os
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from bt_conformal.engine.decision import REASONS
from bt_conformal.engine.metrics import coverage_by_feed, summarize
from bt_conformal.live.feed_views import FeedView
from bt_conformal.live.reader import JournalView, view_journal

RECENT_DECISIONS = 5000
SILENT_SECONDS = 30  # Six heartbeats.
# From the gravest state to the least.
EXIT_CODES = {"stale": 4, "failing": 3, "alarm": 3, "shut": 3, "warming_up": 0, "ok": 0}
_SKIPPED_IN_A_ROW = 20
_NAMES_SHOWN = 3


class FeedHealth(NamedTuple):
    """``state`` is one of ``EXIT_CODES``, and ``cause`` says why in a few words."""

    name: str
    state: str
    cause: str
    last_bar: datetime | None
    age: float | None  # Seconds since that bar was written.
    coverage: float | None
    open_trades: list[dict[str, Any]]


class Skipped(NamedTuple):
    """The closed trades that the gate skipped or shrank, and what that saved. A cost is below zero."""

    trades: int
    saved: float
    in_money: bool  # Otherwise it is a sum of returns.


@dataclass(frozen=True)
class Health:
    """A journal's recent figures, and the state that they add up to.

    Attributes
    ----------
    stale_after
        Seconds without a bar that count as stale, if the user has said.
    """

    view: JournalView
    summary: dict[str, dict[str, Any]]
    stale_after: float | None

    @property
    def age(self) -> float | None:
        """Seconds since the last bar was written."""
        return min((feed.age for feed in self.feeds if feed.age is not None), default=None)

    @property
    def silence(self) -> float:
        """Seconds since the writer last gave a sign of life."""
        view = self.view
        return max(view.read_at - max(view.written_at, view.write_failed_at or 0), 0.0)

    @property
    def dead(self) -> bool:
        """A run that ended in good order, as a daily job does, may rest for as long as the user allows."""
        return self.silence > ((self.view.ended and self.stale_after) or SILENT_SECONDS)

    @property
    def writes_failing(self) -> bool:
        return self.view.write_failed_at is not None

    @property
    def stale(self) -> bool:
        return self.state[0] == "stale"

    @property
    def failure(self) -> str:
        """Why no entry can pass, or positions cannot be trusted; empty if all works."""
        if self.writes_failing:
            return "The journal cannot be written, so no entry passes. Is the disk full?"
        if self.view.mismatch:
            return self.view.mismatch
        if self.view.status["failure"]:
            return f"No entry passes while the model fails. {self.view.status['failure']}"
        failing = [feed for feed in self.feeds if feed.state == "failing"]
        return f"No entry passes on {_listed(failing)}: {failing[0].cause}." if failing else ""

    @property
    def alarms(self) -> list[dict[str, str]]:
        """The alarms now raised, each with its message if that is recent."""
        messages = {(alarm.feed, alarm.kind): alarm.message for alarm in self.view.alarms}
        return [
            {
                "feed": self.named(stream["feed"]),
                "kind": kind,
                "message": messages.get((stream["feed"], kind), ""),
            }
            for stream in self.view.streams
            for kind in stream["alarms"]
        ]

    def named(self, feed: str) -> str:
        """The feed of an alarm or a rule, which has no name where feeds share a calibrator."""
        return feed or (self.view.feeds[0].name if len(self.view.feeds) == 1 else "all feeds")

    @cached_property
    def feeds(self) -> list[FeedHealth]:
        view, streams = self.view, {stream["feed"]: stream for stream in self.view.streams}
        shared = streams.get("", {"alarms": [], "rule": {}})
        coverage = coverage_by_feed(view.decisions)
        last = view.decisions.groupby("feed").tail(_SKIPPED_IN_A_ROW)
        skipped = last[last["forecast"].isna() & (last["reason"] != "warm_up")].groupby("feed")["reason"]
        unforecast = skipped.last()[skipped.size() == _SKIPPED_IN_A_ROW].to_dict()
        feeds = []
        for feed in view.feeds:
            age = None if feed.written_at is None else max(view.read_at - feed.written_at, 0.0)
            state = self._feed_state(feed, age, streams.get(feed.name, shared), unforecast.get(feed.name))
            trades = [trade for trade in view.open_trades if trade["feed"] == feed.name]
            feeds.append(FeedHealth(feed.name, *state, feed.last_bar, age, coverage.get(feed.name), trades))
        return feeds

    @cached_property
    def state(self) -> tuple[str, str]:
        """The gravest of ``EXIT_CODES`` that applies, and a sentence on it."""
        status, silent = self.view.status, [feed for feed in self.feeds if feed.state == "stale"]
        if self.dead:
            cause = "has ended" if self.view.ended else "has stopped, or cannot write its journal"
            return "stale", f"The run {cause}: it has given no sign for {duration(self.silence)}."
        if silent and not self.writes_failing:
            return "stale", f"The run is alive, but no bar has come from {_listed(silent)} when one was due."
        if self.failure:
            return "failing", self.failure
        if self.alarms:
            raised = [f"{alarm['kind'].replace('_', ' ')} on {alarm['feed']}" for alarm in self.alarms]
            halted = " Entries are halted until it clears." if status["halt_on_alarm"] else ""
            return "alarm", f"An alarm is raised: {_listed(raised)}.{halted}"
        for stream in self.view.streams:
            if stream["rule"].get("shut"):
                return "shut", f"On {self.named(stream['feed'])}: {stream['rule']['summary']}"
        if not status["ready"]:
            return "warming_up", "The gate is warming up, and judges nothing yet."
        return "ok", "No alarm is raised."

    @property
    def skipped(self) -> Skipped:
        """Since the gate was ready. Where the model trades, each refused action counts as a trade."""
        view = self.view
        if view.settings["trader"] == "attach" and view.forgone is not None:
            return Skipped(view.forgone[0], -view.forgone[1], in_money=True)
        refused = [total for reason, total in view.totals.items() if reason != "passed"]
        return Skipped(sum(each.settled for each in refused), -sum(each.outcome for each in refused), False)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. Coverage and width are rolling; other rates span the recent decisions."""
        coverage, view = self.summary["coverage"], self.view
        rolling, (state, message) = coverage["rolling"]["latest"], self.state
        patience = [feed.patience for feed in view.feeds if feed.patience is not None]
        return {
            "state": state,
            "message": message,
            "exit_code": EXIT_CODES[state],
            "target": coverage["target"],
            "coverage": rolling["coverage"],
            "passed_coverage": coverage["passed"]["coverage"],
            "participation": self.summary["participation"]["participation"],
            "hit_rate": self.summary["hit_rate"]["hit_rate"],
            "half_width": rolling["mean_half_width"],
            "width": rolling["mean_width"],
            "counts": {
                "bars": view.bars,
                "decisions": len(view.decisions),
                "coverage": rolling["count"],
                "proposed": self.summary["participation"]["proposed"],
                "passed": coverage["passed"]["count"],
            },
            "since_ready": {reason: total.entries for reason, total in view.totals.items()},
            "skipped": self.skipped._asdict(),
            "feeds": [feed._asdict() for feed in self.feeds],
            "alarms": self.alarms,
            "rules": [{"feed": stream["feed"], **stream["rule"]} for stream in view.streams],
            "last_bar": view.last_bar and view.last_bar.isoformat(),
            "age_seconds": self.age,
            "stale_after_seconds": self.stale_after or min(patience, default=None),
            "heartbeat_age_seconds": self.silence,
            "writes_failing": self.writes_failing,
        }

    def _feed_state(
        self, feed: FeedView, age: float | None, stream: dict[str, Any], unforecast: str | None
    ) -> tuple[str, str]:
        if self.dead:
            return "stale", "the run has stopped"
        if age is None:
            # Another feed's hundred bars are long enough to wait for the first.
            waited = self.view.bars > 100 * len(self.view.feeds)
            return "stale" if waited else "warming_up", "no bar yet"
        overdue = feed.patience is not None and feed.behind > max(feed.patience, self.stale_after or 0)
        if overdue or age > (self.stale_after or feed.patience or age):
            return "stale", f"silent for {duration(max(age, feed.behind))}"
        if feed.veto == "stale_bar":
            return "failing", REASONS[feed.veto]
        if unforecast:
            return "failing", f"on its last {_SKIPPED_IN_A_ROW} bars {REASONS.get(unforecast, unforecast)}"
        if stream["alarms"]:
            return "alarm", ", ".join(stream["alarms"]).replace("_", " ")
        if stream["rule"].get("shut"):
            return "shut", "the loss ledger is spent"
        status = self.view.status
        if not status["ready"] or self.view.settings["feeds"].index(feed.name) in status.get("warming", ()):
            return "warming_up", ""
        return "ok", "backfill" if feed.veto == "backfill" else ""


def check_health(path: str | os.PathLike[str], stale_after: float | None = None) -> Health:
    """Read the end of a journal."""
    view = view_journal(path, RECENT_DECISIONS)
    span = None if view.settings.get("outcome") == "trade" else view.settings["horizon"]
    return Health(view, summarize(lambda: [view.decisions], view.settings["alpha"], span), stale_after)


def duration(seconds: float) -> str:
    """In the largest unit of which it has two.

    >>> duration(45), duration(7500), duration(3 * 86_400)
    ('45 s', '2 h', '3 days')
    """
    for length, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def _listed(items: list[Any]) -> str:
    names = [getattr(item, "name", item) for item in items]
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN - 1 :] = [f"{len(names) - _NAMES_SHOWN + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
