"""Merges small files, so that queries and commits stay quick."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from datetime import date

import pyarrow as pa

from rackpulse.sinks.tables.file_names import arrival_of, new_name
from rackpulse.sinks.tables.maintenance.parts import compacted
from rackpulse.sinks.tables.maintenance.reading import read_in_order
from rackpulse.sinks.tables.parquet import TIGHT, FileWriter
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.schemas.windows import can_merge, key_names
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.table import Table, removals

MAX_INPUTS = 64
"""How many files one merge has open at once."""
_FAN_IN = 8
_SMALL_ROWS = 1024
FULL_ROWS = 600_000
"""A file with this many rows is not merged again."""
_SETTLED_MS = 15 * 60 * 1000


def choose_files(
    files: Iterable[DataFile],
    now_ms: int,
    is_ours: Callable[[str], bool] = lambda _: True,
    left_out: Container[DataFile] = (),
) -> list[DataFile]:
    """Choose the files to merge next, if any.

    All processors form the same groups of files, and `is_ours` divides those by the path of their first file.
    `left_out` differs between processors, so it applies only after the groups are formed.
    """
    for group in _merge_groups(files, now_ms):
        usable = [file for file in group if file not in left_out]
        if is_ours(group[0].path) and len(usable) >= 2:
            return usable
    return []


def _merge_groups(files: Iterable[DataFile], now_ms: int) -> Iterator[list[DataFile]]:
    """Group files of similar size, so that each row is rewritten only a few times.

    Once a period has had no new file for a while, its files are grouped whatever their size.
    """
    for period_files in by_period(files):
        settled = now_ms - max(file.modified_ms for file in period_files) > _SETTLED_MS
        by_size = defaultdict(list)
        for file in sorted(period_files, key=lambda file: (file.modified_ms, file.path)):
            if file.rows < FULL_ROWS:
                size_class = 0 if settled else int(math.log(max(file.rows / _SMALL_ROWS, 1), _FAN_IN))
                by_size[size_class].append(file)
        for _, peers in sorted(by_size.items()):
            while len(peers) >= (2 if settled else _FAN_IN) or sum(file.rows for file in peers) >= FULL_ROWS:
                yield (group := _up_to_full(peers[:MAX_INPUTS]))
                del peers[: len(group)]


def next_merge(
    table: Table, left_out: Container[DataFile] = (), is_ours: Callable[[str], bool] = lambda _: True
) -> list[DataFile]:
    """Refresh the table, and choose the inputs for `replace_files`."""
    table.refresh()
    pending = table.pending_files()
    files = (file for file in table.files() if file not in pending)
    return choose_files(files, time.time_ns() // 1_000_000, is_ours, left_out)


def replace_files(table: Table, inputs: Sequence[DataFile]) -> bool:
    """Replace files of one period with one merged file. Return False if a conflicting commit came first.

    The table must still be on the snapshot that listed `inputs`, so that Delta notices if another process has
    replaced them since. On a newer snapshot it would accept the commit, and the rows would be stored twice.
    """
    if not table.pending_files().keys().isdisjoint(inputs):
        raise ValueError("a file must be rolled up before it is merged, or its windows would be lost")
    schema, pieces = read_in_order(table, inputs)
    # deltalake's own compaction would lose the sort order and the encodings.
    with merged_file(table, inputs, schema, TIGHT) as file:
        for rows in pieces:
            file.write(compacted(rows, table.spec))
        added = file.finish(is_new_data=False)
    return table.commit([added, *removals(inputs, changes_data=False)], {})


def merged_file(table: Table, inputs: Sequence[DataFile], schema: pa.Schema, level: int) -> FileWriter:
    """Return the writer of the file that replaces `inputs`, which have the columns of `schema`."""
    name = new_name(last_arrival(inputs), None, merges_wholly(schema, table.spec))
    complete = {field.name for field in schema if not field.nullable}
    return FileWriter(table.storage, table.spec, inputs[0].period, name, complete, level)


def last_arrival(files: Iterable[DataFile]) -> date | None:
    return max(filter(None, (arrival_of(file.path) for file in files)), default=None)


def by_period(files: Iterable[DataFile]) -> Iterable[list[DataFile]]:
    """Group the files that may be merged: those of one period that expire on the same day."""
    groups = defaultdict(list)
    for file in files:
        groups[file.period, file.kept_from].append(file)
    return groups.values()


def merges_wholly(schema: pa.Schema, spec: TableSpec) -> bool:
    """Whether merging leaves one part for each window and key. A newer release's columns can prevent it."""
    return bool(spec.window_s) and can_merge(schema) and key_names(schema) <= key_names(spec.schema)


def _up_to_full(files: list[DataFile]) -> list[DataFile]:
    rows = 0
    for count, file in enumerate(files, start=1):
        rows += file.rows
        if rows >= FULL_ROWS:
            return files[:count]
    return files
