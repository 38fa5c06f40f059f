"""The tables and lines about actions and silences, for both the terminal and the pages."""

from rackpulse.model.actions import KINDS, Action, Silence
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import shortened
from rackpulse.presentation.layouts import Heading
from rackpulse.presentation.periods import format_time, to_second

ACTIONS = [
    Heading("When", "ts", to_second),
    Heading("Who", "author"),
    Heading("What", "title"),
    Heading("Node", "place"),
    Heading("Why", "remarks"),
]
SILENCES = [
    Heading("Id", "number", if_null=""),
    Heading("Nodes", "place"),
    Heading("Rules", "named_rules"),
    Heading("Until", "until", to_second, if_null="no end"),
    Heading("By", "author"),
    Heading("Reason", "remarks"),
]
_MAX_NODES_CHARACTERS = 60


def action_row(action: Action) -> Row:
    rules = "all rules" if action.rules == ("*",) else ", ".join(action.rules)
    until = f", until {format_time(action.until)}" if action.until else ""
    scope = f"({rules}{until})" if rules else ""
    return {
        "ts": action.ts,
        "author": action.author,
        "title": KINDS.get(action.kind, action.kind),
        "place": action.node or _nodes(action.nodes or ""),
        "remarks": f"{action.reason} {scope}".strip(),
    }


def silence_row(silence: Silence) -> Row:
    rules = "all" if silence.rules == ("*",) else ", ".join(silence.rules)
    return silence._asdict() | {
        "place": _nodes(silence.nodes),
        "named_rules": rules,
        "remarks": silence.reason,
    }


def breaker_text(trip: Action | None) -> str:
    if trip:
        return f"Automatic draining has stopped. The breaker tripped at {format_time(trip.ts)}: {trip.reason}"
    return "The breaker has not tripped."


def _nodes(text: str) -> str:
    return "all" if text == "*" else shortened(text, _MAX_NODES_CHARACTERS)
