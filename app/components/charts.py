"""Charts that pages share. Units come from the views' own columns."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import altair as alt
import pandas as pd
import pyarrow as pa
import streamlit as st
from natsort import natsorted

from rackpulse.app.components.colours import BLUE, COLOURS, GREY, HEAT_SCHEME, ORANGE
from rackpulse.app.components.time_axis import WHEN, time_axis, when
from rackpulse.model.catalogue import Family
from rackpulse.sinks.views.columns import view_columns
from rackpulse.system.logs import printable

_DASHES = [[1, 0], [6, 3], [2, 2]]
MOST_LINES = len(COLOURS) * len(_DASHES)
# For a column's unit, the larger ones that a chart may use, each with its size.
_BYTES = {name: 1024**power for power, name in enumerate(["B", "KiB", "MiB", "GiB", "TiB", "PiB"])}
_LARGER_UNITS = {
    "B": _BYTES,
    "B/s": {f"{name}/s": per for name, per in _BYTES.items()},
    "Mb/s": {"Mb/s": 1, "Gb/s": 10**3, "Tb/s": 10**6},
    "W": {"W": 1, "kW": 10**3, "MW": 10**6},
}
_MOST_TOOLTIPS = 200
_ONLY_LINE = "node"


class Plot(NamedTuple):
    title: str
    family: Family
    columns: Mapping[str, str]
    """Each with the name that its lines go by, beside their device's."""
    hint: str
    condition: str = "true"
    """SQL that chooses the rows."""
    limit: str | None = None
    """A column whose latest value is drawn as a dashed line."""


class Lines(NamedTuple):
    points: pd.DataFrame
    """`ts`, `line`, `stretch` and `value`."""
    unit: str
    limit: float | None
    are_too_many: bool


class _Unvalidated(alt.LayerChart):
    """Checking against Vega-Lite's schema takes a third of the time of a page with many charts."""

    def to_dict(self, validate: bool = False, **options: Any) -> dict[str, Any]:
        return super().to_dict(validate, **options)


def to_lines(rows: pa.Table, plot: Plot) -> Lines | None:
    """From `node_history`'s rows. None if nothing was measured."""
    frame = rows.to_pandas()
    points = frame.melt(["ts", "device", "stretch"], list(plot.columns), var_name="column")
    names = points["column"].map(plot.columns)
    points["line"] = (points["device"].replace(_ONLY_LINE, "") + " " + names).str.strip()
    points["line"] = points["line"].map(
        {name: printable(name) or _ONLY_LINE for name in points["line"].unique()}
    )
    points["value"] = points["value"].astype(float)
    # A value that was not measured breaks its line too.
    points["stretch"] += points["value"].isna().cumsum()
    points = points.dropna(subset="value")
    if points.empty:
        return None
    peaks = points.groupby("line")["value"].max()
    points = points[points["line"].isin(peaks.nlargest(MOST_LINES).index)]
    unit = next((column.unit for column in view_columns(plot.family) if column.name in plot.columns), "")
    unit, per = human_unit(unit, peaks.max())
    limits = (
        frame.dropna(subset=plot.limit).groupby("device")[plot.limit].last().unique() if plot.limit else []
    )
    return Lines(
        points[["ts", "line", "stretch"]].assign(value=points["value"] / per),
        unit,
        float(limits[0]) / per if len(limits) == 1 else None,  # One line cannot stand for different limits.
        len(peaks) > MOST_LINES,
    )


def human_unit(unit: str, peak: float) -> tuple[str, int]:
    """The unit in which values up to `peak` read best, and how many of the given unit it is."""
    choices = list(_LARGER_UNITS.get(unit, {unit: 1}).items())
    return next((choice for choice in reversed(choices) if peak >= choice[1]), choices[0])


def show_chart(title: str, hint: str, chart: alt.Chart | alt.LayerChart) -> None:
    with st.container(gap="xsmall"):
        st.markdown(f"**{title}**  \n:small[:gray[{hint}]]")
        st.altair_chart(chart, width="stretch")


def show_plot(plot: Plot, lines: Lines, since: datetime, until: datetime) -> None:
    cut = f" Only the {MOST_LINES} highest lines are drawn." if lines.are_too_many else ""
    show_chart(plot.title, plot.hint + cut, _history_chart(lines, since, until))


def _history_chart(lines: Lines, since: datetime, until: datetime) -> alt.LayerChart:
    points, names = lines.points, natsorted(lines.points["line"].unique())
    time = time_axis(since, until)
    value = alt.Y("value:Q", title=lines.unit or None, axis=alt.Axis(format=",~f"))
    if not points["value"].any() and lines.limit is None:
        value = value.scale(domain=[0, 1])
    legend = (
        None
        if names == [_ONLY_LINE]
        else alt.Legend(rowPadding=0, symbolType="stroke", columns=1 + len(names) // 13)
    )
    colour = alt.Color("line:N", title=None, legend=legend).scale(domain=names, range=COLOURS)
    dashes = [_DASHES[index // len(COLOURS)] for index in range(len(names))]
    dash = alt.StrokeDash("line:N", title=None, legend=legend).scale(domain=names, range=dashes)
    alone = points[~points.duplicated(["line", "stretch"], keep=False)]
    layers = [
        alt.Chart(points)
        .mark_line(strokeWidth=1.5, clip=True)
        .encode(time, value, colour, dash, detail="stretch:N"),
        alt.Chart(alone).mark_circle(size=14, opacity=1, clip=True).encode(time, value, colour),
        tooltips(points, names, time),
    ]
    if lines.limit is not None:
        rule = alt.Chart(pd.DataFrame({"value": [lines.limit]})).mark_rule(strokeDash=[4, 4], color=GREY)
        layers.append(rule.encode(value))
    return _Unvalidated(layer=layers, height=230)


def heat_map(rows: pa.Table, column: str, step_s: int, since: datetime, until: datetime) -> alt.Chart:
    """A strip for each device, from `ts`, `device` and a percentage. What was not measured stays blank."""
    cells = rows.select(["ts", "device", column]).to_pandas().dropna()
    cells["device"] = cells["device"].map(printable)
    cells["end"] = (cells["ts"] + pd.Timedelta(seconds=step_s)).dt.floor(f"{step_s}s")
    cells["when"] = when(cells["ts"])
    names = natsorted(cells["device"].unique())
    chart: alt.Chart = (
        alt.Chart(cells, height=alt.Step(14))
        .mark_rect(clip=True, aria=False)
        .encode(
            time_axis(since, until),
            alt.X2("end:T"),
            alt.Y("device:N", title=None, sort=names, axis=alt.Axis(labelLimit=320, labelOverlap=False)),
            alt.Color(f"{column}:Q", title="%").scale(scheme=HEAT_SCHEME, domain=[0, 100]),
            tooltip=[
                alt.Tooltip("device:N", title="GPU"),
                WHEN,
                alt.Tooltip(f"{column}:Q", title="%", format=".0f"),
            ],
        )
    )
    return chart


def ranking_chart(bars: Mapping[str, tuple[float, float]], unit: str) -> alt.Chart:
    """Each name's unused and used amount, in the given order."""
    parts = ["unused", "used"]
    frame = pd.DataFrame(
        {"name": printable(name), "part": part, "value": value}
        for name, values in bars.items()
        for part, value in zip(parts, values, strict=True)
    )
    chart: alt.Chart = (
        alt.Chart(frame, height=alt.Step(22))
        .mark_bar()
        .encode(
            alt.X("value:Q", title=unit),
            alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelOverlap=False)),
            alt.Color("part:N", title=None).scale(domain=parts, range=[ORANGE, BLUE]),
            alt.Order("part:N"),
            tooltip=["name:N", "part:N", alt.Tooltip("value:Q", title=unit, format=",.3~r")],
        )
    )
    return chart


def tooltips(points: pd.DataFrame, names: list[str], time: alt.X) -> alt.Chart:
    """One unseen mark every few pixels, with all lines' values. One a point would stall the browser."""
    fields = {name: f"line{index}" for index, name in enumerate(names)}  # Vega would parse a device's name.
    moments = points.pivot_table("value", "ts", "line").rename(columns=fields).reset_index()
    moments = moments.iloc[:: 1 + len(moments) // _MOST_TOOLTIPS]
    moments = moments.assign(when=when(moments["ts"]))
    tooltip = [
        WHEN,
        *(alt.Tooltip(f"{field}:Q", title=name, format=",.2~f") for name, field in fields.items()),
    ]
    chart: alt.Chart = (
        alt.Chart(moments).mark_rule(opacity=0, strokeWidth=8, aria=False).encode(time, tooltip=tooltip)
    )
    return chart
