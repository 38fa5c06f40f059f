"""Writes rows to Parquet files, and makes them durable before a commit refers to them."""

import io
import json
import time
from collections.abc import Callable, Container
from contextlib import ExitStack, suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from rackpulse.model.timestamps import to_datetime
from rackpulse.sinks.storage.checksums import with_checksum
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.tables.arrays import TEXT, to_numpy, whole, without_unused_texts
from rackpulse.sinks.tables.file_names import Position, new_name
from rackpulse.sinks.tables.maintenance.ordering import sorted_indices
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.sparse import concatenated, without_empty

PARTITION_COLUMN = "period"
ON_TIME = timedelta(hours=1)
"""Rows that arrive at most this long before or after their own day expire with the rest of that day."""
_ROW_GROUP_ROWS = 64 * 1024
"""Every row group but a file's last has at least this many rows."""
QUICK, MEDIUM, TIGHT = 1, 3, 9
"""Levels of zstd. Above `QUICK`, each column also gets the encoding that suits it."""
_WORTH_A_TRIAL_ROWS = 4096
_TRIAL_RUNS, _TRIAL_RUN_ROWS = 4, 8192
"""A run covers several devices, since those of one node repeat each other's intervals."""
_DELTAS, _PLAIN = "DELTA_BINARY_PACKED", "PLAIN"


class FileWriter:
    """Writes one file from pieces of sorted rows. An error in the `with` block leaves no local file."""

    def __init__(
        self,
        storage: Storage,
        spec: TableSpec,
        period: date,
        name: str,
        complete: Container[str] = (),
        level: int = QUICK,
    ) -> None:
        """The `complete` columns have no NULL, and are much quicker to write and read if declared so.

        A higher `level` pays only for a file that is not rewritten soon.
        """
        self._storage, self._folder, self._name = storage, f"{PARTITION_COLUMN}={period}", name
        self._path: Path | None = None
        self._key: str | None = None
        self._spec, self._period, self._complete, self._level = spec, period, complete, level
        self._writer: pq.ParquetWriter | None = None
        self._pieces: list[pa.Table] = []
        self._rows = 0
        self._times_us: list[int] = []
        self._job_ids: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:  # Otherwise each retry on a full disk would use up the remaining room.
            with suppress(OSError, pa.ArrowException):
                if self._writer:
                    self._writer.close()
            with suppress(OSError):
                if self._path:
                    self._path.unlink(missing_ok=True)
                if self._key and not self._storage.is_remote:
                    self._storage.delete(self._key)

    def write(self, rows: pa.Table) -> None:
        self._pieces.append(rows)
        if sum(piece.num_rows for piece in self._pieces) >= _ROW_GROUP_ROWS:
            self._write_row_group()

    def finish(self, *, is_new_data: bool) -> AddAction:
        """Make the file durable, and return the action that adds it to its table."""
        if self._pieces:
            self._write_row_group()
        assert self._writer and self._path
        self._writer.close()
        size_bytes = self._path.stat().st_size
        with self._path.open("rb") as file:
            path_in_table = f"{self._folder}/{with_checksum(self._name, file)}"
        self._key = f"{self._spec.key}/{path_in_table}"
        self._storage.finish_file(self._key, self._path)
        bounds = {"minValues": self._statistic(min), "maxValues": self._statistic(max)}
        return AddAction(
            path=path_in_table,
            size=size_bytes,
            partition_values={PARTITION_COLUMN: str(self._period)},
            modification_time=time.time_ns() // 1_000_000,
            data_change=is_new_data,
            stats=json.dumps({"numRecords": self._rows, **bounds}),
        )

    def _statistic(self, pick: Callable[[list[Any]], Any]) -> dict[str, str]:
        bound = {self._spec.time_column: to_datetime(pick(self._times_us)).isoformat()}
        return bound | ({"job_id": pick(self._job_ids)} if self._job_ids else {})

    def _write_row_group(self) -> None:
        joined, self._pieces = concatenated(self._pieces), []
        schema = pa.schema(one.with_nullable(one.name not in self._complete) for one in joined.schema)
        columns = [without_unused_texts(whole(one)) if one.type == TEXT else one for one in joined.columns]
        rows = pa.table(columns, schema=schema)
        self._writer = self._writer or self._open(rows)
        self._writer.write_table(rows, row_group_size=rows.num_rows)
        times_us = to_numpy(rows[self._spec.time_column])
        self._rows += rows.num_rows
        self._times_us += [int(times_us.min()), int(times_us.max())]
        if self._spec.order[0] == "job_id" and "job_id" in rows.column_names:
            ends = pc.min_max(rows["job_id"].cast(pa.string())).as_py()
            self._job_ids += [job_id for job_id in ends.values() if job_id is not None]

    def _open(self, first_rows: pa.Table) -> pq.ParquetWriter:
        self._path = self._storage.new_file(f"{self._spec.key}/{self._folder}/{self._name}")
        schema = first_rows.schema
        numbers = [one.name for one in schema if one.type == pa.int64() or pa.types.is_timestamp(one.type)]
        if self._level > QUICK and first_rows.num_rows >= _WORTH_A_TRIAL_ROWS:
            return _writer(self._path, schema, _smallest_encodings(first_rows.select(numbers)), self._level)
        encodings = dict.fromkeys(numbers, _DELTAS)
        return _writer(self._path, schema, encodings, QUICK, [self._spec.time_column, *self._spec.order])


def write_files(
    storage: Storage, spec: TableSpec, rows: pa.Table, position: Position | None = None
) -> list[AddAction]:
    """Write new rows as one sorted file for each period, leaving out empty columns. A failure leaves none.

    Rows that are not on time get their day of arrival in the file's name, because retention counts from it.
    """
    rows = _as_stored(rows, spec)
    order = sorted_indices(rows, spec.order)
    # Without its zone a timestamp is plain UTC, and needs no time zone database.
    times = rows[spec.time_column].cast(pa.timestamp("us"))
    periods = pc.floor_temporal(times, unit=spec.period).cast(pa.date32())
    complete = {name for name in rows.column_names if not rows[name].null_count}
    added = []
    with ExitStack() as files:
        for period in pc.unique(periods):
            arrived = _untimely_arrival(period.as_py()) if spec.period == "day" else None
            name = new_name(arrived, position, is_merged=False)
            file = files.enter_context(FileWriter(storage, spec, period.as_py(), name, complete))
            its_order = order[to_numpy(pc.equal(periods, period))[order]]
            # Sort one row group at a time, so that the rows are never in memory twice.
            for start in range(0, len(its_order), 2 * _ROW_GROUP_ROWS):
                file.write(rows.take(its_order[start : start + 2 * _ROW_GROUP_ROWS]))
            added.append(file.finish(is_new_data=True))
    return added


def _as_stored(rows: pa.Table, spec: TableSpec) -> pa.Table:
    """Keep the table's columns that have values. This raises for a value that its column cannot hold."""
    given = without_empty(rows, but=spec.order)
    columns = dict(zip(given.column_names, given.columns, strict=True))
    stored = {}
    for name, kind in zip(spec.schema.names, spec.schema.types, strict=True):
        if (column := columns.get(name)) is not None:
            stored[name] = whole(column if column.type in (kind, TEXT) else column.cast(kind))
    return pa.table(stored)


def _untimely_arrival(period: date) -> date | None:
    """Return the day of arrival for rows of this day that arrive now, or None if they are on time."""
    now = datetime.fromtimestamp(time.time(), UTC)
    earliest, latest = (now - ON_TIME).date(), (now + ON_TIME).date()
    return None if earliest <= period <= latest else earliest


def _smallest_encodings(numbers: pa.Table) -> dict[str, str]:
    """Choose each integer column's encoding by trying both on a sample of the rows.

    Deltas suit values that drift. Values that jump or spike are smaller in plain encoding. BYTE_STREAM_SPLIT
    would usually beat both, but DuckDB before 2.0 cannot read it for integers.
    """
    stride = max(numbers.num_rows // _TRIAL_RUNS, _TRIAL_RUN_ROWS)
    runs = (numbers[start : start + _TRIAL_RUN_ROWS] for start in range(0, numbers.num_rows, stride))
    trial = pa.concat_tables(runs)

    def sizes(encoding: str) -> list[int]:
        written = io.BytesIO()
        encodings = dict.fromkeys(trial.column_names, encoding)
        with _writer(written, trial.schema, encodings, MEDIUM) as writer:
            writer.write_table(trial)
        group = pq.read_metadata(written).row_group(0)
        return [group.column(index).total_compressed_size for index in range(group.num_columns)]

    compared = zip(trial.column_names, sizes(_DELTAS), sizes(_PLAIN), strict=True)
    return {name: _PLAIN if plain < deltas else _DELTAS for name, deltas, plain in compared}


def _writer(
    target: Path | io.BytesIO,
    schema: pa.Schema,
    encodings: dict[str, str],
    level: int,
    statistics: bool | list[str] = True,
) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        target,
        schema,
        max_rows_per_page=4 * _ROW_GROUP_ROWS,  # Large pages compress better, and our readers skip no page.
        write_batch_size=8192,
        compression="zstd",
        compression_level=level,
        use_dictionary=[field.name for field in schema if field.type in (pa.string(), TEXT)],
        column_encoding=encodings,
        write_statistics=statistics,
        write_page_checksum=True,
        store_schema=False,
    )
