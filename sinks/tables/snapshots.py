"""Lists a table's current files, for readers.

deltalake takes tens of milliseconds to open a table, and a page opens dozens. A reader needs only the files'
paths and times, so it replays the log itself. It falls back on deltalake for a log that it cannot read.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.sinks.tables.delta_log import Action, DeltaLog, parse_entry
from rackpulse.sinks.tables.file_names import ROLLUP_PREFIX, position_of
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.table import list_files, read_snapshot

_MAX_ENTRIES_FOLLOWED = 20
"""With more new entries, starting from the last checkpoint is quicker than reading them one by one."""


class StoredFile(NamedTuple):
    key: str
    sql_path: str
    size_bytes: int
    written_ms: int
    span_us: tuple[int, int] | None
    """The file's first and last `ts`, if the log has them. Delta may truncate them to milliseconds."""


class _Added:
    """A file as the log has it. Snapshots share these, so each is parsed at most once."""

    def __init__(self, storage: Storage, spec: TableSpec, add: Action) -> None:
        self._storage, self._key = storage, f"{spec.key}/{unquote(add['path'])}"
        self._size_bytes, self._written_ms = add["size"], add["modificationTime"]
        self._statistics: str | None = add.get("stats")
        self.position = position_of(add["path"])

    @cached_property
    def file(self) -> StoredFile:
        sql_path = self._storage.sql_path(self._key)
        return StoredFile(self._key, sql_path, self._size_bytes, self._written_ms, _span_us(self._statistics))


class Snapshot(NamedTuple):
    """A table's last complete version."""

    added: dict[str, _Added]
    """The files, by their paths in the table."""
    offsets: dict[str, int]
    """Its offsets. If deltalake had to read the log, these are only the ones for pending files."""

    def files(self) -> list[StoredFile]:
        return [one.file for one in self.added.values()]

    def stored_offset(self, name: str) -> int:
        return self.offsets.get(name, 0)

    def files_not_in(self, windows: "Snapshot") -> list[StoredFile]:
        """List the files that are not rolled up into `windows`, which must be the later snapshot."""
        new = self.added.values()
        return [one.file for one in new if one.position and one.position.is_pending(windows.stored_offset)]

    def is_ahead_of(self, source: "Snapshot") -> bool:
        """Whether these hours include minutes that `source`, an earlier snapshot of the minutes, lacks."""
        rollups = (name for name in self.offsets if name.startswith(ROLLUP_PREFIX))
        return any(self.offsets[name] > source.stored_offset(name) for name in rollups)


class _Replayed(NamedTuple):
    snapshot: Snapshot
    version: int
    entry: bytes | None
    """The version's log entry. If it is gone or has changed, the log has expired or was repaired since."""


class _LogFollower:
    """Keeps a table's last snapshot, so that the next needs only the newer entries. It is thread-safe."""

    def __init__(self, storage: Storage, spec: TableSpec) -> None:
        self._storage, self._spec, self._log = storage, spec, DeltaLog(storage, spec)
        self._last: _Replayed | None = None

    def snapshot(self) -> Snapshot:
        self._last = last = (self._last and self._continued(self._last)) or self._from_start()
        return last.snapshot

    def _from_start(self) -> _Replayed:
        versions = self._log.versions()
        version = self._log.last_whole_version(versions)
        entry, actions = self._log.read_entry(version), self._log.actions_up_to(version, versions)
        return _Replayed(self._applied(Snapshot({}, {}), actions), version, entry)

    def _continued(self, start: _Replayed) -> _Replayed | None:
        """Return None if the log must be read from its start."""
        version, last_entry, actions = start.version, start.entry, []
        while (entry := self._log.read_entry(version + 1)) is not None:
            if not (parsed := parse_entry(entry)) or version - start.version >= _MAX_ENTRIES_FOLLOWED:
                return None
            version, last_entry = version + 1, entry
            actions += parsed
        if not actions and self._log.is_trusted(version):
            return start
        # Check this last. Entries expire in order, so while ours exists, a missing one is not yet written.
        if start.entry is None or self._log.read_entry(start.version) != start.entry:
            return None
        self._log.trust(version)
        return _Replayed(self._applied(start.snapshot, actions), version, last_entry) if actions else start

    def _applied(self, snapshot: Snapshot, actions: Iterable[Action]) -> Snapshot:
        files, offsets = dict(snapshot.added), dict(snapshot.offsets)
        for action in actions:
            if added := action.get("add"):
                files[added["path"]] = _Added(self._storage, self._spec, added)
            elif removed := action.get("remove"):
                files.pop(removed["path"], None)
            elif transaction := action.get("txn"):
                offsets[transaction["appId"]] = transaction["version"]
        return Snapshot(files, offsets)


_follower_of = lru_cache(maxsize=128)(_LogFollower)


def take_snapshot(storage: Storage, spec: TableSpec, sources: Iterable[Snapshot] = ()) -> Snapshot:
    """`sources` are earlier snapshots of the tables that are rolled up into this one."""
    try:
        return _follower_of(storage, spec).snapshot()
    except BucketError:
        raise
    except (OSError, LookupError, ValueError, pa.ArrowException):
        if not (table := read_snapshot(storage, spec)):
            return Snapshot({}, {})
        # deltalake cannot list transactions, so ask for those that matter.
        asked = {at.transaction_id for one in sources for file in one.added.values() if (at := file.position)}
        offsets = {name: table.transaction_version(name) or 0 for name in asked}
        adds = (
            {"path": file.path, "size": file.size_bytes, "modificationTime": file.modified_ms}
            for file in list_files(table)
        )
        return Snapshot({str(add["path"]): _Added(storage, spec, add) for add in adds}, offsets)


def _span_us(statistics: str | None) -> tuple[int, int] | None:
    parsed = json.loads(statistics or "{}")
    first, last = ((parsed.get(end) or {}).get("ts") for end in ("minValues", "maxValues"))
    if not (first and last):
        return None
    return microseconds(datetime.fromisoformat(first)), microseconds(datetime.fromisoformat(last))
