"""Prints a fabric check's progress and its report."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import progress as bars
from rich.console import Console

from rackpulse.analysis.alerts.formatting import sentence
from rackpulse.analysis.checks import formatting
from rackpulse.analysis.checks.export import COLUMNS, to_records
from rackpulse.cli.printing.rows import print_objects, print_records
from rackpulse.cli.printing.terminal import print_pairs, say
from rackpulse.fabric_check.progress import Progress
from rackpulse.model.checks import Check
from rackpulse.presentation.formatting import duration_s
from rackpulse.system.logs import log, printable

_LINE_EVERY_S = 10
_FIRST_LINES = 3
_STYLES = {"critical": "bold red", "warning": "yellow", "info": ""}


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Show a bar in a terminal, and otherwise occasional log lines."""
    console = Console(stderr=True)
    columns = bars.SpinnerColumn(), bars.BarColumn(), bars.TextColumn("{task.description}", markup=False)
    bar = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task_id, logged_s = bar.add_task("", total=None), -math.inf

    def show(task: str, done: int, total: int, left_s: float | None) -> None:
        nonlocal logged_s
        text = printable(task) + ("" if left_s is None else f"; about {duration_s(left_s)} left")
        if console.is_terminal:
            bar.update(task_id, description=text, completed=done, total=total or None)
        elif done < _FIRST_LINES or time.monotonic() - logged_s >= _LINE_EVERY_S:
            logged_s = time.monotonic()
            log.info("%s", text)

    bar.start()
    try:
        yield Progress(show)
    finally:
        with suppress(OSError):  # The terminal may have closed, and the results must still be stored.
            bar.stop()


def print_check(check: Check, format: str) -> None:
    if format == "table":
        _print_report(check)
    elif format == "json":
        print_objects(to_records(check))
    else:
        print_records(COLUMNS, (dict.fromkeys(COLUMNS) | record for record in to_records(check)), format)


def _print_report(check: Check) -> None:
    """Print the report with the findings last, so that they are still on screen after a long run."""
    say(f"Check {check.id}", "bold")
    print_pairs(formatting.outline_lines(check))
    for summary in check.summaries:
        say("\n" + formatting.title(summary.test, summary.device), "bold")
        print_pairs(formatting.summary_lines(summary, check))
    if check.port_errors:
        say("\nPort errors that grew during the run", "bold")
        print_pairs(formatting.growth_by_node(check))
    if check.outline.notes:
        say("\nNotes", "bold")
        for note in check.outline.notes:
            say(note, indent=2)
    say("\n" + formatting.verdict(check), "bold")
    for finding in check.findings:
        say(f"{finding.severity}: {sentence(finding.summary)}", _STYLES[finding.severity], indent=2)
        say(" ".join(filter(None, [formatting.since_last(finding, check), finding.action])), indent=4)
