"""Draws a result's points. Its columns' names are only ever titles: Vega would parse a field's name."""

from datetime import UTC, timedelta

import altair as alt
import pandas as pd
from natsort import natsorted

from rackpulse.app.components.colours import COLOURS
from rackpulse.app.components.time_axis import time_axis
from rackpulse.presentation.periods import reader_zone
from rackpulse.sql_sandbox.charting import Choice, Points
from rackpulse.system.logs import printable

_HEIGHT, _BAR_HEIGHT = 340, 20
_MOST_MARKED = 200
_DASHES, _SHAPES = [[1, 0], [6, 3], [2, 2]], ["circle", "square", "triangle"]
MOST_LINES = len(COLOURS) * len(_DASHES)
_NUMBER = ",.6~r"


def draw(points: Points, choice: Choice) -> alt.Chart | alt.LayerChart:
    frame, y_title = points.frame, printable(", ".join(choice.y))
    names = list(frame["line"].unique()) if not choice.series else natsorted(frame["line"].unique())
    symbol = {"lines": "stroke", "bars": "square"}.get(points.kind, "circle")
    legend = alt.Legend(rowPadding=0, labelLimit=260, columns=1 + len(names) // 17, symbolType=symbol)
    key = legend if len(names) > 1 else None
    colour = alt.Color("line:N", title=None, legend=key).scale(domain=names, range=COLOURS)
    tooltip = [
        alt.Tooltip("told:N", title="x"),
        alt.Tooltip("line:N", title="series"),
        alt.Tooltip("value:Q", title="y", format=_NUMBER),
    ]
    frame = _for_vega(frame)
    chart = alt.Chart(frame)
    if points.kind == "bars":
        bars: alt.Chart = chart.mark_bar(aria=False).encode(
            alt.X("value:Q", title=y_title, stack=None, axis=alt.Axis(format=_NUMBER, tickCount=8)),
            alt.Y("x:N", title=None, sort=None, axis=alt.Axis(labelLimit=320, labelOverlap=False)),
            alt.YOffset("line:N", sort=names),
            colour,
            tooltip=tooltip,
        )
        return bars.properties(height=alt.Step(_BAR_HEIGHT // min(len(names), 2)))
    x, y = _x_axis(frame, choice.x), alt.Y("value:Q", title=y_title, axis=alt.Axis(format=_NUMBER))
    rounds = [index // len(COLOURS) for index in range(len(names))]
    if points.kind == "points":
        shape = alt.Shape("line:N", title=None, legend=key)
        shape = shape.scale(domain=names, range=[_SHAPES[one] for one in rounds])
        dots = chart.mark_point(filled=True, size=36, aria=False).encode(x, y, colour, shape, tooltip=tooltip)
        return alt.LayerChart(layer=[dots], height=_HEIGHT)
    dash = alt.StrokeDash("line:N", title=None, legend=key)
    dash = dash.scale(domain=names, range=[_DASHES[one] for one in rounds])
    lines = chart.mark_line(strokeWidth=1.5, aria=False).encode(x, y, colour, dash, detail="stretch:N")
    # Every point has a tooltip, but among many only one that no line reaches can be seen.
    opacity = alt.Opacity("seen:Q", scale=None)
    dots = chart.mark_circle(size=24, aria=False).encode(x, y, colour, opacity, tooltip=tooltip)
    return alt.LayerChart(layer=[lines, dots], height=_HEIGHT)


def _for_vega(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.assign(told=frame["x"].astype(str))
    if "stretch" in frame:
        is_seen = ~frame.duplicated(["line", "stretch"], keep=False) | (len(frame) <= _MOST_MARKED)
        frame["seen"] = is_seen.astype(int)
    if pd.api.types.is_datetime64_any_dtype(frame["x"]):
        frame["ts"] = frame.pop("x")
        if frame["ts"].dt.tz is None:  # A date, or a time without a zone, is one on the reader's clock.
            is_summer = [True] * len(frame)
            frame["ts"] = frame["ts"].dt.tz_localize(reader_zone(), is_summer, "shift_forward")
    return frame


def _x_axis(frame: pd.DataFrame, name: str) -> alt.X:
    title = printable(name)
    if "ts" in frame:
        since, until = (moment.to_pydatetime().astimezone(UTC) for moment in frame["ts"].agg(["min", "max"]))
        margin = timedelta(minutes=since == until)
        return time_axis(since - margin, until + margin)
    if pd.api.types.is_float_dtype(frame["x"]):
        return alt.X("x:Q", title=title, axis=alt.Axis(format=_NUMBER)).scale(zero=False)
    return alt.X("x:N", title=title, sort=None)
