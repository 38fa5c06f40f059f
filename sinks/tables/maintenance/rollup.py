"""Rolls raw rows up into minutes, and minutes into hours, exactly once.

A file of new rows has its `Position` in its name. It is pending until the table of its windows has committed
that position, together with the file's sums for each window. Views add the rows of pending files themselves,
so they show the same figures before and after.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
from deltalake.transaction import AddAction

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.file_names import Position, new_name
from rackpulse.sinks.tables.maintenance.compaction import (
    FULL_ROWS,
    MAX_INPUTS,
    by_period,
    last_arrival,
    merged_file,
    merges_wholly,
)
from rackpulse.sinks.tables.maintenance.parts import compacted, in_windows, merge_parts, parts_of_rows
from rackpulse.sinks.tables.maintenance.reading import BadFileError, read_in_order
from rackpulse.sinks.tables.maintenance.redo import WindowsCommit
from rackpulse.sinks.tables.parquet import MEDIUM, QUICK, FileWriter
from rackpulse.sinks.tables.schemas.catalogue import TABLES, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.table import Table, removals
from rackpulse.system.logs import log

_EVERY_MS = {60: 60_000, 3600: 600_000}
"""How often rows are rolled up, by the length of their windows in seconds."""
MAX_PENDING_FILES = 16
"""With more, a rollup is due at once, because views open every pending file."""
_SKIPPED, _RESTORED = 1, 2
"""The offsets under a file's `_skip_id`: it was skipped as damaged, or was rolled up later after all."""


class _Written(NamedTuple):
    merged: AddAction
    windows: AddAction


def _raise(error: BadFileError) -> None:
    raise error


def is_rollup_due(spec: TableSpec, pending: Sequence[DataFile], now_ms: int) -> bool:
    """Whether a window has closed since a pending file was written."""
    assert spec.rolls_into
    every_ms = _EVERY_MS[spec.rolls_into.window_s]
    return len(pending) >= MAX_PENDING_FILES or any(
        file.modified_ms // every_ms != now_ms // every_ms for file in pending
    )


def roll_up(
    table: Table,
    on_damage: Callable[[BadFileError], None] = _raise,
    is_ours: Callable[[Position], bool] = lambda _: True,
) -> bool:
    """Roll up the oldest pending files, and merge them while they are read. Say whether there were any.

    A damaged file is skipped if `on_damage` returns, so that it does not hold up all later ones. The
    commit records that, and `roll_up_skipped` adds its windows if the file is ever restored.

    Processors can roll up different partitions' files at once, and `is_ours` chooses the partitions.
    """
    table.refresh()
    if not (positions := _oldest({file: at for file, at in table.pending_files().items() if is_ours(at)})):
        return False
    files, offsets = list(positions), dict(sorted(positions.values()))
    position = Position(*min(offsets.items()))
    while True:
        try:
            with ExitStack() as writers:
                written = [_write(table, inputs, position, writers) for inputs in by_period(files)]
            break
        except BadFileError as error:
            if not error.is_damaged:
                raise
            on_damage(error)
            files.remove(error.file)
            offsets[_skip_id(error.file)] = _SKIPPED
    _commit(table, files, written, offsets)
    return True


def roll_up_skipped(table: Table, files: Sequence[DataFile]) -> bool:
    """Roll up one of the files that was skipped as damaged, and say whether there was one."""
    for file in filter(lambda file: file.position, files):
        table.windows.refresh()
        if table.windows.stored_offset(_skip_id(file)) == _SKIPPED:
            position = Position.of(file.path, 1)
            with ExitStack() as writers:
                written = _write(table, [file], position, writers)
            _commit(table, [file], [written], {_skip_id(file): _RESTORED} | dict([position]))
            return True
    return False


def roll_up_store(store: Store) -> None:
    """Roll up all that is pending, as after an import."""
    with store.errors():
        for spec in TABLES:  # Raw rows come before their minutes.
            if spec.rolls_into:
                table = store.open_table(spec)
                while roll_up(table, on_damage=partial(log.warning, "Left out of the windows for now: %s")):
                    pass


def _commit(
    table: Table, files: Sequence[DataFile], written: Sequence[_Written], offsets: Mapping[str, int]
) -> None:
    # This commit is on the snapshot that showed the files as pending, so Delta refuses a second rollup.
    windows = WindowsCommit([one.windows for one in written], dict(offsets))
    # Once it returns, the windows are on disk, so their rows may cease to be pending.
    if table.windows.commit(windows.files, windows.offsets) and written:
        merged = [one.merged for one in written]
        table.commit([*merged, *removals(files, changes_data=False)], {}, metadata=windows.as_metadata())


def _skip_id(file: DataFile) -> str:
    return f"skipped-{file.path}"


def to_windows(rows: pa.Table, source: TableSpec, target: Table) -> pa.Table:
    """Return the parts that sorted rows of `source` add to `target`, one for each window and key."""
    if source.window_s:
        parts = in_windows(rows, target.spec.window_s)
    else:
        parts = parts_of_rows(rows, target.column_names(), target.spec.window_s)
    return merge_parts(parts, target.spec.order)


def _oldest(pending: Mapping[DataFile, Position]) -> dict[DataFile, Position]:
    """Take about `MAX_INPUTS` files. A committed position covers all of its files, so they go together."""
    taken: dict[DataFile, Position] = {}
    for _, files in groupby(sorted(pending.items(), key=lambda item: item[1]), key=lambda item: item[1]):
        if len(taken) >= MAX_INPUTS:
            break
        taken.update(files)
    return taken


def _write(table: Table, inputs: Sequence[DataFile], position: Position, writers: ExitStack) -> _Written:
    """Write files of one period as one file, and their windows as another."""
    source, target = table.spec, table.windows.spec
    schema, pieces = read_in_order(table, inputs)
    level = MEDIUM if sum(file.rows for file in inputs) >= FULL_ROWS else QUICK  # No merge rewrites it later.
    merged = writers.enter_context(merged_file(table, inputs, schema, level))
    period, arrived = inputs[0].period, last_arrival(inputs)
    if target.period == "month":
        period, arrived = period.replace(day=1), None
    new_keys = table.windows.column_names().intersection(schema.names) - set(target.schema.names)
    is_merged = merges_wholly(schema, source) if source.window_s else not new_keys
    name = new_name(arrived, position if target.rolls_into else None, is_merged)
    windows = writers.enter_context(FileWriter(table.storage, target, period, name))
    for piece in pieces:
        rows = compacted(piece, source)
        merged.write(rows)
        windows.write(to_windows(rows, source, table.windows))
    return _Written(merged.finish(is_new_data=False), windows.finish(is_new_data=True))
