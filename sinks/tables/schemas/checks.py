"""The table of fabric checks and its views. All kinds of row share the table, and each has a view."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar, get_args

import msgspec
import pyarrow as pa
from msgspec import inspect

from rackpulse.model import Sample, checks
from rackpulse.model.checks import UNITS, CheckRow
from rackpulse.model.packed import PackedSamples
from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.engine import TIMESTAMP, identifier, look_up_sql

R = TypeVar("R", bound=CheckRow)

VIEWS: dict[type[CheckRow], str] = {
    checks.Measurement: "checks",
    checks.Outline: "check_runs",
    checks.Summary: "check_summaries",
    checks.NodeFigure: "check_nodes",
    checks.CheckFinding: "check_findings",
    checks.PortErrors: "check_port_errors",
}
TIMES = {"ts_us": "ts", "ended_us": "ended_at"}
_AS_JSON = {
    "details": "JSON",
    "pairs": "JSON::VARCHAR[][]",
    **dict.fromkeys(["nodes", "minimum_nodes", "maximum_nodes", "notes"], "JSON::VARCHAR[]"),
}
_ARROW_TYPES = {inspect.IntType: pa.int64(), inspect.FloatType: pa.float64(), inspect.BoolType: pa.bool_()}


def _columns(kind: type[CheckRow]) -> Iterator[tuple[str, pa.DataType]]:
    for field in msgspec.structs.fields(kind):
        info = inspect.type_info(field.type)
        plain = type(info.types[0] if isinstance(info, inspect.UnionType) else info)
        column_type = TIMESTAMP if field.name in TIMES else _ARROW_TYPES.get(plain, pa.string())
        yield TIMES.get(field.name, field.name), column_type


SCHEMA = pa.schema(
    dict.fromkeys(["check_id", "kind", "source", "origin"], pa.string())
    | {"position": pa.int64()}
    | {name: column for kind in get_args(CheckRow) for name, column in _columns(kind)}
)


def to_rows(sample: Sample | PackedSamples) -> Iterator[dict[str, Any]]:
    """Convert the check in a sample to rows. A row with no time of its own gets the check's start."""
    part = sample.check
    assert part
    shared = {"check_id": part.check_id, "source": part.source, "origin": sample.origin, "ts": sample.ts_us}
    for position, row in enumerate(part.rows, part.position):
        values = shared | {"kind": row.__struct_config__.tag, "position": position}
        for name, value in msgspec.structs.asdict(row).items():
            if value is not None:
                stored = msgspec.json.encode(value).decode() if name in _AS_JSON else value
                values[TIMES.get(name, name)] = stored
        yield values


def from_row(kind: type[R], row: Mapping[str, Any]) -> R:
    """Build a `kind` from a row of its view."""
    values = {name: value for name, value in row.items() if value is not None}
    values |= {name: microseconds(values[column]) for name, column in TIMES.items() if column in values}
    if isinstance(values.get("details"), str):
        values["details"] = msgspec.json.decode(values["details"])
    return msgspec.convert(values, kind)


def check_queries(scan: Callable[[], str]) -> dict[str, Callable[[], str]]:
    return {view: partial(_query, kind, scan) for kind, view in VIEWS.items()}


def _query(kind: type[CheckRow], scan: Callable[[], str]) -> str:
    names = list(dict.fromkeys(["check_id", "ts", *(name for name, _ in _columns(kind))]))
    columns = [
        f"{name}::{_AS_JSON[name]} AS {name}" if name in _AS_JSON else identifier(name) for name in names
    ]
    shared = ["source", "origin", "position"]
    if "test" in names:
        shared.insert(0, f"{look_up_sql('test', UNITS)} AS unit")
    return f"""SELECT {", ".join([*columns, *shared])} FROM {scan()}
        WHERE kind = '{kind.__struct_config__.tag}'
        QUALIFY row_number() OVER (PARTITION BY check_id, position) = 1"""
