"""Charts that pages share. Units come from the views' own columns."""

from datetime import datetime
from typing import NamedTuple

import altair as alt
import pyarrow as pa

from rackpulse.model.catalogue import CPU, Family
from rackpulse.sinks.columns import view_columns

# The palette of Okabe and Ito, which colour-blind readers can tell apart, with grey in the place of black.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#999999", "#d8c800"]


_TIME_LABEL = (
    "utcFormat(datum.value, utcseconds(datum.value) ? '%H:%M:%S'"
    " : utchours(datum.value) + utcminutes(datum.value) ? '%H:%M' : '%b %d')"
)


class Plot(NamedTuple):
    title: str
    column: str


def history_chart(
    rows: pa.Table, family: Family, plot: Plot, since: datetime, until: datetime
) -> alt.LayerChart:
    """One line for each device, from `node_history`'s rows."""
    unit = next(column.unit for column in view_columns(family) if column.name == plot.column)
    value = f"datum.{plot.column}"
    if unit == "B":
        unit, value = "GiB", f"isValid({value}) ? {value} / pow(2, 30) : null"
    base = (
        alt.Chart(rows.select(["ts", "device", "stretch", plot.column]).to_pandas())
        .transform_calculate(value=value)
        .encode(
            alt.X("ts:T", title=None, axis=alt.Axis(labelExpr=_TIME_LABEL, tickCount=6)).scale(
                type="utc", domain=[moment.isoformat(timespec="seconds") for moment in (since, until)]
            ),
            alt.Y("value:Q", title=unit or None, axis=alt.Axis(format=",~f")),
            alt.Color(
                "device:N",
                title=None,
                legend=None if family is CPU else alt.Legend(rowPadding=0),
            ).scale(range=_COLOURS),
        )
    )
    # The points carry the tooltips, and show a stretch that is only one reading long.
    points = base.mark_circle(size=12 if rows.num_rows < 200 else 4, opacity=1).encode(
        tooltip=[
            alt.Tooltip("ts:T", title="UTC", format="%Y-%m-%d %H:%M:%S", formatType="utc"),
            alt.Tooltip("device:N"),
            alt.Tooltip("value:Q", title=unit or plot.column, format=",.2f"),
        ]
    )
    lines = base.mark_line(strokeWidth=1.5).encode(detail="stretch:N")
    return alt.LayerChart(layer=[lines, points], title=plot.title, height=280)
