"""Charts of the metrics around an alert."""

import re
from datetime import datetime, timedelta
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st
from natsort import natsorted

from rackpulse.analysis.alerts.incident import HIGHEST, LOWEST, MEDIAN, Incident
from rackpulse.analysis.expiry import EXPIRED
from rackpulse.app.components.charts import (
    LineData,
    Plot,
    isolated,
    show_chart,
    to_lines,
    tooltips,
    value_axis,
)
from rackpulse.app.components.store import opened
from rackpulse.app.components.style import COLOURS, GREY, RED
from rackpulse.app.components.time_axis import time_axis
from rackpulse.model import Alert
from rackpulse.model.catalogue import Family
from rackpulse.presentation.formatting import duration
from rackpulse.sinks.views.columns import view_columns

_CULPRIT_COLOURS = [RED, *(colour for colour in COLOURS if colour not in (RED, GREY))]


def show_incident(alert: Alert, now: datetime) -> None:
    """Chart the affected devices' lines over a band that spans their peers."""
    incident = Incident(alert, now)
    if not incident.views:
        return
    with opened(incident.views) as connection:
        plotted = [
            (plot, to_lines(rows, plot))
            for family, columns, rows in incident.comparisons(connection)
            for plot in (_plot(family, name) for name in columns)
        ]
    drawn = [(plot, lines) for plot, lines in plotted if lines]
    for index, (plot, lines) in enumerate(drawn):
        if index % 2 == 0:
            cells = st.columns(min(len(drawn), 2))
        with cells[index % 2]:
            show_chart(plot.title, plot.hint, _chart(lines, alert, incident))
    notes, step = [], duration(timedelta(seconds=incident.step_s))
    if drawn:
        notes.append(f"The alert's time is shaded. A point is the mean of up to {step}.")
    if incident.has_expired:
        notes.append(EXPIRED)
    if any(MEDIAN in lines.points["line"].array for _, lines in drawn):
        peers = "job's" if incident.is_of_job else "node's" if alert.node else "nodes'"
        notes.append(f"The grey band spans the {peers} other devices, from the lowest to the highest.")
    if unmeasured := [plot.hint for plot, lines in plotted if not lines]:
        notes.append(f"Not measured around this time: {', '.join(unmeasured)}.")
    st.caption(" ".join(notes))


def _plot(family: Family, name: str) -> Plot:
    """Define a column's plot, titled with the first clause of the column's description."""
    meanings = {column.name: column.meaning for column in view_columns(family)}
    counter = name.removesuffix("_total")
    title = re.split("[,;:]", meanings.get(counter) or meanings.get(name, name))[0]
    return Plot(title if counter == name else f"{title}, in all", family, {name: ""}, f"{family.name}.{name}")


def _chart(lines: LineData, alert: Alert, incident: Incident) -> alt.LayerChart:
    points = lines.points
    culprits = natsorted(set(points["line"]) - {LOWEST, MEDIAN, HIGHEST})
    peers = [HIGHEST, MEDIAN, LOWEST] if MEDIAN in points["line"].array else []
    time = time_axis(incident.since, incident.until)
    # Leave room at the top, or a line at 100% would lie on the edge.
    top = 1.05 * float(points["value"].max()) if points["value"].any() else 1
    value = value_axis(lines.unit).scale(domainMax=top)
    colours = [_CULPRIT_COLOURS[index % len(_CULPRIT_COLOURS)] for index in range(len(culprits))]
    legend = alt.Legend(orient="bottom", columns=4, symbolType="stroke", labelLimit=240)
    colour = alt.Color("line:N", title=None, legend=legend).scale(
        domain=[*culprits, *peers[1:2]], range=[*colours, GREY]
    )
    lowest, median, highest = (points[points["line"] == name] for name in (LOWEST, MEDIAN, HIGHEST))
    band = lowest.merge(highest[["ts", "value"]].rename(columns={"value": "highest"}), on="ts")
    own = points[points["line"].isin(culprits)]
    span = pd.DataFrame({"ts": [alert.started_at], "end": [alert.resolved_at or incident.until]})
    channels: dict[str, Any] = {"x": time, "y": value, "detail": "stretch:N"}
    layers = [
        alt.Chart(span).mark_rect(color=RED, opacity=0.08, clip=True, aria=False).encode(time, x2="end:T"),
        alt.Chart(span).mark_rule(color=RED, strokeDash=[4, 4], aria=False).encode(time),
        alt.Chart(band).mark_area(color=GREY, opacity=0.3, clip=True).encode(y2="highest:Q", **channels),
        alt.Chart(median).mark_line(strokeWidth=1.5, clip=True).encode(colour, **channels),
        alt.Chart(own).mark_line(strokeWidth=2, clip=True).encode(colour, **channels),
        alt.Chart(isolated(own)).mark_circle(size=20, opacity=1, clip=True).encode(time, value, colour),
        tooltips(points, [*culprits, *peers], time),
    ]
    return alt.LayerChart(layer=layers, height=290)
