"""DuckDB connections, the mapping of types between DuckDB and Arrow, and quoting for SQL."""

import json
import re
import time
from collections.abc import Mapping
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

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
_READING_ENGINE_LIFETIME_S = 60


def parse_schema(columns: str) -> pa.Schema:
    """Build a schema from words such as `ts:datetime node code:int`. A name without a type is text."""
    types = {kind.__name__: arrow_type for kind, arrow_type in ARROW_TYPES.items()}
    words = (word.partition(":") for word in columns.split())
    return pa.schema({name: types[kind or "str"] for name, _, kind in words})


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def look_up_sql(key: str, texts: Mapping[Any, str]) -> str:
    """Return SQL for the text that the expression `key` maps to, or NULL if there is none."""
    cases = " ".join(f"WHEN {literal(name)} THEN {literal(text)}" for name, text in texts.items())
    return f"CASE {key} {cases} END"


def from_json_sql(document: str, structure: object) -> str:
    """Return SQL that parses the JSON in the expression `document`. `structure` has its names and types."""
    return f"from_json({document}, {literal(json.dumps(structure))})"


def connect_in_memory() -> duckdb.DuckDBPyConnection:
    """Open a new database that uses UTC and never downloads or loads an extension by itself."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


def connect_single_threaded() -> duckdb.DuckDBPyConnection:
    """Open a database for a processor's queries. Those already run in parallel, and threads cost CPU time."""
    return connect_in_memory().execute("SET GLOBAL threads = 1")


@cache
def shared_engine() -> duckdb.DuckDBPyConnection:
    """Return the process's database for queries on Arrow tables. Use a new cursor for each query."""
    return connect_single_threaded()


def reading_cursor() -> duckdb.DuckDBPyConnection:
    """Return a cursor on the database that readers share, which caches the footers of Parquet files.

    The database is replaced every minute, so that the footers of deleted files do not pile up.
    """
    return reading_engine(int(time.monotonic() // _READING_ENGINE_LIFETIME_S)).cursor()


@lru_cache(maxsize=1)
def reading_engine(_generation: int) -> duckdb.DuckDBPyConnection:
    return connect_in_memory().execute("SET GLOBAL parquet_metadata_cache = true")


def may_be_damage(error: Exception) -> bool:
    """Whether a query may have failed on a bad file. On garbled pages, DuckDB often raises its base class."""
    if isinstance(error, duckdb.IOException):
        return "/tables/" in str(error)
    if isinstance(error, duckdb.InvalidInputException):
        return bool(re.search("parquet|bitpacked|delta_|dictionary", str(error), re.IGNORECASE))
    return type(error) is duckdb.Error
