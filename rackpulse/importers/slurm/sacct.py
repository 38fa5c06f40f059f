"""The output of `sacct -P`: a row for each job, and one for each of its steps."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, product

from rackpulse.importers.contents import Contents, Hints, Track
from rackpulse.importers.slurm import sacct_runs
from rackpulse.importers.slurm.sacct_fields import OF_JOBS_ONLY, TIMES, Values
from rackpulse.importers.slurm.sacct_runs import Entry, Job, contents_of
from rackpulse.importers.slurm.sacct_table import Row, looks_like_sacct, read_rows
from rackpulse.importers.text import BadCellError, TextFile, passed_lines, quoted
from rackpulse.importers.times import both_readings_us, zone_note
from rackpulse.model.readings import MICRO
from rackpulse.model.slurm_text import Tres

NAME = sacct_runs.NAME

_Moments = dict[str | None, set[int | None]]
"""What each spelling of a time may mean."""

recognises = looks_like_sacct


def read(file: TextFile, hints: Hints, track: Track) -> Contents:
    rows, other_lines = read_rows(file, hints.columns, track)
    moments, is_local = _moments(file, rows, hints)
    entries, unsure_lines = {}, []
    for line, values in rows:
        entry = entries[line] = _entry(values)
        if not _date(entry, values, moments) and entry.step is None:
            unsure_lines.append(line)
        if entry.ended_us and entry.ended_us < (entry.started_us or 0) and entry.step is None:
            entry.ended_us = None  # Slurm has such rows, after a clock was set or a controller failed.
    jobs, lone_steps = _with_steps(file, entries, set(unsure_lines))
    notes = [zone_note(hints.zone)] * is_local + passed_lines(other_lines)
    if any("start" not in values for _, values in rows):
        notes.append("No column is named Start, so it was worked out from End and Elapsed.")
    if unsure_lines:
        notes.append(
            "Runs passed over because they start in the hour that daylight saving repeats: "
            f"{len(unsure_lines):,}, the first on line {unsure_lines[0]}. Use SLURM_TIME_FORMAT=%s."
        )
    if lone_steps:
        notes.append(f"Steps passed over because their job has no row: {lone_steps:,}.")
    return contents_of(file, jobs, notes)


def _moments(file: TextFile, rows: Sequence[Row], hints: Hints) -> tuple[_Moments, bool]:
    """And whether any rests on the time zone."""
    places = {
        cell: (line, name) for line, values in reversed(rows) for name in TIMES if (cell := values.get(name))
    }
    cells = sorted(places, key=lambda cell: (places[cell][0], TIMES.index(places[cell][1])))
    try:
        early_us, late_us, is_local = both_readings_us(cells, hints.zone, hints.date_order)
    except BadCellError as error:
        line, name = places[cells[error.row]]
        raise file.error(line, f"{name} {quoted(cells[error.row])} {error}") from None
    moments: _Moments = {None: {None}}
    for cell, *readings_us in zip(cells, early_us, late_us, strict=True):
        moments[cell] = {round(one_us, -6) for one_us in readings_us}  # A spreadsheet's serials are inexact.
    return moments, is_local


def _entry(values: Values) -> Entry:
    known_as, step = values.get("jobid") or values["jobidraw"]
    job_id, raw_step = values.get("jobidraw") or (known_as, None)
    jobs_own = [values[name] for name in OF_JOBS_ONLY if name in values]
    # A spreadsheet takes the step 123.0 for a number, and saves it as 123.
    is_nameless_step = bool({"user", "partition"} & values.keys()) and not any(jobs_own)
    minutes, parts_us = values.get("timelimitraw"), [values.get("usercpu"), values.get("systemcpu")]
    entry = Entry(
        job_id,
        values["state"],
        alias=None if known_as.isdecimal() else known_as,
        step=step or raw_step or ("0" if is_nameless_step else None),
        elapsed_s=values.get("elapsedraw", values.get("elapsed")),
        suspended_s=values.get("suspended"),
        run=values.get("restarts"),
        name=values.get("jobname"),
        user=values.get("user"),
        account=values.get("account"),
        partition=values.get("partition"),
        exit_code=values.get("exitcode"),
        nodes=values.get("allocnodes") or values.get("nnodes"),
        node_list=values.get("nodelist"),
        cores=values.get("alloccpus") or values.get("ncpus"),
        tres=values.get("alloctres", Tres()),
        time_limit_s=minutes * 60 if minutes else values.get("timelimit"),
        cpu_time_us=values.get("totalcpu") or (None if None in parts_us else sum(filter(None, parts_us))),
        tasks=values.get("ntasks"),
        task_cpu_time_us=values.get("avecpu"),
        mem_bytes=values.get("tresusageintot"),
        largest_task_bytes=values.get("maxrss"),
        mean_task_bytes=values.get("averss"),
    )
    if "reqmem" in values and "alloctres" not in values:
        size_bytes, each = values["reqmem"]
        entry.mem_limit_bytes = (size_bytes or 0) * ({"n": entry.nodes, "c": entry.cores}.get(each, 1) or 0)
    return entry


def _date(entry: Entry, values: Values, moments: _Moments) -> bool:
    """Set the times that are sure, and say whether the start is. Only a repeated hour leaves doubt."""
    choices = list(product(*(moments[values.get(name)] for name in TIMES)))
    lasted_us = None if entry.elapsed_s is None else (entry.elapsed_s + (entry.suspended_s or 0)) * MICRO
    if "start" not in values and lasted_us is not None:
        choices = [(submit_us, end_us and end_us - lasted_us, end_us) for submit_us, _, end_us in choices]
    if len(choices) > 1:
        in_order = [one for one in choices if (known := list(filter(None, one))) == sorted(known)]
        timed = [one for one in in_order if one[1] and one[2] and one[2] - one[1] == lasted_us]
        choices = timed or in_order or choices
    submits_us, starts_us, ends_us = map(set, zip(*choices, strict=True))
    entry.submitted_us, entry.started_us, entry.ended_us = (
        min(times_us) if len(times_us) == 1 else None for times_us in (submits_us, starts_us, ends_us)
    )
    return len(starts_us) == 1


def _with_steps(file: TextFile, entries: dict[int, Entry], unsure_lines: set[int]) -> tuple[list[Job], int]:
    """The jobs, and how many steps have none. Rows may have been sorted, or saved twice."""
    jobs = {line: (entry, list[Entry]()) for line, entry in entries.items() if entry.step is None}
    lines_of: dict[str, list[int]] = defaultdict(list)
    for line, (job, _) in jobs.items():
        lines_of[job.job_id].append(line)
    for lines in lines_of.values():
        _refuse_runs_at_once(file, {line: entries[line] for line in lines})
    lone_steps = 0
    for line, step in entries.items():
        if step.step is None:
            continue
        lines = lines_of.get(step.job_id, [])
        began = [one for one in lines if (entries[one].started_us or 0) <= (step.started_us or 2**63)]
        if len(lines) > 1 and (not step.started_us or unsure_lines.intersection(lines)):
            began = [one for one in lines if one < line][-1:]
        if began := began or lines[:1]:
            # Of two copies of one run, the one that the step follows.
            jobs[max(began, key=lambda one: (entries[one].started_us or 0, one < line, one))][1].append(step)
        else:
            lone_steps += 1
    return [job for line, job in jobs.items() if line not in unsure_lines], lone_steps


def _refuse_runs_at_once(file: TextFile, runs: dict[int, Entry]) -> None:
    starts = sorted((run.started_us, line) for line, run in runs.items() if run.started_us)
    for (early_us, earlier), (late_us, later) in pairwise(starts):
        if early_us < late_us < (runs[earlier].ended_us or 0) - 60 * MICRO:
            raise file.error(
                later,
                f"job {runs[later].job_id} starts while its run on line {earlier} lasts; if a spreadsheet "
                "has cut a step's id short, import the original, and import only one cluster's jobs",
            )
