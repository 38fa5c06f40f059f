"""One alert: what to do, the metrics around it, its evidence and its history."""

import re
from datetime import UTC, datetime, timedelta

import altair as alt
import pandas as pd
import streamlit as st
from natsort import natsorted

from rackpulse.analysis.alerts import layouts, search
from rackpulse.analysis.alerts.formatting import evidence_lines, rule_title, sentence, short_id, state_text
from rackpulse.analysis.alerts.incident import HIGHEST, LOWEST, MEDIAN, Incident
from rackpulse.analysis.alerts.revisions import history
from rackpulse.analysis.expiry import EXPIRED
from rackpulse.app.components.action_forms import show_alert_controls
from rackpulse.app.components.charts import (
    LineData,
    Plot,
    isolated,
    show_chart,
    to_lines,
    tooltips,
    value_axis,
)
from rackpulse.app.components.links import link
from rackpulse.app.components.node_status import show_status
from rackpulse.app.components.store import current_access, live, opened
from rackpulse.app.components.style import COLOURS, GREY, RED
from rackpulse.app.components.tab_title import set_tab_title
from rackpulse.app.components.tables import (
    Cell,
    CommaList,
    Span,
    node_span,
    show_line,
    show_links,
    show_pairs,
    show_title,
)
from rackpulse.app.components.time_axis import time_axis
from rackpulse.app.pages.alerts.cells import alert_tone, job_links, show_alerts, truncated
from rackpulse.model import Alert
from rackpulse.model.catalogue import Family
from rackpulse.model.rules import USERS_MISTAKES
from rackpulse.presentation.formatting import duration
from rackpulse.sinks.views.columns import view_columns
from rackpulse.system.errors import RackpulseError

_REFRESH_S = 10
_MOST_NODES = 16

_CULPRIT_COLOURS = [RED, *(colour for colour in COLOURS if colour not in (RED, GREY))]


@live(_REFRESH_S)
def show_alert(prefix: str) -> None:
    show_line(Span("All alerts", link="alerts"))
    now, is_operator = datetime.now(UTC), not current_access().viewer.scope
    try:
        with opened(search.VIEWS) as connection:
            alert = search.find_alert(connection, prefix)
            nearby = search.related_alerts(connection, alert)
        revisions = history(current_access().files().data, alert.id) if is_operator else []
    except RackpulseError as error:
        st.warning("This alert cannot be shown.")
        st.text(str(error))
        return
    show_title(title := rule_title(alert.rule) + (f" on {alert.node}" if alert.node else ""))
    set_tab_title(title, short_id(alert), "Alerts")
    with st.container(border=True, gap="xsmall"):
        show_line(
            Span(f"{alert.severity}, {state_text(alert)}", alert_tone(alert)), "·", sentence(alert.summary)
        )
        if alert.action:
            is_for_viewer = is_operator or alert.rule in USERS_MISTAKES
            show_line(Span("What to do:" if is_for_viewer else "For operators:", "faint"), alert.action)
        if check_id := alert.evidence.get("check_id"):
            _show_check_links(alert, str(check_id))
    if is_operator:
        show_alert_controls(alert)
        show_status(alert.node, alert.id)
    if alert.origin == "simulated":
        st.info("This alert is about a simulated node: none of its figures was measured.")
    charts = st.container()  # The charts are at the top, but are drawn last because they are slow.
    facts, evidence = st.columns(2, gap="large")
    with facts:
        st.subheader("Facts", anchor=False)
        show_pairs([*_places(alert), *layouts.facts(alert, now)])
    if lines := list(evidence_lines(alert.evidence)):
        with evidence:
            st.subheader("Evidence", anchor=False)
            show_pairs([*lines])
    if nearby:
        st.subheader("At the same time, on this node or job", anchor=False)
        show_alerts(nearby, now)
    if revisions:
        st.subheader("History", anchor=False)
        show_alerts(revisions, now, layouts.REVISIONS)
    with charts:
        _show_incident(alert, now)


def _show_check_links(alert: Alert, check_id: str) -> None:
    test = alert.evidence.get("test")
    has_matrix = test in ("bandwidth", "latency")
    matrix = link("fabric", check=check_id, **({"test": test, "device": alert.device} if has_matrix else {}))
    trend = Span("The node's trend", link=link("fabric", node=alert.node, device=alert.device))
    show_links(Span(f"Check {check_id} on the fabric page", link=matrix), trend if alert.node else None)


def _places(alert: Alert) -> list[tuple[str, Cell]]:
    jobs, nodes = job_links(alert), [] if alert.node else alert.nodes
    cells: dict[str, Cell] = {
        "Node": alert.node and node_span(alert.node),
        "Nodes": CommaList(truncated(list(map(node_span, nodes)), _MOST_NODES)) if nodes else None,
        "Device": alert.device,
        "Jobs": CommaList(jobs) if jobs else None,
    }
    return [(title, cell) for title, cell in cells.items() if cell]


def _show_incident(alert: Alert, now: datetime) -> None:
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
    value = value_axis(lines.unit).scale(
        domainMax=1.05 * float(points["value"].max()) if points["value"].any() else 1
    )
    colours = [_CULPRIT_COLOURS[index % len(_CULPRIT_COLOURS)] for index in range(len(culprits))]
    legend = alt.Legend(orient="bottom", columns=4, symbolType="stroke", labelLimit=240)
    colour = alt.Color("line:N", title=None, legend=legend).scale(
        domain=[*culprits, *peers[1:2]], range=[*colours, GREY]
    )
    lowest, median, highest = (points[points["line"] == name] for name in (LOWEST, MEDIAN, HIGHEST))
    band = lowest.merge(highest[["ts", "value"]].rename(columns={"value": "highest"}), on="ts")
    own = points[points["line"].isin(culprits)]
    span = pd.DataFrame({"ts": [alert.started_at], "end": [alert.resolved_at or incident.until]})
    layers = [
        alt.Chart(span).mark_rect(color=RED, opacity=0.08, clip=True, aria=False).encode(time, x2="end:T"),
        alt.Chart(span).mark_rule(color=RED, strokeDash=[4, 4], aria=False).encode(time),
        alt.Chart(band)
        .mark_area(color=GREY, opacity=0.3, clip=True)
        .encode(time, value, y2="highest:Q", detail="stretch:N"),
        *(
            alt.Chart(rows)
            .mark_line(strokeWidth=width, clip=True)
            .encode(time, value, colour, detail="stretch:N")
            for rows, width in [(median, 1.5), (own, 2)]
        ),
        alt.Chart(isolated(own)).mark_circle(size=20, opacity=1, clip=True).encode(time, value, colour),
        tooltips(points, [*culprits, *peers], time),
    ]
    return alt.LayerChart(layer=layers, height=290)
