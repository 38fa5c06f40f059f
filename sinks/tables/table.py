"""One Delta table, which stores each stream record's rows exactly once."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.tables.arrays import to_numpy, whole
from rackpulse.sinks.tables.delta_log import ACTION_COUNT, DeltaLog
from rackpulse.sinks.tables.file_names import Position
from rackpulse.sinks.tables.parquet import PARTITION_COLUMN, write_files
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.snapshots import (
    DataFile,
    LogFollower,
    Snapshot,
    open_delta,
    pending_among,
    read_by_deltalake,
)
from rackpulse.system.errors import RackpulseError

_PROPERTIES = {
    "delta.checkpointInterval": "20",
    "delta.logRetentionDuration": "interval 1 hours",
    # A reader may keep using a list of files for this long.
    "delta.deletedFileRetentionDuration": "interval 1 hours",
}
_KEEP_THE_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
"""deltalake would clean the log by the wall clock, even while other writers need it. The vacuum does it."""
_COMMIT_ATTEMPTS = 20
_VERSIONS_TRIED = 200
"""How often deltalake retries a commit whose version another writer took. Then we write its files anew."""
_ONLY_DELTALAKE_READS = (FileNotFoundError, LookupError, ValueError)
"""The errors of a log that we cannot replay ourselves."""


def removals(files: Sequence[DataFile], *, changes_data: bool) -> list[RemoveAction]:
    now_ms = time.time_ns() // 1_000_000
    return [
        RemoveAction(file.path, changes_data, now_ms, file.size_bytes, {PARTITION_COLUMN: str(file.period)})
        for file in files
    ]


class Table:
    """A handle on a table, for one thread. It sees new commits only when it is refreshed."""

    def __init__(self, storage: Storage, spec: TableSpec) -> None:
        self.storage = storage
        self.spec = spec
        self._log = DeltaLog(storage, spec)
        self.snapshot = open_delta(storage, spec)
        self._follower = LogFollower(storage, spec)

    @staticmethod
    def prepare(storage: Storage, spec: TableSpec) -> None:
        """Repair or create the table, and add missing columns. Only one process at a time may do this."""
        log = DeltaLog(storage, spec)
        if not log.repair().entries:
            DeltaTable.create(
                storage.address(spec.key),
                spec.schema.append(pa.field(PARTITION_COLUMN, pa.date32())),
                partition_by=PARTITION_COLUMN,
                configuration=_PROPERTIES,
                storage_options=storage.delta_options(),
            )
        snapshot = open_delta(storage, spec)
        # Delta accepts a file with more columns than the table has, but its next rewrite would lose them.
        present = {field.name for field in snapshot.schema().fields}
        if missing := [field for field in Schema.from_arrow(spec.schema).fields if field.name not in present]:
            snapshot.alter.add_columns(missing, post_commithook_properties=_KEEP_THE_LOG)
            snapshot.update_incremental()
        log.sync(snapshot.version())
        storage.sync([spec.key])

    def refresh(self) -> None:
        """Move to the latest version, and force the log up to it to disk."""
        if not self._log.ends_at(self.snapshot.version()):
            self.snapshot.update_incremental()
            self._log.trust(self.snapshot.version())
        self._log.sync(self.snapshot.version())

    def contents(self) -> Snapshot:
        """The version that we commit on. It may lack offsets that `stored_offset` finds."""
        try:
            return self._follower.at(self.snapshot.version())
        except _ONLY_DELTALAKE_READS:
            return read_by_deltalake(self.storage, self.spec, self.snapshot, ())

    def files(self) -> list[DataFile]:
        return self.contents().files()

    def stored_offset(self, partition_id: str) -> int:
        """Return the offset before which the table has all of this partition's rows."""
        try:
            return self._follower.at(self.snapshot.version()).stored_offset(partition_id)
        except _ONLY_DELTALAKE_READS:
            return self.snapshot.transaction_version(partition_id) or 0

    def column_names(self) -> set[str]:
        """The stored table's columns, which include those that a newer release has added."""
        return {field.name for field in self.snapshot.schema().fields}

    @cached_property
    def windows(self) -> "Table":
        """The table that this one is rolled up into."""
        assert self.spec.rolls_into
        return Table(self.storage, self.spec.rolls_into)

    def pending_files(self) -> dict[DataFile, Position]:
        """Return the snapshot's files that are not rolled up yet. This refreshes `windows`."""
        if not self.spec.rolls_into:
            return {}
        self.windows.refresh()
        return pending_among(self.files(), self.windows.stored_offset)

    def append(
        self,
        rows: pa.Table,
        end_offsets: Mapping[str, int],
        shape: Callable[[pa.Table], pa.Table] = lambda rows: rows,
        needs_rollup: bool = True,
    ) -> None:
        """Commit the rows that the table lacks together with their offsets, and return once they are on disk.

        The columns `partition_id` and `offset` name the record that each row came from. `shape` converts the
        rows to the table's columns. Delta refuses a commit only if another one for the same partition came
        after our snapshot, so the stored offsets must be read from that same snapshot.
        """
        partitions = whole(rows["partition_id"]).dictionary_encode()
        ids, indices = partitions.dictionary.to_pylist(), to_numpy(partitions.indices)
        for _ in self._commit_attempts():
            is_new = to_numpy(rows["offset"]) >= np.array(list(map(self.stored_offset, ids)))[indices]
            offsets = {ids[index]: end_offsets[ids[index]] for index in np.unique(indices[is_new])}
            if not offsets:
                return
            position = Position.of(*min(offsets.items())) if needs_rollup and self.spec.rolls_into else None
            shaped = shape(rows if is_new.all() else rows.filter(is_new))
            if self.commit(write_files(self.storage, self.spec, shaped, position), offsets):
                return

    def add(self, rows: pa.Table) -> None:
        """Commit rows that come from no stream, and return once that is on disk.

        If the reply to a commit is lost, deltalake reports a conflict with that very commit. Repeating it
        could bring back files that were merged meanwhile, so we first look for our files in the log.
        """
        files = write_files(self.storage, self.spec, rows)
        paths = {file.path for file in files}
        for _ in self._commit_attempts(_VERSIONS_TRIED):
            before = self.snapshot.version()
            if self.commit(files, {}, versions_tried=0):
                return
            later = self._log.actions_between(before, self.snapshot.version())
            if any(unquote(one["add"]["path"]) in paths for one in later if "add" in one):
                return

    def commit(
        self,
        actions: Sequence[AddAction | RemoveAction],
        offsets: Mapping[str, int],
        metadata: Mapping[str, str] = {},
        versions_tried: int = _VERSIONS_TRIED,
    ) -> bool:
        """Commit on the current snapshot, then refresh. Return False if a conflicting one came first."""
        properties = CommitProperties(
            max_commit_retries=versions_tried,
            custom_metadata={ACTION_COUNT: len(actions) + len(offsets), **metadata},
            app_transactions=[Transaction(partition_id, offset) for partition_id, offset in offsets.items()],
        )
        try:
            self.snapshot.create_write_transaction(
                list(actions),
                "append",
                self.snapshot.schema(),
                [PARTITION_COLUMN],
                commit_properties=properties,
                post_commithook_properties=_KEEP_THE_LOG,
            )
        except CommitFailedError:
            self.refresh()
            return False  # The vacuum will delete the uncommitted files.
        self.refresh()
        return True

    def _commit_attempts(self, count: int = _COMMIT_ATTEMPTS) -> Iterator[None]:
        """Yield on a fresh snapshot for each attempt, with a random pause between attempts."""
        for attempt in range(count):
            self.refresh()
            yield
            time.sleep(random.uniform(0, 0.02 * min(attempt, _COMMIT_ATTEMPTS)))
        raise RackpulseError(
            f"cannot commit to {self.storage.address(self.spec.key)}: other writers came first {count} times"
        )
