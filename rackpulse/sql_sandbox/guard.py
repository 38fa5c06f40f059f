"""Lets through only a single query that reads the views, judging by DuckDB's own parse of it."""

import json
from collections.abc import Iterator
from typing import Any

from duckdb import DuckDBPyConnection

from rackpulse.sql_sandbox.protocol import QueryError

_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
_TABLE_FUNCTIONS = (
    *("range", "generate_series", "unnest", "json_each", "json_tree"),
    *("duckdb_columns", "duckdb_functions", "pg_timezone_names"),
)
_BINDS_ITS_ARGUMENT = "json_serialize_plan"  # Any statement, and binding some of them touches files.
_ONLY_READING = "Only queries that read can run here: SELECT, FROM, WITH, DESCRIBE, SUMMARIZE and SHOW."
_EXPLAIN = "EXPLAIN cannot run here, since it can also run what it explains. Use `rackpulse sql` for it."
_OPEN_PIVOT = "Here a PIVOT has to list its columns, as in: PIVOT gpu_1h ON device IN ('0', '1') USING ..."


def check(connection: DuckDBPyConnection, query: str) -> None:
    """Raise a `QueryError` unless the query may run."""
    [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    try:
        parsed = json.loads(serialized)
    except RecursionError:
        raise QueryError("The query is nested too deeply.") from None
    if parsed["error"]:
        raise _unparsed(query, parsed)
    if not parsed["statements"]:
        raise QueryError("The query is empty.")
    if len(parsed["statements"]) > 1:
        raise QueryError("Only one query can run at a time. Remove the others, or join them with UNION ALL.")
    if parsed["statements"][0].get("named_param_map"):
        raise QueryError("Nothing fills in a parameter such as ? or $name here. Write its value instead.")
    for part in _parts(parsed["statements"]):
        if reason := _objection(part):
            raise QueryError(reason)


def _unparsed(query: str, parsed: dict[str, Any]) -> QueryError:
    if parsed["error_type"] != "not implemented":
        position = parsed.get("position")
        return QueryError(f"Parser error: {parsed['error_message']}", position and int(position))
    # It is some other statement than SELECT. What follows only chooses the words for that.
    words = query.lower().split()
    if "explain" in words:
        return QueryError(_EXPLAIN)
    return QueryError(
        _OPEN_PIVOT if any(word.lstrip("(").startswith("pivot") for word in words) else _ONLY_READING
    )


def _parts(tree: object) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        match part := waiting.pop():
            case dict():
                yield part
                waiting += part.values()
            case list():
                waiting += part


def _objection(part: dict[str, Any]) -> str | None:
    match part:
        case {"type": str(kind)} if kind.endswith("_NODE") and kind not in _READING_NODES:
            return _ONLY_READING
        case {"type": "TABLE_FUNCTION"}:
            name = part["function"].get("function_name", "")
            if name.lower() not in _TABLE_FUNCTIONS:
                return f"{name}() cannot be used here, only the views and {', '.join(_TABLE_FUNCTIONS)}."
        case {"type": "BASE_TABLE", "qualified_name": {"path": path}} if "/" in "".join(path):
            return "Files cannot be read here, only the views."
        case {"function_name": str(name)} if name.lower() == _BINDS_ITS_ARGUMENT:
            return f"{name}() cannot be used here."
    return None
