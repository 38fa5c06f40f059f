"""Prints a list of jobs, one job, or a job array."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
from rich.table import Table
from rich.text import Text

from rackpulse.analysis.alerts.formatting import short_id
from rackpulse.analysis.jobs import layouts, script
from rackpulse.analysis.jobs.arrays import Array
from rackpulse.analysis.jobs.brief import Brief, array_brief, job_brief
from rackpulse.analysis.jobs.findings import JobFinding
from rackpulse.analysis.jobs.script import ScriptChange, script_change
from rackpulse.analysis.jobs.search import LISTED_COLUMNS, Job
from rackpulse.analysis.jobs.timeline import Timeline
from rackpulse.cli.options import TABLE_LIMIT
from rackpulse.cli.printing.rows import print_records
from rackpulse.cli.printing.terminal import print_pairs, print_table, say, show
from rackpulse.model.jobs.metrics import JOB_METRICS
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, gpu_name, slurm_duration
from rackpulse.presentation.layouts import SIMULATED, Heading

SPARKLINE_STEPS = 30
_BARS = "▁▂▃▄▅▆▇█"


def print_jobs(jobs: Iterable[Job], format: str, *, is_filtered: bool, order: str = "newest") -> None:
    if format != "table":
        print_records(LISTED_COLUMNS, map(Job.as_record, jobs), format)
    elif rows := [layouts.job_row(job) for job in jobs]:
        if any(row["origin"] == "simulated" for row in rows):
            say(SIMULATED)
        print_table(layouts.jobs_table(order), rows)
    else:
        say(layouts.NO_MATCH if is_filtered else layouts.NO_JOBS)


def print_job_record(job: Job, format: str) -> None:
    record = job.as_record() | _script_record(script_change(job.row, job.verdict.findings))
    print_records(list(record), [record], format)


def _script_record(change: ScriptChange) -> dict[str, object]:
    options, resources = ([], change.options) if change.is_for_pods else (change.options, [])
    sbatch = {"sbatch_options": options, "sbatch_remove": change.to_remove, "sbatch_notes": change.notes}
    return {**sbatch, "resources": resources}


def print_array(array: Array, format: str) -> None:
    if format != "table":
        record = Job(array.row, array.verdict).as_record() | _script_record(array.script)
        runs = [run.as_listed() for run in array.runs]
        record |= {"tasks": len(array.tasks), "states": array.states, "runs": runs}
        print_records(list(record), [record], format)
        return
    brief = array_brief(array)
    _print_brief(brief, array.script)
    _print_details(brief, layouts.array_facts(array), layouts.array_verdict_lines(array))
    say("\nTasks", "bold")
    print_table(layouts.JOBS, layouts.task_rows(array, TABLE_LIMIT))
    if note := layouts.tasks_note(array, TABLE_LIMIT):
        say(note)


def print_job(job: Job, runs: Sequence[Job], timeline: Timeline, is_full: bool) -> None:
    row, verdict = job
    brief, notes = job_brief(job), list(layouts.verdict_lines(verdict))
    if not verdict.alerted and (row["per_node"] or row["per_gpu"]):
        notes.insert(0, layouts.no_alerts_line(row))
    if others := [f"{one.row['run']} ({one.row['state']})" for one in runs if one is not job]:
        notes.append(f"Other runs, for --run: {', '.join(others)}")
    _print_brief(brief, script_change(row, verdict.findings))
    _print_details(brief, layouts.job_facts(row), notes)

    each = f"each mark is {slurm_duration(timeline.step_s)}"
    if nodes := row["per_node"]:
        say(f"\nNodes ({each})", "bold")
        tops = {node["node"]: node["cores"] for node in nodes}
        sparklines = _sparklines(timeline, timeline.nodes, "busy_cores", tops)
        _print_timelines(layouts.JOB_NODES, nodes, sparklines, itemgetter("node"))
    if gpus := row["per_gpu"]:
        say(f"\nGPUs ({each})", "bold")
        sparklines = _sparklines(timeline, timeline.gpus, "util_pct", defaultdict(lambda: 100))
        _print_timelines(layouts.JOB_GPUS, gpus, sparklines, gpu_name)
    _print_metrics(row, is_full)


def _print_findings(findings: Iterable[JobFinding]) -> None:
    for finding in findings:
        say(f"{finding.title}: {finding.evidence}", "yellow", indent=2)
        if finding.change:
            say(finding.change, indent=4)
        if finding.alert:
            say(f"Evidence: rackpulse alerts {short_id(finding.alert)}", "dim", indent=4)


def _print_brief(brief: Brief, change: ScriptChange) -> None:
    """Print the short form that a job's mail has, and then the rest of the advice."""
    say(brief.title, "bold")
    print_pairs(brief.facts)
    for title, findings in brief.sections:
        say(f"\n{title}", "bold")
        _print_findings(findings)
    if brief.note:
        say(f"\n{brief.note}")
    if brief.others:
        say("\nMore findings", "bold")
        _print_findings(brief.others)
    if change.options:
        say(f"\n{script.TITLE}", "bold")
        say(change.instructions, indent=2)
        print(f"\n{change.lines}")  # Neither indented nor wrapped, so that they can be pasted.


def _print_details(brief: Brief, facts: Iterable[tuple[str, str]], notes: Iterable[str]) -> None:
    say("\nDetails", "bold")
    print_pairs(fact for fact in facts if fact not in brief.facts)
    for note in notes:
        if note not in brief.note and not note.startswith(layouts.NO_FINDINGS):
            say(note, indent=2)


def _print_metrics(job: Row, is_full: bool) -> None:
    """Metrics that lack a value for one reason share a line."""
    shown = [metric for metric in JOB_METRICS if is_full or job[metric.name] is not None]
    for title, metrics in groupby(shown, key=lambda metric: metric.group.title):
        say(f"\n{title}", "bold")
        table, missing = Table.grid(padding=(0, 2)), defaultdict(list)
        table.add_column(no_wrap=True, min_width=21)
        table.add_column(no_wrap=True, min_width=12, justify="right")
        for metric in metrics:
            value, note = layouts.metric_text(metric, job), layouts.metric_note(metric, job)
            if value is None:
                missing[note].append(metric.name)
            else:
                table.add_row(metric.name, value, Text.assemble((metric.explanation, "dim"), " ", note))
        if table.row_count:
            show(table, indent=2)
        for note, names in missing.items():
            say(f"{', '.join(names)}. {note}", "dim", indent=2)
    if lacking := len(JOB_METRICS) - len(shown):
        say(f"\nIt has no value for {counted(lacking, 'metric')}; --all says why.", "dim")


def _sparklines(timeline: Timeline, rows: pa.Table, column: str, tops: Row) -> dict[str, str]:
    """Each device's sparkline, scaled to its value in `tops`. A step that was not measured is a space."""
    first, last = (int(moment.timestamp() // timeline.step_s) for moment in (timeline.since, timeline.until))
    values: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows.to_pylist():
        if row[column] is not None:
            values[row["device"]][int(row["ts"].timestamp() // timeline.step_s)] = row[column]
    sparklines = {}
    for device, by_step in values.items():
        top = tops[device] or max(1, *by_step.values())
        sparklines[device] = "".join(
            _bar(by_step[step] / top) if step in by_step else " " for step in range(first, last + 1)
        )
    return sparklines


def _bar(share: float) -> str:
    """Only a share below 1% gets the lowest bar, so that idleness stands out."""
    return _BARS[max(round(min(share, 1) * (len(_BARS) - 1)), share >= 0.01)]


def _print_timelines(
    headings: list[Heading], rows: list[Row], sparklines: dict[str, str], name_of: Callable[[Row], str]
) -> None:
    with_sparklines = [{**row, "sparkline": sparklines.get(name_of(row), "")} for row in rows]
    print_table([*headings, Heading("Busy over time", "sparkline")], with_sparklines)
