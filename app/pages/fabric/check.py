"""One check: its findings, its pairs and the report that the terminal prints."""

import streamlit as st

from rackpulse.analysis.alerts.formatting import sentence
from rackpulse.analysis.checks import formatting, stored
from rackpulse.analysis.checks.matrix import with_pairs
from rackpulse.app.components.links import link
from rackpulse.app.components.store import cached_per_viewer, opened
from rackpulse.app.components.tables import (
    Cell,
    Span,
    in_two_columns,
    node_span,
    show_line,
    show_pairs,
    show_table,
    show_title,
)
from rackpulse.app.pages.fabric.cells import HOW_TO_CHECK, SEVERITY_TONES, verdict_span
from rackpulse.app.pages.fabric.charts import show_curve, show_noise
from rackpulse.app.pages.fabric.matrix import show_matrix
from rackpulse.model.checks import Check, CheckFinding, Summary
from rackpulse.model.rows import Row
from rackpulse.system.errors import RackpulseError

_OPEN_FINDINGS, _MAX_LINKED_NODES = 6, 4


def show_check(prefix: str) -> None:
    show_line(Span("All ports and checks", link="fabric"))
    try:
        with opened(["check_runs"]) as connection:
            check_id = stored.find_check(connection, prefix)
    except RackpulseError as error:
        st.warning("This check cannot be shown.")
        st.text(str(error))
        st.caption(HOW_TO_CHECK)
        return
    show_title(f"Check {check_id}")
    check, paired, curves = _read(check_id)
    if check.origin == "simulated":
        st.info("This check is simulated: none of its figures was measured.")
    _show_findings(check)
    show_pairs([*formatting.outline_lines(check), *(("Note", note) for note in check.outline.notes)])
    if paired:
        show_matrix(check, paired)
    elif check.origin == "imported" and len(check.outline.nodes) > 2 and not curves:
        st.caption("The file does not give the result of each pair, so there is no matrix.")
    if check.port_errors:
        _show_port_errors(check)
    for curve in curves:
        show_curve(curve)
    show_noise(check)
    _show_report(check)


@cached_per_viewer(max_entries=8, show_spinner="Reading the check")
def _read(check_id: str) -> tuple[Check, list[Summary], list[list[Row]]]:
    """Read a check. It is cached because it never changes, and a large one takes seconds to read."""
    with opened(stored.VIEWS) as connection:
        [check] = stored.read_checks(connection, [check_id])
        curves = stored.size_curves(connection, check_id) if check.origin == "imported" else []
        return check, with_pairs(connection, check), curves


def _show_findings(check: Check) -> None:
    with st.container(border=True, gap="xsmall"):
        show_line(verdict_span(check))
        if first := check.findings[:_OPEN_FINDINGS]:
            show_table([], (_finding_row(one, check) for one in first))
        if rest := check.findings[_OPEN_FINDINGS:]:
            with st.expander(f"{len(rest):,} more"):
                show_table([], (_finding_row(one, check) for one in rest))


def _finding_row(finding: CheckFinding, check: Check) -> list[Cell]:
    links: list[str | Span] = []
    nodes = [finding.node] if finding.node else finding.nodes
    for node in nodes if len(nodes) <= _MAX_LINKED_NODES else ():
        links += [node_span(node), Span("(trend)", link=link("fabric", node=node, device=finding.device))]
    advice = " ".join(filter(None, [formatting.since_last(finding, check), finding.action]))
    return [
        Span(finding.severity, SEVERITY_TONES[finding.severity]),
        [Span(sentence(finding.summary), "strong"), advice],
        links,
    ]


def _show_port_errors(check: Check) -> None:
    st.subheader("Port errors that grew during the run", anchor=False)
    with st.container(height=300 if len(check.port_errors) > 10 else "content", border=False):
        show_table([], ([node_span(node), growth] for node, growth in formatting.growth_by_node(check)))


def _show_report(check: Check) -> None:
    if check.summaries:
        st.subheader("Report", anchor=False)
    for column, summary in in_two_columns(check.summaries, gap="large"):
        with column.container(gap="xsmall"):
            show_line(Span(formatting.title(summary.test, summary.device), "strong"))
            show_pairs(formatting.summary_lines(summary, check))
