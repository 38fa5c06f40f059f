"""The headline figures and the firing alerts."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rackpulse.analysis import efficiency
from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import lasted, rule_title
from rackpulse.analysis.jobs.layouts import SIMULATED
from rackpulse.analysis.overview.present import Present
from rackpulse.app.components.figures import Figure, show_figures
from rackpulse.app.components.links import alert_link, link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Cell, Items, Span, node_span, show_line, show_table
from rackpulse.app.pages.alerts.cells import first_of, job_links, tone
from rackpulse.app.pages.overview.cluster import cluster_now
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, is_stale, percent
from rackpulse.presentation.hostlists import fold
from rackpulse.presentation.periods import shown

_MOST_ALERTS, _NAMED_NODES = 6, 30


@live()
def show_headline() -> None:
    now, cluster = datetime.now(UTC), cluster_now()
    if cluster.nodes:
        with opened(efficiency.VIEWS) as connection:
            period = efficiency.choose_period(connection, None, None, cluster.as_of)
            use = efficiency.report(connection, period, "cluster").cluster
        is_current = not is_stale(cluster.as_of, cluster.newest_tick_s, now)
        is_simulated = any(node["origin"] == "simulated" for node in cluster.nodes)
        show_line(
            Span(f"{'As of' if is_current else 'As last known, at'} {shown(cluster.as_of)}.", "faint"),
            *[Span(SIMULATED, "good")] * is_simulated,
        )
        health = [_alerts(cluster, is_current), _nodes(cluster, is_current)]
        show_figures([*health, *_use(use)])
    if alerts := cluster.firing.alerts:
        show_table(
            ["Firing", "Severity", "For", "Node", "Jobs", "Summary"],
            (_alert_row(alert, now) for alert in alerts[:_MOST_ALERTS]),
        )
    if alerts[_MOST_ALERTS:]:
        show_line(Span(f"All {len(alerts):,} firing alerts", link=_all_firing()))


def _all_firing() -> str:
    return link("alerts", state="firing", until="now")


def _alerts(cluster: Present, is_current: bool) -> Figure:
    alerts, hidden = cluster.firing
    notes = [layouts.by_severity(alerts), hidden and f"{hidden:,} more silenced"]
    quiet = "nothing is known to be broken" if is_current else "nothing is being judged"
    return Figure(
        "Alerts firing",
        f"{len(alerts):,}",
        ", ".join(note for note in notes if note) or quiet,
        tone(alerts[0]) if alerts else "good" if is_current else "plain",
        _all_firing(),
    )


def _nodes(cluster: Present, is_current: bool) -> Figure:
    total, silent = len(cluster.nodes), cluster.silent
    if not is_current:
        return Figure("Nodes reporting", None, f"of {total:,}; not known now", "warn", "nodes")
    notes = [
        f"{state}: {names}" if len(names := fold(nodes)) <= _NAMED_NODES else f"{len(nodes):,} {state}"
        for state, nodes in [("silent", silent), ("delayed", cluster.delayed)]
        if nodes
    ]
    return Figure(
        "Nodes reporting",
        f"{total - len(silent):,} of {total:,}",
        "; ".join(notes) or "none is silent",
        "warn" if notes else "good",
        "nodes",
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
