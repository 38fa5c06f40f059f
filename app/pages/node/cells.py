"""What the node page's tables have in common."""

from rackpulse.analysis.nodes import NodeSnapshot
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


def staleness(state: NodeSnapshot, row: Row) -> str:
    """Return a note on a row's age, or an empty string if the row is fresh."""
    return f"stale: from {age(row['ts'], state.node_now)}" if state.is_stale(row) else ""


def named(state: NodeSnapshot, row: Row, name: str) -> list[str | Span]:
    """Return a table row's first cell: its name, and a warning if the row is stale."""
    return [name, Span(note, "warn")] if (note := staleness(state, row)) else [name]
