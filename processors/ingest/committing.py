"""Commits a flush's rows to the tables."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rackpulse.processors.ingest.buffer import SAMPLES
from rackpulse.processors.rollups.usage import usage_minutes
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.arrays import to_numpy, whole
from rackpulse.sinks.tables.maintenance.ordering import sorted_rows
from rackpulse.sinks.tables.maintenance.rollup import to_windows
from rackpulse.sinks.tables.schemas.catalogue import RECEIPTS, USAGE_MINUTES, origin_of
from rackpulse.sinks.tables.table import Table


class Flush(NamedTuple):
    rows: dict[str, pa.Table]
    """What the buffer held."""
    end_offsets: dict[str, int]
    """By partition id, the offset up to which the rows are complete."""

    def last_offsets(self) -> dict[str, dict[str, int]]:
        """By table and partition id, the offset of the last record that gave the table a row."""
        return {
            USAGE_MINUTES.name if name == SAMPLES else name: _last_offsets(rows)
            for name, rows in self.rows.items()
        }


def commit_flush(flush: Flush, store: Store, tables: Mapping[str, Table]) -> None:
    """Store the rows. Each table's rows are removed from the flush once stored, to free their memory.

    Tables skip the rows that they have, so a flush may be repeated, even by a partition's former owner.
    """
    identity = store.identity()  # This raises if a newer release has upgraded the store meanwhile.
    rows, end_offsets = flush
    with store.errors():
        for name, offsets in (identity.unfinished if identity else {}).items():
            _finish_interrupted_flush(tables[name], offsets, rows)
        if SAMPLES in rows:
            tables[USAGE_MINUTES.name].append(rows.pop(SAMPLES), end_offsets, partial(usage_minutes, rows))
        # Receipts come last, so that a sample with a receipt is known to be in all tables.
        for name in sorted(rows, key=lambda name: name == RECEIPTS.name):
            tables[name].append(_pop_contiguous(rows, name), end_offsets)


def _last_offsets(rows: pa.Table) -> dict[str, int]:
    partitions = whole(rows["partition_id"]).dictionary_encode()
    last = np.full(len(partitions.dictionary), -1)
    np.maximum.at(last, to_numpy(partitions.indices), to_numpy(rows["offset"]))
    by_partition = zip(partitions.dictionary.to_pylist(), last.tolist(), strict=True)
    return {partition_id: offset for partition_id, offset in by_partition if offset >= 0}


def _pop_contiguous(tables: dict[str, pa.Table], table_name: str) -> pa.Table:
    """Remove a table, and join its chunks one column at a time, so that it is never in memory twice."""
    columns = dict(zip(tables[table_name].column_names, tables.pop(table_name).columns, strict=True))
    return pa.table({name: whole(columns.pop(name)) for name in list(columns)})


def _finish_interrupted_flush(
    target: Table, end_offsets: Mapping[str, int], buffered: Mapping[str, pa.Table]
) -> None:
    """Add the windows of raw rows that a format 1 processor stored as it stopped. No rollup covers those."""
    source = origin_of(target.spec)
    if (rows := buffered.get(SAMPLES if source is USAGE_MINUTES else source.name)) is None:
        return
    partitions = whole(rows["partition_id"])
    ends = np.array([end_offsets.get(one, 0) for one in partitions.dictionary.to_pylist()])
    is_owed = to_numpy(rows["offset"]) < ends[to_numpy(partitions.indices)]

    def shape(lacking: pa.Table) -> pa.Table:
        own = usage_minutes(buffered, lacking) if source is USAGE_MINUTES else lacking
        return to_windows(sorted_rows(own, source.order), source, target)

    if is_owed.any():
        owed = rows.filter(is_owed)
        reached = {partition_id: offset + 1 for partition_id, offset in _last_offsets(owed).items()}
        target.append(owed, reached, shape, needs_rollup=False)
