"""Prints the reports on efficiency and jobs."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Literal

import pyarrow as pa
from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rackpulse.analysis import layouts
from rackpulse.analysis.efficiency import Grouping, Report
from rackpulse.analysis.jobs.search import Job
from rackpulse.analysis.jobs.timeline import Timeline
from rackpulse.analysis.layouts import Heading
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import clock_span, gpu_name
from rackpulse.cli.output import print_records
from rackpulse.model.job_metrics import JOB_METRICS
from rackpulse.sinks.job_tables import JOB_COLUMNS
from rackpulse.system.logs import printable

SPARK_STEPS = 30
_UNLIMITED_WIDTH, _LEAST_FINDINGS_WIDTH = 1_000_000, 18
_PIPE_WIDTH = 1000
"""So that a sentence stays on one line, where it can be searched for."""
_BARS = "▁▂▃▄▅▆▇█"


def print_efficiency(report: Report, by: Grouping, now: datetime) -> None:
    tables = layouts.efficiency_tables(report, by)
    if not report.cluster["nodes"] and report.period.is_latest:
        _say(layouts.NO_SAMPLES)
        return
    _say(layouts.period_line(report.period, now), "bold")
    if report.cluster["origin"] == "simulated":
        _say(layouts.SIMULATED)
    for line in layouts.cluster_lines(report.cluster):
        _say(line)
    for title, headings, rows in tables:
        _say(f"\n{title}", "bold")
        _print_table(headings, rows)
    if note := layouts.table_note(report, by):
        _say(note)


def print_jobs(jobs: Iterable[Job], format: str, *, is_filtered: bool) -> None:
    if format != "table":
        print_records([*JOB_COLUMNS, "findings", "not_judged"], map(_record, jobs), format)
    elif rows := [layouts.listed(job) for job in jobs]:
        if any(row["origin"] == "simulated" for row in rows):
            _say(layouts.SIMULATED)
        _print_table(layouts.JOBS, rows)
    else:
        _say(layouts.NO_MATCH if is_filtered else layouts.NO_JOBS)


def print_job_record(job: Job, format: str) -> None:
    record = _record(job)
    print_records(list(record), [record], format)


def _record(job: Job) -> Row:
    findings, not_judged, unchecked, _ = job.verdict
    return {
        **job.row,
        "findings": [one._asdict() for one in findings],
        "not_judged": not_judged,
        "unchecked": list(unchecked),
    }


def print_job(job: Job, runs: Sequence[Job], timeline: Timeline) -> None:
    row, verdict = job
    _say(f"Job {layouts.job_label(row)}", "bold")
    _print_pairs(layouts.job_facts(row))
    if others := [f"{one.row['run']} ({one.row['state']})" for one in runs if one is not job]:
        _say(f"Other runs, for --run: {', '.join(others)}", indent=2)

    _say("\nFindings", "bold")
    for finding in verdict.findings:
        _say(f"{finding.title}: {finding.evidence}", "yellow", indent=2)
        _say(finding.change, indent=4)
    for line in layouts.verdict_lines(verdict):
        _say(line, indent=2)

    each = f"each mark is {clock_span(timeline.step_s)}"
    if nodes := row["per_node"]:
        _say(f"\nNodes ({each})", "bold")
        tops = {node["node"]: node["cores"] for node in nodes}
        _print_timelines(
            layouts.JOB_NODES,
            nodes,
            _sparks(timeline, timeline.nodes, "busy_cores", tops),
            itemgetter("node"),
        )
    if gpus := row["per_gpu"]:
        _say(f"\nGPUs ({each})", "bold")
        sparks = _sparks(timeline, timeline.gpus, "util_pct", defaultdict(lambda: 100))
        _print_timelines(layouts.JOB_GPUS, gpus, sparks, gpu_name)
    _print_metrics(row)


def _print_metrics(job: Row) -> None:
    """Metrics that lack a value for one reason share a line."""
    for title, metrics in groupby(JOB_METRICS, key=lambda metric: metric.group.title):
        _say(f"\n{title}", "bold")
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
            _print(table, indent=2)
        for note, names in missing.items():
            _say(f"{', '.join(names)}. {note}", "dim", indent=2)


def _sparks(timeline: Timeline, rows: pa.Table, column: str, tops: Row) -> dict[str, str]:
    """A step that was not measured is a space."""
    first, last = (int(moment.timestamp() // timeline.step_s) for moment in (timeline.since, timeline.until))
    values: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows.to_pylist():
        if row[column] is not None:
            values[row["device"]][int(row["ts"].timestamp() // timeline.step_s)] = row[column]
    sparks = {}
    for device, by_step in values.items():
        top = tops[device] or max(1, *by_step.values())
        sparks[device] = "".join(
            _bar(by_step[step] / top) if step in by_step else " " for step in range(first, last + 1)
        )
    return sparks


def _bar(share: float) -> str:
    """The lowest is kept for what is idle."""
    return _BARS[max(round(min(share, 1) * (len(_BARS) - 1)), share >= 0.01)]


def _print_timelines(
    headings: list[Heading], rows: list[Row], sparks: dict[str, str], name_of: Callable[[Row], str]
) -> None:
    with_sparks = [{**row, "spark": sparks.get(name_of(row), "")} for row in rows]
    _print_table([*headings, Heading("Busy over time", "spark")], with_sparks)


def _print_table(headings: Sequence[Heading], rows: Sequence[Row]) -> None:
    """A narrow terminal gets fewer columns, and wraps the findings. A number is never cut to fit."""
    screen = Console()
    width = screen.width if sys.stdout.isatty() else _UNLIMITED_WIDTH
    for least_spare in sorted({heading.spare for heading in headings}, reverse=True):
        table = _table([heading for heading in headings if heading.spare <= least_spare], rows)
        needed = Console(width=_UNLIMITED_WIDTH).measure(table).maximum
        findings_width = max((len(row.get("remarks", "")) for row in rows), default=0)
        if (needed := needed - max(findings_width - _LEAST_FINDINGS_WIDTH, 0)) <= width:
            break
    _print(table, width=max(width, needed))


def _table(headings: Sequence[Heading], rows: Sequence[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        title = heading.title.replace(" ", "\n", 1) if heading.is_number else heading.title
        justify: Literal["left", "right"] = "right" if heading.is_number else "left"
        table.add_column(title, justify=justify, no_wrap=heading.column != "remarks")
    for row in rows:
        texts = (heading.text(row) for heading in headings)
        table.add_row(*(Text("-", "dim") if text is None else Text(printable(text)) for text in texts))
    return table


def _print_pairs(pairs: Iterable[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="dim")
    table.add_column(overflow="fold")
    for title, text in pairs:
        table.add_row(title, Text(printable(text)))
    _print(table, indent=2)


def _say(line: str, style: str = "", indent: int = 0) -> None:
    if line.startswith("\n"):
        print()
    _print(Text(printable(line.removeprefix("\n")), style), indent)


def _print(content: RenderableType, indent: int = 0, width: int | None = None) -> None:
    console = Console(highlight=False, width=width or (None if sys.stdout.isatty() else _PIPE_WIDTH))
    for segments in console.render_lines(Padding(content, (0, 0, 0, indent), expand=False), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()  # Padding would wrap a line that fits.
        console.print(line, soft_wrap=True)
