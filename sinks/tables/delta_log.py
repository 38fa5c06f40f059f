"""Makes a Delta log durable, and repairs one that a power cut has left torn (partly written).

deltalake never syncs what it writes. We sync the log before any input is released, so the rows of a torn
commit are still in the stream and will be written again.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rackpulse.system.files import sync
from rackpulse.system.logs import log

ACTION_COUNT = "rackpulseActions"
"""The field in which each of our commits states how many actions it holds.

Without it, an entry cut at the end of a line would look complete, and could add a file without its offsets.
"""
TORN_FOLDER = "_torn"
_POINTER = "_last_checkpoint"
_RECENT_VERSIONS = 64
"""Only this many of the newest versions can be unsynced, since each writer syncs after every commit."""
Action = dict[str, Any]


class DeltaLog:
    def __init__(self, table_folder: Path) -> None:
        self._folder = table_folder / "_delta_log"
        self._synced_version = -1

    def versions(self) -> list[int]:
        return self._numbered(".json")

    def actions(self) -> Iterator[Action]:
        """Yield the files and transactions of the last checkpoint, then all actions up to any torn entry."""
        return self.actions_up_to(self.last_whole_version())

    def actions_up_to(self, last: int) -> Iterator[Action]:
        checkpoint = max((one for one in self._numbered(".checkpoint.parquet") if one <= last), default=-1)
        if checkpoint >= 0:
            with pq.ParquetFile(self._checkpoint(checkpoint)) as file:
                if "sidecar" in file.schema_arrow.names and file.read(["sidecar"]).drop_null():
                    raise LookupError("the checkpoint keeps its actions in other files")
                for columns in (["add.path", "add.stats"], ["txn.appId", "txn.version"]):
                    yield from file.read(columns, use_threads=False).drop_null().to_pylist()
        for version in range(checkpoint + 1, last + 1):
            yield from map(json.loads, self._entry(version).read_bytes().splitlines())

    def read_entry(self, version: int) -> bytes | None:
        """Return None if the version is not written yet, or has expired."""
        try:
            return self._entry(version).read_bytes()
        except FileNotFoundError:
            return None

    def last_whole_version(self) -> int:
        """Return the last version before any torn entry, or -1 if there is none."""
        versions, torn = self.versions(), self.first_torn_version()
        return max(versions, default=-1) if torn is None else torn - 1

    def ends_at(self, version: int) -> bool:
        """Whether that is the latest version. The next one may also be missing because both have expired."""
        return not self._entry(version + 1).exists() and self._entry(version).exists()

    def first_torn_version(self) -> int | None:
        recent = self.versions()[-_RECENT_VERSIONS:]
        return next((version for version in recent if self._is_torn(version)), None)

    def sync(self, version: int) -> None:
        """Force the log up to `version` to disk, including entries that other writers have not yet synced."""
        if version <= self._synced_version:
            return
        unsynced = range(max(self._synced_version + 1, version - _RECENT_VERSIONS), version + 1)
        files = [path for one in unsynced for path in (self._entry(one), self._checkpoint(one))]
        for path in [*files, self._folder / _POINTER, self._folder]:
            with suppress(FileNotFoundError):
                sync(path)
        self._synced_version = version

    def repair(self) -> None:
        """Move a torn entry, all later entries and any torn checkpoint to the table's `_torn` folder."""
        torn = self.first_torn_version()
        versions = self.versions()
        lost = [] if torn is None else [version for version in versions if version >= torn]
        checkpoints = [
            path
            for version in versions[-_RECENT_VERSIONS:]
            if (path := self._checkpoint(version)).exists() and (version in lost or not _is_parquet(path))
        ]
        # Remove the pointer first and the torn entry last, so that an interrupted repair is resumed.
        damaged = [*checkpoints, *map(self._entry, reversed(lost))]
        if not damaged:
            return
        (self._folder / _POINTER).unlink(missing_ok=True)
        aside = self._folder.parent / TORN_FOLDER / str(time.time_ns())
        aside.mkdir(parents=True)
        for path in damaged:
            path.rename(aside / path.name)
        sync(self._folder)
        log.warning("Set aside the torn end of a table's log, as after a power cut: see %s", aside)

    def _is_torn(self, version: int) -> bool:
        entry = self.read_entry(version)
        return entry is not None and parse_entry(entry) is None

    def _numbered(self, suffix: str) -> list[int]:
        """List the versions that have a file with this suffix. `Path.glob` is too slow for a busy log."""
        try:
            stems = [name.removesuffix(suffix) for name in os.listdir(self._folder) if name.endswith(suffix)]
        except FileNotFoundError:
            return []
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def _entry(self, version: int) -> Path:
        return self._folder / f"{version:020}.json"

    def _checkpoint(self, version: int) -> Path:
        return self._folder / f"{version:020}.checkpoint.parquet"


def parse_entry(entry: bytes) -> list[Action] | None:
    """Return an entry's actions, or None if it is torn."""
    try:
        actions = [json.loads(line) for line in entry.splitlines()]
    except ValueError:
        return None
    stated = max((action.get("commitInfo", {}).get(ACTION_COUNT, 0) for action in actions), default=0)
    return actions if len(actions) > stated else None  # The commitInfo line is not in the stated count.


def _is_parquet(path: Path) -> bool:
    try:
        pq.read_metadata(path)
    except pa.ArrowInvalid:
        return False
    return True
