"""The overview: what is broken, how busy the cluster is, and what is being wasted."""

from datetime import UTC, datetime, timedelta

import streamlit as st

from rackpulse.analysis import efficiency, efficiency_layouts
from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import lasted, rule_title, with_responses
from rackpulse.analysis.expiry import window_start
from rackpulse.analysis.history import MINUTES
from rackpulse.analysis.jobs.layouts import listed, waste_tables
from rackpulse.analysis.overview.present import Cluster
from rackpulse.analysis.overview.waste import VIEWS, top_waste
from rackpulse.app.auth.viewer import current_viewer
from rackpulse.app.components.cluster import chosen_cluster, cluster_now, known_nodes
from rackpulse.app.components.controls import choose_segment, read_choice
from rackpulse.app.components.links import alert_link, link
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.scope import show_scope
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import (
    Cell,
    CommaList,
    Span,
    Stat,
    node_span,
    show_line,
    show_stats,
    show_table,
)
from rackpulse.app.pages.alerts.cells import alert_tone, job_links, truncated
from rackpulse.app.pages.jobs.cells import show_rows
from rackpulse.app.pages.overview.heat import show_heat
from rackpulse.app.pages.overview.own import show_own_overview
from rackpulse.app.pages.overview.usage import usage_stats
from rackpulse.app.settings import job_thresholds
from rackpulse.model import Alert
from rackpulse.model.hostlists import fold
from rackpulse.model.jobs.node_states import OUT_OF_SERVICE, POWERED_DOWN
from rackpulse.model.rows import Row
from rackpulse.presentation.layouts import SIMULATED
from rackpulse.presentation.periods import format_period, format_time

_WASTE_REFRESH_S = 60

_MOST_ALERTS, _HOSTLIST_CHARACTERS = 6, 30
_KNOWN_STATES = ("current", "past")
_WITHOUT_ALERTS = {
    "current": "nothing is known to be broken",
    "catching up": "the latest samples are not judged yet",
    "stopped": "nothing is being judged",
    "past": "nothing was known to be broken",
    "unsampled": "nothing was judged",
}


@live(_WASTE_REFRESH_S)
def show_waste() -> None:
    """Show the users and jobs that left the most unused in the chosen period."""
    now, cluster = datetime.now(UTC), cluster_now()
    since, until = chosen_bounds(now)
    title, choice = st.container(), st.container(horizontal=True, vertical_alignment="center")
    if cluster.has("gpus"):
        with choice:
            show = efficiency_layouts.RANKED_BY.__getitem__
            ranking = choose_segment("Rank by", "sort", ["gpus", "cores"], show, label_visibility="collapsed")
    else:
        ranking = read_choice("sort", ["cores"])
    with opened(VIEWS) as connection:
        waste = top_waste(connection, since, min(until, now), ranking, job_thresholds())
    if not cluster.nodes and not waste.jobs:
        return
    title.subheader("Reserved and unused", anchor=False)
    period = {"since": since, "until": until if until != now else None}
    with choice:
        show_line(
            Span(efficiency_layouts.unused_amounts(waste.cluster), "strong"),
            *filter(None, [efficiency_layouts.hung_line(waste.cluster)]),
            Span(f"{format_period(since, until)}.", "faint"),
            Span("All users", link=link("efficiency", by="user", sort=ranking, **period)),
            "·",
            Span("All jobs", link=link("jobs", sort=ranking, **period)),
        )
    if waste.cluster["nodes"] and waste.cluster["reserved_nodes"] is None:
        st.info("Waste is what jobs reserve and do not use, and no agent finds jobs: see `rackpulse doctor`.")
    elif not waste.users and not waste.jobs:
        st.info("No job is known to have left any unused in this period.")
    of_users, of_jobs = waste_tables(ranking)
    with st.container(horizontal=True, gap="large", key="waste"):
        if waste.users:
            show_rows(of_users, waste.users, sort=ranking, **period)
        if waste.jobs:
            show_rows(of_jobs, map(listed, waste.jobs))
    if waste.other_users:
        st.caption(efficiency_layouts.other_users_line(waste.other_users, ranking))


@live()
def show_headline() -> None:
    cluster = chosen_cluster()
    now = cluster.as_of if cluster.is_past else datetime.now(UTC)
    if cluster.is_past and any(node["origin"] != "imported" for node in known_nodes().values()):
        _show_past_notice(cluster)
    if cluster.nodes:
        period, use = _read_usage(cluster)
        is_simulated = any(node["origin"] == "simulated" for node in cluster.nodes)
        show_line(Span(_time_note(cluster, period), "faint"), *[Span(SIMULATED, "good")] * is_simulated)
        show_stats([_alerts_stat(cluster), _nodes_stat(cluster), *usage_stats(use)])
    if alerts := cluster.firing.alerts:
        show_table(
            ["Firing", "Severity", "For", "Node", "Jobs", "Summary"],
            (_alert_row(alert, now) for alert in alerts[:_MOST_ALERTS]),
        )
    if alerts[_MOST_ALERTS:]:
        show_line(Span(f"All {len(alerts):,} firing alerts", link=_firing_link(cluster)))


def _show_past_notice(cluster: Cluster) -> None:
    """Say that a past time is shown, since the range may have been carried over from another page."""
    notice = f"This is the cluster as it was at {format_time(cluster.as_of)}, where the chosen range ends."
    no_samples = ["No node has samples of that time."] * (cluster.state == "unsampled")
    show_line(Span(notice, "warn"), *no_samples, Span("Show it now", link=link("./", until="now")))


def _read_usage(cluster: Cluster) -> tuple[efficiency.Period, Row]:
    since = until = None
    if cluster.is_past:
        since = window_start(cluster.as_of - timedelta(seconds=1), MINUTES)
        until = since + timedelta(minutes=1)
    with opened(efficiency.VIEWS) as connection:
        period = efficiency.choose_period(connection, since, until, until or cluster.as_of)
        return period, efficiency.report(connection, period, "cluster").cluster


def _time_note(cluster: Cluster, period: efficiency.Period) -> str:
    if cluster.is_past:
        return f"Use is the mean of {format_period(period.since, period.until)}." * (cluster.state == "past")
    return f"{'As of' if cluster.state == 'current' else 'As last known, at'} {format_time(cluster.as_of)}."


def _firing_link(cluster: Cluster) -> str:
    if cluster.is_past:
        return link("alerts", since=cluster.as_of, until=cluster.as_of + timedelta(seconds=1))
    return link("alerts", state="firing", until="now")


def _alerts_stat(cluster: Cluster) -> Stat:
    alerts, hidden = cluster.firing
    notes = [layouts.count_by_severity(alerts), hidden and f"{hidden:,} more silenced"]
    return Stat(
        "Alerts firing",
        f"{len(alerts):,}",
        ", ".join(note for note in notes if note) or _WITHOUT_ALERTS[cluster.state],
        alert_tone(alerts[0]) if alerts else "good" if cluster.state in _KNOWN_STATES else "plain",
        _firing_link(cluster),
    )


def _nodes_stat(cluster: Cluster) -> Stat:
    total, silent = len(cluster.nodes), cluster.silent
    to_nodes = "" if cluster.is_past else "nodes"  # The Nodes page cannot show a past time.
    if cluster.state not in _KNOWN_STATES:
        note = f"of {total:,}; not known {'then' if cluster.is_past else 'now'}"
        return Stat(
            "Nodes reporting", None, note, "warn" if cluster.state == "stopped" else "plain", to_nodes
        )
    notes, off = [], cluster.powered_down
    out = [
        one["node"]
        for one in cluster.nodes
        if one["scheduler"] and one["scheduler"]["state"] in OUT_OF_SERVICE
    ]
    for state, nodes in [
        ("silent", silent),
        ("delayed", cluster.delayed),
        ("out of service", out),
        (POWERED_DOWN, off),
    ]:
        if nodes:
            is_short = len(names := fold(nodes)) <= _HOSTLIST_CHARACTERS
            notes.append(f"{state}: {names}" if is_short else f"{len(nodes):,} {state}")
    return Stat(
        "Nodes reporting",
        f"{total - len(silent) - len(off):,} of {total:,}",
        "; ".join(notes) or f"none {'was' if cluster.is_past else 'is'} silent",
        "warn" if silent or cluster.delayed or out else "good",
        to_nodes,
    )


def _alert_row(alert: Alert, now: datetime) -> list[Cell]:
    return [
        Span(rule_title(alert.rule), link=alert_link(alert)),
        Span(alert.severity, alert_tone(alert)),
        Span(lasted(alert, now)),
        node_span(alert.node) if alert.node else Span(layouts.place(alert)),
        CommaList(truncated(job_links(alert))),
        Span(with_responses(alert.summary, alert), tip=alert.action),
    ]


if "node" in st.query_params:  # Such a link is meant for the node page.
    st.switch_page("node/page.py", query_params=st.query_params.to_dict())
st.title("Overview", anchor=False)
show_scope()
if current_viewer().scope:
    show_own_overview()
else:
    show_headline()
    show_heat()
    show_waste()
