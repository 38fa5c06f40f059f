"""Helpers for the SQL sandbox's tests, and the queries that it must refuse on a test's own store."""

from functools import cache, partial

import pyarrow as pa

from rackpulse.sql_sandbox.execution import locked_connection
from rackpulse.sql_sandbox.fetching import fetch
from rackpulse.sql_sandbox.protocol import QueryLimits, QueryRequest
from rackpulse.sql_sandbox.results import read_result
from rackpulse.sql_sandbox.validation import validate

LIMITS = QueryLimits(seconds=120, memory_mb=512, rows=1000)
SECRET = "hunter2"


def locked(folders=(), zone="UTC"):
    return locked_connection(QueryRequest("", zone, LIMITS, {}, list(map(str, folders))))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def writes(store):
    """Queries that write, and that DuckDB's own settings alone do not stop."""
    table = store.folder / "tables" / "cpu"
    copy = f"COPY (SELECT 1) TO '{next(table.glob('*/*.parquet'))}' (USE_TMP_FILE false)"
    in_a_cte = f"WITH x AS ({copy}) SELECT 1"
    quoted = in_a_cte.replace("'", "''")
    return [
        copy,
        f"COPY (SELECT 1) TO '{table}/new.csv'",
        f"ATTACH '{table}/new.duckdb'",
        f"EXPORT DATABASE '{table}/export'",
        f"EXPLAIN ANALYZE {copy}",
        in_a_cte,
        f"FROM json_execute_serialized_sql(json_serialize_sql('{quoted}'))",
        f"SELECT 1; {copy}",
    ]


def reads(store):
    """Queries that read files outside the tables: directly, through `..` and through a link."""
    table, beside = store.folder / "tables" / "cpu", store.folder.parent / "secret.csv"
    inside = [store.folder / name / "secret.csv" for name in ("", "spool", "notify", "checkpoints")]
    for path in [beside, *inside]:
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"word\n{SECRET}\n")
    (table / "link.csv").symlink_to(beside)
    paths = [beside, *inside, f"{table}/../../secret.csv", table / "link.csv"]
    return [*(f"FROM read_text('{path}')" for path in paths), f"FROM '{beside}'"]


def answered(query, connection=None, limits=LIMITS):
    """The query's result, validated and fetched in this process, which saves starting a child."""
    connection = connection or _shared()
    validate(connection, query)
    heading, rows = fetch(connection, query, limits)
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    return read_result(heading, stream.getvalue().to_pybytes(), 0)


_shared = cache(partial(locked, zone="Asia/Kathmandu"))
