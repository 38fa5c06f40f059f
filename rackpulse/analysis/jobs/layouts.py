"""The tables and lines about efficiency and jobs, the same in the terminal and on the pages."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from rackpulse.analysis.efficiency import Grouping, Period, Report, ranked
from rackpulse.analysis.jobs.findings import Verdict
from rackpulse.analysis.jobs.search import Job
from rackpulse.model.job_metrics import JobMetric
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age, amount, clock_span, counted, is_stale, percent, size
from rackpulse.presentation.periods import shown, to_minute, to_second, zone_name

UNKNOWN = "unknown"
NO_SAMPLES = "No samples yet. They appear within seconds of starting an agent and a processor."
SIMULATED = "This store holds simulated nodes: their figures were never measured."
NO_MATCH = "No job matches."
WHY_SLOW = "Why is my job slow?"
NO_ALERTS = "No alert names this run: none of a hang, a straggler, idle GPUs or a fault of its nodes."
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
    """None is drawn as not measured."""
    is_about_gpus: bool = False
    spare: int = 0
    """In a narrow terminal, the columns with the highest number go first. With 0 it stays."""

    @property
    def title(self) -> str:
        return f"{self.name} ({zone_name()})" if self.show in (to_minute, to_second) else self.name

    @property
    def is_number(self) -> bool:
        return self.show in (amount, percent, size, clock_span)

    def text(self, row: Row) -> str | None:
        if self.is_about_gpus and row.get("gpus") == 0:
            return ""
        return self.if_null if row[self.column] is None else self.show(row[self.column])


def _short_name(name: str) -> str:
    """The jobs of a sweep differ only at the end."""
    return name if len(name) <= 24 else f"{name[:10]}…{name[-13:]}"


def _of_gpus(*headings: Heading) -> list[Heading]:
    return [heading._replace(is_about_gpus=True) for heading in headings]


_UNUSED_CORES = Heading("Unused core-h", "unused_core_hours", amount)
_UNUSED_GPUS = Heading("Unused GPU-h", "unused_gpu_hours", amount)
_UNUSED_ENERGY = Heading("Unused kWh", "unused_kwh", amount)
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
    Heading("Model", "gpu_models", ", ".join, spare=1),
    Heading("MIG profiles", "mig_profiles", ", ".join, "", spare=2),
]
JOBS = [
    Heading("Job", "label"),
    Heading("User", "user"),
    Heading("Name", "name", _short_name, spare=2),
    Heading("State", "state"),
    Heading("Started", "started_at", to_minute, spare=6),
    Heading("Elapsed", "elapsed_s", clock_span, spare=1),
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
    """Each with its title."""
    rows = report.rows
    if by == "cluster":
        return []
    if by == "node":
        of_cores = ranked(rows, "cores") if report.ranking == "gpus" else rows
        tables = [("GPUs", _GPU_NODES, [row for row in rows if row["gpus"]]), ("Cores", _NODES, of_cores)]
        return [table for table in tables if table[2]]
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
        gpus,
        _GPU_EFFICIENCY,
        _UNUSED_GPUS,
        _UNUSED_ENERGY,
    ]
    return [(f"By {by}", headings, rows)] if rows else []


def jobs_table(order: str) -> list[Heading]:
    """With the figure that the jobs are ranked by."""
    ranked = {"gpus": [_UNUSED_GPUS], "cores": [_UNUSED_CORES], "energy": [_UNUSED_ENERGY]}
    return [*JOBS[:-1], *ranked.get(order, ()), JOBS[-1]]


def waste_tables(ranking: str) -> tuple[list[Heading], list[Heading]]:
    """The headings of users, and of jobs."""
    unused, used = (_UNUSED_GPUS, _GPU_EFFICIENCY) if ranking == "gpus" else (_UNUSED_CORES, _CPU_EFFICIENCY)
    user = Heading("User", "user", if_null=UNKNOWN)
    in_all = unused._replace(name=f"{unused.name}, whole run")
    return [user, unused, used], [JOBS[0], user, in_all, used, JOBS[-1]]


def period_line(period: Period, now: datetime) -> str:
    span = (
        f"{shown(period.since)} to {shown(period.until)}"
        if period.since.year > 1970
        else f"Up to {shown(period.until)}"
    )
    if not period.is_latest:
        return span
    if is_stale(period.until, 60, now):
        return f"The last samples, from {age(period.until, now)}: {span}"
    return f"Now: {span}"


def cluster_lines(cluster: Row) -> Iterator[str]:
    def known(name: str, show: Callable[[float], str] = amount) -> str:
        return UNKNOWN if cluster[name] is None else show(cluster[name])

    if not cluster["nodes"]:
        return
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
        reserved = (
            f"{known('reserved_gpus')} reserved"
            if cluster["reserved_gpus"] is not None
            else "reservation unknown"
        )
        efficiency = (
            ""
            if cluster["gpu_efficiency_pct"] is None
            else f" GPU efficiency: {known('gpu_efficiency_pct', percent)}."
        )
        yield f"GPUs: {known('gpus')} in all, {known('active_gpus')} active, {reserved}.{efficiency}"
    if unused := unused_amounts(cluster):
        yield f"Reserved and unused: {unused}."


def unused_amounts(row: Row) -> str:
    units = {"unused_core_hours": "core-hours", "unused_gpu_hours": "GPU-hours", "unused_kwh": "kWh"}
    return ", ".join(f"{amount(row[name])} {unit}" for name, unit in units.items() if row[name] is not None)


def job_label(job: Row) -> str:
    return str(job["alias"] or job["job_id"]) + (f" run {job['run']}" if job["run"] else "")


def listed(job: Job) -> Row:
    """With the columns that `JOBS` adds."""
    titles = ", ".join(dict.fromkeys(finding.title for finding in job.verdict.findings))
    return {
        **job.row,
        "label": job_label(job.row),
        "has_findings": bool(titles),
        "remarks": titles
        or ("not judged" if job.verdict.not_judged else "partly judged" if job.verdict.is_partial else ""),
    }


def job_facts(job: Row) -> Iterator[tuple[str, str]]:
    def known(name: str, show: Callable[[Any], str] = amount) -> str:
        return UNKNOWN if job[name] is None else show(job[name])

    def share(name: str) -> str:
        return "" if job[name] is None else f" ({percent(job[name])})"

    owners = {"Name": "name", "User": "user", "Account": "account", "Partition": "partition"}
    yield from ((title, job[name]) for title, name in owners.items() if job[name])
    yield "State", job["state"] + (f", exit code {job['exit_code']}" if job["exit_code"] else "")
    yield "Started", shown(job["started_at"])
    if job["ended_at"]:
        yield "Last seen" if job["state"] == "UNKNOWN" else "Ended", shown(job["ended_at"])
    limit = "" if job["time_limit_s"] is None else f" of {clock_span(job['time_limit_s'])}"
    yield "Elapsed", f"{clock_span(job['elapsed_s'])}{limit}{share('time_efficiency_pct')}"
    if job["suspended_s"]:
        yield "Suspended", clock_span(job["suspended_s"])
    yield "Nodes", known("nodes") + (f": {job['node_list']}" if job["node_list"] else "")
    busy = "" if job["busy_cores"] is None else f", with {job['busy_cores']:,.2f} busy"
    yield "Cores", f"{known('cores')}{busy}{share('cpu_efficiency_pct')}"
    yield "CPU time", known("cpu_time_s", clock_span)
    if job["gpus"] != 0:
        busy = "" if job["gpu_efficiency_pct"] is None else f", {percent(job['gpu_efficiency_pct'])} busy"
        yield "GPUs", known("gpus") + busy
    limit = "" if job["mem_limit_bytes"] is None else f", with a limit of {size(job['mem_limit_bytes'])}"
    ran_out = job["oom_kills"] or job["state"] == "OUT_OF_MEMORY"
    seen = " as last seen, before it ran out" if ran_out and job["mem_peak_bytes"] is not None else ""
    yield "Peak memory", f"{known('mem_peak_bytes', size)}{seen}{limit}"
    if unused := unused_amounts(job):
        yield "Unused", unused
    sampled = f"{job['origin']} samples, over {job['measured_pct']:.0f}% of its nodes' time"
    yield (
        "Figures from",
        {"samples": sampled, "accounting": "Slurm's accounting"}.get(
            job["basis"], "Slurm's controller alone"
        ),
    )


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
    totals = "The totals at the top are of nodes that have samples. The rows sum jobs, imported ones too."
    return totals if report.cluster["nodes"] and not report.period.is_latest else None
