"""Fetches a query's rows up to the limits, in types that a table, a chart, CSV and Parquet can all hold."""

from bisect import bisect_right

import pyarrow as pa
from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType

from rackpulse.sql_sandbox.protocol import Cut, QueryError, QueryLimits, ResultHeader

_MAX_COLUMNS = 1000
_BATCH_ROWS = 2048
_CELL_OVERHEAD_BYTES = 8  # A NULL takes no room in Arrow, but it does on the page and in CSV.
# DuckDB casts all other types to text. Arrow would distort some: a large UHUGEINT would turn negative.
_PLAIN_TYPES = {
    *(sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
    *("boolean", "float", "double", "decimal", "varchar", "date", "timestamp", "timestamp with time zone"),
}
_NESTED_TYPES = {"list", "array", "struct", "map"}


def fetch(connection: DuckDBPyConnection, query: str, limits: QueryLimits) -> tuple[ResultHeader, pa.Table]:
    """Run the query. It is only ever passed to DuckDB's `query()`, which accepts just a single SELECT."""
    empty = connection.execute("FROM query(?) LIMIT 0", [query])  # Errors from here have a position.
    names, types = [one[0] for one in empty.description], [one[1] for one in empty.description]
    empty.fetchall()
    if len(names) > _MAX_COLUMNS:
        raise QueryError(f"The result has {len(names):,} columns, and at most {_MAX_COLUMNS:,} can be shown.")
    nested = [index for index, kind in enumerate(types) if kind.id in _NESTED_TYPES and _suits_parquet(kind)]
    values = [_as_plain_type(f"#{index + 1}", kind) for index, kind in enumerate(types)]
    values += [f"#{index + 1}" for index in nested]
    columns = ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))
    result = connection.sql(f"SELECT {columns} FROM query(?) LIMIT {limits.rows + 1}", params=[query])
    rows, cut = _first_rows(result.to_arrow_reader(_BATCH_ROWS), limits)
    return ResultHeader(names, list(map(str, types)), nested, cut), rows


def _as_plain_type(column: str, kind: DuckDBPyType) -> str:
    if kind.id in _NESTED_TYPES:
        return f"to_json({column})::VARCHAR"
    return column if kind.id in _PLAIN_TYPES else f"{column}::VARCHAR"


def _suits_parquet(kind: DuckDBPyType) -> bool:
    if kind.id == "array":
        return False
    if kind.id not in _NESTED_TYPES:
        return kind.id in _PLAIN_TYPES
    parts = [part for _, part in kind.children]
    return bool(parts) and all(isinstance(part, DuckDBPyType) and _suits_parquet(part) for part in parts)


def _first_rows(reader: pa.RecordBatchReader, limits: QueryLimits) -> tuple[pa.Table, Cut | None]:
    batches: list[pa.RecordBatch] = []
    cut: Cut | None = None
    rows_left, bytes_left = limits.rows, limits.result_mb * 10**6
    for batch in reader:
        fitting = _rows_within(batch, bytes_left)
        batches.append(batch.slice(0, min(fitting, rows_left)))
        if len(batches[-1]) < len(batch):
            cut = "rows" if rows_left <= fitting else "bytes"
            break
        rows_left, bytes_left = rows_left - len(batch), bytes_left - _size_bytes(batch)
    return pa.Table.from_batches(batches, reader.schema), cut


def _rows_within(batch: pa.RecordBatch, max_bytes: int) -> int:
    if _size_bytes(batch) <= max_bytes:
        return len(batch)
    return bisect_right(range(1, len(batch)), max_bytes, key=lambda rows: _size_bytes(batch.slice(0, rows)))


def _size_bytes(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes + _CELL_OVERHEAD_BYTES * batch.num_rows * batch.num_columns)
