"""What the node page's tables have in common."""

from rackpulse.analysis.nodes import NodeState
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import duration
from rackpulse.app.tables import Span


def staleness(state: NodeState, row: Row) -> str:
    """Empty for a fresh row."""
    return f"stale: {duration(state.now - row['ts'])} old" if state.is_stale(row) else ""


def named(state: NodeState, row: Row, name: str) -> list[str | Span]:
    """A table row's first cell, which says so when the row is stale."""
    return [name, Span(note, "warn")] if (note := staleness(state, row)) else [name]
