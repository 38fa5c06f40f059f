"""The headline figures and tables of the reliability report, for both the terminal and the page."""

from collections.abc import Iterator, Sequence

from rackpulse.analysis.reliability.figures import Figures, has_changed
from rackpulse.analysis.reliability.report import Reliability
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, listed, percent
from rackpulse.presentation.layouts import Heading
from rackpulse.presentation.periods import to_minute

NO_NODES = "No node has samples in this period. Imported data is not judged."
ABOUT = (
    "An incident runs from a node's first critical alert to its repair. The node counts as down until it is "
    "back in service. Silenced alerts count; users' mistakes and hangs do not."
)


def _availability(value_pct: float) -> str:
    """Enough digits that a failure never rounds to 100%."""
    return "100%" if value_pct == 100 else f"{min(value_pct, 99.999):.3f}%"


_FAILURES = Heading("Failures", "failures", amount)
_COSTS = [
    Heading("Mean repair, h", "mean_repair_hours", amount, if_null=""),
    Heading("GPU-hours lost", "down_gpu_hours", amount, drop_rank=1),
    Heading("Jobs stopped", "stopped_jobs", amount, drop_rank=2),
]
_LAST = Heading("Last", "last_at", to_minute, drop_rank=3)
_PERIODS = [
    Heading("From", "since", to_minute),
    Heading("Node-days", "node_days", amount, drop_rank=3),
    _FAILURES,
    Heading("Per 1,000", "failures_per_1000_node_days", amount),
    Heading("Available", "availability_pct", _availability),
    *_COSTS,
]
_CAUSES = [Heading("Cause", "cause"), _FAILURES, Heading("Share", "share_pct", percent), *_COSTS]
_NODES = [Heading("Node", "node"), _FAILURES, *_COSTS, _LAST, Heading("Causes", "remarks")]
_GPUS = [
    Heading("GPU", "uuid"),
    _FAILURES,
    Heading("Failed in", "failed_in", listed),
    Heading("Now in", "node", if_null="no node"),
    _LAST,
    Heading("Causes", "remarks"),
]
_INCIDENTS = [
    Heading("Started", "started_at", to_minute),
    Heading("Node", "node"),
    Heading("Cause", "cause", drop_rank=1),
    Heading("Repair, h", "repair_hours", amount, if_null="not yet"),
    Heading("Down, h", "down_hours", amount, drop_rank=3),
    Heading("Stopped jobs", "stopped_jobs", listed, drop_rank=2),
    Heading("What happened", "remarks"),
]


def headline(total: Figures) -> Iterator[tuple[str, str | None, str]]:
    """Yield each figure's title, its value if it has one, and a note."""

    def shown(value: float | None, unit: str = "") -> str | None:
        return None if value is None else f"{amount(value)} {unit}".strip()

    rate, mtbf = shown(total.failures_per_1000_node_days), shown(total.mtbf_node_days, "node-days")
    yield "Failures per 1,000 node-days", rate, f"{total.failures:,} in {amount(total.node_days)} node-days"
    yield (
        "Time between failures",
        shown(total.cluster_mtbf_hours, "h"),
        f"or {mtbf}" if mtbf else "no failure",
    )
    median = shown(total.median_repair_hours, "h")
    repairs = [f"median {median}"] if median else []
    repairs += [f"{total.unrepaired:,} not repaired yet"] if total.unrepaired else []
    yield "Mean time to repair", shown(total.mean_repair_hours, "h"), ", ".join(repairs) or "no repair"
    available = None if total.availability_pct is None else _availability(total.availability_pct)
    yield "Availability", available, f"at most {counted(total.most_nodes_down, 'node')} down at once"
    yield "GPU-hours lost on failed nodes", shown(total.down_gpu_hours), "except GPUs that jobs still held"
    stopped = shown(total.stopped_gpu_hours)
    jobs = counted(total.stopped_jobs, "job") if stopped else "a job's outcome is unknown"
    yield "GPU-hours lost in stopped jobs", stopped, jobs


def trend(report: Reliability) -> str:
    before, now = (one.failures_per_1000_node_days for one in (report.before, report.total))
    if before is None or now is None:
        return "There is no earlier period to compare with."
    rates = f"{amount(now)} failures per 1,000 node-days, against {amount(before)} in the period before"
    if not has_changed(report.before, report.total):
        return f"No clear trend: {rates}, which may be chance."
    return f"{'Worse' if now > before else 'Better'}: {rates}."


def tables(report: Reliability) -> Iterator[tuple[str, Sequence[Heading], Sequence[Row]]]:
    """Yield the title, headings and rows of each table that has any."""

    def with_causes(rows: Sequence[Row]) -> list[Row]:
        return [{**row, "remarks": row["causes"]} for row in rows]

    every: list[tuple[str, Sequence[Heading], Sequence[Row]]] = [
        (f"By {report.step}", _PERIODS, [one._asdict() for one in reversed(report.periods)]),
        ("Causes", _CAUSES, report.causes),
        ("Nodes that fail most often", _NODES, with_causes(report.nodes)),
        ("GPUs that fail most often", _GPUS, with_causes(report.gpus)),
        ("Incidents", _INCIDENTS, list(map(_incident_row, report.incidents))),
    ]
    return (table for table in every if table[2])


def _incident_row(incident: Row) -> Row:
    remarks = incident["summary"].removeprefix(f"{incident['node']} ")
    if incident["repaired_by"]:
        remarks += f". Repaired by {incident['repaired_by']}: {incident['repair_note']}"
    return {**incident, "remarks": remarks}
