"""Cells and texts that the parts of the fabric page share."""

from collections.abc import Collection

from rackpulse.analysis.checks.formatting import verdict
from rackpulse.app.components.links import link
from rackpulse.app.components.tables import Cell, Span, Tone
from rackpulse.model.checks import Check
from rackpulse.model.hostlists import fold
from rackpulse.presentation.formatting import shortened

SEVERITY_TONES: dict[str, Tone] = {"critical": "bad", "warning": "warn", "info": "plain"}
HOW_TO_CHECK = (
    "`rackpulse check --nodes 'n[01-30]'` tests every pair of idle nodes, and `rackpulse import FILE` reads "
    "the output of ClusterKit, perftest and nccl-tests."
)
_HOSTLIST_CHARACTERS = 48


def nodes_cell(nodes: Collection[str]) -> Cell:
    """Return a hostlist and its size. A long hostlist is cut short, and its tooltip has all of it."""
    if not nodes:
        return Span("not named", "faint")
    hostlist = fold(nodes)
    return [Span(shortened(hostlist, _HOSTLIST_CHARACTERS), tip=hostlist), Span(f"({len(nodes):,})", "faint")]


def check_link(check_id: str, **selection: str | None) -> Span:
    return Span(check_id, link=link("fabric", check=check_id, **selection))


def verdict_span(check: Check) -> Span:
    if check.findings:
        return Span(verdict(check), SEVERITY_TONES[check.findings[0].severity])
    return Span(verdict(check), "good" if check.outline.is_complete else "plain")
