"""What the node page's tables have in common."""

from rackpulse.analysis.nodes import NodeState
from rackpulse.app.components.tables import Span, Tone
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age

SOURCE_TONES: dict[str, Tone] = {
    "ok": "plain",
    "paused": "warn",
    "denied": "warn",
    "failed": "bad",
    "stalled": "bad",
}


def staleness(state: NodeState, row: Row) -> str:
    """Empty for a fresh row."""
    return f"stale: from {age(row['ts'], state.node_now)}" if state.is_stale(row) else ""


def named(state: NodeState, row: Row, name: str) -> list[str | Span]:
    """A table row's first cell, which says so when the row is stale."""
    return [name, Span(note, "warn")] if (note := staleness(state, row)) else [name]
