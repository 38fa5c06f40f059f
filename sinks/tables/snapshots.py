"""Lists a table's files and offsets, for readers and writers alike.

deltalake takes tens of milliseconds to open a table, and a page opens dozens. It also reads the log again for
each offset. So we replay the log ourselves, and fall back on deltalake for a log that we cannot read.
"""

import json
from collections.abc import Callable, Iterable
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.sinks.tables.delta_log import Action, DeltaLog, parse_entry
from rackpulse.sinks.tables.file_names import ROLLUP_PREFIX, Position, arrival_of, position_of
from rackpulse.sinks.tables.parquet import PARTITION_COLUMN
from rackpulse.sinks.tables.schemas.catalogue import TableSpec

_MAX_ENTRIES_FOLLOWED, _MAX_ENTRIES_FETCHED = 20, 100
"""With more new entries, the last checkpoint is quicker than reading them one by one, or all at once."""


class DataFile(NamedTuple):
    """One of a table's Parquet files."""

    path: str
    """Relative to the table."""
    period: date
    rows: int
    size_bytes: int
    modified_ms: int
    key: str = ""
    sql_path: str = ""
    position: Position | None = None
    span_us: tuple[int, int] | None = None
    """Its first and last time, if the log has them."""
    job_ids: tuple[str, str] | None = None
    """Its least and greatest job id, if the log has them."""

    @property
    def bounds_us(self) -> tuple[int, int]:
        """Two times that all of its rows are between. Delta may cut the span to milliseconds."""
        return (self.span_us[0] - 1000, self.span_us[1] + 1000) if self.span_us else (-(2**62), 2**62)

    def overlaps(self, first_us: int, last_us: int) -> bool:
        earliest_us, latest_us = self.bounds_us
        return earliest_us <= last_us and first_us <= latest_us

    @property
    def kept_from(self) -> date:
        """The day from which the file's retention is counted."""
        return arrival_of(self.path) or self.period


def data_file(
    storage: Storage, spec: TableSpec, path: str, size_bytes: int, modified_ms: int, statistics: str | None
) -> DataFile:
    """Describe a file from its entry in the log. Other programs may write entries without statistics."""
    path, parsed = unquote(path), json.loads(statistics or "{}")
    least, greatest, time = parsed.get("minValues") or {}, parsed.get("maxValues") or {}, spec.time_column
    span_us = None
    if least.get(time) and greatest.get(time):
        first, last = datetime.fromisoformat(least[time]), datetime.fromisoformat(greatest[time])
        span_us = microseconds(first), microseconds(last)
    return DataFile(
        path=path,
        period=date.fromisoformat(path.partition("/")[0].removeprefix(f"{PARTITION_COLUMN}=")),
        rows=parsed.get("numRecords") or 0,
        size_bytes=size_bytes,
        modified_ms=modified_ms,
        key=(key := f"{spec.key}/{path}"),
        sql_path=storage.sql_path(key),
        position=position_of(path),
        span_us=span_us,
        job_ids=(least["job_id"], greatest["job_id"]) if greatest.get("job_id") else None,
    )


def pending_among(files: Iterable[DataFile], in_windows: Callable[[str], int]) -> dict[DataFile, Position]:
    """Return the files that are not rolled up. `in_windows` looks up offsets in a later snapshot."""
    return {file: at for file in files if (at := file.position) and at.offset > in_windows(at.transaction_id)}


class Snapshot(NamedTuple):
    """One complete version of a table."""

    by_path: dict[str, DataFile]
    offsets: dict[str, int]
    """Delta calls them transaction versions. If deltalake read the log, only those that it was asked for."""

    def files(self) -> list[DataFile]:
        return list(self.by_path.values())

    def stored_offset(self, name: str) -> int:
        return self.offsets.get(name, 0)

    def is_ahead_of(self, source: "Snapshot") -> bool:
        """Whether these hours include minutes that `source`, an earlier snapshot of the minutes, lacks."""
        rollups = (name for name in self.offsets if name.startswith(ROLLUP_PREFIX))
        return any(self.offsets[name] > source.stored_offset(name) for name in rollups)


class _Replayed(NamedTuple):
    snapshot: Snapshot
    version: int
    entry: bytes | None = None
    """The version's log entry. If it is gone or has changed, the log has expired or was repaired since."""


class LogFollower:
    """Keeps a table's last snapshot, so that the next needs only the newer entries. It is thread-safe."""

    def __init__(self, storage: Storage, spec: TableSpec) -> None:
        self._storage, self._spec, self._log = storage, spec, DeltaLog(storage, spec)
        self._last: _Replayed | None = None

    def at(self, version: int) -> Snapshot:
        """For a writer, which must see exactly the version that it commits on."""
        last, self._last = self._last, None  # After an error, start from the checkpoint.
        if last and last.version == version:
            snapshot = last.snapshot
        elif last and 0 < version - last.version <= _MAX_ENTRIES_FETCHED:
            snapshot = self._applied(last.snapshot, self._log.actions_between(last.version, version))
        else:
            snapshot = self._applied(Snapshot({}, {}), self._log.actions_up_to(version, self._log.versions()))
        self._last = _Replayed(snapshot, version)
        return snapshot

    def latest(self) -> Snapshot:
        """The last version before any torn entry."""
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
        files, offsets = dict(snapshot.by_path), dict(snapshot.offsets)
        for action in actions:
            if added := action.get("add"):
                fields = added["path"], added["size"], added["modificationTime"], added.get("stats")
                files[added["path"]] = data_file(self._storage, self._spec, *fields)
            elif removed := action.get("remove"):
                files.pop(removed["path"], None)
            elif transaction := action.get("txn"):
                offsets[transaction["appId"]] = transaction["version"]
        return Snapshot(files, offsets)


_follower_of = lru_cache(maxsize=128)(LogFollower)


def take_snapshot(storage: Storage, spec: TableSpec, sources: Iterable[Snapshot] = ()) -> Snapshot:
    """`sources` are earlier snapshots of the tables that are rolled up into this one."""
    try:
        return _follower_of(storage, spec).latest()
    except BucketError:
        raise
    except (OSError, LookupError, ValueError, pa.ArrowException):
        log = DeltaLog(storage, spec)
        if (version := log.last_whole_version(log.versions())) < 0:
            return Snapshot({}, {})
        # deltalake cannot list transactions, so ask for those that matter.
        asked = {file.position.transaction_id for one in sources for file in one.files() if file.position}
        return read_by_deltalake(storage, spec, open_delta(storage, spec, version), asked)


def open_delta(storage: Storage, spec: TableSpec, version: int | None = None) -> DeltaTable:
    return DeltaTable(storage.address(spec.key), version, storage.delta_options())


def read_by_deltalake(storage: Storage, spec: TableSpec, table: DeltaTable, asked: Iterable[str]) -> Snapshot:
    """Return the table's files, and the offsets that are `asked` for."""
    files = {}
    for add in pa.table(table.get_add_actions()).to_pylist():
        statistics = {"numRecords": add["num_records"], "minValues": add["min"], "maxValues": add["max"]}
        fields = add["path"], add["size_bytes"], add["modification_time"], json.dumps(statistics, default=str)
        files[add["path"]] = data_file(storage, spec, *fields)
    return Snapshot(files, {name: table.transaction_version(name) or 0 for name in asked})
