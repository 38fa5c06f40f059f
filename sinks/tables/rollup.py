"""Rolls raw rows up into minutes, and minutes into hours, exactly once.

A file of new rows has its `Position` in its name. It is pending until the table of its windows has committed
that position, together with the file's parts. Views add the rows of pending files themselves, so they show
the same figures before and after.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby

import pyarrow as pa
from deltalake.transaction import AddAction

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.compaction import FULL_ROWS, MAX_INPUTS, compacted, merges_wholly
from rackpulse.sinks.tables.file_names import Position, arrival_of, new_name
from rackpulse.sinks.tables.parquet import FileWriter
from rackpulse.sinks.tables.parts import in_windows, merge_parts, parts_of_rows
from rackpulse.sinks.tables.reading import complete_columns, read_in_order
from rackpulse.sinks.tables.schemas import TABLES, TableSpec
from rackpulse.sinks.tables.table import DataFile, Table, removals

_EVERY_MS = {60: 60_000, 3600: 600_000}
"""How often rows are rolled up, by the length of their windows in seconds."""
MAX_PENDING_FILES = 16
"""With more, a rollup is due at once, because views open every pending file."""


def is_rollup_due(spec: TableSpec, pending: Sequence[DataFile], now_ms: int) -> bool:
    """Whether a window has closed since a pending file was written."""
    assert spec.rolls_into
    every_ms = _EVERY_MS[spec.rolls_into.window_s]
    return len(pending) >= MAX_PENDING_FILES or any(
        file.modified_ms // every_ms != now_ms // every_ms for file in pending
    )


def roll_up(table: Table, damaged: Container[DataFile] = ()) -> bool:
    """Roll up the oldest pending files, and merge them while they are read. Say whether there were any.

    The rows of `damaged` files are given up, so that they do not hold up all later ones.
    """
    table.refresh()
    if not (files := _oldest(table.pending_files())):
        return False
    by_period = defaultdict(list)
    for file in files:
        if file not in damaged:
            by_period[file.period, file.kept_from].append(file)
    offsets = dict(sorted(files.values()))
    position = Position(*min(offsets.items())) if table.windows.spec.rolls_into else None
    with ExitStack() as writers:
        written = [_write(table, inputs, position, writers) for inputs in by_period.values()]
    # This commit is on the snapshot that showed the files as pending, so Delta refuses a second rollup.
    if table.windows.commit([windows for _, windows in written], offsets):
        table.windows.refresh()  # The windows must be on disk before their rows cease to be pending.
        replaced = removals([file for inputs in by_period.values() for file in inputs], changes_data=False)
        if written:
            table.commit([*(merged for merged, _ in written), *replaced], {})
        table.refresh()
    return True


def roll_up_store(store: Store) -> None:
    """Roll up all that is pending, as after an import."""
    with store.errors():
        for spec in TABLES:  # Raw rows come before their minutes.
            if spec.rolls_into:
                table = store.open_table(spec)
                while roll_up(table):
                    pass


def to_windows(rows: pa.Table, source: TableSpec, target: Table) -> pa.Table:
    """Return the parts that sorted rows of `source` add to `target`, one for each window and key."""
    window_s = target.spec.window_s
    parts = (
        in_windows(rows, window_s)
        if source.window_s
        else parts_of_rows(rows, target.column_names(), window_s)
    )
    return merge_parts(parts, target.spec.order)


def _oldest(pending: Mapping[DataFile, Position]) -> dict[DataFile, Position]:
    """Committing a position covers every file up to it, so those must all be taken."""
    taken: dict[DataFile, Position] = {}
    for _, files in groupby(sorted(pending.items(), key=lambda item: item[1]), key=lambda item: item[1]):
        if len(taken) >= MAX_INPUTS:
            break
        taken.update(files)
    return taken


def _write(
    table: Table, inputs: Sequence[DataFile], position: Position | None, writers: ExitStack
) -> tuple[AddAction, AddAction]:
    """Write files of one period as one file, and their windows as another."""
    source, target = table.spec, table.windows.spec
    schema, pieces = read_in_order(table, inputs)
    period = inputs[0].period
    arrived = max(filter(None, (arrival_of(file.path) for file in inputs)), default=None)
    is_merged = merges_wholly(schema, source)
    is_final = sum(file.rows for file in inputs) >= FULL_ROWS
    name = new_name(arrived, None, is_merged)
    merged = FileWriter(table.folder, source, period, name, complete_columns(schema), packs=is_final)
    writers.enter_context(merged)
    if target.period == "month":
        period, arrived = period.replace(day=1), None
    new_keys = table.windows.column_names().intersection(schema.names) - set(target.schema.names)
    name = new_name(arrived, position, is_merged if source.window_s else not new_keys)
    windows = writers.enter_context(FileWriter(table.windows.folder, target, period, name))
    for piece in pieces:
        rows = compacted(piece, source)
        merged.write(rows)
        windows.write(to_windows(rows, source, table.windows))
    return merged.finish(is_new_data=False), windows.finish(is_new_data=True)
