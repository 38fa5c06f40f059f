"""Lists a table's current files, for readers.

deltalake takes tens of milliseconds to open a table, and a page opens dozens. A reader needs only the files'
paths and times, so it replays the log itself. It falls back on deltalake for a log that it cannot read.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.tables.delta_log import DeltaLog
from rackpulse.sinks.tables.file_names import ROLLUP_PREFIX, position_of
from rackpulse.sinks.tables.table import list_files, read_snapshot


class StoredFile(NamedTuple):
    path: Path
    span_us: tuple[int, int] | None
    """The file's first and last `ts`, if the log has them. Delta may truncate them to milliseconds."""


class Snapshot(NamedTuple):
    """A table's last complete version."""

    folder: Path
    statistics: dict[str, str | None]
    """Each file's statistics as JSON, by its path in the table."""
    offsets: dict[str, int]
    """The versions of its application transactions. It may lack those that no file's position names."""

    def files(self) -> list[StoredFile]:
        return list(map(self._file, self.statistics))

    def files_not_in(self, windows: "Snapshot") -> list[StoredFile]:
        """List the files that are not rolled up into `windows`, which must be the later snapshot."""
        return [
            self._file(path)
            for path in self.statistics
            if (at := position_of(path)) and at.offset > windows.offsets.get(at.transaction_id, 0)
        ]

    def is_ahead_of(self, source: "Snapshot") -> bool:
        """Whether it has rolled up a file of windows that `source` does not have yet."""
        rollups = (name for name in self.offsets if name.startswith(ROLLUP_PREFIX))
        return any(self.offsets[name] > source.offsets.get(name, 0) for name in rollups)

    def _file(self, path: str) -> StoredFile:
        return StoredFile(self.folder / unquote(path), _span_us(self.statistics[path]))


def take_snapshot(folder: Path, sources: Iterable[Snapshot] = ()) -> Snapshot:
    """`sources` are earlier snapshots of the tables that are rolled up into this one."""
    try:
        return _replayed(folder)
    except (OSError, LookupError, ValueError, pa.ArrowException):
        if not (table := read_snapshot(folder)):
            return Snapshot(folder, {}, {})
        # deltalake cannot list transactions, so ask for those that matter.
        asked = {at.transaction_id for one in sources for path in one.statistics if (at := position_of(path))}
        offsets = {name: table.transaction_version(name) or 0 for name in asked}
        return Snapshot(folder, {file.path: None for file in list_files(table)}, offsets)


def stored_files(folder: Path) -> list[StoredFile]:
    return take_snapshot(folder).files()


def _replayed(folder: Path) -> Snapshot:
    statistics: dict[str, str | None] = {}
    offsets: dict[str, int] = {}
    for action in DeltaLog(folder).actions():
        if added := action.get("add"):
            statistics[added["path"]] = added.get("stats")
        elif removed := action.get("remove"):
            statistics.pop(removed["path"], None)
        elif transaction := action.get("txn"):
            offsets[transaction["appId"]] = transaction["version"]
    return Snapshot(folder, statistics, offsets)


def _span_us(statistics: str | None) -> tuple[int, int] | None:
    parsed = json.loads(statistics or "{}")
    first, last = ((parsed.get(end) or {}).get("ts") for end in ("minValues", "maxValues"))
    if not (first and last):
        return None
    return microseconds(datetime.fromisoformat(first)), microseconds(datetime.fromisoformat(last))
