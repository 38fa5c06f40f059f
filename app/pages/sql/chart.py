"""The chart of a query's result, and the controls that choose it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, timedelta

import altair as alt
import pandas as pd
import pyarrow as pa
import streamlit as st
from natsort import natsorted

from rackpulse.app.components.charts import MAX_LINES, line_styles
from rackpulse.app.components.store import live
from rackpulse.app.components.style import COLOURS
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.time_axis import time_axis
from rackpulse.app.components.url import change_url, control_key, url_parameters
from rackpulse.presentation.periods import reader_zone
from rackpulse.sql_sandbox.charting import KINDS, Choice, Points, numeric_columns, suggest, to_points
from rackpulse.system.logs import printable

_MAX_CHOSEN = 8
_HEIGHT_PX, _BAR_PX = 340, 20
_MAX_MARKED = 200
_SHAPES = ["circle", "square", "triangle"]
_FORMAT = ",.6~r"


@live(every_s=None)
def show_chart_with_controls(rows: pa.Table) -> None:
    if not (suggested := suggest(rows)):
        return
    asked, names = choice_in(url_parameters(), rows), rows.column_names
    choice = asked or suggested

    def key(field: str) -> str:
        def remember(value: str | list[str]) -> None:
            change_url(**(choice_in(url_parameters(), rows) or suggested)._asdict() | {field: value})

        return control_key(field, getattr(choice, field), remember)

    with st.container(horizontal=True):
        st.segmented_control("Chart", KINDS, default=choice.kind, key=key("kind"), required=True)
        st.selectbox("x", names, names.index(choice.x), key=key("x"), width=180)
        for field, options, chosen in [
            ("y", numeric_columns(rows), choice.y),
            ("series", names, choice.series),
        ]:
            st.multiselect(
                field, options, chosen, key=key(field), placeholder="none", max_selections=_MAX_CHOSEN
            )
    if not asked and any(field in st.query_params for field in Choice._fields):
        show_line(Span("The chosen chart does not fit this result, so another is drawn.", "warn"))
    show_result_chart(rows, choice)


def show_result_chart(rows: pa.Table, choice: Choice) -> None:
    points = to_points(rows, choice, MAX_LINES) if choice.y else None
    if points is None or points.frame["value"].isna().all():
        show_line(Span("There is nothing to draw. Choose a column with numbers for y.", "faint"))
        return
    st.altair_chart(draw(points, choice), width="stretch")
    if points.notes:
        show_line(Span(" ".join(points.notes), "warn"))


def choice_in(parameters: Mapping[str, Sequence[str]], rows: pa.Table) -> Choice | None:
    """Return the chart that a URL's parameters ask for, or None if the result lacks its columns."""
    kind, x = ((parameters.get(field) or [""])[-1] for field in ("kind", "x"))
    y, series = (list(dict.fromkeys(parameters.get(field, ())))[:_MAX_CHOSEN] for field in ("y", "series"))
    choice = Choice(kind, x, y, series)
    fits = {choice.x, *series} <= set(rows.column_names) and set(y) <= set(numeric_columns(rows))
    return choice if fits and choice.kind in KINDS else None


def draw(points: Points, choice: Choice) -> alt.Chart | alt.LayerChart:
    """Chart a result. Its columns' names are used only as titles, because Vega parses field names."""
    frame, y_title = points.frame, printable(", ".join(choice.y))
    names = list(frame["line"].unique()) if not choice.series else natsorted(frame["line"].unique())
    symbol = {"lines": "stroke", "bars": "square"}.get(points.kind, "circle")
    legend = alt.Legend(rowPadding=0, labelLimit=260, columns=1 + len(names) // 17, symbolType=symbol)
    key = legend if len(names) > 1 else None
    colour, dash = line_styles(names, key)
    tooltip = [
        alt.Tooltip("x_text:N", title="x"),
        alt.Tooltip("line:N", title="series"),
        alt.Tooltip("value:Q", title="y", format=_FORMAT),
    ]
    frame = _for_vega(frame)
    chart = alt.Chart(frame)
    if points.kind == "bars":
        bars: alt.Chart = chart.mark_bar(aria=False).encode(
            alt.X("value:Q", title=y_title, stack=None, axis=alt.Axis(format=_FORMAT, tickCount=8)),
            alt.Y("x:N", title=None, sort=None, axis=alt.Axis(labelLimit=320, labelOverlap=False)),
            alt.YOffset("line:N", sort=names),
            colour,
            tooltip=tooltip,
        )
        return bars.properties(height=alt.Step(_BAR_PX // min(len(names), 2)))
    x, y = _x_axis(frame, choice.x), alt.Y("value:Q", title=y_title, axis=alt.Axis(format=_FORMAT))
    if points.kind == "points":
        shapes = [_SHAPES[index // len(COLOURS)] for index in range(len(names))]
        shape = alt.Shape("line:N", title=None, legend=key).scale(domain=names, range=shapes)
        dots = chart.mark_point(filled=True, size=36, aria=False).encode(x, y, colour, shape, tooltip=tooltip)
        return alt.LayerChart(layer=[dots], height=_HEIGHT_PX)
    lines = chart.mark_line(strokeWidth=1.5, aria=False).encode(x, y, colour, dash, detail="stretch:N")
    # Every point has a tooltip. If there are many, only those that no line reaches are visible.
    opacity = alt.Opacity("seen:Q", scale=None)
    dots = chart.mark_circle(size=24, aria=False).encode(x, y, colour, opacity, tooltip=tooltip)
    return alt.LayerChart(layer=[lines, dots], height=_HEIGHT_PX)


def _for_vega(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.assign(x_text=frame["x"].astype(str))
    if "stretch" in frame:
        is_seen = ~frame.duplicated(["line", "stretch"], keep=False) | (len(frame) <= _MAX_MARKED)
        frame["seen"] = is_seen.astype(int)
    if pd.api.types.is_datetime64_any_dtype(frame["x"]):
        frame["ts"] = frame.pop("x")
        if frame["ts"].dt.tz is None:  # Dates and times without a zone are taken to be in the reader's.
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
        return alt.X("x:Q", title=title, axis=alt.Axis(format=_FORMAT)).scale(zero=False)
    return alt.X("x:N", title=title, sort=None)
