"""Writes rows as Parquet files that are on disk before any commit names them."""

import json
import time
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from rackpulse.sinks.schemas import TableSpec
from rackpulse.system.files import sync

PARTITION_COLUMN = "period"
MERGED_SUFFIX = ".merged.parquet"
"""Ends the name of a file that has only one part for each window and key."""
_ROW_GROUP_ROWS = 256 * 1024


def write_files(
    folder: Path, spec: TableSpec, rows: pa.Table, *, is_new_data: bool, is_merged: bool = False
) -> list[AddAction]:
    """One sorted file for each period that the rows fall in."""
    # Without its zone a timestamp is plain UTC, and needs no time zone database.
    times = rows[spec.time_column].cast(pa.timestamp("us"))
    periods = pc.floor_temporal(times, unit=spec.period).cast(pa.date32())
    name = uuid.uuid4().hex + (MERGED_SUFFIX if is_merged else ".parquet")
    return [
        _write_file(folder, spec, rows.filter(pc.equal(periods, period)), str(period), name, is_new_data)
        for period in pc.unique(periods)
    ]


def _write_file(
    folder: Path, spec: TableSpec, rows: pa.Table, period: str, name: str, is_new_data: bool
) -> AddAction:
    relative = f"{PARTITION_COLUMN}={period}/{name}"
    path = folder / relative
    path.parent.mkdir(exist_ok=True)
    numbers = [
        field.name for field in rows.schema if field.type == pa.int64() or pa.types.is_timestamp(field.type)
    ]
    pq.write_table(
        rows.sort_by([(column, "ascending") for column in spec.order]),
        path,
        row_group_size=_ROW_GROUP_ROWS,
        compression="zstd",
        compression_level=3,
        use_dictionary=[field.name for field in rows.schema if field.type == pa.string()],
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
        store_schema=False,
    )
    for written in (path, path.parent, folder):
        sync(written)
    span = pc.min_max(rows[spec.time_column]).as_py()
    statistics = {
        "numRecords": rows.num_rows,
        "minValues": {spec.time_column: span["min"].isoformat()},
        "maxValues": {spec.time_column: span["max"].isoformat()},
    }
    return AddAction(
        path=relative,
        size=path.stat().st_size,
        partition_values={PARTITION_COLUMN: period},
        modification_time=time.time_ns() // 1_000_000,
        data_change=is_new_data,
        stats=json.dumps(statistics),
    )
