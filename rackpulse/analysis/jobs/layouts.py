"""The tables and lines about efficiency and jobs, for both the terminal and the pages."""

import math
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from rackpulse.analysis.efficiency import RANKINGS, Grouping, Period, Report, ranked
from rackpulse.analysis.jobs.advice.activity import measured_gpus
from rackpulse.analysis.jobs.advice.requests import ran_out_of_memory
from rackpulse.analysis.jobs.findings import Verdict
from rackpulse.analysis.jobs.logged_gpus import logged_pct
from rackpulse.analysis.jobs.search import Job
from rackpulse.model.job_metrics import JobMetric
from rackpulse.model.liveness import is_stale
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age, amount, counted, percent, size, slurm_duration
from rackpulse.presentation.periods import format_time, to_minute, to_second, zone_name

UNKNOWN = "unknown"
NO_SAMPLES = "No samples yet. They appear within seconds of starting an agent and a processor."
SIMULATED = "This store holds simulated nodes: their figures were never measured."
NO_MATCH = "No job matches."
WHY_SLOW = "Why is my job slow?"
_NEARLY_ALL_PCT = 95
RANKED_BY = {"gpus": "GPU-hours", "cores": "core-hours", "energy": "kWh", "name": "name"}
NO_JOBS = (
    "No jobs yet. Agents find them in Slurm's cgroups, and `rackpulse doctor` on a node says if they can. "
    "`rackpulse import` reads past ones from sacct."
)


class Heading(NamedTuple):
    name: str
    column: str
    show: Callable[[Any], str] = str
    if_null: str | None = None
    """The text for a NULL. With None, the cell is drawn as not measured."""
    is_about_gpus: bool = False
    spare: int = 0
    """A narrow terminal drops the columns with the highest number first, and never those with 0."""

    @property
    def title(self) -> str:
        return f"{self.name} ({zone_name()})" if self.show in (to_minute, to_second) else self.name

    @property
    def is_number(self) -> bool:
        return self.show in (amount, percent, size, slurm_duration)

    def text(self, row: Row) -> str | None:
        if self.is_about_gpus and row.get("gpus") == 0:
            return ""
        return self.if_null if row[self.column] is None else self.show(row[self.column])


def _short_name(name: str) -> str:
    """Shorten a name in the middle, because the jobs of a sweep differ only at the end."""
    return name if len(name) <= 24 else f"{name[:10]}…{name[-13:]}"


def _of_gpus(*headings: Heading) -> list[Heading]:
    return [heading._replace(is_about_gpus=True) for heading in headings]


_UNUSED_CORES = Heading("Unused core-h", "unused_core_hours", amount)
_UNUSED_GPUS = Heading("Unused GPU-h", "unused_gpu_hours", amount)
_UNUSED_ENERGY = Heading("Unused kWh", "unused_kwh", amount)
_HUNG_CORES = Heading("Hung core-h", "hung_core_hours", amount, spare=4)
_HUNG_GPUS = Heading("Hung GPU-h", "hung_gpu_hours", amount, spare=3)
_CPU_EFFICIENCY = Heading("CPU eff.", "cpu_efficiency_pct", percent)
_GPU_EFFICIENCY = Heading("GPU eff.", "gpu_efficiency_pct", percent)
_NODES = [
    Heading("Node", "node"),
    Heading("Cores", "cores", amount),
    Heading("Utilised", "cpu_util_pct", percent),
    Heading("Reserved", "reserved_cores", amount, UNKNOWN),
    Heading("Busy", "busy_cores", amount),
    _CPU_EFFICIENCY,
    _UNUSED_CORES,
    _HUNG_CORES,
    _UNUSED_ENERGY,
]
_GPU_NODES = [
    Heading("Node", "node"),
    Heading("GPUs", "gpus", amount),
    Heading("Reserved", "reserved_gpus", amount, UNKNOWN),
    Heading("Active", "active_gpus", amount),
    Heading("Busy", "busy_gpus", amount),
    _GPU_EFFICIENCY,
    _UNUSED_GPUS,
    _HUNG_GPUS,
    Heading("Model", "gpu_models", ", ".join, spare=1),
    Heading("MIG profiles", "mig_profiles", ", ".join, "", spare=2),
]
JOBS = [
    Heading("Job", "label"),
    Heading("User", "user"),
    Heading("Name", "name", _short_name, spare=2),
    Heading("State", "state"),
    Heading("Started", "started_at", to_minute, spare=6),
    Heading("Elapsed", "elapsed_s", slurm_duration, spare=1),
    Heading("Nodes", "nodes", amount, spare=5),
    Heading("Cores", "cores", amount, spare=3),
    _CPU_EFFICIENCY,
    *_of_gpus(Heading("GPUs", "gpus", amount, spare=4), _GPU_EFFICIENCY),
    Heading("Mem. eff.", "mem_efficiency_pct", percent),
    Heading("Findings", "remarks"),
]
JOB_NODES = [
    Heading("Node", "node"),
    Heading("Cores", "cores", amount),
    Heading("Busy", "busy_cores", amount),
    Heading("Peak memory", "mem_peak_bytes", size),
    Heading("Limit", "mem_limit_bytes", size, spare=1),
    Heading("Shared", "is_shared", lambda is_shared: "yes" if is_shared else "no", spare=2),
]
JOB_GPUS = [
    Heading("Node", "node"),
    Heading("GPU", "label"),
    Heading("Busy", "util_pct", percent),
    Heading("Peak memory", "mem_peak_bytes", size),
    Heading("Of", "mem_total_bytes", size, spare=1),
]


def efficiency_tables(report: Report, by: Grouping) -> list[tuple[str, list[Heading], list[Row]]]:
    """Return the title, headings and rows of each table of the report."""
    rows = report.rows
    if by == "cluster":
        return []
    if by == "node":
        of_cores = ranked(rows, "cores") if report.ranking == "gpus" else rows
        tables = [("GPUs", _GPU_NODES, [row for row in rows if row["gpus"]]), ("Cores", _NODES, of_cores)]
        return [(title, _with_hangs_if_any(headings, rows), rows) for title, headings, rows in tables if rows]
    cores = Heading("Reserved core-h", "reserved_core_hours", amount, UNKNOWN)
    gpus = Heading("Reserved GPU-h", "reserved_gpu_hours", amount, UNKNOWN)
    if report.period.is_latest:
        cores = cores._replace(name="Reserved cores", column="reserved_cores")
        gpus = gpus._replace(name="Reserved GPUs", column="reserved_gpus")
    headings = [
        Heading(by.capitalize(), by, if_null=UNKNOWN),
        Heading("Jobs", "jobs", amount),
        cores,
        _CPU_EFFICIENCY,
        _UNUSED_CORES,
        _HUNG_CORES,
        gpus,
        _GPU_EFFICIENCY,
        _UNUSED_GPUS,
        _HUNG_GPUS,
        _UNUSED_ENERGY,
    ]
    return [(f"By {by}", _with_hangs_if_any(headings, rows), rows)] if rows else []


def _with_hangs_if_any(headings: list[Heading], rows: list[Row]) -> list[Heading]:
    empty = [one for one in (_HUNG_CORES, _HUNG_GPUS) if not any(row[one.column] for row in rows)]
    return [heading for heading in headings if heading not in empty]


def jobs_table(order: str) -> list[Heading]:
    """Return the headings of the list of jobs, including the figure that it is ranked by."""
    ranked = {"gpus": [_UNUSED_GPUS], "cores": [_UNUSED_CORES], "energy": [_UNUSED_ENERGY]}
    return [*JOBS[:-1], *ranked.get(order, ()), JOBS[-1]]


def waste_tables(ranking: str) -> tuple[list[Heading], list[Heading]]:
    """Return the headings for the most wasteful users, and those for the most wasteful jobs."""
    unused, used = (_UNUSED_GPUS, _GPU_EFFICIENCY) if ranking == "gpus" else (_UNUSED_CORES, _CPU_EFFICIENCY)
    user = Heading("User", "user", if_null=UNKNOWN)
    in_all = unused._replace(name=f"{unused.name}, whole run")
    return [user, unused, used], [JOBS[0], user, in_all, used, JOBS[-1]]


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


def _known(row: Row, name: str, show: Callable[[Any], str] = amount) -> str:
    return UNKNOWN if row[name] is None else show(row[name])


def _node_lines(cluster: Row) -> Iterator[str]:
    known = partial(_known, cluster)
    cores = f"Cores: {known('cores')} on {counted(cluster['nodes'], 'node')}, {known('busy_cores')} busy"
    if cluster["reserved_nodes"] is None:
        yield f"{cores}. Reservation unknown: no node's agent finds Slurm."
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


def job_label(job: Row) -> str:
    return str(job["alias"] or job["job_id"]) + (f" run {job['run']}" if job["run"] else "")


def listed(job: Job) -> Row:
    """Return the job as a row, with the columns that `JOBS` shows."""
    titles = ", ".join(dict.fromkeys(finding.title for finding in job.verdict.findings))
    judged = "not judged" if job.verdict.not_judged else "partly judged" if job.verdict.is_partial else ""
    return {**job.row, "label": job_label(job.row), "has_findings": bool(titles), "remarks": titles or judged}


def owner_facts(job: Row) -> Iterator[tuple[str, str]]:
    return ((key.capitalize(), job[key]) for key in ("name", "user", "account", "partition") if job[key])


def waste_facts(job: Row) -> Iterator[tuple[str, str]]:
    if unused := unused_amounts(job):
        yield "Unused", unused
    if hung := hung_amounts(job):
        yield "Lost in hangs", hung


def job_facts(job: Row) -> Iterator[tuple[str, str]]:
    def share(name: str) -> str:
        return "" if job[name] is None else f" ({percent(job[name])})"

    known = partial(_known, job)
    yield from owner_facts(job)
    yield "State", job["state"] + (f", exit code {job['exit_code']}" if job["exit_code"] else "")
    yield "Started", format_time(job["started_at"])
    if job["ended_at"]:
        yield "Last seen" if job["state"] == "UNKNOWN" else "Ended", format_time(job["ended_at"])
    limit = "" if job["time_limit_s"] is None else f" of {slurm_duration(job['time_limit_s'])}"
    yield "Elapsed", f"{slurm_duration(job['elapsed_s'])}{limit}{share('time_efficiency_pct')}"
    if job["suspended_s"]:
        yield "Suspended", slurm_duration(job["suspended_s"])
    if job["hung_s"]:
        hung_pct = percent(100 * job["hung_s"] / job["elapsed_s"])
        yield "Hung", f"{slurm_duration(job['hung_s'])} ({hung_pct} of the run), which counts as unused"
    yield "Nodes", known("nodes") + (f": {job['node_list']}" if job["node_list"] else "")
    busy = "" if job["busy_cores"] is None else f", with {job['busy_cores']:,.2f} busy"
    efficiency = share("cpu_efficiency_pct")
    if job["hung_s"] and efficiency:
        efficiency = f", {percent(job['cpu_efficiency_pct'])} used"
    yield "Cores", f"{known('cores')}{busy}{efficiency}"
    yield "CPU time", known("cpu_time_s", slurm_duration)
    if job["gpus"] != 0:
        word = "used" if job["hung_s"] else "busy"
        busy = "" if job["gpu_efficiency_pct"] is None else f", {percent(job['gpu_efficiency_pct'])} {word}"
        yield "GPUs", known("gpus") + busy
    if share_pct := logged_pct(job):
        logged = counted(len(job["per_gpu"]), "GPU")
        yield "GPU figures from", f"an imported log of {logged}, over {share_pct:.0f}% of the run"
    limit = "" if job["mem_limit_bytes"] is None else f", with a limit of {size(job['mem_limit_bytes'])}"
    ran_out = ran_out_of_memory(job)
    seen = " as last seen, before it ran out" if ran_out and job["mem_peak_bytes"] is not None else ""
    yield "Peak memory", f"{known('mem_peak_bytes', size)}{seen}{limit}"
    yield from waste_facts(job)
    sampled = f"{job['origin']} samples, over {job['measured_pct']:.0f}% of its nodes' time"
    bases = {"samples": sampled, "accounting": "Slurm's accounting"}
    yield "Figures from", bases.get(job["basis"], "Slurm's controller alone")


def metric_text(metric: JobMetric, job: Row) -> str | None:
    value = job[metric.name]
    if value is None:
        return None
    if metric.name == "avg_packetsize":
        return size(value * 2**20)
    unit = "" if metric.unit == "ratio" or " to " in metric.unit else metric.unit.removeprefix("1")
    return f"{amount(value)}{'' if unit[:1] in '%/' else ' '}{unit}"


def metric_note(metric: JobMetric, job: Row) -> str:
    if metric.name in job["missing"]:
        return f"Not measured: {job['missing'][metric.name].rstrip('.')}."
    intervals = {
        "max_fabricbw": "fabric_interval_s",
        "max_packetrate": "fabric_interval_s",
        "max_mds": "mds_interval_s",
    }
    interval_s = job[intervals[metric.name]] if metric.name in intervals else None
    notes = [
        f"Over {amount(round(interval_s, 2 if interval_s < 0.9 else 0))} s." if interval_s else "",
        "Node-wide: other jobs shared a node." if metric.name in job["node_wide"] else "",
    ]
    return " ".join(filter(None, notes))


def no_alerts_line(job: Row) -> str:
    """What to say of a run that no alert names. It claims only what the alert rules could have seen."""
    if job["origin"] == "imported":
        return (
            "Not checked for a hang, a straggler or a fault of its nodes: alert rules do not run on imported "
            "data. `rackpulse alerts --backtest` tries them."
        )
    line = "No alert names this run."
    if not measured_gpus(job):
        line += " The rules for hangs and stragglers need measured GPUs, so they did not check it."
    if job["measured_pct"] < _NEARLY_ALL_PCT:
        line += f" The rules saw only {math.floor(job['measured_pct'])}% of its nodes' time."
    return line


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    if verdict.not_judged:
        yield f"Not judged, since {verdict.not_judged}."
    elif not verdict.of_use:
        yield f"None: nothing {'else ' if verdict.findings else ''}that was checked is past its threshold."
    yield from (f"Not checked for {what}." for what in verdict.unchecked)


def table_note(report: Report, by: Grouping) -> str | None:
    if by in ("node", "cluster"):
        hint = "For jobs that were imported from sacct, go by user, account or partition."
        return None if report.cluster["nodes"] else f"No node has samples in this period. {hint}"
    if not report.rows:
        return "No job is known in this period."
    if by != "user" and all(row[by] is None for row in report.rows):
        return f"Only Slurm's controller knows a job's {by}: run one agent with --slurm."
    totals = "The counts at the top are of nodes that have samples. Hours sum jobs, imported ones too."
    return totals if report.cluster["nodes"] and not report.period.is_latest else None
