"""Folds the entries of Slurm's accounting, one for each job and each step, into runs."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import astuple

from rackpulse.importers.contents import Contents, Run
from rackpulse.importers.slurm.run_overlap import RunOverlap
from rackpulse.importers.text import TextFile
from rackpulse.model import JobRecord
from rackpulse.model.cpu_time import CPU_TIME_SLACK_S, MAX_CPU_SHARE
from rackpulse.model.job_records import UNFINISHED_STATES
from rackpulse.model.readings import MICRO
from rackpulse.model.slurm_text import FINAL_STATES, WAITING_STATES, Tres
from rackpulse.system.errors import RackpulseError

NAME = "the output of sacct"
STATES = frozenset({*UNFINISHED_STATES, *FINAL_STATES, *WAITING_STATES, "COMPLETING", "REVOKED"})

_ENDED_STATES = {*FINAL_STATES, "REQUEUED"}
_SCRIPT_STEPS = ("batch", "interactive")
_ROUNDING = 1.01


class Entry(msgspec.Struct, gc=False):
    """A job's or a step's. None is what the file does not say."""

    job_id: str
    """The raw one, if the file has it."""
    state: str
    alias: str | None = None
    step: str | None = None
    started_us: int | None = None
    ended_us: int | None = None
    submitted_us: int | None = None
    elapsed_s: int | None = None
    suspended_s: int | None = None
    run: int | None = None
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    exit_code: str | None = None
    nodes: int | None = None
    node_list: str | None = None
    cores: int | None = None
    tres: Tres = Tres()
    mem_limit_bytes: int | None = None
    time_limit_s: int | None = None
    cpu_time_us: int | None = None
    tasks: int | None = None
    task_cpu_time_us: int | None = None
    """The mean of its tasks."""
    mem_bytes: int | None = None
    """The sum of its tasks' peaks."""
    largest_task_bytes: int | None = None
    mean_task_bytes: int | None = None


Job = tuple[Entry, list[Entry]]
"""With its steps."""


def contents_of(file: TextFile, jobs: Sequence[Job], notes: Iterable[str] = ()) -> Contents:
    if not jobs:
        raise RackpulseError(f"{file.path} lists no job")
    # A site may have begun to account for GPUs at any time, so only later jobs are known to have had none.
    gpus_since_us = min(
        (job.started_us for job, _ in jobs if job.tres.counts_all_gpus and job.started_us), default=None
    )
    contents, counts = Contents(file.path, "job run", notes=list(notes)), Counter[str]()
    distinct, runs = _distinct(jobs), []
    for job, steps in distinct:
        if not job.started_us or _never_ran(job):
            counts["Jobs passed over because they have not run"] += 1
            continue
        counts_gpus = gpus_since_us is not None and job.started_us >= gpus_since_us
        runs.append(_run(job, job.started_us, steps, counts_gpus=counts_gpus))
    contents.runs = RunOverlap(None, runs).take(runs)
    repeats = len(jobs) - len(distinct) + len(runs) - len(contents.runs)
    counts["Rows passed over because the file repeats them"] = repeats
    counts["Runs that cannot be matched with what nodes measured; add JobIDRaw to --format"] = sum(
        not run.record.job_id.isdecimal() for run in contents.runs
    )
    contents.notes += [f"{label}: {count:,}." for label, count in counts.items() if count]
    if impossible := [run.record.job_id for run in contents.runs if _has_impossible_cpu_time(run.record)]:
        contents.notes.append(
            "Runs without a CPU efficiency, because they have more CPU time than their cores could give: "
            f"{len(impossible):,}, the first being job {impossible[0]}."
        )
    return contents


def _distinct(jobs: Sequence[Job]) -> list[Job]:
    """A row that was saved twice must not count twice, nor split a job's steps between its copies."""
    found: dict[object, tuple[Entry, dict[object, Entry]]] = {}
    for job, steps in jobs:
        found.setdefault(astuple(job), (job, {}))[1].update((astuple(step), step) for step in steps)
    return [(job, list(steps.values())) for job, steps in found.values()]


def _has_impossible_cpu_time(record: JobRecord) -> bool:
    if not (record.cpu_time_us and record.cores and record.ended_us):
        return False
    elapsed_s = (record.ended_us - record.started_us) / MICRO - (record.suspended_s or 0)
    return record.cpu_time_us / MICRO > record.cores * (elapsed_s + CPU_TIME_SLACK_S) * MAX_CPU_SHARE


def _never_ran(job: Entry) -> bool:
    """Older releases give a job that is cancelled while it waits a start, and the same end."""
    has_held_nothing = job.started_us == job.ended_us and not job.node_list
    return (job.state in ("CANCELLED", "DEADLINE") and has_held_nothing) or job.state not in {
        *_ENDED_STATES,
        *UNFINISHED_STATES,
        "COMPLETING",
    }


def _run(job: Entry, started_us: int, steps: list[Entry], *, counts_gpus: bool) -> Run:
    # The part of a run before its size changed stays RESIZING for good.
    state = {"COMPLETING": "RUNNING", "RESIZING": "RESIZED" if job.ended_us else "RESIZING"}.get(
        job.state, job.state
    )
    lasted_until_us = None
    if job.elapsed_s is not None:
        lasted_until_us = started_us + (job.elapsed_s + (job.suspended_s or 0)) * MICRO
    record = JobRecord(
        job.job_id,
        started_us,
        state,
        run=job.run,
        alias=job.alias,
        name=job.name,
        user=job.user,
        account=job.account,
        partition=job.partition,
        submitted_us=job.submitted_us,
        nodes=job.tres.nodes or job.nodes or None,
        node_list=job.node_list,
        cores=job.tres.cores or job.cores or None,
        gpus=0 if job.tres.gpus is None and job.tres.cores and counts_gpus else job.tres.gpus,
        mem_limit_bytes=job.tres.mem_bytes or job.mem_limit_bytes or None,
        time_limit_s=job.time_limit_s or None,
    )
    if state not in UNFINISHED_STATES:
        record.ended_us, record.exit_code = job.ended_us or lasted_until_us, job.exit_code
        # 0 is what `sacct -X` prints, and what a site has that gathers nothing.
        record.cpu_time_us = job.cpu_time_us or _cpu_time_us(steps) or None
        record.suspended_s = job.suspended_s or _unaccounted_s(job, started_us)
        record.mem_peak_bytes = _mem_peak_bytes(job, steps, record.nodes)
    return Run(record, record.ended_us or lasted_until_us or started_us)


def _unaccounted_s(job: Entry, started_us: int) -> int | None:
    """Elapsed leaves out the time in which a job was suspended."""
    if not job.ended_us or job.elapsed_s is None:
        return None
    unaccounted_s = (job.ended_us - started_us) // MICRO - job.elapsed_s
    return unaccounted_s if unaccounted_s > 1 else None


def _cpu_time_us(steps: list[Entry]) -> int:
    return sum(step.cpu_time_us or 0 for step in steps)


def _mem_peak_bytes(job: Entry, steps: list[Entry], nodes: int | None) -> int | None:
    """As seff has it: the largest step's, if every step is there and tells its own."""
    rounding_us = (len(steps) + 1) * MICRO
    if (job.cpu_time_us or 0) > _cpu_time_us(steps) * _ROUNDING + rounding_us:
        return None
    # The extern step only holds what ssh starts, so it is no loss where it tells nothing.
    sizes = [_step_bytes(step, nodes) for step in steps]
    if any(
        size is None and (step.step != "extern" or step.largest_task_bytes)
        for step, size in zip(steps, sizes, strict=True)
    ):
        return None
    return max(filter(None, sizes), default=None)


def _step_bytes(step: Entry, nodes: int | None) -> int | None:
    if step.mem_bytes is not None:
        return step.mem_bytes
    largest_bytes, mean_bytes = step.largest_task_bytes, step.mean_task_bytes
    if largest_bytes == 0 or _has_one_task(step, nodes):
        return mean_bytes if largest_bytes is None else largest_bytes
    if not step.tasks or not mean_bytes:
        return None
    # Slurm's mean is the total over the tasks. Where the largest belies it, one of them is wrong.
    is_sound = largest_bytes is None or mean_bytes <= largest_bytes <= mean_bytes * step.tasks * _ROUNDING
    return mean_bytes * step.tasks if is_sound else None


def _has_one_task(step: Entry, nodes: int | None) -> bool:
    if step.tasks is not None:
        return step.tasks == 1
    if step.step in _SCRIPT_STEPS or (step.step == "extern" and nodes == 1):
        return True
    # Its mean task is as large as its largest, and has all its CPU time rather than half or less.
    mean_us, all_us = step.task_cpu_time_us or 0, step.cpu_time_us or 0
    return step.mean_task_bytes == step.largest_task_bytes and abs(mean_us - all_us) < all_us / 4
