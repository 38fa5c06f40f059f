"""Writes and compacts files as a running processor does, on a clock that shows the time of their rows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import pyarrow as pa
import time_machine

from rackpulse.sinks.tables.maintenance.compaction import next_merge, replace_files
from rackpulse.sinks.tables.maintenance.ordering import sorted_indices
from rackpulse.sinks.tables.maintenance.rollup import is_rollup_due, roll_up
from rackpulse.sinks.tables.parquet import QUICK, FileWriter
from rackpulse.sinks.tables.table import Table

_PIECE_ROWS = 64 * 1024


@contextmanager
def clock_at(moment_s: float) -> Iterator[None]:
    """Rollups and compaction go by the ages of files, so past rows are written with the clock set back."""
    with time_machine.travel(float(moment_s), tick=False):
        yield


def add_file(table: Table, rows: pa.Table, period: date, name: str, level: int = QUICK) -> None:
    """Sort the rows, and commit them as one file with this name."""
    order = sorted_indices(rows, table.spec.order)
    complete = [one for one in rows.column_names if not rows[one].null_count]
    with FileWriter(table.storage, table.spec, period, name, complete, level) as file:
        for start in range(0, len(order), _PIECE_ROWS):
            file.write(rows.take(order[start : start + _PIECE_ROWS]))
        added = file.finish(is_new_data=True)
    assert table.commit([added], {})
    table.refresh()


def roll_up_if_due(table: Table) -> None:
    table.refresh()
    if is_rollup_due(table.spec, list(table.pending_files()), time.time_ns() // 1_000_000):
        roll_up(table)


def compact(table: Table) -> None:
    """Do every merge that is due. The inputs are deleted at once, since nobody reads them."""
    while inputs := next_merge(table):
        assert replace_files(table, inputs)
        for file in inputs:
            table.storage.delete(file.key)
