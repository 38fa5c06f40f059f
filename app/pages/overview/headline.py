"""The headline figures and the firing alerts."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from rackpulse.analysis import efficiency
from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import lasted, rule_title
from rackpulse.analysis.expiry import window_start
from rackpulse.analysis.history import MINUTES
from rackpulse.analysis.jobs.layouts import SIMULATED
from rackpulse.analysis.overview.present import Cluster
from rackpulse.app.components.figures import Figure, show_figures
from rackpulse.app.components.known_nodes import known_nodes
from rackpulse.app.components.links import alert_link, link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Cell, Items, Span, node_span, show_line, show_table
from rackpulse.app.pages.alerts.cells import first_of, job_links, tone
from rackpulse.app.pages.overview.cluster import chosen_cluster
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, percent
from rackpulse.presentation.hostlists import fold
from rackpulse.presentation.periods import format_iso_time, format_period, format_time

_MOST_ALERTS, _NAMED_NODES = 6, 30
_KNOWN = ("current", "past")
_WITHOUT_ALERTS = {
    "current": "nothing is known to be broken",
    "catching up": "the latest samples are not judged yet",
    "stopped": "nothing is being judged",
    "past": "nothing was known to be broken",
    "unsampled": "nothing was judged",
}


@live()
def show_headline() -> None:
    cluster = chosen_cluster()
    now = cluster.as_of if cluster.is_past else datetime.now(UTC)
    if cluster.is_past and any(node["origin"] != "imported" for node in known_nodes().values()):
        _show_moment(cluster)
    if cluster.nodes:
        period, use = _read_use(cluster)
        is_simulated = any(node["origin"] == "simulated" for node in cluster.nodes)
        show_line(Span(_when(cluster, period), "faint"), *[Span(SIMULATED, "good")] * is_simulated)
        show_figures([_alerts(cluster), _nodes(cluster), *_use(use)])
    if alerts := cluster.firing.alerts:
        show_table(
            ["Firing", "Severity", "For", "Node", "Jobs", "Summary"],
            (_alert_row(alert, now) for alert in alerts[:_MOST_ALERTS]),
        )
    if alerts[_MOST_ALERTS:]:
        show_line(Span(f"All {len(alerts):,} firing alerts", link=_all_firing(cluster)))


def _show_moment(cluster: Cluster) -> None:
    """The range follows the visitor from other pages, so the past must not pass for the present."""
    notice = f"This is the cluster as it was at {format_time(cluster.as_of)}, where the chosen range ends."
    lack = ["No node has samples of that time."] * (cluster.state == "unsampled")
    show_line(Span(notice, "warn"), *lack, Span("Show it now", link=link("./", until="now")))


def _read_use(cluster: Cluster) -> tuple[efficiency.Period, Row]:
    since = until = None
    if cluster.is_past:
        since = window_start(cluster.as_of - timedelta(seconds=1), MINUTES)
        until = since + timedelta(minutes=1)
    with opened(efficiency.VIEWS) as connection:
        period = efficiency.choose_period(connection, since, until, until or cluster.as_of)
        return period, efficiency.report(connection, period, "cluster").cluster


def _when(cluster: Cluster, period: efficiency.Period) -> str:
    if cluster.is_past:
        return f"Use is the mean of {format_period(period.since, period.until)}." * (cluster.state == "past")
    return f"{'As of' if cluster.state == 'current' else 'As last known, at'} {format_time(cluster.as_of)}."


def _all_firing(cluster: Cluster) -> str:
    if cluster.is_past:
        return link(
            "alerts",
            since=format_iso_time(cluster.as_of),
            until=format_iso_time(cluster.as_of + timedelta(seconds=1)),
        )
    return link("alerts", state="firing", until="now")


def _alerts(cluster: Cluster) -> Figure:
    alerts, hidden = cluster.firing
    notes = [layouts.by_severity(alerts), hidden and f"{hidden:,} more silenced"]
    return Figure(
        "Alerts firing",
        f"{len(alerts):,}",
        ", ".join(note for note in notes if note) or _WITHOUT_ALERTS[cluster.state],
        tone(alerts[0]) if alerts else "good" if cluster.state in _KNOWN else "plain",
        _all_firing(cluster),
    )


def _nodes(cluster: Cluster) -> Figure:
    total, silent = len(cluster.nodes), cluster.silent
    to_nodes = "" if cluster.is_past else "nodes"  # That page shows the present.
    if cluster.state not in _KNOWN:
        note = f"of {total:,}; not known {'then' if cluster.is_past else 'now'}"
        return Figure(
            "Nodes reporting", None, note, "warn" if cluster.state == "stopped" else "plain", to_nodes
        )
    notes = [
        f"{state}: {names}" if len(names := fold(nodes)) <= _NAMED_NODES else f"{len(nodes):,} {state}"
        for state, nodes in [("silent", silent), ("delayed", cluster.delayed)]
        if nodes
    ]
    return Figure(
        "Nodes reporting",
        f"{total - len(silent):,} of {total:,}",
        "; ".join(notes) or f"none {'was' if cluster.is_past else 'is'} silent",
        "warn" if notes else "good",
        to_nodes,
    )


def _use(use: Row) -> Iterator[Figure]:
    for unit, noun, metric in [("gpu", "GPU", "gpu.util_pct"), ("core", "core", "cpu.busy_cores")]:
        if not (total := use[f"{unit}s"]):
            continue
        kind = "gpu" if unit == "gpu" else "cpu"
        busy, reserved, used_pct = (
            use[f"busy_{unit}s"],
            use[f"reserved_{unit}s"],
            use[f"{kind}_efficiency_pct"],
        )
        busy_pct, note = None, "not measured"
        if measured := use[f"measured_{unit}s"]:
            busy_pct, note = (
                percent(100 * busy / measured),
                f"{amount(busy)} of {counted(round(measured), noun)}",
            )
            if (unmeasured := total - round(measured)) > 0:
                note += f"; {unmeasured:,} more not measured"
        yield Figure(
            f"{noun[0].upper()}{noun[1:]}s busy", busy_pct, note, link=link("explore", metric=metric)
        )
        yield Figure(
            f"{kind.upper()} efficiency",
            None if used_pct is None else percent(used_pct),
            "reservation unknown" if reserved is None else f"of {amount(reserved)} reserved",
            link=link("efficiency", sort=f"{unit}s"),
        )


def _alert_row(alert: Alert, now: datetime) -> list[Cell]:
    return [
        Span(rule_title(alert.rule), link=alert_link(alert)),
        Span(alert.severity, tone(alert)),
        Span(lasted(alert, now)),
        node_span(alert.node) if alert.node else Span(layouts.place(alert)),
        Items(first_of(job_links(alert))),
        Span(alert.summary, tip=alert.action),
    ]
