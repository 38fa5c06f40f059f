"""The SQL that reads a table's files, and adds to its windows the rows that are not rolled up yet."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from rackpulse.sinks.engine import SQL_TYPES, identifier
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.schemas.windows import parts_of, window_sql
from rackpulse.sinks.views.files import Files, pending_for

_SCHEMA_TYPE = "MAP(VARCHAR, STRUCT(name VARCHAR, type VARCHAR, default_value VARCHAR))"


def words_of(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def between_sql(first_us: int, last_us: int) -> str:
    return f"ts BETWEEN make_timestamptz({first_us}) AND make_timestamptz({last_us})"


def only_columns(schema: pa.Schema, names: set[str]) -> pa.Schema:
    return pa.schema(schema.field(index) for index, name in enumerate(schema.names) if name in names)


def columns_sql(schema: pa.Schema) -> str:
    """Return SQL for the columns that `read_files` reads.

    Stating the columns lets older files lack some, without union_by_name opening every file first. DuckDB
    parses and binds them many times faster as one string than as separate expressions.
    """
    columns = ", ".join(f"{name}={{name: {name}, type: {kind}}}" for name, kind in _sql_types(schema))
    return f"'{{{columns}}}'::{_SCHEMA_TYPE}"


def read_files(files: str, columns: str) -> str:
    """Return SQL that reads a `listing` of files, or an empty string if that is empty."""
    return f"read_parquet({files}, schema = {columns}, hive_partitioning = false)" if files else ""


def scan_files(files: str, schema: pa.Schema) -> str:
    """Return SQL that reads a `listing` of files with this schema. With no files, it gives no rows."""
    return read_files(files, columns_sql(schema)) or _no_rows(schema)


def scan_stored(files: Files, spec: TableSpec, schema: pa.Schema) -> str:
    """Return SQL for the rows in a table's own files, without the pending ones."""
    if spec.window_s and "ts" not in schema.names:  # The conditions of `age_groups` need `ts`.
        rows = files(spec, columns_sql(schema.append(spec.schema.field("ts"))))
        return f"(SELECT * EXCLUDE (ts) FROM {rows})" if rows else _no_rows(schema)
    return files(spec, columns_sql(schema)) or _no_rows(schema)


def scan_table(files: Files, spec: TableSpec, schema: pa.Schema | None = None, stored_where: str = "") -> str:
    """Return SQL for a table's rows, or for all parts of its windows, with the columns of `schema`.

    `stored_where` is a condition on the table's own rows. Pending rows are always included.
    """
    schema = schema or spec.schema
    stored, pending = scan_stored(files, spec, schema), list(pending_parts(files, spec, schema))
    if not pending and not stored_where:
        return stored
    where = f" WHERE {stored_where}" if stored_where else ""
    return f"({' UNION ALL '.join([f'FROM {stored}{where}', *pending])})"


def scan_columns(files: Files, spec: TableSpec, names: Sequence[str]) -> str:
    return scan_table(files, spec, pa.schema(map(spec.schema.field, names)))


def pending_parts(files: Files, target: TableSpec, schema: pa.Schema) -> Iterator[str]:
    """Yield queries that turn the rows of pending files into parts of the windows in `target`."""
    window = f"{window_sql(target.window_s)} AS ts"
    for pending in pending_for(target):
        if pending.source.window_s:
            values, columns = f"* REPLACE ({window})" if "ts" in schema.names else "*", schema
        else:
            parts = parts_of(pending.source.families)
            values = ", ".join(window if name == "ts" else parts[name].of_row for name in schema.names)
            columns = only_columns(pending.source.schema, words_of(values) | {"ts"})
        if rows := files(pending, columns_sql(columns)):
            yield f"SELECT {values} FROM {rows}"


def _no_rows(schema: pa.Schema) -> str:
    nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in _sql_types(schema))
    return f"(SELECT {nulls} WHERE false)"


def _sql_types(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    return ((field.name, SQL_TYPES[field.type]) for field in schema)
