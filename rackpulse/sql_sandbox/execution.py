"""Runs a query in a locked-down DuckDB, inside the query's own process."""

import json
import os
from typing import TYPE_CHECKING, BinaryIO

import duckdb
import msgspec
import pyarrow as pa

from rackpulse.sinks.engine import may_be_damage
from rackpulse.sql_sandbox.fetching import fetch
from rackpulse.sql_sandbox.protocol import QueryError, QueryFailure, QueryRequest, out_of_memory
from rackpulse.sql_sandbox.validation import validate
from rackpulse.system.errors import without_traceback

if TYPE_CHECKING:
    from rackpulse.sinks.storage.sql_files import SqlFiles

_MAX_THREADS, _MB_PER_THREAD = 8, 256
# DuckDB's memory limit misses some of its own allocations, and Python and the result need room too.
_DUCKDB_MEMORY_SHARE = 0.6
_MAX_MESSAGE_CHARACTERS = 2000


def execute(request: QueryRequest, output: BinaryIO, files: "SqlFiles | None" = None) -> None:
    """Write the result or the failure to `output`, as `protocol` describes."""
    try:
        connection = locked_connection(request, files)
        validate(connection, request.query)
        header, rows = fetch(connection, request.query, request.limits)
    except (QueryError, duckdb.Error, pa.ArrowException, MemoryError, OSError) as error:
        output.write(msgspec.json.encode(_failure(error, request)) + b"\n")
        return
    output.write(msgspec.json.encode(header) + b"\n")
    with pa.ipc.new_stream(output, rows.schema) as stream:
        stream.write_table(rows)


def locked_connection(request: QueryRequest, files: "SqlFiles | None" = None) -> duckdb.DuckDBPyConnection:
    memory_mb = request.limits.memory_mb
    threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS, memory_mb // _MB_PER_THREAD)
    connection = duckdb.connect(
        config={
            "threads": threads,
            "async_threads": threads,
            "pin_threads": "off",
            "memory_limit": f"{memory_mb * _DUCKDB_MEMORY_SHARE:.0f}MB",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    if files:
        connection.register_filesystem(files)
    # The order matters: folders can be set only while external access is on, and nothing after the lock.
    settings = {
        "TimeZone": request.zone,
        "errors_as_json": True,
        "python_enable_replacements": False,
        "allowed_directories": request.folders,
        "enable_external_access": False,
        "lock_configuration": True,
    }
    for name, value in settings.items():
        connection.execute(f"SET {name} = ?", [value])
    for name, query in request.views.items():
        connection.execute(f"CREATE VIEW {name} WITH (DEFER_BINDING) AS {query}")  # The query binds it.
    return connection


def _failure(error: Exception, request: QueryRequest) -> QueryFailure:
    if isinstance(error, QueryError):
        return QueryFailure(str(error)[:_MAX_MESSAGE_CHARACTERS], error.position)
    fields = _error_fields(str(error))
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException) or _is_out_of_memory(fields):
        return QueryFailure(out_of_memory(request.limits))
    kind = f"{fields['exception_type']} error: " if "exception_type" in fields else ""
    return QueryFailure(
        without_traceback(kind + fields["exception_message"])[:_MAX_MESSAGE_CHARACTERS],
        int(fields["position"]) if "position" in fields else None,
        fields.get("name") if fields.get("type") == "Table" else None,
        may_be_damage(error),
    )


def _error_fields(text: str) -> dict[str, str]:
    """The fields of a DuckDB error, whose text is a prefix followed by JSON."""
    try:
        fields: dict[str, str] = json.JSONDecoder().raw_decode(text, text.index('{"exception_type"'))[0]
    except ValueError:
        return {"exception_message": text}
    return fields


def _is_out_of_memory(fields: dict[str, str]) -> bool:
    return fields.get("exception_type") == "Out of Memory" or "bad_alloc" in fields["exception_message"]
