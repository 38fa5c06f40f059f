"""The top of the overview: figures of what is broken and how busy the cluster is, and the alerts."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from rackpulse.analysis import efficiency
from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import lasted, rule_title, with_responses
from rackpulse.analysis.expiry import window_start
from rackpulse.analysis.history import MINUTES
from rackpulse.analysis.overview.present import Cluster
from rackpulse.app.components.cluster import chosen_cluster, known_nodes
from rackpulse.app.components.links import alert_link, link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import (
    Cell,
    Span,
    Stat,
    node_span,
    show_line,
    show_records,
    show_stats,
)
from rackpulse.app.pages.alerts.cells import alert_tone, job_links, truncated
from rackpulse.model import Alert
from rackpulse.model.hostlists import fold
from rackpulse.model.jobs.node_states import OUT_OF_SERVICE, POWERED_DOWN
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, percent
from rackpulse.presentation.layouts import SIMULATED
from rackpulse.presentation.periods import format_period, format_time

_MAX_ALERTS, _HOSTLIST_CHARACTERS = 6, 30
_KNOWN_STATES = ("current", "past")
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
        _show_past_notice(cluster)
    if cluster.nodes:
        period, use = _read_usage(cluster)
        is_simulated = any(node["origin"] == "simulated" for node in cluster.nodes)
        show_line(Span(_time_note(cluster, period), "faint"), Span(SIMULATED, "good") if is_simulated else "")
        show_stats([_alerts_stat(cluster), _nodes_stat(cluster), *usage_stats(use)])
    if alerts := cluster.firing.alerts:
        show_records(_alert_record(alert, now) for alert in alerts[:_MAX_ALERTS])
    if alerts[_MAX_ALERTS:]:
        show_line(Span(f"All {len(alerts):,} firing alerts", link=_firing_link(cluster)))


def _show_past_notice(cluster: Cluster) -> None:
    """Say that a past time is shown, since the range may have been carried over from another page."""
    notice = f"This is the cluster as it was at {format_time(cluster.as_of)}, where the chosen range ends."
    no_samples = "No node has samples of that time." if cluster.state == "unsampled" else ""
    show_line(Span(notice, "warn"), no_samples, Span("Show it now", link=link("./", until="now")))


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
        span = format_period(period.since, period.until)
        return f"Use is the mean of {span}." if cluster.state == "past" else ""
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
    out = [one["node"] for one in cluster.nodes if (one["scheduler"] or {}).get("state") in OUT_OF_SERVICE]
    by_state = {"silent": silent, "delayed": cluster.delayed, "out of service": out, POWERED_DOWN: off}
    for state, nodes in by_state.items():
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


def _alert_record(alert: Alert, now: datetime) -> dict[str, Cell]:
    return {
        "Firing": Span(rule_title(alert.rule), link=alert_link(alert)),
        "Severity": Span(alert.severity, alert_tone(alert)),
        "For": Span(lasted(alert, now)),
        "Node": node_span(alert.node) if alert.node else Span(layouts.place(alert)),
        "Jobs": truncated(job_links(alert)),
        "Summary": Span(with_responses(alert.summary, alert), tip=alert.action),
    }


def usage_stats(use: Row) -> Iterator[Stat]:
    for unit, kind, noun, label, metric in [
        ("gpu", "gpu", "GPU", "GPUs busy", "gpu.util_pct"),
        ("core", "cpu", "core", "Cores busy", "cpu.busy_cores"),
    ]:
        if not (total := use[f"{unit}s"]):
            continue
        busy, reserved = use[f"busy_{unit}s"], use[f"reserved_{unit}s"]
        busy_pct, note = None, "not measured"
        if measured := use[f"measured_{unit}s"]:
            busy_pct = percent(100 * busy / measured)
            note = f"{amount(busy)} of {counted(round(measured), noun)}"
            if (unmeasured := total - round(measured)) > 0:
                note += f"; {unmeasured:,} more not measured"
        yield Stat(label, busy_pct, note, link=link("explore", metric=metric))
        used_pct = use[f"{kind}_efficiency_pct"]
        yield Stat(
            f"{kind.upper()} efficiency",
            None if used_pct is None else percent(used_pct),
            "reservation unknown" if reserved is None else f"of {amount(reserved)} reserved",
            link=link("efficiency", sort=f"{unit}s"),
        )
