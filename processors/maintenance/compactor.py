"""Rolls up and compacts one table. Files that cannot be read or merged do not hold up the others."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from rackpulse.processors.failures import Failures
from rackpulse.processors.maintenance.share import ALL_WORK, Share
from rackpulse.sinks.storage.s3_access import is_from_server
from rackpulse.sinks.tables.damage import record_damage
from rackpulse.sinks.tables.maintenance.compaction import next_merge, replace_files
from rackpulse.sinks.tables.maintenance.reading import BadFileError
from rackpulse.sinks.tables.maintenance.rollup import is_rollup_due, roll_up, roll_up_skipped
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.table import Table

_MERGES_PER_ROUND = 4
"""The limit keeps a backlog of merges from delaying the other tasks, such as the views file."""


class Compactor:
    def __init__(self, table: Table, failures: Failures, share: Share = ALL_WORK) -> None:
        self._table, self._failures, self._share = table, failures, share
        self._task = f"merge some files of the table {table.spec.name}"
        self._failed: list[Sequence[DataFile]] = []
        """The inputs of each merge that failed. They are retried apart from the table's other files."""

    def roll_up(self, at_once: bool = False) -> None:
        """Roll up our share of the table's pending files, if that is due."""
        table, is_ours = self._table, self._share.has_rollup
        table.refresh()
        while pending := [file for file, at in table.pending_files().items() if is_ours(at)]:
            if not at_once and not is_rollup_due(table.spec, pending, time.time_ns() // 1_000_000):
                return
            roll_up(table, lambda error: self._leave_out([error.file], error), is_ours)

    def run_round(self, is_stopping: Callable[[], bool]) -> None:
        if self._failed and self._failures.is_due(self._task):
            self._retry(is_stopping)
        for _ in range(_MERGES_PER_ROUND):
            left_out = {file for inputs in self._failed for file in inputs}
            if is_stopping() or not (inputs := next_merge(self._table, left_out, self._share.has)):
                return
            self._merge(inputs)

    def _merge(self, inputs: Sequence[DataFile]) -> None:
        try:
            if not roll_up_skipped(self._table, inputs):
                replace_files(self._table, inputs)
        except Exception as error:
            if is_from_server(error):  # The files are not at fault.
                raise
            self._leave_out([error.file] if isinstance(error, BadFileError) else inputs, error)

    def _leave_out(self, files: Sequence[DataFile], error: Exception) -> None:
        self._failed.append(files)
        self._failures.report(self._task, error)
        if isinstance(error, BadFileError) and error.is_damaged:
            with suppress(OSError):  # The next retry records it.
                record_damage(self._table.storage, self._table.spec, error.file.key)

    def _retry(self, is_stopping: Callable[[], bool]) -> None:
        for _ in range(min(len(self._failed), _MERGES_PER_ROUND)):
            if is_stopping():
                return
            self._table.refresh()
            listed = set(self._table.files())
            if inputs := [file for file in self._failed.pop(0) if file in listed]:  # The rest have expired.
                self._merge(inputs)
        if not self._failed:
            self._failures.clear(self._task)
