"""Lists a table's current files, for readers.

deltalake takes tens of milliseconds to open a table, and a page opens dozens. A reader needs only the files'
paths and times, so it replays the log itself. It falls back on deltalake for a log that it cannot read.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.tables.delta_log import Action, DeltaLog, parse_entry
from rackpulse.sinks.tables.file_names import ROLLUP_PREFIX, position_of
from rackpulse.sinks.tables.table import list_files, read_snapshot


class StoredFile(NamedTuple):
    path: Path
    span_us: tuple[int, int] | None
    """The file's first and last `ts`, if the log has them. Delta may truncate them to milliseconds."""


class _Added:
    """A file as the log has it. Snapshots share these, so each is parsed at most once."""

    def __init__(self, folder: Path, path: str, statistics: str | None) -> None:
        self._folder, self._path, self._statistics = folder, path, statistics
        self.position = position_of(path)

    @cached_property
    def file(self) -> StoredFile:
        return StoredFile(self._folder / unquote(self._path), _span_us(self._statistics))


class Snapshot(NamedTuple):
    """A table's last complete version."""

    added: dict[str, _Added]
    """The files, by their paths in the table."""
    offsets: dict[str, int]
    """The versions of its application transactions. It may lack those that no file's position names."""

    def files(self) -> list[StoredFile]:
        return [one.file for one in self.added.values()]

    def files_not_in(self, windows: "Snapshot") -> list[StoredFile]:
        """List the files that are not rolled up into `windows`, which must be the later snapshot."""
        return [
            one.file
            for one in self.added.values()
            if (at := one.position) and at.offset > windows.offsets.get(at.transaction_id, 0)
        ]

    def is_ahead_of(self, source: "Snapshot") -> bool:
        """Whether it has rolled up a file of windows that `source` does not have yet."""
        rollups = (name for name in self.offsets if name.startswith(ROLLUP_PREFIX))
        return any(self.offsets[name] > source.offsets.get(name, 0) for name in rollups)


class _Replayed(NamedTuple):
    snapshot: Snapshot
    version: int
    entry: bytes | None
    """The version's log entry. If it is gone or has changed, the log has expired or was repaired since."""


class _LogFollower:
    """Keeps a table's last snapshot, so that the next needs only the newer entries. It is thread-safe."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, DeltaLog(folder)
        self._last: _Replayed | None = None

    def snapshot(self) -> Snapshot:
        self._last = last = (self._last and self._continued(self._last)) or self._from_start()
        return last.snapshot

    def _from_start(self) -> _Replayed:
        version = self._log.last_whole_version()
        entry = self._log.read_entry(version)
        return _Replayed(self._applied(Snapshot({}, {}), self._log.actions_up_to(version)), version, entry)

    def _continued(self, start: _Replayed) -> _Replayed | None:
        """Return None if the log must be read from its start."""
        version, last_entry, actions = start.version, start.entry, []
        while (entry := self._log.read_entry(version + 1)) is not None:
            if not (parsed := parse_entry(entry)):
                return None
            version, last_entry = version + 1, entry
            actions += parsed
        # Check this last. Entries expire in order, so while ours exists, a missing one is not yet written.
        if start.entry is None or self._log.read_entry(start.version) != start.entry:
            return None
        return _Replayed(self._applied(start.snapshot, actions), version, last_entry) if actions else start

    def _applied(self, snapshot: Snapshot, actions: Iterable[Action]) -> Snapshot:
        files, offsets = dict(snapshot.added), dict(snapshot.offsets)
        for action in actions:
            if added := action.get("add"):
                files[added["path"]] = _Added(self._folder, added["path"], added.get("stats"))
            elif removed := action.get("remove"):
                files.pop(removed["path"], None)
            elif transaction := action.get("txn"):
                offsets[transaction["appId"]] = transaction["version"]
        return Snapshot(files, offsets)


_follower_of = lru_cache(maxsize=128)(_LogFollower)


def take_snapshot(folder: Path, sources: Iterable[Snapshot] = ()) -> Snapshot:
    """`sources` are earlier snapshots of the tables that are rolled up into this one."""
    try:
        return _follower_of(folder).snapshot()
    except (OSError, LookupError, ValueError, pa.ArrowException):
        if not (table := read_snapshot(folder)):
            return Snapshot({}, {})
        # deltalake cannot list transactions, so ask for those that matter.
        asked = {at.transaction_id for one in sources for file in one.added.values() if (at := file.position)}
        offsets = {name: table.transaction_version(name) or 0 for name in asked}
        return Snapshot({file.path: _Added(folder, file.path, None) for file in list_files(table)}, offsets)


def stored_files(folder: Path) -> list[StoredFile]:
    return take_snapshot(folder).files()


def _span_us(statistics: str | None) -> tuple[int, int] | None:
    parsed = json.loads(statistics or "{}")
    first, last = ((parsed.get(end) or {}).get("ts") for end in ("minValues", "maxValues"))
    if not (first and last):
        return None
    return microseconds(datetime.fromisoformat(first)), microseconds(datetime.fromisoformat(last))
