"""Parses the SQL conditions of custom rules, and shows the values that they met."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from rackpulse.config.alerts import CustomRule
from rackpulse.model.catalogue import GPU
from rackpulse.model.rows import Row
from rackpulse.processors.rules.evaluator import RuleQueryError, cause_of
from rackpulse.sinks.engine import shared_engine
from rackpulse.system.errors import RackpulseError

_REFUSED_CLASSES = re.compile(r'"class":"(SUBQUERY|WINDOW|STAR|PARAMETER)"')


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Turn the errors of trying a condition into a `RackpulseError` that names its rule."""
    try:
        yield
    except (duckdb.Error, RuleQueryError, ValueError) as error:
        raise RackpulseError(f"the condition of the rule {name!r} is refused: {cause_of(error)}") from None


def one_expression(text: str) -> str:
    """The expression as DuckDB's parser prints it, so that no comment or second statement survives."""
    printed = str(duckdb.SQLExpression(text))
    if _REFUSED_CLASSES.search(_query_value("json_serialize_sql(?)", f"SELECT {printed}")):
        raise ValueError(
            "it may look at one row only, or with window_s at aggregates, with no subquery or OVER"
        )
    return f"({printed})"


def require_boolean(holds: pa.ChunkedArray) -> None:
    if holds.type != pa.bool_():
        raise ValueError("it is neither true nor false; compare it with something")


def aggregates_in(expression: str) -> list[str]:
    """Return the calls of aggregate functions in the result of `one_expression`, as SQL."""
    tree = json.loads(_query_value("json_serialize_sql(?)", f"SELECT {expression}"))
    select, calls = tree["statements"][0]["node"], []
    for call in list(_aggregate_calls(select["select_list"])):
        select["select_list"] = [call]
        calls.append(_query_value("json_deserialize_sql(?::JSON)", json.dumps(tree)).removeprefix("SELECT "))
    return list(dict.fromkeys(calls))


def _aggregate_calls(node: object) -> Iterator[object]:
    if isinstance(node, dict) and node.get("function_name") in _aggregate_names():
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _aggregate_calls(child)


@cache
def _aggregate_names() -> set[str]:
    names = "list(function_name) FROM duckdb_functions() WHERE function_type = ?"
    return set(_query_value(names, "aggregate"))


def _query_value(expression: str, parameter: str) -> Any:
    with shared_engine().cursor() as cursor:
        return cursor.execute(f"SELECT {expression}", [parameter]).fetchall()[0][0]


def subject_of(keys: Sequence[object]) -> str:
    """The subject of an episode, from the values that name its device."""
    return msgspec.json.encode(keys).decode()


def describe_match(
    rule: CustomRule, keys: Row, device: str | None, readings: Row
) -> tuple[str, dict[str, Any]]:
    """Return the words that follow the node's name in the alert's summary, and the alert's other fields."""
    device = device or next((str(value) for value in keys.values() if value is not None), None)
    readings = {name: _plain(value) for name, value in readings.items()}
    shown = ", ".join(f"{name} = {value}" for name, value in readings.items())
    place = f"{'GPU ' if rule.view == GPU.name else ''}{device}: " if device else ""
    what = rule.summary or " ".join(rule.condition.split())
    return place + what + (f" ({shown})" if shown else ""), {
        "severity": rule.severity,
        "action": rule.action or "See the rule in the settings.",
        "device": device,
        "evidence": {**keys, "view": rule.view, "condition": rule.condition, "readings": readings},
        "hold_s": rule.duration_s,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 3) if math.isfinite(value) else None
    return value if isinstance(value, int | str | list | None) else str(value)
