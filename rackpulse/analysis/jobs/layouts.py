"""The tables and lines about jobs and job arrays, for both the terminal and the pages."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from rackpulse.analysis.efficiency_layouts import (
    CPU_EFFICIENCY,
    GPU_EFFICIENCY,
    UNUSED_CORES,
    UNUSED_ENERGY,
    UNUSED_GPUS,
    hung_amounts,
    unused_amounts,
)
from rackpulse.analysis.jobs.advice import measured_gpus
from rackpulse.analysis.jobs.advice.requests import ran_out_of_memory
from rackpulse.analysis.jobs.arrays import Array
from rackpulse.analysis.jobs.findings import Verdict
from rackpulse.analysis.jobs.metrics import logged_pct
from rackpulse.analysis.jobs.search import Job
from rackpulse.model.jobs.metrics import JobMetric
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, counted, percent, size, slurm_duration
from rackpulse.presentation.layouts import UNKNOWN, Heading, or_unknown
from rackpulse.presentation.periods import format_time, to_minute

NO_MATCH = "No job matches."
WHY_SLOW = "Why is my job slow?"
NO_FINDINGS = "None: nothing"
_NEARLY_ALL_PCT = 95
_PEAK_INTERVALS = {
    "max_fabricbw": "fabric_interval_s",
    "max_packetrate": "fabric_interval_s",
    "max_mds": "mds_interval_s",
}
NO_JOBS = (
    "No jobs yet. Agents find them in Slurm's cgroups, or with --kubernetes. "
    "`rackpulse doctor` on a node says if they can. "
    "`rackpulse import` reads past ones from sacct."
)


def _short_name(name: str) -> str:
    """Shorten a name in the middle, because the jobs of a sweep differ only at the end."""
    return name if len(name) <= 24 else f"{name[:10]}…{name[-13:]}"


JOBS = [
    Heading("Job", "label"),
    Heading("User", "user"),
    Heading("Name", "name", _short_name, drop_rank=2),
    Heading("State", "state"),
    Heading("Started", "started_at", to_minute, drop_rank=6),
    Heading("Elapsed", "elapsed_s", slurm_duration, drop_rank=1),
    Heading("Nodes", "nodes", amount, drop_rank=5),
    Heading("Cores", "cores", amount, drop_rank=3),
    CPU_EFFICIENCY,
    Heading("GPUs", "gpus", amount, is_about_gpus=True, drop_rank=4),
    GPU_EFFICIENCY._replace(is_about_gpus=True),
    Heading("Mem. eff.", "mem_efficiency_pct", percent),
    Heading("Findings", "remarks"),
]
JOB_NODES = [
    Heading("Node", "node"),
    Heading("Cores", "cores", amount),
    Heading("Busy", "busy_cores", amount),
    Heading("Peak memory", "mem_peak_bytes", size),
    Heading("Reserved", "mem_limit_bytes", size, drop_rank=1),
    Heading("Shared", "is_shared", lambda is_shared: "yes" if is_shared else "no", drop_rank=2),
]
JOB_GPUS = [
    Heading("Node", "node"),
    Heading("GPU", "label"),
    Heading("Busy", "util_pct", percent),
    Heading("Peak memory", "mem_peak_bytes", size),
    Heading("Of", "mem_total_bytes", size, drop_rank=1),
]


def jobs_table(order: str) -> list[Heading]:
    """Return the headings of the list of jobs, including the figure that it is ranked by."""
    ranked = {"gpus": [UNUSED_GPUS], "cores": [UNUSED_CORES], "energy": [UNUSED_ENERGY]}
    return [*JOBS[:-1], *ranked.get(order, ()), JOBS[-1]]


def waste_tables(ranking: str) -> tuple[list[Heading], list[Heading]]:
    """Return the headings for the most wasteful users, and those for the most wasteful jobs."""
    unused, used = (UNUSED_GPUS, GPU_EFFICIENCY) if ranking == "gpus" else (UNUSED_CORES, CPU_EFFICIENCY)
    user = Heading("User", "user", if_null=UNKNOWN)
    in_all = unused._replace(name=f"{unused.name}, whole run")
    return [user, unused, used], [JOBS[0], user, in_all, used, JOBS[-1]]


def job_label(job: Row) -> str:
    return str(job["alias"] or job["job_id"]) + (f" run {job['run']}" if job["run"] else "")


def job_row(job: Job) -> Row:
    """Return the job as a row, with the columns that `JOBS` shows."""
    titles = ", ".join(dict.fromkeys(finding.title for finding in job.verdict.findings))
    judged = "not judged" if job.verdict.not_judged else "partly judged" if job.verdict.is_partial else ""
    return {**job.row, "label": job_label(job.row), "has_findings": bool(titles), "remarks": titles or judged}


def _owner_facts(job: Row) -> Iterator[tuple[str, str]]:
    titles = {key: key.capitalize() for key in ("name", "user", "account", "partition")} | {"qos": "QOS"}
    if job.get("workload"):
        titles |= {"account": "Namespace", "partition": "Queue", "workload": "Kind"}
    return ((title, job[key]) for key, title in titles.items() if job.get(key))


def _waste_facts(job: Row) -> Iterator[tuple[str, str]]:
    if unused := unused_amounts(job):
        yield "Unused", unused
    if hung := hung_amounts(job):
        yield "Lost in hangs", hung


def job_facts(job: Row) -> Iterator[tuple[str, str]]:
    def share(name: str) -> str:
        return "" if job[name] is None else f" ({percent(job[name])})"

    known = partial(or_unknown, job)
    yield from _owner_facts(job)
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
    word = "request" if is_of_kubernetes(job["job_id"]) else "limit"
    limit = "" if job["mem_limit_bytes"] is None else f", with a {word} of {size(job['mem_limit_bytes'])}"
    ran_out = ran_out_of_memory(job)
    seen = " as last seen, before it ran out" if ran_out and job["mem_peak_bytes"] is not None else ""
    yield "Peak memory", f"{known('mem_peak_bytes', size)}{seen}{limit}"
    yield from _waste_facts(job)
    sampled = f"{job['origin']} samples, over {job['measured_pct']:.0f}% of its nodes' time"
    bases = {"samples": sampled, "accounting": "Slurm's accounting"}
    yield "Figures from", bases.get(job["basis"], "the scheduler alone")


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
    interval_s = job[_PEAK_INTERVALS[metric.name]] if metric.name in _PEAK_INTERVALS else None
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
    elif not verdict.from_summary:
        yield f"{NO_FINDINGS} {'else ' if verdict.findings else ''}that was checked is past its threshold."
    yield from (f"Not checked for {what}." for what in verdict.unchecked)


def array_title(array: Array) -> str:
    return f"Job array {array.row['job_id']}"


def array_facts(array: Array) -> Iterator[tuple[str, str]]:
    def span(name: str, show: Callable[[float], str] = amount) -> str:
        values = [task.row[name] for task in array.tasks if task.row[name] is not None]
        if not values:
            return UNKNOWN
        least, most = show(min(values)), show(max(values))
        return least if least == most else f"{least} to {most}, median {show(median(values))}"

    def busy(name: str) -> str:
        return "" if row[name] is None else f"; {percent(row[name])} busy over all tasks"

    def limit(name: str, show: Callable[[float], str]) -> str:
        return "" if (text := span(name, show)) == UNKNOWN else f"; the limit is {text}"

    row = array.row
    yield from _owner_facts(row)
    states = ", ".join(f"{count:,} {state}" for state, count in array.states.items())
    yield "Tasks", f"{len(array.tasks):,} started: {states}"
    if earlier := len(array.runs) - len(array.tasks):
        yield "Earlier runs", f"{earlier:,}, which the totals include"
    yield "First started", format_time(row["started_at"])
    if row["ended_at"]:
        yield "Last ended", format_time(row["ended_at"])
    yield "Elapsed", span("elapsed_s", slurm_duration) + limit("time_limit_s", slurm_duration)
    yield "Cores a task", span("cores") + busy("cpu_efficiency_pct")
    if row["gpus"] != 0:
        yield "GPUs a task", span("gpus") + busy("gpu_efficiency_pct")
    yield "Peak memory", span("mem_peak_bytes", size) + limit("mem_limit_bytes", size)
    if row["cpu_time_s"] is not None:
        yield "CPU time", slurm_duration(row["cpu_time_s"])
    yield from _waste_facts(row)


def array_verdict_lines(array: Array) -> Iterator[str]:
    if array.verdict.not_judged or not array.verdict.findings:
        yield from verdict_lines(array.verdict)
    else:
        yield from (f"Not checked for {what}." for what in array.verdict.unchecked)


def task_rows(array: Array, most: int) -> list[Row]:
    """Return up to `most` runs as rows. If not all fit, those that did not complete come first."""
    runs = array.runs
    if len(runs) > most:
        runs = sorted(runs, key=lambda run: (run.row["state"] == "COMPLETED", run.row["ended_at"] is None))
    return [job_row(run) for run in runs[:most]]


def tasks_note(array: Array, most: int) -> str | None:
    if len(array.runs) <= most:
        return None
    listing = f"`rackpulse jobs --array {array.row['job_id']} --format csv` gives all"
    return f"These are {most} of {len(array.runs):,}, first those that did not complete; {listing}."
