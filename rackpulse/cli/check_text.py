"""Prints a fabric check's report."""

from itertools import groupby

from natsort import natsorted

from rackpulse.analysis.alerts.formatting import sentence
from rackpulse.analysis.checks import formatting
from rackpulse.cli.terminal import print_pairs, say
from rackpulse.model.checks import Check

_STYLES = {"critical": "bold red", "warning": "yellow", "info": ""}


def print_report(check: Check) -> None:
    """Print the report with the findings last, so that they are still on screen after a long run."""
    say(f"Check {check.id}", "bold")
    print_pairs(formatting.outline_lines(check))
    for summary in check.summaries:
        say("\n" + formatting.title(summary.test, summary.device), "bold")
        print_pairs(formatting.summary_lines(summary, check))
    if check.port_errors:
        say("\nPort errors that grew during the run", "bold")
        by_node = groupby(natsorted(check.port_errors, lambda one: one.node), lambda one: one.node)
        print_pairs((node, formatting.growth(errors)) for node, errors in by_node)
    if check.outline.notes:
        say("\nNotes", "bold")
        for note in check.outline.notes:
            say(note, indent=2)
    say("\n" + formatting.verdict(check), "bold")
    for finding in check.findings:
        say(f"{finding.severity}: {sentence(finding.summary)}", _STYLES[finding.severity], indent=2)
        say(" ".join(filter(None, [formatting.since_last(finding, check), finding.action])), indent=4)
