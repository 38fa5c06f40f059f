"""Lists a table's current files, for readers.

deltalake takes tens of milliseconds to open a table, and a page opens dozens. A reader needs only the files'
paths and times, so it replays the log itself. It falls back on deltalake for a log that it cannot read.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.tables.delta_log import DeltaLog
from rackpulse.sinks.tables.table import list_files, read_snapshot


class StoredFile(NamedTuple):
    path: Path
    span_us: tuple[int, int] | None
    """The file's first and last `ts`, if the log has them. Delta may truncate them to milliseconds."""


def stored_files(folder: Path) -> list[StoredFile]:
    """List the files of the table's last complete version."""
    try:
        return list(_replayed(folder))
    except (OSError, LookupError, ValueError, pa.ArrowException):
        snapshot = read_snapshot(folder)
        return [StoredFile(folder / file.path, None) for file in list_files(snapshot)] if snapshot else []


def _replayed(folder: Path) -> Iterator[StoredFile]:
    statistics: dict[str, str | None] = {}
    for action in DeltaLog(folder).file_actions():
        if added := action.get("add"):
            statistics[added["path"]] = added.get("stats")
        elif removed := action.get("remove"):
            statistics.pop(removed["path"], None)
    for path, text in statistics.items():
        yield StoredFile(folder / unquote(path), _span_us(json.loads(text or "{}")))


def _span_us(statistics: dict[str, Any]) -> tuple[int, int] | None:
    first, last = ((statistics.get(end) or {}).get("ts") for end in ("minValues", "maxValues"))
    if not (first and last):
        return None
    return microseconds(datetime.fromisoformat(first)), microseconds(datetime.fromisoformat(last))
