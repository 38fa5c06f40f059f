"""Runs a request in a DuckDB that is locked down. This is the inside of a query's process."""

import json
import os
from typing import BinaryIO

import duckdb
import msgspec
import pyarrow as pa

from rackpulse.sql_sandbox import guard
from rackpulse.sql_sandbox.fetching import fetch
from rackpulse.sql_sandbox.protocol import Failure, QueryError, Request, out_of_memory

_MOST_THREADS, _MB_A_THREAD = 8, 256
_DUCKDBS_SHARE = 0.6  # Of the memory. It does not count all that it uses, nor Python's or the result's.
_LONGEST_MESSAGE = 2000


def answer(request: Request, output: BinaryIO) -> None:
    try:
        connection = locked_connection(request)
        guard.check(connection, request.query)
        heading, rows = fetch(connection, request.query, request.limits)
    except (QueryError, duckdb.Error, pa.ArrowException, MemoryError, OSError) as error:
        output.write(msgspec.json.encode(_failure(error, request)) + b"\n")
        return
    output.write(msgspec.json.encode(heading) + b"\n")
    with pa.ipc.new_stream(output, rows.schema) as stream:
        stream.write_table(rows)


def locked_connection(request: Request) -> duckdb.DuckDBPyConnection:
    memory_mb = request.limits.memory_mb
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS, memory_mb // _MB_A_THREAD)
    connection = duckdb.connect(
        config={
            "threads": threads,
            "async_threads": threads,
            "pin_threads": "off",
            "memory_limit": f"{memory_mb * _DUCKDBS_SHARE:.0f}MB",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    # The order matters: the folders cannot be set without external access, and nothing after the lock.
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
        connection.execute(f"CREATE VIEW {name} AS {query}")
    return connection


def _failure(error: Exception, request: Request) -> Failure:
    if isinstance(error, QueryError):
        return Failure(str(error)[:_LONGEST_MESSAGE], error.position)
    told = _as_told(str(error))
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException) or _is_about_memory(told):
        return Failure(out_of_memory(request.limits))
    kind = f"{told['exception_type']} error: " if "exception_type" in told else ""
    return Failure(
        (kind + told["exception_message"])[:_LONGEST_MESSAGE],
        int(told["position"]) if "position" in told else None,
        told.get("name") if told.get("type") == "Table" else None,
    )


def _as_told(text: str) -> dict[str, str]:
    """DuckDB's errors hold JSON, with words before it."""
    try:
        told: dict[str, str] = json.JSONDecoder().raw_decode(text, text.index('{"exception_type"'))[0]
    except ValueError:
        return {"exception_message": text}
    return told


def _is_about_memory(told: dict[str, str]) -> bool:
    return told.get("exception_type") == "Out of Memory" or "bad_alloc" in told["exception_message"]
