"""The lines about a job array, for both the terminal and the page."""

from collections.abc import Callable, Iterator
from statistics import median

from rackpulse.analysis.jobs import layouts
from rackpulse.analysis.jobs.arrays import Array
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, percent, size, slurm_duration
from rackpulse.presentation.layouts import UNKNOWN
from rackpulse.presentation.periods import format_time


def title(array: Array) -> str:
    return f"Job array {array.row['job_id']}"


def facts(array: Array) -> Iterator[tuple[str, str]]:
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
    yield from layouts.owner_facts(row)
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
    yield from layouts.waste_facts(row)


def verdict_lines(array: Array) -> Iterator[str]:
    if array.verdict.not_judged or not array.verdict.findings:
        yield from layouts.verdict_lines(array.verdict)
    else:
        yield from (f"Not checked for {what}." for what in array.verdict.unchecked)


def rows(array: Array, most: int) -> list[Row]:
    """Return up to `most` runs as rows. If not all fit, those that did not complete come first."""
    runs = array.runs
    if len(runs) > most:
        runs = sorted(runs, key=lambda run: (run.row["state"] == "COMPLETED", run.row["ended_at"] is None))
    return [layouts.listed(run) for run in runs[:most]]


def cut_note(array: Array, most: int) -> str | None:
    if len(array.runs) <= most:
        return None
    listing = f"`rackpulse jobs --array {array.row['job_id']} --format csv` gives all"
    return f"These are {most} of {len(array.runs):,}, first those that did not complete; {listing}."
