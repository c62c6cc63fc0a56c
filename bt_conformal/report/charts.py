"""Charts of a gate's decisions over time. Each takes a decisions table of any length, empty included."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from bt_conformal.engine.metrics import ROLLING_WINDOW, entries, hits, rolling_coverage, scored, wilson_limits
from bt_conformal.report import style
from bt_conformal.report.style import AMBER, BAND, GATED, HIT, INK, LOSS, UNGATED, figure, label, line

_MOST_FORECASTS = 500_000  # Over all feeds.
_BOUNDS = ("forecast", "lower", "upper")
_ALARM_MARKS = {
    "Alarm raised": ("triangle-down", LOSS),
    "Wide intervals": ("diamond", AMBER),
    "Cleared": ("triangle-up-open", HIT),
}


def coverage_chart(
    decisions: pd.DataFrame,
    alpha: float,
    horizon: int = 1,
    alarms: Iterable[Mapping[str, Any]] = (),
    window: int | None = None,
) -> go.Figure:
    """Coverage over the last ``window`` outcomes, with the band that chance allows, refits and alarms.

    Feeds are pooled, and by default the window is long enough for each to have the usual number in it. The
    band is that of one feed, which is right if they move together and wide otherwise. Each of ``alarms``
    has the fields of an :class:`Alarm`.
    """
    ready = decisions[decisions["ready"]]
    times = ready["time"][scored(ready)]
    if times.empty:
        return figure([], empty="No outcome has been scored yet")
    at_once = round(len(times) / times.nunique())
    window = window or min(ROLLING_WINDOW * at_once, max(len(times) // 2, 1))
    rolling = rolling_coverage(ready, window).iloc[min(window, len(times) // 2 + 1) - 1 :]
    rates = rolling.groupby(level=0).last().to_frame("coverage")
    shown = style.thin(rates, ["coverage"], style.MOST_BARS)
    traces = [line(shown["coverage"], f"Last {window:,} outcomes", GATED, showlegend=True)]
    refits = style.sample(ready.loc[ready["refit"], ["time"]].drop_duplicates().sort_values("time"), 200)
    if len(refits):
        traces.append(_marks(refits["time"], 0.03, "Refit", "line-ns-open", UNGATED))
    low, high = wilson_limits((1 - alpha) * window, window, horizon * at_once)
    room = 0.15 * (high - low)  # For the marks along the edges.
    across = {"xref": "paper", "x0": 0, "x1": 1, "layer": "below", "showlegend": True}
    band = {"type": "rect", "y0": low, "y1": high, "fillcolor": BAND, "line_width": 0}
    target = {"type": "line", "y0": 1 - alpha, "y1": 1 - alpha, "line": {"width": 1, "dash": "dot"}}
    return style.time_figure(
        traces + _alarm_marks(alarms),
        thinned=len(shown) < len(rates),
        shapes=[
            across | target | {"name": "Target", "layer": "above"},
            across | band | {"name": "Expected 95% of the time"},
        ],
        yaxis={"autorangeoptions": {"include": [low - room, high + room]}, **style.PERCENT},
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False},
    )


def _alarm_marks(alarms: Iterable[Mapping[str, Any]]) -> list[go.Scatter]:
    rows = pd.DataFrame(list(alarms), columns=["time", "feed", "kind", "state", "message"])
    raised = np.where(rows["kind"] == "width", "Wide intervals", "Alarm raised")
    rows = rows.assign(name=np.where(rows["state"] == "raised", raised, "Cleared")).sort_values("time")
    return [
        _marks(marked["time"], 0.97, name, *_ALARM_MARKS[name]).update(
            text=[_wrapped(f"{row.feed} {row.message}".strip()) for row in marked.itertuples()],
            hoverinfo="x+text",
        )
        for name, marked in rows.groupby("name")
    ]


def _marks(times: pd.Series, height: float, name: str, symbol: str, color: str) -> go.Scatter:
    return go.Scatter(
        x=pd.to_datetime(times).to_numpy(),
        y=np.full(len(times), height),
        yaxis="y2",
        name=name,
        mode="markers",
        marker={"symbol": symbol, "color": color, "size": 9},
        hoverinfo="x+name",
    )


def _wrapped(words: str) -> str:
    return "<br>".join(map(label, textwrap.wrap(words, 40)))


def forecast_chart(decisions: pd.DataFrame) -> go.Figure:
    """Forecasts, their intervals and the entries that passed, in basis points, on the sides proposed."""
    proposed = decisions["side"][decisions["proposed"]]
    rows = decisions[decisions["ready"] & decisions["forecast"].notna()]
    rows = rows[rows["side"].isin(proposed.unique())] if len(proposed) else rows
    if rows.empty:
        return figure([], empty="The gate is not ready yet")
    points = {name: 1e4 * rows[name].where(np.isfinite(rows[name])) for name in (*_BOUNDS, "outcome")}
    rows = rows.assign(entered=entries(rows) & rows["passed"], **points)
    rows = rows.astype(dict.fromkeys(points, np.float32))
    if rows["time"].is_unique:  # One line serves, as when the model picks one feed on each bar.
        rows, feeds = rows.assign(place=0).sort_values("time"), []
    else:
        feeds = style.busiest(rows["feed"], entries(rows))
        rows = style.by_feed(rows, feeds)
    most = min(style.MOST_BARS, _MOST_FORECASTS // max(len(feeds), 1))
    shown = pd.concat(style.thin(part, _BOUNDS, most) for _, part in rows.groupby("place"))
    sides = rows["side"].unique()
    return style.time_figure(
        _interval_lines(shown, feeds) + _entry_marks(rows[rows["entered"]], feeds),
        feeds=feeds,
        thinned=len(shown) < len(rows),
        hovermode="x unified",
        yaxis={
            "title": f"Return if {sides[0]}" if len(sides) == 1 else "Return of the side judged",
            "ticksuffix": " bp",
            "hoverformat": ",.1f",
        },
    )


def _interval_lines(rows: pd.DataFrame, feeds: list[str]) -> list[go.Scatter]:
    series, ends = rows.set_index("time"), style.feed_ends(rows, feeds)
    band = {"fill": "tonexty", "fillcolor": BAND}
    lines = [line(series["lower"], "Lower bound", GATED, 1, connectgaps=True)]
    if series["upper"].notna().any():
        lines.append(line(series["upper"], "Upper bound", GATED, 0, connectgaps=True, **band))
        band = {}
    judged = rows["side"]
    if not feeds and rows["feed"].nunique() > 1:
        judged = judged + " " + rows["feed"].map(label)
    forecast = line(series["forecast"], "Forecast", INK, 1, **band)
    forecast.update(text=judged.to_numpy(object), hovertemplate="Forecast, %{text}: %{y}<extra></extra>")
    return [each.update(meta=ends) for each in (*lines, forecast)]


def _entry_marks(rows: pd.DataFrame, feeds: list[str]) -> list[go.Scatter]:
    rows = style.sample(rows, style.MOST_BARS)
    kinds = (
        ("Entry won", HIT, "circle", rows[hits(rows)]),
        ("Entry lost", LOSS, "x", rows[rows["outcome"] <= 0]),
        ("Entry pending", AMBER, "circle-open", rows[rows["outcome"].isna()]),
    )
    return [
        go.Scatter(
            x=marked["time"].to_numpy(),
            y=marked["outcome"].fillna(marked["forecast"]).to_numpy(),
            name=name,
            mode="markers",
            marker={"color": color, "symbol": symbol, "size": 7 if len(rows) < 100 else 5},
            meta=style.feed_ends(marked, feeds),
            hoverinfo="skip",  # The label would list a neighbouring bar's entry under this bar's date.
        )
        for name, color, symbol, marked in kinds
        if len(marked)
    ]
