"""The fabrics with their ports and checks, or one check or one node's trend if the URL names it."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.checks.formatting import short_list
from rackpulse.analysis.checks.stored import list_runs
from rackpulse.app.components.controls import choose_segment, read_choice
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Cell, Span, show_line, show_records
from rackpulse.app.pages.fabric.cells import HOW_TO_CHECK, check_link, nodes_cell, verdict_span
from rackpulse.app.pages.fabric.check import show_check
from rackpulse.app.pages.fabric.ports import show_ports
from rackpulse.app.pages.fabric.trend import show_trend
from rackpulse.model.checks import Check
from rackpulse.model.timestamps import to_datetime
from rackpulse.presentation.formatting import age
from rackpulse.presentation.periods import format_time

_VIEWS = ("check_runs", "check_findings", "check_summaries")
_RUN_COUNTS = (10, 100, 1000)


@live(every_s=30)
def show_last_run() -> None:
    with opened(_VIEWS) as connection:
        runs, _ = list_runs(connection, 1)
    for run in runs:
        when = age(to_datetime(run.outline.ts_us), datetime.now(UTC))
        show_line("Last check:", check_link(run.id), Span(f"{run.origin}, {when}", "faint"), *_result(run))


@live(every_s=30)
def show_runs() -> None:
    st.subheader("Checks", anchor=False)
    table = st.container()
    with opened(_VIEWS) as connection:
        runs, count = list_runs(connection, _RUN_COUNTS[0])
        if count > len(runs):
            most = choose_segment(f"The latest of {count:,}", "runs", _RUN_COUNTS)
            runs, _ = list_runs(connection, most)
        else:
            read_choice("runs", _RUN_COUNTS)  # There is no control, but a mistake in a link gets its warning.
    if not runs:
        st.info(f"No checks yet. {HOW_TO_CHECK}")
        return
    with table:
        show_records(map(_record, runs))


def _record(run: Check) -> dict[str, Cell]:
    return {
        "Check": check_link(run.id),
        "Started": Span(format_time(to_datetime(run.outline.ts_us))),
        "Nodes": nodes_cell(run.outline.nodes),
        "Source": Span(f"{run.source}, {run.origin}{', quick' if run.outline.is_quick else ''}"),
        "Result": _result(run),
    }


def _result(run: Check) -> list[str | Span]:
    parts: list[str | Span] = [verdict_span(run)]
    if culprits := {finding.node for finding in run.findings if finding.node}:
        parts.append(f"naming {short_list(culprits, 60)}")
    if run.findings and not run.outline.is_complete:
        parts.append(Span("(interrupted)", "faint"))
    return parts


if prefix := st.query_params.get("check"):
    show_check(prefix)
elif node := st.query_params.get("node"):
    show_trend(node)
else:
    st.title("Fabric", anchor=False)
    show_last_run()
    ports = st.container()  # The ports are above the checks, but are drawn last because they are slow.
    show_runs()
    with ports:
        show_ports()
