"""Takes a query's first rows, in types that a table, a chart, CSV and Parquet can all hold."""

from bisect import bisect_right

import pyarrow as pa
from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType

from rackpulse.sql_sandbox.protocol import Cut, Heading, Limits, QueryError

_MOST_COLUMNS = 1000
_BATCH_ROWS = 2048
_BYTES_A_CELL = 8  # On top of its own: a NULL takes no room here, but it does in a table or in CSV.
# Any other type becomes DuckDB's own text for it. Arrow would, for one, make a large UHUGEINT negative.
_KEPT = {
    *(sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
    *("boolean", "float", "double", "decimal", "varchar", "date", "timestamp", "timestamp with time zone"),
}
_NESTED = {"list", "array", "struct", "map"}


def fetch(connection: DuckDBPyConnection, query: str, limits: Limits) -> tuple[Heading, pa.Table]:
    """The text only ever runs as the parameter of `query()`, which takes nothing but a single SELECT."""
    empty = connection.execute("FROM query(?) LIMIT 0", [query])  # Its errors give a position.
    names, types = [one[0] for one in empty.description], [one[1] for one in empty.description]
    empty.fetchall()
    if len(names) > _MOST_COLUMNS:
        raise QueryError(
            f"The result has {len(names):,} columns, and at most {_MOST_COLUMNS:,} can be shown."
        )
    nested = [index for index, kind in enumerate(types) if kind.id in _NESTED and _suits_parquet(kind)]
    values = [_flat(f"#{index + 1}", kind) for index, kind in enumerate(types)]
    values += [f"#{index + 1}" for index in nested]
    columns = ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))
    result = connection.sql(f"SELECT {columns} FROM query(?) LIMIT {limits.rows + 1}", params=[query])
    rows, cut = _first_rows(result.to_arrow_reader(_BATCH_ROWS), limits)
    return Heading(names, list(map(str, types)), nested, cut), rows


def _flat(column: str, kind: DuckDBPyType) -> str:
    if kind.id in _NESTED:
        return f"to_json({column})::VARCHAR"
    return column if kind.id in _KEPT else f"{column}::VARCHAR"


def _suits_parquet(kind: DuckDBPyType) -> bool:
    if kind.id == "array":
        return False
    if kind.id not in _NESTED:
        return kind.id in _KEPT
    parts = [part for _, part in kind.children]
    return bool(parts) and all(isinstance(part, DuckDBPyType) and _suits_parquet(part) for part in parts)


def _first_rows(reader: pa.RecordBatchReader, limits: Limits) -> tuple[pa.Table, Cut | None]:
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


def _rows_within(batch: pa.RecordBatch, most_bytes: int) -> int:
    if _size_bytes(batch) <= most_bytes:
        return len(batch)
    return bisect_right(range(1, len(batch)), most_bytes, key=lambda rows: _size_bytes(batch.slice(0, rows)))


def _size_bytes(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes + _BYTES_A_CELL * batch.num_rows * batch.num_columns)
