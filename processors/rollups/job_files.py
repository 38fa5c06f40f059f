"""Chooses the files from which one round of job summaries is made."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable

import duckdb

from rackpulse.model.units import HOUR_US
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import check_table, check_table_if_due, left_out
from rackpulse.sinks.tables.maintenance.reading import BadFileError, check_file
from rackpulse.sinks.tables.schemas.catalogue import (
    ALERTS,
    JOB_RECORDS,
    JOB_SUMMARIES,
    USAGE_HOURS,
    USAGE_MINUTES,
)
from rackpulse.sinks.tables.table import Table, file_job_ids, file_spans
from rackpulse.sinks.views.create import ViewSnapshot, snapshot_from
from rackpulse.sinks.views.files import FileSet, Pending
from rackpulse.sinks.views.pruning import merge_spans
from rackpulse.system.errors import describe

PENDING_MINUTES = Pending(USAGE_MINUTES, USAGE_HOURS)
_READ = (USAGE_MINUTES, USAGE_HOURS, JOB_RECORDS, JOB_SUMMARIES, ALERTS)
"""The minutes come before their hours. In the other order, a rollup could hide rows."""


class JobFiles:
    def __init__(self, store: Store) -> None:
        with store.errors():
            self.tables = {spec: store.open_table(spec) for spec in _READ}
        self.paths: dict[FileSet, list[str]] = {}
        """The `sql_path` of each file that this round can read."""
        self.errors: list[str] = []
        """What has failed in this round."""
        self.unread_until_us = -math.inf
        """The last time in the files that it cannot read."""
        self._are_suspect = False
        self._checked: set[str] = set()

    def refresh(self) -> None:
        self.errors, self.unread_until_us = [], -math.inf
        self.paths = {spec: self._readable(table) for spec, table in self.tables.items()}
        minutes = self.tables[USAGE_MINUTES]
        pending = {minutes.sql_path(file.path) for file in minutes.files_not_in(self.tables[USAGE_HOURS])}
        self.paths[PENDING_MINUTES] = [path for path in self.paths[USAGE_MINUTES] if path in pending]

    def note_error(self, subject: str, error: Exception) -> None:
        self.errors.append(f"{subject}: {describe(error)}")
        # DuckDB does not tell which file it failed on, so until `trust` we read each file ourselves first.
        if isinstance(error, duckdb.Error) and not isinstance(error, duckdb.OutOfMemoryException):
            self._are_suspect = True

    def trust(self) -> None:
        self._are_suspect, self._checked = False, set()

    def snapshot_for(self, job_ids: Collection[str]) -> ViewSnapshot:
        """Return the files for the views. Hours never expire, so include only those that these jobs need."""
        hours = self.tables[USAGE_HOURS]
        spans_us = _spans_us(self.tables[USAGE_MINUTES]) | _spans_us(hours)
        files = {spec: {path: spans_us.get(path) for path in paths} for spec, paths in self.paths.items()}
        for path in _hours_without(hours, sorted(job_ids)):
            files[USAGE_HOURS].pop(path, None)
        return snapshot_from(files)

    def _readable(self, table: Table) -> list[str]:
        table.refresh()
        storage, spec, readable = table.storage, table.spec, []
        if self._are_suspect:
            check_table(storage, spec)
        else:
            check_table_if_due(storage, spec, can_repeat=True)
        damaged = left_out()
        for file in table.files():
            key, path = table.key_of(file.path), table.sql_path(file.path)
            may_have_failed = path in damaged or (self._are_suspect and storage.has_copy(key))
            if may_have_failed and path not in self._checked:
                try:
                    check_file(table, file)
                except BadFileError as error:
                    self.errors.append(str(error))
                    _, last_us = file_spans(table.snapshot, spec.time_column)[file.path]
                    self.unread_until_us = max(self.unread_until_us, last_us)
                    continue
                self._checked.add(path)
            readable.append(path)
        return readable


def _spans_us(table: Table) -> dict[str, tuple[int, int]]:
    return {table.sql_path(path): span for path, span in file_spans(table.snapshot, "ts").items()}


def _hours_without(hours: Table, sorted_job_ids: list[str]) -> Iterable[str]:
    """Yield the files that the jobs do not need. They need each hour with their rows, and the next."""
    spans_us, bounds = file_spans(hours.snapshot, "ts"), file_job_ids(hours.snapshot)

    def may_hold_one(path: str) -> bool:
        if path not in bounds:
            return True
        first, last = bounds[path]
        index = bisect_left(sorted_job_ids, first)
        return index < len(sorted_job_ids) and sorted_job_ids[index] <= last

    needed_us = merge_spans(span for path, span in spans_us.items() if may_hold_one(path))
    for path, (first_us, last_us) in spans_us.items():
        if not any(start_us <= last_us and first_us <= end_us + HOUR_US for start_us, end_us in needed_us):
            yield hours.sql_path(path)
