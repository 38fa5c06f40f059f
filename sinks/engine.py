"""DuckDB connections, the types that they share with Arrow, and outside text as part of a statement."""

import time
from datetime import datetime
from functools import cache, lru_cache

import duckdb
import pyarrow as pa

TIMESTAMP = pa.timestamp("us", "UTC")
ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), str: pa.string(), float: pa.float64(), datetime: TIMESTAMP}
SQL_TYPES = {
    pa.int64(): "BIGINT",
    pa.string(): "VARCHAR",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    TIMESTAMP: "TIMESTAMPTZ",
}
_READING_ENGINE_LASTS_S = 60


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def connect_in_memory() -> duckdb.DuckDBPyConnection:
    """A connection in UTC that fetches no extension of its own accord."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


@cache
def shared_engine() -> duckdb.DuckDBPyConnection:
    """For work on Arrow tables, each piece through a cursor of its own."""
    return connect_in_memory()


def reading_cursor() -> duckdb.DuckDBPyConnection:
    """Readers share a database, which saves starting one and reading the same files' footers again.

    It is soon replaced, so that the footers of deleted files do not pile up.
    """
    return reading_engine(int(time.monotonic() // _READING_ENGINE_LASTS_S)).cursor()


@lru_cache(maxsize=1)
def reading_engine(_generation: int) -> duckdb.DuckDBPyConnection:
    return connect_in_memory().execute("SET GLOBAL parquet_metadata_cache = true")
