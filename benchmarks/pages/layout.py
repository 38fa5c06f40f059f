"""Deals a table's flushes into files like those that a running processor has at any moment."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.pages.rack import Extent
from rackpulse.sinks.tables.compaction import full_rows_of
from rackpulse.sinks.tables.schemas import SAMPLE_TABLES, TableSpec
from rackpulse.sinks.tables.sparse import widened
from rackpulse.sinks.tables.table import Table, file_spans, list_files

_UNMERGED_FLUSHES = 5
_MERGED_ROWS = (*[8 * 1024] * 4, *[64 * 1024] * 4, 512 * 1024)
"""From the newest file back: compaction merges eight files of a size, so on average about four wait."""
_RAW_TABLES = [tables.raw for tables in SAMPLE_TABLES]


class Batch(NamedTuple):
    """One rack's share of a file."""

    rows: pa.Table
    is_merged: bool


def batches(table: Table, extent: Extent, racks: int) -> list[Batch]:
    """Oldest first. A window that was open when a file was merged has a part in the next file too."""
    flushes = list(_kept_flushes(table, extent))
    found: list[Batch] = []
    while flushes and len(found) < _UNMERGED_FLUSHES:
        found.append(Batch(flushes.pop(), is_merged=False))
    full_rows = full_rows_of(table.spec)
    least_rows = chain((rows for rows in _MERGED_ROWS if rows < full_rows), repeat(full_rows))
    while flushes:
        rows, wanted = flushes.pop(), next(least_rows)
        while flushes and _merged_rows(rows, table.spec) * racks < wanted:
            rows = pa.concat_tables([flushes.pop(), rows])
        found.append(Batch(rows, is_merged=True))
    return found[::-1]


def _kept_flushes(table: Table, extent: Extent) -> Iterator[pa.Table]:
    spec = table.spec
    kept_s = extent.raw_s if spec in _RAW_TABLES else extent.minutes_s if spec.window_s == 60 else None
    spans_us = file_spans(table.snapshot, spec.time_column)
    for file in sorted(list_files(table.snapshot), key=lambda file: file.modified_ms):
        if kept_s is None or spans_us[file.path][1] // 10**6 > extent.end_s - kept_s:
            yield widened(pq.ParquetFile(table.folder / file.path).read(), spec.schema)


def _merged_rows(rows: pa.Table, spec: TableSpec) -> int:
    keys = [name for name in rows.column_names if "__" not in name]
    return len(rows.group_by(keys).aggregate([]) if spec.window_s else rows)
