"""Writes rows to Parquet files, and forces them to disk before a commit refers to them."""

import io
import json
import re
import time
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from rackpulse.sinks.tables.ordering import Indices, sorted_indices
from rackpulse.sinks.tables.schemas import TableSpec
from rackpulse.sinks.tables.sparse import without_empty
from rackpulse.system.files import sync

PARTITION_COLUMN = "period"
MERGED_SUFFIX = ".merged.parquet"
"""Marks a file in which each window and key has only one part, so that readers need not merge them."""
ON_TIME = timedelta(hours=1)
"""Rows that arrive at most this long before or after their own day expire with the rest of that day."""
_ARRIVED = re.compile(r"\.arrived-(\d{4}-\d\d-\d\d)\.")
_ROW_GROUP_ROWS = 256 * 1024
_WORTH_PACKING_ROWS = 64 * 1024
"""Compacted files this long are compressed harder. For shorter ones, that would save too little."""
_QUICK_LEVEL, _PACKED_LEVEL = 3, 9
_TRIAL_RUNS, _TRIAL_RUN_ROWS = 16, 1024
_DELTAS, _PLAIN = "DELTA_BINARY_PACKED", "PLAIN"


def write_files(
    folder: Path,
    spec: TableSpec,
    rows: pa.Table,
    *,
    is_new_data: bool,
    is_merged: bool = False,
    arrived: date | None = None,
) -> list[AddAction]:
    """Write one sorted file for each period of the rows, leaving out empty columns. A failure leaves none.

    New rows that are not on time get their day of arrival in the file's name, because retention counts from
    it. When such files are rewritten, pass that day as `arrived`.
    """
    # Without its zone a timestamp is plain UTC, and needs no time zone database.
    times = rows[spec.time_column].cast(pa.timestamp("us"))
    periods = pc.floor_temporal(times, unit=spec.period).cast(pa.date32())
    stem, suffix = uuid.uuid4().hex, MERGED_SUFFIX if is_merged else ".parquet"
    rows, all_periods = without_empty(rows, but=spec.order), pc.unique(periods)
    paths, added = [], []
    try:
        for period in all_periods:
            day = _untimely_arrival(period.as_py()) if is_new_data and spec.period == "day" else arrived
            name = f"{stem}.arrived-{day}{suffix}" if day else stem + suffix
            paths.append(folder / f"{PARTITION_COLUMN}={period}" / name)
            its_rows = rows.filter(pc.equal(periods, period)) if len(all_periods) > 1 else rows
            _write_file(paths[-1], spec, its_rows, is_new_data)
            added.append(_add_action(paths[-1], spec, its_rows, str(period), is_new_data))
    except BaseException:
        for path in paths:  # Otherwise each retry on a full disk would use up the remaining room.
            with suppress(OSError):
                path.unlink()
        raise
    return added


def arrival_of(path: str) -> date | None:
    """Return the day of arrival in a file's name. It is None if the rows arrived on their own day."""
    return date.fromisoformat(match[1]) if (match := _ARRIVED.search(path)) else None


def _untimely_arrival(period: date) -> date | None:
    now = datetime.fromtimestamp(time.time(), UTC)
    earliest, latest = (now - ON_TIME).date(), (now + ON_TIME).date()
    return None if earliest <= period <= latest else earliest


def _write_file(path: Path, spec: TableSpec, rows: pa.Table, is_new_data: bool) -> None:
    for _ in range(2):  # The vacuum may remove an empty folder between these two calls.
        with suppress(FileNotFoundError, FileExistsError):
            path.parent.mkdir(exist_ok=True)
            path.touch()
            break
    numbers = [
        field.name for field in rows.schema if field.type == pa.int64() or pa.types.is_timestamp(field.type)
    ]
    order = sorted_indices(rows, spec.order)
    encodings, level = dict.fromkeys(numbers, _DELTAS), _QUICK_LEVEL
    if not is_new_data and rows.num_rows >= _WORTH_PACKING_ROWS:
        encodings, level = _smallest_encodings(rows.select(numbers), order), _PACKED_LEVEL
    with _writer(path, rows.schema, encodings, level) as writer:
        # Sort one row group at a time, so that the rows are never in memory twice.
        for start in range(0, len(order), _ROW_GROUP_ROWS):
            writer.write_table(rows.take(order[start : start + _ROW_GROUP_ROWS]))
    for written in (path, path.parent, path.parent.parent):
        sync(written)


def _smallest_encodings(numbers: pa.Table, order: Indices) -> dict[str, str]:
    """Choose each integer column's encoding by trying both on a sample of the rows.

    Deltas suit values that drift. Values that jump or spike are smaller in plain encoding. BYTE_STREAM_SPLIT
    would usually beat both, but DuckDB before 2.0 cannot read it for integers.
    """
    starts = range(0, numbers.num_rows, numbers.num_rows // _TRIAL_RUNS)
    trial = numbers.take(np.concatenate([order[start : start + _TRIAL_RUN_ROWS] for start in starts]))

    def sizes(encoding: str) -> list[int]:
        written = io.BytesIO()
        encodings = dict.fromkeys(trial.column_names, encoding)
        with _writer(written, trial.schema, encodings, _QUICK_LEVEL) as writer:
            writer.write_table(trial)
        group = pq.read_metadata(written).row_group(0)
        return [group.column(index).total_compressed_size for index in range(group.num_columns)]

    compared = zip(trial.column_names, sizes(_DELTAS), sizes(_PLAIN), strict=True)
    return {name: _PLAIN if plain < deltas else _DELTAS for name, deltas, plain in compared}


def _writer(
    target: Path | io.BytesIO, schema: pa.Schema, encodings: dict[str, str], level: int
) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        target,
        schema,
        max_rows_per_page=_ROW_GROUP_ROWS,  # Large pages compress better, and our readers never skip a page.
        compression="zstd",
        compression_level=level,
        use_dictionary=[field.name for field in schema if field.type == pa.string()],
        column_encoding=encodings,
        write_page_checksum=True,
        store_schema=False,
    )


def _add_action(path: Path, spec: TableSpec, rows: pa.Table, period: str, is_new_data: bool) -> AddAction:
    span = pc.min_max(rows[spec.time_column]).as_py()
    statistics = {
        "numRecords": rows.num_rows,
        "minValues": {spec.time_column: span["min"].isoformat()},
        "maxValues": {spec.time_column: span["max"].isoformat()},
    }
    return AddAction(
        path=f"{path.parent.name}/{path.name}",
        size=path.stat().st_size,
        partition_values={PARTITION_COLUMN: period},
        modification_time=time.time_ns() // 1_000_000,
        data_change=is_new_data,
        stats=json.dumps(statistics),
    )
