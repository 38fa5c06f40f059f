"""Accepts only a single query that reads the views, judging by DuckDB's own syntax tree."""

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
# This function binds any statement that it is given, and binding some statements touches files.
_FORBIDDEN_FUNCTION = "json_serialize_plan"
_ONLY_READING = "Only queries that read can run here: SELECT, FROM, WITH, DESCRIBE, SUMMARIZE and SHOW."
_EXPLAIN = "EXPLAIN cannot run here, since it can also run what it explains. Use `rackpulse sql` for it."
_OPEN_PIVOT = "Here a PIVOT has to list its columns, as in: PIVOT gpu_1h ON device IN ('0', '1') USING ..."


def validate(connection: DuckDBPyConnection, query: str) -> None:
    """Raise a `QueryError` unless the query may run."""
    [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    try:
        parsed = json.loads(serialized)
    except RecursionError:
        raise QueryError("The query is nested too deeply.") from None
    if parsed["error"]:
        raise _parse_error(query, parsed)
    if not parsed["statements"]:
        raise QueryError("The query is empty.")
    if len(parsed["statements"]) > 1:
        raise QueryError("Only one query can run at a time. Remove the others, or join them with UNION ALL.")
    if parsed["statements"][0].get("named_param_map"):
        raise QueryError("A parameter such as ? or $name cannot be used here. Write its value instead.")
    for node in _tree_nodes(parsed["statements"]):
        if reason := _refusal_reason(node):
            raise QueryError(reason)


def _parse_error(query: str, parsed: dict[str, Any]) -> QueryError:
    if parsed["error_type"] != "not implemented":
        position = parsed.get("position")
        return QueryError(f"Parser error: {parsed['error_message']}", position and int(position))
    # The statement is not a SELECT, and is refused in any case. Its words only choose the message.
    words = query.lower().split()
    if "explain" in words:
        return QueryError(_EXPLAIN)
    return QueryError(
        _OPEN_PIVOT if any(word.lstrip("(").startswith("pivot") for word in words) else _ONLY_READING
    )


def _tree_nodes(tree: object) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        match node := pending.pop():
            case dict():
                yield node
                pending += node.values()
            case list():
                pending += node


def _refusal_reason(node: dict[str, Any]) -> str | None:
    match node:
        case {"type": str(kind)} if kind.endswith("_NODE") and kind not in _READING_NODES:
            return _ONLY_READING
        case {"type": "TABLE_FUNCTION"}:
            name = node["function"].get("function_name", "")
            if name.lower() not in _TABLE_FUNCTIONS:
                return f"{name}() cannot be used here, only the views and {', '.join(_TABLE_FUNCTIONS)}."
        case {"type": "BASE_TABLE", "qualified_name": {"path": path}} if "/" in "".join(path):
            return "Files cannot be read here, only the views."
        case {"function_name": str(name)} if name.lower() == _FORBIDDEN_FUNCTION:
            return f"{name}() cannot be used here."
    return None
