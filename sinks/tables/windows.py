"""Stores minute and hour windows as parts: partial aggregates that can be merged in any order.

Every raw row is a part of its window. The same operations merge parts in a processor (with Arrow), and in
compaction and the views (with SQL). So an open window is as fresh as the raw rows, and late data needs no
special handling.

A part's column is named `<figure>__<operation>`, so a release can merge figures that a newer one has added. A
column without an operation is a key.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Key, Text
from rackpulse.sinks.engine import ARROW_TYPES, identifier

FAMILY_COLUMN = "family"
"""Names each row's family, in a table that several families share."""
_MERGES = {
    "sum": "sum({column})",
    "min": "min({column})",
    "max": "max({column})",
    "last": "arg_max({column}, {seen_at})",
    "at": "max({column})",
}


def rate_sql(counter: str) -> str:
    """Return SQL for a raw row's rate, in the counter's native unit per microsecond."""
    return f"(CASE WHEN NOT {counter}_spans_gap THEN {counter} / interval_us END)"


@cache
def part_schema(families: tuple[Family, ...]) -> pa.Schema:
    parts = {name: kind for family in families for name, kind in _part_columns(family)}
    columns = {"ts": datetime} | _keys(families) | parts
    return pa.schema({name: ARROW_TYPES[kind] for name, kind in columns.items()})


def _keys(families: tuple[Family, ...]) -> dict[str, type]:
    keys = {name: family.fields[name] for family in families for name in family.of_kind(Key)}
    return {"node": str} | ({FAMILY_COLUMN: str} if families[0].is_slow else {}) | keys


def _part_columns(family: Family) -> Iterator[tuple[str, type]]:
    def last(name: str, kind: type) -> list[tuple[str, type]]:
        return [(f"{name}__last", kind), (f"{name}__at", datetime)]

    yield from [("samples__sum", int), ("interval_us__sum", int), ("invalid_values__sum", int)]
    yield from [("ts__min", datetime), ("ts__max", datetime), *last("origin", str), *last("tick_ms", int)]
    for name, metric in family.stored.items():
        match metric:
            case Text() | Flags():
                yield from last(name, family.fields[name])
            case Gauge():
                # The sum is a float because bytes of memory times milliseconds can pass 2^63 within an hour.
                yield from [
                    (f"{name}_weighted__sum", float),
                    (f"{name}_weight__sum", int),
                    (f"{name}__max", int),
                ]
            case Counter():
                yield f"{name}__sum", int
                if metric.is_error:
                    yield from last(f"{name}_total", int)
                if metric.rate:
                    yield from [
                        (f"{name}_timed__sum", int),
                        (f"{name}_weight__sum", int),
                        (f"{name}_rate__max", float),
                    ]


def merge_sql(parts: str, schema: pa.Schema) -> str:
    """Return SQL that merges the relation `parts` into one part for each window and key."""
    keys, merged = [], []
    for field in schema:
        figure, _, operation = field.name.rpartition("__")
        column = identifier(field.name)
        if not figure:
            keys.append(column)
            continue
        value = _MERGES[operation].format(column=column, seen_at=identifier(f"{figure}__at"))
        if operation == "sum" and pa.types.is_integer(field.type):
            value = f"TRY_CAST({value} AS BIGINT)"  # One node's overflow must not fail the whole query.
        merged.append(f"{value} AS {column}")
    return f"SELECT {', '.join(keys + merged)} FROM {parts} GROUP BY {', '.join(keys)}"


def can_merge(schema: pa.Schema) -> bool:
    """Whether we know every column's operation. A newer release may have added one."""
    return all(name.rpartition("__")[2] in _MERGES for name in schema.names if "__" in name)


def key_names(schema: pa.Schema) -> set[str]:
    return {name for name in schema.names if "__" not in name}


def merge_parts(connection: DuckDBPyConnection, parts: pa.Table) -> pa.Table:
    """Merge the parts of each window, or return them unchanged if they use an unknown operation."""
    if not can_merge(parts.schema):
        return parts
    merged = connection.register("parts", parts).sql(merge_sql("parts", parts.schema)).to_arrow_table()
    # Restore the order of columns: the query puts the keys first, but `parts` may not.
    return merged.select(parts.column_names).cast(parts.schema)
