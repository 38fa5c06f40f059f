"""Summarises a job array. Its tasks share one script, so any advice has to suit all of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.arithmetic import WASTE_COLUMNS, divide, greatest, known_sum
from rackpulse.analysis.jobs.advice import measured_gpus, requests, used_node_count, working_gpus
from rackpulse.analysis.jobs.findings import CHECK_OTHER_TASKS, FATAL_KINDS, TITLES, JobFinding, Verdict
from rackpulse.analysis.jobs.script import ScriptChange, script_change
from rackpulse.analysis.jobs.search import Job, JobFilter, find_jobs
from rackpulse.analysis.queries import select
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, listed

VIEWS = ("job_records",)
_SHARED = ("name", "user", "account", "partition", "state", "time_limit_s", "basis", "origin")
_PER_TASK = ("nodes", "cores", "gpus", "threads_per_core", "mem_limit_bytes")
_GREATEST = ("elapsed_s", "mem_peak_bytes", "mem_efficiency_pct", "time_efficiency_pct")
_SUMMED = ("cpu_time_s", "oom_kills", "hung_s", *WASTE_COLUMNS)
_OVER_REQUESTED = ("memory_over_requested", "time_over_requested")
_NEED_TOLERANCE = 1.05
_NAMED = 5


class Array(NamedTuple):
    row: Row
    """The array's totals, in the columns of a job's summary."""
    verdict: Verdict
    script: ScriptChange
    tasks: list[Job]
    """The last run of each task."""
    runs: list[Job]
    """All runs, in the order of their tasks."""

    @property
    def states(self) -> dict[str, int]:
        return dict(Counter(task.row["state"] for task in self.tasks).most_common())


def find_array(connection: DuckDBPyConnection, job_id: str, limits: JobThresholds) -> Array | None:
    """Find an array by the id that sbatch printed, which is also the raw id of its last task."""
    if not re.fullmatch(r"\d+", job_id := job_id.strip()):
        return None
    runs = list(find_jobs(connection, JobFilter(array=job_id), limits))
    if not runs:
        return None
    # Slurm uses ids again, for a plain job or for another array.
    newest = runs[0].row
    query = "FROM job_records WHERE job_id = $id AND alias IS NULL AND started_at > $after LIMIT 1"
    if select(connection, query, id=job_id, after=newest["started_at"]):
        return None
    return summarise_array(job_id, [run for run in runs if run.row["user"] == newest["user"]], limits)


def summarise_array(job_id: str, runs: Sequence[Job], limits: JobThresholds) -> Array:
    runs = natsorted(runs, key=lambda run: (run.row["alias"], run.row["started_at"].timestamp()))
    tasks = list({run.row["alias"]: run for run in runs}.values())
    findings = list(_findings(tasks, limits))
    verdict = Verdict(findings)
    if all(task.verdict.not_judged for task in tasks):
        reason = f"no task can be judged; for task {tasks[0].row['alias']}, {tasks[0].verdict.not_judged}"
        verdict = verdict._replace(not_judged=reason)
    elif partly := [row["alias"] for row, its in tasks if its.not_judged or its.is_partial]:
        what = f"some or all of the use of {counted(len(partly), 'task')}: {listed(partly, _NAMED)}"
        verdict = verdict._replace(unchecked=(what,), is_partial=True)
    largest = max((task.row for task in tasks), key=requests.node_limit_bytes)
    of_nodes = [one for task in tasks for one in task.verdict.alerted if one.kind not in TITLES]
    script = script_change(largest, [*findings, *of_nodes])  # Each task may have met another bad node.
    return Array(_totals(job_id, [run.row for run in runs], tasks), verdict, script, tasks, runs)


def _totals(job_id: str, runs: Sequence[Row], tasks: Sequence[Job]) -> Row:
    """Sums include earlier runs, to match the listed rows. A value in which tasks differ is None."""

    def known(name: str) -> list[Any]:
        return [run[name] for run in runs if run[name] is not None]

    def shared(name: str) -> Any:
        value, *others = {task.row[name] for task in tasks}
        return None if others else value

    def efficiency_pct(name: str, unit: str) -> float | None:
        weights = [(run[name], (run[unit] or 0) * run["elapsed_s"]) for run in runs if run[name] is not None]
        return divide(sum(value * weight for value, weight in weights), sum(weight for _, weight in weights))

    return {
        **dict.fromkeys(runs[0]),
        **{name: shared(name) for name in _SHARED + _PER_TASK},
        **{name: greatest(known(name)) for name in _GREATEST},
        **{name: known_sum(runs, name) for name in _SUMMED},
        "job_id": job_id,
        "submitted_at": min(known("submitted_at"), default=None),
        "started_at": min(known("started_at")),
        "ended_at": max(known("ended_at")) if len(known("ended_at")) == len(runs) else None,
        "cpu_efficiency_pct": efficiency_pct("cpu_efficiency_pct", "cores"),
        "gpu_efficiency_pct": efficiency_pct("gpu_efficiency_pct", "gpus"),
        "missing": {},
        "node_wide": [],
        "per_node": [],
        "per_gpu": [],
    }


def _findings(tasks: Sequence[Job], limits: JobThresholds) -> Iterator[JobFinding]:
    """Yield one finding of each kind, with the task that needs the most as its example."""
    by_kind: dict[str, dict[str, JobFinding]] = defaultdict(dict)
    for task in tasks:
        for finding in task.verdict.findings:
            by_kind[finding.kind].setdefault(task.row["alias"], finding)
    for kind, found in by_kind.items():
        if kind in _OVER_REQUESTED and by_kind.keys() & FATAL_KINDS:  # A killed task's real need is unknown.
            continue
        needs = {task.row["alias"]: _needs(kind, task.row, limits) for task in tasks}
        example = max(found, key=needs.__getitem__)
        finding = found[example]
        change, options = finding.change.removesuffix(CHECK_OTHER_TASKS), finding.options
        if options and kind in TITLES and kind not in FATAL_KINDS:
            if needier := [alias for alias in needs if needs[alias].exceeds(needs[example])]:
                change = (
                    f"Other tasks need more, such as {needier[0]}. To ask for less, submit these separately."
                )
                options = ()
            elif kind in _OVER_REQUESTED and not all(task.row["ended_at"] for task in tasks):
                change, options = "Wait for the tasks that still run: they may need more.", ()
            elif doubt := next(_unknown_needs(kind, tasks), None):
                change, options = f"Other tasks may need more, such as {doubt}.", ()
        share = f"In {len(found):,} of {counted(len(tasks), 'task')}"
        which = f": {listed(list(found), _NAMED)}" if 1 < len(found) < len(tasks) else ""
        evidence = f"{share}{which}. Task {example}: {finding.evidence}"
        yield finding._replace(evidence=evidence, change=change, options=options)


def _unknown_needs(kind: str, tasks: Sequence[Job]) -> Iterator[str]:
    """Yield each task whose need of the finding's resource is unknown, with the reason."""
    for task, _ in tasks:
        if kind == "memory_over_requested":
            reason = requests.why_memory_is_unchecked(task)
        elif kind == "time_over_requested":
            reason = requests.why_time_is_unchecked(task)
        elif task["gpus"]:
            reason = "not all its GPUs were measured" if len(measured_gpus(task)) < task["gpus"] else None
        else:
            reason = "its use of cores is unknown" if task["busy_cores"] is None else None
        if reason:
            yield f"{task['alias']}: {reason}"


class _Needs(NamedTuple):
    """How much a task needs of the resource that a finding is about."""

    gpus: int = 0
    nodes: int = 0
    amount: float = 0

    def exceeds(self, other: "_Needs") -> bool:
        needs_more = self.amount > _NEED_TOLERANCE * other.amount
        return needs_more or self.gpus > other.gpus or self.nodes > other.nodes


def _needs(kind: str, task: Row, limits: JobThresholds) -> _Needs:
    if kind == "out_of_memory":
        return _Needs(amount=requests.node_limit_bytes(task))
    if kind == "memory_over_requested":
        return _Needs(amount=requests.needed_bytes(task) or 0)
    if kind in ("out_of_time", "time_over_requested"):
        return _Needs(amount=task["elapsed_s"])
    gpus, nodes = len(working_gpus(task, limits)), used_node_count(task, limits)
    if kind == "low_gpu_use":
        return _Needs(gpus, nodes, task["gpu_efficiency_pct"] or 0)
    return _Needs(gpus, nodes, 0 if task["gpus"] else task["busy_cores"] or 0)
