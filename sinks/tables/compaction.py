"""Merges small files, so that queries and commits stay quick."""

import math
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.tables.ordering import sorted_pieces
from rackpulse.sinks.tables.parquet import arrival_of, write_files
from rackpulse.sinks.tables.schemas import TableSpec
from rackpulse.sinks.tables.sparse import without_empty
from rackpulse.sinks.tables.table import DataFile, Table, list_files, removals
from rackpulse.sinks.tables.windows import can_merge, key_names, merge_parts
from rackpulse.system.errors import RackpulseError, describe

_FAN_IN = 8
_SMALL_ROWS = 1024
_FULL_ROWS, _FULL_WINDOW_ROWS = 600_000, 250_000
"""A file this long is left alone. A merge holds less than twice as many rows in memory; windows are wide."""
_MERGED_AT_ONCE_ROWS = 32 * 1024
_MAX_INPUTS = 256
_SETTLED_MS = 15 * 60 * 1000


class BadFileError(RackpulseError):
    def __init__(self, message: str, file: DataFile) -> None:
        super().__init__(message)
        self.file = file


def full_rows_of(spec: TableSpec) -> int:
    return _FULL_WINDOW_ROWS if spec.window_s else _FULL_ROWS


def choose_files(files: Iterable[DataFile], now_ms: int, full_rows: int = _FULL_ROWS) -> list[DataFile]:
    """The files to merge next, if any.

    Only files of about one size are merged, so that a row is rewritten a few times rather than every
    time. Once a period has had no new file for a while, all of its files are merged. Files that expire on
    different days are never merged.
    """
    by_period = defaultdict(list)
    for file in files:
        by_period[file.period, file.kept_from].append(file)
    for period_files in by_period.values():
        settled = now_ms - max(file.modified_ms for file in period_files) > _SETTLED_MS
        by_size = defaultdict(list)
        for file in sorted(period_files, key=lambda file: file.modified_ms):
            if file.rows < full_rows:
                by_size[0 if settled else int(math.log(max(file.rows / _SMALL_ROWS, 1), _FAN_IN))].append(
                    file
                )
        for _, peers in sorted(by_size.items()):
            if len(peers) >= (2 if settled else _FAN_IN) or sum(file.rows for file in peers) >= full_rows:
                return _up_to_full(peers[:_MAX_INPUTS], full_rows)
    return []


def next_merge(table: Table, left_out: Container[DataFile] = ()) -> list[DataFile]:
    """Refresh the table, and choose the inputs for `replace_files`."""
    table.refresh()
    files = (file for file in list_files(table.snapshot) if file not in left_out)
    return choose_files(files, time.time_ns() // 1_000_000, full_rows_of(table.spec))


def replace_files(table: Table, inputs: Sequence[DataFile]) -> bool:
    """Commit one file in the place of `inputs`, which the table's current snapshot must have listed.

    On that snapshot, Delta notices that someone else has replaced them meanwhile. On a newer one it would
    accept the commit, and the rows would be there twice.
    """
    # Each file brings its own columns, so those of a newer release are kept.
    rows = pa.concat_tables((read_file(table, file) for file in inputs), promote_options="default")
    is_merged = False
    if table.spec.window_s:
        rows = _merge_in_pieces(rows, table.spec)
        # A key that this release does not know would leave several rows in one of its windows.
        is_merged = can_merge(rows.schema) and key_names(rows.schema) <= key_names(table.spec.schema)
    if key := table.spec.revised:
        latest = rows.group_by(key).aggregate([("revision", "max")])
        rows = rows.join(latest, [key, "revision"], [key, "revision_max"], join_type="left semi")
    arrived = max(filter(None, (arrival_of(file.path) for file in inputs)), default=None)
    # Written by us, since deltalake's own compaction drops the order and the encodings.
    added = write_files(
        table.folder, table.spec, rows, is_new_data=False, is_merged=is_merged, arrived=arrived
    )
    committed = table.commit([*added, *removals(inputs, changes_data=False)], {})
    table.refresh()
    return committed


def read_file(table: Table, file: DataFile) -> pa.Table:
    """Raises `BadFileError` unless it is whole, and its columns have the table's types."""
    path = table.folder / file.path
    try:
        rows = pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
        pa.unify_schemas([table.spec.schema, rows.schema])
    except MemoryError:  # That is not the file's fault.
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise BadFileError(f"cannot read {path}: {describe(error)}", file) from error
    return rows


def _merge_in_pieces(parts: pa.Table, spec: TableSpec) -> pa.Table:
    """All at once, DuckDB would take several times their memory."""
    pieces = sorted_pieces(parts, spec.order, _MERGED_AT_ONCE_ROWS)
    # A database of its own, so that running out of memory here cannot fail a flush.
    with connect_in_memory() as connection:
        merged = [merge_parts(connection, without_empty(piece, but=spec.order)) for piece in pieces]
    return pa.concat_tables(merged, promote_options="default")


def _up_to_full(files: list[DataFile], full_rows: int) -> list[DataFile]:
    rows = 0
    for count, file in enumerate(files, start=1):
        rows += file.rows
        if rows >= full_rows:
            return files[:count]
    return files
