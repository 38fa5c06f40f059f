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
"""A file with this many rows is not merged again. Windows have more columns, so their limit is lower.

A merge holds fewer than twice this many rows in memory.
"""
_MERGED_AT_ONCE_ROWS = 32 * 1024
_MAX_INPUTS = 256
_SETTLED_MS = 15 * 60 * 1000


class BadFileError(RackpulseError):
    """A table's Parquet file is missing or damaged."""

    def __init__(self, message: str, file: DataFile) -> None:
        super().__init__(message)
        self.file = file


def full_rows_of(spec: TableSpec) -> int:
    return _FULL_WINDOW_ROWS if spec.window_s else _FULL_ROWS


def choose_files(files: Iterable[DataFile], now_ms: int, full_rows: int = _FULL_ROWS) -> list[DataFile]:
    """Choose the files to merge next, if any.

    Only files of similar size are merged, so that each row is rewritten only a few times. Once a period has
    had no new file for a while, all of its files are merged. Files that expire on different days are never
    merged.
    """
    by_period = defaultdict(list)
    for file in files:
        by_period[file.period, file.kept_from].append(file)
    for period_files in by_period.values():
        settled = now_ms - max(file.modified_ms for file in period_files) > _SETTLED_MS
        by_size = defaultdict(list)
        for file in sorted(period_files, key=lambda file: file.modified_ms):
            if file.rows < full_rows:
                size_class = 0 if settled else int(math.log(max(file.rows / _SMALL_ROWS, 1), _FAN_IN))
                by_size[size_class].append(file)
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
    """Replace `inputs` with one merged file. Return False if a conflicting commit came first.

    The table must still be on the snapshot that listed `inputs`, so that Delta notices if another process has
    replaced them since. On a newer snapshot it would accept the commit, and the rows would be stored twice.
    """
    # Take the columns from the files and not from our schema, to keep those of a newer release.
    rows = pa.concat_tables((read_file(table, file) for file in inputs), promote_options="default")
    is_merged = False
    if table.spec.window_s:
        rows = _merge_in_pieces(rows, table.spec)
        # If a newer release has added a key, readers that do not know it must still merge these rows.
        is_merged = can_merge(rows.schema) and key_names(rows.schema) <= key_names(table.spec.schema)
    if key := table.spec.revised:
        latest = rows.group_by(key).aggregate([("revision", "max")])
        rows = rows.join(latest, [key, "revision"], [key, "revision_max"], join_type="left semi")
    arrived = max(filter(None, (arrival_of(file.path) for file in inputs)), default=None)
    # deltalake's own compaction would lose the sort order and the encodings.
    added = write_files(
        table.folder, table.spec, rows, is_new_data=False, is_merged=is_merged, arrived=arrived
    )
    committed = table.commit([*added, *removals(inputs, changes_data=False)], {})
    table.refresh()
    return committed


def read_file(table: Table, file: DataFile) -> pa.Table:
    """Read a file. Raise `BadFileError` if it is damaged, or if its columns' types are not the table's."""
    path = table.folder / file.path
    try:
        rows = pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
        pa.unify_schemas([table.spec.schema, rows.schema])
    except MemoryError:  # Arrow's MemoryError is an ArrowException too, but the file is not at fault.
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise BadFileError(f"cannot read {path}: {describe(error)}", file) from error
    return rows


def _merge_in_pieces(parts: pa.Table, spec: TableSpec) -> pa.Table:
    """Merge window parts a piece at a time. In one query, DuckDB would need several times their memory."""
    pieces = sorted_pieces(parts, spec.order, _MERGED_AT_ONCE_ROWS)
    # Use a separate database, so that running out of memory here cannot fail a flush.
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
