"""Combines Slurm's accounting entries for a job and its steps into one record for each run."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import astuple

from rackpulse.importers.contents import Contents, RunRecord
from rackpulse.importers.slurm.known_runs import KnownRuns
from rackpulse.importers.text import TextFile, count_notes
from rackpulse.model import JobRecord
from rackpulse.model.jobs.cpu_time import CPU_TIME_SLACK_S, MAX_CPU_SHARE
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.jobs.slurm_text import FINAL_STATES, WAITING_STATES, Tres
from rackpulse.model.units import MICRO
from rackpulse.system.errors import RackpulseError

NAME = "the output of sacct"
STATES = frozenset({*UNFINISHED_STATES, *FINAL_STATES, *WAITING_STATES, "COMPLETING", "REVOKED"})

_ENDED_STATES = {*FINAL_STATES, "REQUEUED"}
_SCRIPT_STEPS = ("batch", "interactive")
_ROUNDING = 1.01


class AccountingEntry(JobRecord, gc=False):
    """The accounting of one job or step as the file gives it. `started_us` is 0 if it is unknown."""

    step: str | None = None
    elapsed_s: int | None = None
    tres: Tres = Tres()
    tasks: int | None = None
    task_cpu_time_us: int | None = None
    """The mean CPU time of its tasks."""
    mem_bytes: int | None = None
    """The sum of its tasks' peaks."""
    largest_task_bytes: int | None = None
    mean_task_bytes: int | None = None


JobWithSteps = tuple[AccountingEntry, list[AccountingEntry]]


def contents_of(file: TextFile, jobs: Sequence[JobWithSteps], notes: Iterable[str] = ()) -> Contents:
    if not jobs:
        raise RackpulseError(f"{file.path} lists no job")
    # A site may have begun to account for GPUs at any time. Only after the first job with GPUs does a missing
    # count mean 0.
    gpu_starts_us = [job.started_us for job, _ in jobs if job.tres.counts_all_gpus and job.started_us]
    gpus_since_us = min(gpu_starts_us, default=math.inf)
    distinct = _distinct(jobs)
    started = [
        _run(job, steps, counts_gpus=job.started_us >= gpus_since_us)
        for job, steps in distinct
        if _has_run(job)
    ]
    known = KnownRuns()
    known.learn_raw_ids(started)
    runs = known.take_new(started)
    raw_id_fix = "Runs that cannot be matched with what nodes measured; add JobIDRaw to --format"
    counts = {
        "Jobs skipped because they have not run": len(distinct) - len(started),
        "Rows skipped because the file repeats them": len(jobs) - len(distinct) + len(started) - len(runs),
        raw_id_fix: sum(not run.record.job_id.isdecimal() for run in runs),
    }
    notes = [*notes, *count_notes(counts)]
    if impossible := [run.record.job_id for run in runs if _has_impossible_cpu_time(run.record)]:
        notes.append(
            "Runs without a CPU efficiency, because they have more CPU time than their cores could give: "
            f"{len(impossible):,}, the first being job {impossible[0]}."
        )
    return Contents(file.path, "job run", runs=runs, notes=notes)


def _distinct(jobs: Sequence[JobWithSteps]) -> list[JobWithSteps]:
    """The jobs without repeated rows. Steps listed under different copies of a job are merged."""
    found: dict[object, tuple[AccountingEntry, dict[object, AccountingEntry]]] = {}
    for job, steps in jobs:
        found.setdefault(astuple(job), (job, {}))[1].update((astuple(step), step) for step in steps)
    return [(job, list(steps.values())) for job, steps in found.values()]


def _has_impossible_cpu_time(record: JobRecord) -> bool:
    if not (record.cpu_time_us and record.cores and record.ended_us):
        return False
    elapsed_s = (record.ended_us - record.started_us) / MICRO - (record.suspended_s or 0)
    return record.cpu_time_us / MICRO > record.cores * (elapsed_s + CPU_TIME_SLACK_S) * MAX_CPU_SHARE


def _has_run(job: AccountingEntry) -> bool:
    """In older releases, a job that is cancelled in the queue has a start too, which equals its end."""
    has_held_nothing = job.started_us == job.ended_us and not job.node_list
    has_started = bool(job.started_us) and job.state in {*_ENDED_STATES, *UNFINISHED_STATES, "COMPLETING"}
    return has_started and not (job.state in ("CANCELLED", "DEADLINE") and has_held_nothing)


def _run(job: AccountingEntry, steps: list[AccountingEntry], *, counts_gpus: bool) -> RunRecord:
    record = JobRecord(**{name: getattr(job, name) for name in JobRecord.__struct_fields__})
    if job.state == "COMPLETING":
        record.state = "RUNNING"
    elif job.state == "RESIZING" and job.ended_us:  # The part before a resize keeps that state forever.
        record.state = "RESIZED"
    record.nodes, record.cores = job.tres.nodes or job.nodes or None, job.tres.cores or job.cores or None
    record.gpus = 0 if job.tres.gpus is None and job.tres.cores and counts_gpus else job.tres.gpus
    record.mem_limit_bytes = job.tres.mem_bytes or job.mem_limit_bytes or None
    record.time_limit_s = job.time_limit_s or None
    lasted_until_us = None
    if job.elapsed_s is not None:
        lasted_until_us = job.started_us + (job.elapsed_s + (job.suspended_s or 0)) * MICRO
    if record.state in UNFINISHED_STATES:
        record.ended_us = record.exit_code = record.cpu_time_us = record.suspended_s = None
    else:
        record.ended_us = job.ended_us or lasted_until_us
        # `sacct -X` prints 0, and so does a site that gathers no usage.
        record.cpu_time_us = job.cpu_time_us or _cpu_time_us(steps) or None
        record.suspended_s = job.suspended_s or _suspended_s(job)
        record.mem_peak_bytes = _mem_peak_bytes(job, steps, record.nodes)
    return RunRecord(record, record.ended_us or lasted_until_us or job.started_us)


def _suspended_s(job: AccountingEntry) -> int | None:
    """The time for which the job was suspended, which Elapsed leaves out."""
    if not job.ended_us or job.elapsed_s is None:
        return None
    unaccounted_s = (job.ended_us - job.started_us) // MICRO - job.elapsed_s
    return unaccounted_s if unaccounted_s > 1 else None


def _cpu_time_us(steps: list[AccountingEntry]) -> int:
    return sum(step.cpu_time_us or 0 for step in steps)


def _mem_peak_bytes(job: AccountingEntry, steps: list[AccountingEntry], nodes: int | None) -> int | None:
    """The largest step's peak, as in seff. None if a step is missing or gives no figure."""
    rounding_us = (len(steps) + 1) * MICRO
    if (job.cpu_time_us or 0) > _cpu_time_us(steps) * _ROUNDING + rounding_us:
        return None
    sizes = [_step_bytes(step, nodes) for step in steps]
    for step, size in zip(steps, sizes, strict=True):
        # The extern step only holds ssh sessions, so it may lack a figure.
        if size is None and (step.step != "extern" or step.largest_task_bytes):
            return None
    return max(filter(None, sizes), default=None)


def _step_bytes(step: AccountingEntry, nodes: int | None) -> int | None:
    if step.mem_bytes is not None:
        return step.mem_bytes
    largest_bytes, mean_bytes = step.largest_task_bytes, step.mean_task_bytes
    if largest_bytes == 0 or _has_one_task(step, nodes):
        return mean_bytes if largest_bytes is None else largest_bytes
    if not step.tasks or not mean_bytes:
        return None
    # The mean times the tasks is the total, unless the largest task's figure contradicts it.
    total_bytes = mean_bytes * step.tasks
    is_consistent = largest_bytes is None or mean_bytes <= largest_bytes <= total_bytes * _ROUNDING
    return total_bytes if is_consistent else None


def _has_one_task(step: AccountingEntry, nodes: int | None) -> bool:
    if step.tasks is not None:
        return step.tasks == 1
    if step.step in _SCRIPT_STEPS or (step.step == "extern" and nodes == 1):
        return True
    # With one task, the mean equals the largest and has all the CPU time. With more, it has at most half.
    mean_us, all_us = step.task_cpu_time_us or 0, step.cpu_time_us or 0
    return step.mean_task_bytes == step.largest_task_bytes and abs(mean_us - all_us) < all_us / 4
