"""Chooses the files from which one round of job summaries is made."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection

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
from rackpulse.sinks.tables.snapshots import DataFile, pending_among
from rackpulse.sinks.tables.table import Table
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
        self.readable: dict[FileSet, list[DataFile]] = {}
        """The files that this round can read."""
        self.errors: list[str] = []
        """What has failed in this round."""
        self.unread_until_us = -math.inf
        """The last time in the files that it cannot read."""
        self._are_suspect = False
        self._checked: set[str] = set()

    def refresh(self) -> None:
        self.errors, self.unread_until_us = [], -math.inf
        self.readable = {spec: self._readable(table) for spec, table in self.tables.items()}
        pending = pending_among(self.readable[USAGE_MINUTES], self.tables[USAGE_HOURS].stored_offset)
        self.readable[PENDING_MINUTES] = list(pending)

    def note_error(self, subject: str, error: Exception) -> None:
        self.errors.append(f"{subject}: {describe(error)}")
        # DuckDB does not tell which file it failed on, so until `trust` we read each file ourselves first.
        if isinstance(error, duckdb.Error) and not isinstance(error, duckdb.OutOfMemoryException):
            self._are_suspect = True

    def trust(self) -> None:
        self._are_suspect, self._checked = False, set()

    def snapshot_for(self, job_ids: Collection[str]) -> ViewSnapshot:
        """Return the files for the views. Hours never expire, so include only those that these jobs need."""
        hours = _needed_hours(self.readable[USAGE_HOURS], sorted(job_ids))
        return snapshot_from({**self.readable, USAGE_HOURS: hours})

    def _readable(self, table: Table) -> list[DataFile]:
        table.refresh()
        storage, spec, readable = table.storage, table.spec, []
        if self._are_suspect:
            check_table(storage, spec)
        else:
            check_table_if_due(storage, spec, can_repeat=True)
        damaged = left_out()
        for file in table.files():
            may_have_failed = file.sql_path in damaged or (self._are_suspect and storage.has_copy(file.key))
            if may_have_failed and file.key not in self._checked:
                try:
                    check_file(table, file)
                except BadFileError as error:
                    self.errors.append(str(error))
                    self.unread_until_us = max(self.unread_until_us, file.bounds_us[1])
                    continue
                self._checked.add(file.key)
            readable.append(file)
        return readable


def _needed_hours(files: list[DataFile], sorted_job_ids: list[str]) -> list[DataFile]:
    """The jobs need each hour that has their rows, and the next."""

    def may_hold_one(first_id: str, last_id: str) -> bool:
        return bisect_left(sorted_job_ids, first_id) < bisect_right(sorted_job_ids, last_id)

    needed_us = merge_spans(one.bounds_us for one in files if not one.job_ids or may_hold_one(*one.job_ids))
    return [file for file in files if any(file.overlaps(start, end + HOUR_US) for start, end in needed_us)]
