"""Reads a Delta log, makes it durable, and repairs one that a power cut has left torn (partly written).

In a folder, deltalake never syncs what it writes. We sync the log before any input is released, so the
rows of a torn commit are still in the stream and will be written again.
"""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.tables.maintenance.retention_record import read_uptime_s
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.system.logs import log

ACTION_COUNT = "rackpulseActions"
"""The field in which each of our commits states how many actions it holds.

Without it, an entry cut at the end of a line would look complete, and could add a file without its offsets.
"""
LOG_FOLDER, TORN_FOLDER = "_delta_log", "_torn"
_POINTER = "_last_checkpoint"
_ENTRY, CHECKPOINT_SUFFIX = ".json", ".checkpoint.parquet"
_RECENT_VERSIONS = 64
"""Only this many of the newest versions can be unsynced, since each writer syncs after every commit."""
_RECENT_VERSIONS_IN_BUCKET = 4
"""A server stores objects whole, so a torn end can only have come with a copy of a folder."""
_TRUST_FOR_S = 60
Action = dict[str, Any]


class Versions(NamedTuple):
    """The versions that have an entry, and those that have a checkpoint, in order."""

    entries: list[int]
    checkpoints: list[int]


class DeltaLog:
    def __init__(self, storage: Storage, spec: TableSpec) -> None:
        self._storage, self._table_key, self._key = storage, spec.key, f"{spec.key}/{LOG_FOLDER}"
        self._recent = _RECENT_VERSIONS_IN_BUCKET if storage.is_remote else _RECENT_VERSIONS
        self._synced_version = -1
        self._last_seen: tuple[int, float] = (-1, 0)

    def versions(self) -> Versions:
        names = self._storage.names(self._key)

        def numbered(suffix: str) -> list[int]:
            stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
            return sorted(int(stem) for stem in stems if stem.isdigit())

        return Versions(numbered(_ENTRY), numbered(CHECKPOINT_SUFFIX))

    def actions_up_to(self, last: int, versions: Versions) -> Iterator[Action]:
        """Yield the files and transactions of the latest checkpoint up to `last`, then the later actions."""
        checkpoint = max((one for one in versions.checkpoints if one <= last), default=-1)
        if checkpoint >= 0:
            content = _required(self._storage.get(self._checkpoint(checkpoint)))
            with pq.ParquetFile(pa.BufferReader(content)) as file:
                if "sidecar" in file.schema_arrow.names and file.read(["sidecar"]).drop_null():
                    raise LookupError("the checkpoint keeps its actions in other files")
                adds = ["add.path", "add.stats", "add.size", "add.modificationTime"]
                for columns in (adds, ["txn.appId", "txn.version"]):
                    yield from file.read(columns, use_threads=False).drop_null().to_pylist()
        yield from self.actions_between(checkpoint, last)

    def actions_between(self, after: int, last: int) -> Iterator[Action]:
        for entry in self.read_entries(range(after + 1, last + 1)):
            yield from map(json.loads, _required(entry).splitlines())

    def read_entry(self, version: int) -> bytes | None:
        """Return None if the version is not written yet, or has expired."""
        return self._storage.get(self._entry(version))

    def read_entries(self, versions: Iterable[int]) -> Iterable[bytes | None]:
        return self._storage.get_all(map(self._entry, versions))

    def last_whole_version(self, versions: Versions) -> int:
        """Return the last version before any torn entry, or -1 if there is none."""
        torn = self._first_torn_version(versions)
        return max(versions.entries, default=-1) if torn is None else torn - 1

    def ends_at(self, version: int) -> bool:
        """Whether `version` is the latest. Its own entry must exist, or the next may just have expired."""
        if self.read_entry(version + 1) is not None:
            return False
        if self.is_trusted(version):
            return True
        if exists := self.read_entry(version) is not None:
            self.trust(version)
        return exists

    def trust(self, version: int) -> None:
        """Note that this version has just been seen as the latest."""
        self._last_seen = version, read_uptime_s()

    def is_trusted(self, version: int) -> bool:
        """Whether we saw this version in a bucket so recently that its entry cannot have expired."""
        seen, seen_at_s = self._last_seen
        return self._storage.is_remote and seen == version and read_uptime_s() - seen_at_s < _TRUST_FOR_S

    def _first_torn_version(self, versions: Versions) -> int | None:
        recent = versions.entries[-self._recent :]
        entries = zip(recent, self.read_entries(recent), strict=True)
        return next((number for number, one in entries if one is not None and not parse_entry(one)), None)

    def sync(self, version: int) -> None:
        """Force the log up to `version` to disk, including entries that other writers have not yet synced."""
        if version <= self._synced_version:
            return
        unsynced = range(max(self._synced_version + 1, version - self._recent), version + 1)
        keys = [key for one in unsynced for key in (self._entry(one), self._checkpoint(one))]
        self._storage.sync([*keys, f"{self._key}/{_POINTER}"])
        self._synced_version = version

    def repair(self) -> Versions:
        """Move a torn entry, all later entries and any torn checkpoint to `_torn`. Return what is left."""
        versions = self.versions()
        torn = self._first_torn_version(versions)
        lost = [] if torn is None else [version for version in versions.entries if version >= torn]
        checkpoints = [
            self._checkpoint(version)
            for version in versions.entries[-self._recent :]
            if version in versions.checkpoints and (version in lost or self._is_torn_checkpoint(version))
        ]
        # Remove the pointer first and the torn entry last, so that an interrupted repair is resumed.
        damaged = [*checkpoints, *map(self._entry, reversed(lost))]
        if not damaged:
            return versions
        self._storage.delete(f"{self._key}/{_POINTER}")
        aside = f"{self._table_key}/{TORN_FOLDER}/{time.time_ns()}"
        for key in damaged:
            self._storage.put(aside + key.removeprefix(self._key), self._storage.get(key) or b"")
            self._storage.delete(key)
        self._storage.sync(damaged)
        log.warning(
            "Set aside the torn end of a table's log, as after a power cut: see %s",
            self._storage.address(aside),
        )
        return self.versions()

    def _is_torn_checkpoint(self, version: int) -> bool:
        try:
            pq.read_metadata(pa.BufferReader(_required(self._storage.get(self._checkpoint(version)))))
        except pa.ArrowInvalid:
            return True
        return False

    def _entry(self, version: int) -> str:
        return f"{self._key}/{version:020}{_ENTRY}"

    def _checkpoint(self, version: int) -> str:
        return f"{self._key}/{version:020}{CHECKPOINT_SUFFIX}"


def _required(content: bytes | None) -> bytes:
    if content is None:
        raise FileNotFoundError("a part of the table's log is missing")
    return content


def parse_entry(entry: bytes) -> list[Action] | None:
    """Return an entry's actions, or None if it is torn."""
    try:
        actions = [json.loads(line) for line in entry.splitlines()]
    except ValueError:
        return None
    stated = max((action.get("commitInfo", {}).get(ACTION_COUNT, 0) for action in actions), default=0)
    return actions if len(actions) > stated else None  # The commitInfo line is not in the stated count.
