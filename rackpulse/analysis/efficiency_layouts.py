"""The tables and lines of the efficiency report, for both the terminal and the pages."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from rackpulse.analysis.efficiency import RANKINGS, Grouping, Period, Report, ranked
from rackpulse.model.liveness import is_stale
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age, amount, counted, percent
from rackpulse.presentation.layouts import UNKNOWN, Heading, or_unknown
from rackpulse.presentation.periods import format_time

RANKED_BY = {"gpus": "GPU-hours", "cores": "core-hours", "energy": "kWh", "name": "name"}
UNUSED_CORES = Heading("Unused core-h", "unused_core_hours", amount)
UNUSED_GPUS = Heading("Unused GPU-h", "unused_gpu_hours", amount)
UNUSED_ENERGY = Heading("Unused kWh", "unused_kwh", amount)
_HUNG_CORES = Heading("Hung core-h", "hung_core_hours", amount, drop_rank=4)
_HUNG_GPUS = Heading("Hung GPU-h", "hung_gpu_hours", amount, drop_rank=3)
CPU_EFFICIENCY = Heading("CPU eff.", "cpu_efficiency_pct", percent)
GPU_EFFICIENCY = Heading("GPU eff.", "gpu_efficiency_pct", percent)
_NODES = [
    Heading("Node", "node"),
    Heading("Cores", "cores", amount),
    Heading("Utilised", "cpu_util_pct", percent),
    Heading("Reserved", "reserved_cores", amount, UNKNOWN),
    Heading("Busy", "busy_cores", amount),
    CPU_EFFICIENCY,
    UNUSED_CORES,
    _HUNG_CORES,
    UNUSED_ENERGY,
]
_GPU_NODES = [
    Heading("Node", "node"),
    Heading("GPUs", "gpus", amount),
    Heading("Reserved", "reserved_gpus", amount, UNKNOWN),
    Heading("Active", "active_gpus", amount),
    Heading("Busy", "busy_gpus", amount),
    GPU_EFFICIENCY,
    UNUSED_GPUS,
    _HUNG_GPUS,
    Heading("Model", "gpu_models", ", ".join, drop_rank=1),
    Heading("MIG profiles", "mig_profiles", ", ".join, "", drop_rank=2),
]


def efficiency_tables(report: Report, by: Grouping) -> list[tuple[str, list[Heading], list[Row]]]:
    """Return the title, headings and rows of each table of the report."""
    rows = report.rows
    if by == "node":
        of_cores = ranked(rows, "cores") if report.ranking == "gpus" else rows
        tables = [("GPUs", _GPU_NODES, [row for row in rows if row["gpus"]]), ("Cores", _NODES, of_cores)]
    else:
        tables = [] if by == "cluster" else [(f"By {by}", _group_headings(report, by), rows)]
    return [(title, _without_empty_hangs(headings, rows), rows) for title, headings, rows in tables if rows]


def _group_headings(report: Report, by: Grouping) -> list[Heading]:
    cores = Heading("Reserved core-h", "reserved_core_hours", amount, UNKNOWN)
    gpus = Heading("Reserved GPU-h", "reserved_gpu_hours", amount, UNKNOWN)
    if report.period.is_latest:
        cores = cores._replace(name="Reserved cores", column="reserved_cores")
        gpus = gpus._replace(name="Reserved GPUs", column="reserved_gpus")
    return [
        Heading(by.capitalize(), by, if_null=UNKNOWN),
        Heading("Jobs", "jobs", amount),
        cores,
        CPU_EFFICIENCY,
        UNUSED_CORES,
        _HUNG_CORES,
        gpus,
        GPU_EFFICIENCY,
        UNUSED_GPUS,
        _HUNG_GPUS,
        UNUSED_ENERGY,
    ]


def _without_empty_hangs(headings: list[Heading], rows: list[Row]) -> list[Heading]:
    empty = [one for one in (_HUNG_CORES, _HUNG_GPUS) if not any(row[one.column] for row in rows)]
    return [heading for heading in headings if heading not in empty]


def other_users_line(users: list[Row], ranking: str) -> str:
    """Sum up the users that the table leaves out, so that the table adds up to the total."""
    unused = sum(user[RANKINGS[ranking][0]] for user in users)
    return f"{counted(len(users), 'other user')} left {amount(unused)} {RANKED_BY[ranking]} unused."


def period_line(period: Period, now: datetime) -> str:
    span = (
        f"{format_time(period.since)} to {format_time(period.until)}"
        if period.since.year > 1970
        else f"Up to {format_time(period.until)}"
    )
    if not period.is_latest:
        return span
    if is_stale(period.until, 60, now):
        return f"The last samples, from {age(period.until, now)}: {span}"
    return f"Now: {span}"


def cluster_lines(cluster: Row) -> Iterator[str]:
    if cluster["nodes"]:
        yield from _node_lines(cluster)
    if unused := unused_amounts(cluster):
        yield f"Reserved and unused: {unused}."
    if hung := hung_line(cluster):
        yield hung


def _node_lines(cluster: Row) -> Iterator[str]:
    known = partial(or_unknown, cluster)
    cores = f"Cores: {known('cores')} on {counted(cluster['nodes'], 'node')}, {known('busy_cores')} busy"
    if cluster["reserved_nodes"] is None:
        yield f"{cores}. Reservation unknown: no node's agent finds Slurm or Kubernetes."
    else:
        yield f"{cores}, {known('reserved_cores')} reserved on {counted(cluster['reserved_nodes'], 'node')}."
        if lacking := cluster["nodes_of_unknown_reservation"]:
            yield f"Reservation is unknown on {counted(lacking, 'node')}; `rackpulse doctor` there says why."
    if cluster["cpu_efficiency_pct"] is not None:
        yield (
            f"CPU efficiency: {known('mean_cpu_efficiency_pct', percent)} as the mean of reserved nodes, "
            f"{known('cpu_efficiency_pct', percent)} weighted by cores."
        )
    if cluster["gpus"]:
        reserved_gpus, efficiency_pct = cluster["reserved_gpus"], cluster["gpu_efficiency_pct"]
        reserved = "reservation unknown" if reserved_gpus is None else f"{amount(reserved_gpus)} reserved"
        efficiency = "" if efficiency_pct is None else f" GPU efficiency: {percent(efficiency_pct)}."
        yield f"GPUs: {known('gpus')} in all, {known('active_gpus')} active, {reserved}.{efficiency}"


def unused_amounts(row: Row) -> str:
    units = {"unused_core_hours": "core-hours", "unused_gpu_hours": "GPU-hours", "unused_kwh": "kWh"}
    return ", ".join(f"{amount(row[name])} {unit}" for name, unit in units.items() if row[name] is not None)


def hung_amounts(row: Row) -> str:
    units = {"hung_core_hours": "core-hours", "hung_gpu_hours": "GPU-hours"}
    return ", ".join(f"{amount(row[name])} {unit}" for name, unit in units.items() if row[name])


def hung_line(totals: Row) -> str | None:
    return f"Of that, lost in hangs: {hung}." if (hung := hung_amounts(totals)) else None


def table_note(report: Report, by: Grouping) -> str | None:
    if by in ("node", "cluster"):
        hint = "For jobs that were imported from sacct, group by user, account or partition."
        return None if report.cluster["nodes"] else f"No node has samples in this period. {hint}"
    if not report.rows:
        return "No job is known in this period."
    if by != "user" and all(row[by] is None for row in report.rows):
        return f"Only the scheduler knows a job's {by}. Under Slurm, run one agent with --slurm."
    totals = "The counts at the top cover only nodes with samples. The hours include imported jobs too."
    return totals if report.cluster["nodes"] and not report.period.is_latest else None
