"""The list of checks."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.checks.formatting import short_list
from rackpulse.analysis.checks.runs import list_runs
from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Cell, Span, show_line, show_table
from rackpulse.app.pages.fabric.cells import check_link, nodes_cell, verdict_span
from rackpulse.model.checks import Check
from rackpulse.model.timestamps import to_datetime
from rackpulse.presentation.formatting import age
from rackpulse.presentation.periods import format_time

HOW_TO_CHECK = (
    "`rackpulse check --nodes 'n[01-30]'` tests every pair of idle nodes, and `rackpulse import FILE` reads "
    "the output of ClusterKit, perftest and nccl-tests."
)
_VIEWS = ("check_runs", "check_findings", "check_summaries")
_REFRESH_S = 30
_RUN_COUNTS = (10, 100, 1000)


@live(_REFRESH_S)
def show_last_run() -> None:
    with opened(_VIEWS) as connection:
        runs, _ = list_runs(connection, 1)
    for run in runs:
        when = age(to_datetime(run.outline.ts_us), datetime.now(UTC))
        show_line("Last check:", check_link(run.id), Span(f"{run.origin}, {when}", "faint"), *_result(run))


@live(_REFRESH_S)
def show_runs() -> None:
    st.subheader("Checks", anchor=False)
    table = st.container()
    with opened(_VIEWS) as connection:
        runs, count = list_runs(connection, _RUN_COUNTS[0])
        if count > len(runs):
            runs, count = list_runs(
                connection, choose_segment(f"The latest of {count:,}", "runs", _RUN_COUNTS)
            )
    if not runs:
        st.info(f"No checks yet. {HOW_TO_CHECK}")
        return
    with table:
        show_table(["Check", "Started", "Nodes", "Source", "Result"], map(_row, runs))


def _row(run: Check) -> list[Cell]:
    return [
        check_link(run.id),
        Span(format_time(to_datetime(run.outline.ts_us))),
        nodes_cell(run.outline.nodes),
        Span(", ".join([run.source, run.origin, *["quick"] * run.outline.is_quick])),
        _result(run),
    ]


def _result(run: Check) -> list[str | Span]:
    parts: list[str | Span] = [verdict_span(run)]
    if culprits := {finding.node for finding in run.findings if finding.node}:
        parts.append(f"naming {short_list(culprits, 60)}")
    if run.findings and not run.outline.is_complete:
        parts.append(Span("(interrupted)", "faint"))
    return parts
