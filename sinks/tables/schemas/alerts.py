"""Converts alerts to and from rows of the `alerts` table."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rackpulse.model import Alert

_AS_JSON = ("evidence", "jobs")


def to_row(alert: Alert) -> dict[str, Any]:
    row = msgspec.structs.asdict(alert)
    return row | {name: msgspec.json.encode(row[name]).decode() for name in _AS_JSON}


def from_row(row: Mapping[str, Any]) -> Alert:
    """Build an alert from a row of the table, where JSON is text, or of the view, where it may be decoded."""
    decoded = {name: msgspec.json.decode(row[name]) for name in _AS_JSON if isinstance(row[name], str)}
    return msgspec.convert({**row, **decoded}, Alert)
