"""Charts and chart parts that several pages share. Units come from the views' columns."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import altair as alt
import pandas as pd
import pyarrow as pa
import streamlit as st
from natsort import natsorted

from rackpulse.app.components.style import BLUE, COLOURS, GREY, HEAT_SCHEME, ORANGE
from rackpulse.app.components.time_axis import WHEN, time_axis, when
from rackpulse.model.catalogue import Family
from rackpulse.sinks.views.columns import view_columns
from rackpulse.system.logs import printable

_DASHES = [[1, 0], [6, 3], [2, 2]]
MAX_LINES = len(COLOURS) * len(_DASHES)
# For each unit of a column, the larger units that a chart may use, with their sizes.
_BYTES = {name: 1024**power for power, name in enumerate(["B", "KiB", "MiB", "GiB", "TiB", "PiB"])}
_LARGER_UNITS = {
    "B": _BYTES,
    "B/s": {f"{name}/s": per for name, per in _BYTES.items()},
    "Mb/s": {"Mb/s": 1, "Gb/s": 10**3, "Tb/s": 10**6},
    "W": {"W": 1, "kW": 10**3, "MW": 10**6},
}
_MAX_TOOLTIPS = 200
_WHOLE_NODE = "node"  # The device of a reading that belongs to no device.


class Plot(NamedTuple):
    """The definition of one line chart."""

    title: str
    family: Family
    columns: Mapping[str, str]
    """Maps each column to the text that follows the device's name in the legend."""
    hint: str
    condition: str = "true"
    """SQL that chooses the rows."""
    limit: str | None = None
    """A column whose latest value is drawn as a dashed line."""


class LineData(NamedTuple):
    """The data of one line chart, scaled to a readable unit."""

    points: pd.DataFrame
    """Has `ts`, `line`, `value` and `stretch`, which numbers the parts of a line between its gaps."""
    unit: str
    limit: float | None
    is_truncated: bool


class _Unvalidated(alt.LayerChart):
    """A chart that skips Vega-Lite's schema check, which takes a third of the time of a page of charts."""

    def to_dict(self, validate: bool = False, **options: Any) -> dict[str, Any]:
        return super().to_dict(validate, **options)


def to_lines(rows: pa.Table, plot: Plot) -> LineData | None:
    """Turn rows of `node_history` into lines, or return None if nothing was measured."""
    if not rows.num_rows:
        return None
    frame = rows.to_pandas()
    points = frame.melt(["ts", "device", "stretch"], list(plot.columns), var_name="column")
    names = points["column"].map(plot.columns)
    names = (points["device"].replace(_WHOLE_NODE, "") + " " + names).str.strip()
    points["line"] = names.map({name: printable(name) or _WHOLE_NODE for name in names.unique()})
    points["value"] = points["value"].astype(float)
    # A value that was not measured breaks its line too.
    points["stretch"] += points["value"].isna().cumsum()
    points = points.dropna(subset="value")
    if points.empty:
        return None
    peaks = points.groupby("line")["value"].max()
    points = points[points["line"].isin(peaks.nlargest(MAX_LINES).index)]
    unit = next((column.unit for column in view_columns(plot.family) if column.name in plot.columns), "")
    unit, per = human_unit(unit, peaks.max())
    limits = frame.groupby("device")[plot.limit].last().dropna().unique() if plot.limit else []
    return LineData(
        points[["ts", "line", "stretch"]].assign(value=points["value"] / per),
        unit,
        float(limits[0]) / per if len(limits) == 1 else None,  # One line cannot stand for different limits.
        len(peaks) > MAX_LINES,
    )


def human_unit(unit: str, peak: float) -> tuple[str, int]:
    """Return the unit in which values up to `peak` read best, and its size in the given unit."""
    choices = list(_LARGER_UNITS.get(unit, {unit: 1}).items())
    return next((choice for choice in reversed(choices) if peak >= choice[1]), choices[0])


def show_chart(title: str, hint: str, chart: alt.Chart | alt.LayerChart) -> None:
    with st.container(gap="xsmall"):
        st.markdown(f"**{title}**  \n:small[:gray[{hint}]]")
        st.altair_chart(chart, width="stretch")


def show_plot(plot: Plot, lines: LineData, since: datetime, until: datetime) -> None:
    cut = f" Only the {MAX_LINES} highest lines are drawn." if lines.is_truncated else ""
    show_chart(plot.title, plot.hint + cut, _history_chart(lines, since, until))


def _history_chart(lines: LineData, since: datetime, until: datetime) -> alt.LayerChart:
    points, names = lines.points, natsorted(lines.points["line"].unique())
    time = time_axis(since, until)
    value = value_axis(lines.unit)
    if not points["value"].any() and lines.limit is None:
        value = value.scale(domain=[0, 1])
    legend = alt.Legend(rowPadding=0, symbolType="stroke", columns=1 + len(names) // 13)
    colour, dash = line_styles(names, None if names == [_WHOLE_NODE] else legend)
    curves = alt.Chart(points).mark_line(strokeWidth=1.5, clip=True)
    layers = [
        curves.encode(time, value, colour, dash, detail="stretch:N"),
        alt.Chart(isolated(points)).mark_circle(size=14, opacity=1, clip=True).encode(time, value, colour),
        tooltips(points, names, time),
    ]
    if lines.limit is not None:
        rule = alt.Chart(pd.DataFrame({"value": [lines.limit]})).mark_rule(strokeDash=[4, 4], color=GREY)
        layers.append(rule.encode(value))
    return _Unvalidated(layer=layers, height=230)


def value_axis(unit: str, column: str = "value") -> alt.Y:
    return alt.Y(f"{column}:Q", title=unit or None, axis=alt.Axis(format=",~f"))


def line_styles(names: list[str], legend: alt.Legend | None) -> tuple[alt.Color, alt.StrokeDash]:
    """Give each line a colour, and another dash pattern each time that the colours run out."""
    dashes = [_DASHES[index // len(COLOURS)] for index in range(len(names))]
    colour = alt.Color("line:N", title=None, legend=legend).scale(domain=names, range=COLOURS)
    return colour, alt.StrokeDash("line:N", title=None, legend=legend).scale(domain=names, range=dashes)


def isolated(points: pd.DataFrame, line_column: str = "line") -> pd.DataFrame:
    """Select the points with a gap on both sides. No line reaches them, so they need a mark of their own."""
    return points[~points.duplicated([line_column, "stretch"], keep=False)]


def gpu_strips(rows: pa.Table, column: str, step_s: int, since: datetime, until: datetime) -> alt.Chart:
    """Draw a percentage as one strip for each GPU. Time that was not measured stays blank."""
    cells = rows.select(["ts", "device", column]).to_pandas().dropna()
    cells["device"] = cells["device"].map(printable)
    cells["end"] = (cells["ts"] + pd.Timedelta(seconds=step_s)).dt.floor(f"{step_s}s")
    cells["when"] = when(cells["ts"])
    names = natsorted(cells["device"].unique())
    busy = alt.Tooltip(f"{column}:Q", title="%", format=".0f")
    strips: alt.Chart = alt.Chart(cells, height=alt.Step(14)).mark_rect(clip=True, aria=False)
    return strips.encode(
        time_axis(since, until),
        alt.X2("end:T"),
        alt.Y("device:N", title=None, sort=names, axis=alt.Axis(labelLimit=320, labelOverlap=False)),
        alt.Color(f"{column}:Q", title="%").scale(scheme=HEAT_SCHEME, domain=[0, 100]),
        tooltip=[alt.Tooltip("device:N", title="GPU"), WHEN, busy],
    )


def ranking_chart(bars: Mapping[str, tuple[float, float]], unit: str) -> alt.Chart:
    """Draw a bar for each name, in the given order, from its unused and its used amount."""
    parts = ["unused", "used"]
    frame = pd.DataFrame(
        {"name": printable(name), "part": part, "value": value}
        for name, values in bars.items()
        for part, value in zip(parts, values, strict=True)
    )
    chart: alt.Chart = alt.Chart(frame, height=alt.Step(22)).mark_bar()
    return chart.encode(
        alt.X("value:Q", title=unit),
        alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelOverlap=False)),
        alt.Color("part:N", title=None).scale(domain=parts, range=[ORANGE, BLUE]),
        alt.Order("part:N"),
        tooltip=["name:N", "part:N", alt.Tooltip("value:Q", title=unit, format=",.3~r")],
    )


def tooltips(points: pd.DataFrame, names: list[str], time: alt.X) -> alt.Chart:
    """Give some of the points' times a tooltip. One for each would stall the browser."""
    values = points.pivot_table("value", "ts", "line")
    values = values.iloc[:: 1 + len(values) // _MAX_TOOLTIPS]
    return tooltip_rules(values, names, time, 8, type="quantitative", format=",.2~f")


def tooltip_rules(
    values: pd.DataFrame, names: list[str], time: alt.X, width_px: int, **field_options: Any
) -> alt.Chart:
    """Draw an invisible rule at each time in the index, whose tooltip has the columns in `names`."""
    fields = {name: f"line{index}" for index, name in enumerate(names)}  # Vega parses field names.
    rows = values.rename(columns=fields).reset_index(names="ts")
    rows["when"] = when(rows["ts"])
    lines = [alt.Tooltip(field, title=name, **field_options) for name, field in fields.items()]
    rules: alt.Chart = alt.Chart(rows).mark_rule(opacity=0, strokeWidth=width_px, aria=False)
    return rules.encode(time, tooltip=[WHEN, *lines])
