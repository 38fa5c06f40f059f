"""Imports the output of `sacct -P`, which has a row for each job and for each of its steps."""

from collections import defaultdict
from itertools import pairwise, product

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.slurm import sacct_runs
from rackpulse.importers.slurm.sacct_fields import JOB_ONLY_COLUMNS, TIMES, Values
from rackpulse.importers.slurm.sacct_runs import AccountingEntry, JobWithSteps, contents_of
from rackpulse.importers.slurm.sacct_table import looks_like_sacct, read_rows
from rackpulse.importers.text import NOT_ROWS, BadCellError, TextFile, count_notes, line_notes, quoted
from rackpulse.importers.times import possible_times_us, zone_note
from rackpulse.model.jobs.slurm_text import Tres
from rackpulse.model.units import MICRO, MINUTE_US

NAME = sacct_runs.NAME

_Moments = dict[str | None, set[int | None]]
"""For each time's text, the moments that it may mean: two in the hour that daylight saving repeats."""

recognises = looks_like_sacct


def read(file: TextFile, options: ImportOptions) -> Contents:
    rows, other_lines = read_rows(file, options.columns)
    moments, is_local = _moments(file, rows, options)
    entries, ambiguous_lines = {}, []
    for line, values in rows.items():
        entry = entries[line] = _entry(values)
        has_one_start = _set_times(entry, values, moments)
        if entry.step is None and not has_one_start:
            ambiguous_lines.append(line)
        if entry.step is None and entry.ended_us and entry.ended_us < entry.started_us:
            entry.ended_us = None  # Slurm has such rows, after a clock was set or a controller failed.
    jobs, lone_steps = _with_steps(file, entries, set(ambiguous_lines))
    if lone_steps and not jobs and not ambiguous_lines:
        raise file.error(min(rows), "every row is a step, as 123.0 is; import sacct's output with its jobs")
    notes = [zone_note(options.zone)] * is_local + line_notes(NOT_ROWS, other_lines)
    if any("start" not in values for values in rows.values()):
        notes.append("No column is named Start, so it was worked out from End and Elapsed.")
    why = "they start in the hour that daylight saving repeats (use SLURM_TIME_FORMAT=%s)"
    notes += line_notes(f"Runs skipped because {why}", ambiguous_lines)
    notes += count_notes({"Steps skipped because their job has no row": lone_steps})
    return contents_of(file, jobs, notes)


def _moments(file: TextFile, rows: dict[int, Values], options: ImportOptions) -> tuple[_Moments, bool]:
    """The possible moments of every time in the rows, and whether any depends on the time zone."""
    places: dict[str, tuple[int, str]] = {}  # The line and the column in which each time first appears.
    for (line, values), name in product(rows.items(), TIMES):
        if cell := values.get(name):
            places.setdefault(cell, (line, name))
    cells = list(places)
    try:
        early_us, late_us, is_local = possible_times_us(cells, options.zone, options.date_order)
    except BadCellError as error:
        line, name = places[cells[error.row]]
        raise file.error(line, f"{name} {quoted(cells[error.row])} {error}") from None
    moments: _Moments = {None: {None}}
    for cell, *readings_us in zip(cells, early_us, late_us, strict=True):
        moments[cell] = {round(one_us, -6) for one_us in readings_us}  # A spreadsheet's serials are inexact.
    return moments, is_local


def _entry(values: Values) -> AccountingEntry:
    shown_id, step = values.get("jobid") or values["jobidraw"]
    job_id, raw_step = values.get("jobidraw") or (shown_id, None)
    job_only = [values[name] for name in JOB_ONLY_COLUMNS if name in values]
    # A spreadsheet reads the step id 123.0 as a number, and saves it as 123.
    lost_its_step_id = bool({"user", "partition"} & values.keys()) and not any(job_only)
    minutes, parts_us = values.get("timelimitraw"), [values.get("usercpu"), values.get("systemcpu")]
    entry = AccountingEntry(
        job_id,
        started_us=0,
        state=values["state"],
        alias=None if shown_id.isdecimal() else shown_id,
        step=step or raw_step or ("0" if lost_its_step_id else None),
        elapsed_s=values.get("elapsedraw", values.get("elapsed")),
        suspended_s=values.get("suspended"),
        run=values.get("restarts"),
        name=values.get("jobname"),
        user=values.get("user"),
        account=values.get("account"),
        qos=values.get("qos"),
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


def _set_times(entry: AccountingEntry, values: Values, moments: _Moments) -> bool:
    """Set the entry's unambiguous times, and return whether its start is one of them."""
    choices = list(product(*(moments[values.get(name)] for name in TIMES)))
    lasted_us = None if entry.elapsed_s is None else (entry.elapsed_s + (entry.suspended_s or 0)) * MICRO
    if "start" not in values and lasted_us is not None:
        choices = [(submit_us, end_us and end_us - lasted_us, end_us) for submit_us, _, end_us in choices]
    if len(choices) > 1:  # Prefer the choices whose times are in order, and then those that match Elapsed.
        in_order = [one for one in choices if (known := list(filter(None, one))) == sorted(known)]
        timed = [one for one in in_order if one[1] and one[2] and one[2] - one[1] == lasted_us]
        choices = timed or in_order or choices
    submitted_us, started_us, ended_us = map(set, zip(*choices, strict=True))
    entry.submitted_us, entry.ended_us = _only(submitted_us), _only(ended_us)
    entry.started_us = _only(started_us) or 0
    return len(started_us) == 1


def _only(moments_us: set[int | None]) -> int | None:
    return next(iter(moments_us)) if len(moments_us) == 1 else None


def _with_steps(
    file: TextFile, entries: dict[int, AccountingEntry], ambiguous_lines: set[int]
) -> tuple[list[JobWithSteps], int]:
    """The jobs with their steps, and how many steps have no job. Rows may be sorted or repeated."""
    jobs = {line: (entry, list[AccountingEntry]()) for line, entry in entries.items() if entry.step is None}
    lines_of: dict[str, list[int]] = defaultdict(list)
    for line, (job, _) in jobs.items():
        lines_of[job.job_id].append(line)
    for lines in lines_of.values():
        _refuse_overlapping_runs(file, {line: entries[line] for line in lines})
    lone_steps = 0
    for line, step in entries.items():
        if step.step is None:
            continue
        lines = lines_of.get(step.job_id, [])
        began = [one for one in lines if entries[one].started_us <= (step.started_us or 2**63)]
        if len(lines) > 1 and (not step.started_us or ambiguous_lines.intersection(lines)):
            began = [one for one in lines if one < line][-1:]
        if began := began or lines[:1]:
            # If the file repeats a run, take the copy that the step follows.
            jobs[max(began, key=lambda one: (entries[one].started_us, one < line, one))][1].append(step)
        else:
            lone_steps += 1
    return [job for line, job in jobs.items() if line not in ambiguous_lines], lone_steps


def _refuse_overlapping_runs(file: TextFile, runs: dict[int, AccountingEntry]) -> None:
    starts = sorted((run.started_us, line) for line, run in runs.items() if run.started_us)
    for (early_us, earlier), (late_us, later) in pairwise(starts):
        if early_us < late_us < (runs[earlier].ended_us or 0) - MINUTE_US:
            raise file.error(
                later,
                f"job {runs[later].job_id} starts while its run on line {earlier} lasts; if a spreadsheet "
                "has cut a step's id short, import the original, and import only one cluster's jobs",
            )
