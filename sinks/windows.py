"""Windows as mergeable parts.

Every raw row is a part of its window, and parts merge into larger parts by one rule, whether a processor,
compaction or a view does it. So an open window is as fresh as the raw rows, and late data is nothing special.

A part's column is named `<figure>__<operation>`, which lets a release merge figures that it has never
heard of. A column without an operation is a key.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import NamedTuple

import duckdb
import pyarrow as pa

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Key, Text
from rackpulse.sinks.engine import ARROW_TYPES, connect_in_memory, identifier

FAMILY_COLUMN = "family"
"""Tells apart the families that share a table."""
_MERGES = {
    "sum": "sum({column})",
    "min": "min({column})",
    "max": "max({column})",
    "last": "arg_max({column}, {seen_at})",
    "at": "max({column})",
}


class _PartColumn(NamedTuple):
    name: str
    type: type
    of_row: str
    """SQL for its value in the part that is one raw row."""


def rate_sql(counter: str) -> str:
    """A raw row's rate in native units per microsecond."""
    return f"(CASE WHEN NOT {counter}_spans_gap THEN {counter} / interval_us END)"


@cache
def part_schema(families: tuple[Family, ...]) -> pa.Schema:
    parts = {part.name: part.type for family in families for part in _part_columns(family)}
    columns = {"ts": datetime} | _keys(families) | parts
    return pa.schema({name: ARROW_TYPES[kind] for name, kind in columns.items()})


def _keys(families: tuple[Family, ...]) -> dict[str, type]:
    keys = {name: family.fields[name] for family in families for name in family.of_kind(Key)}
    return {"node": str} | ({FAMILY_COLUMN: str} if families[0].is_slow else {}) | keys


def _part_columns(family: Family) -> Iterator[_PartColumn]:
    def last(name: str, kind: type) -> Iterator[_PartColumn]:
        yield _PartColumn(f"{name}__last", kind, name)
        yield _PartColumn(f"{name}__at", datetime, f"CASE WHEN {name} IS NOT NULL THEN ts END")

    yield _PartColumn("samples__sum", int, "1")
    yield _PartColumn("interval_us__sum", int, "interval_us")
    yield _PartColumn("invalid_values__sum", int, "invalid_values")
    yield _PartColumn("ts__min", datetime, "ts")
    yield _PartColumn("ts__max", datetime, "ts")
    yield from last("origin", str)
    yield from last("tick_ms", int)
    for name, metric in family.stored.items():
        match metric:
            case Text() | Flags():
                yield from last(name, family.fields[name])
            case Gauge():
                # A reading stands for its own tick, however long the silence before it.
                # Bytes of memory times milliseconds pass 2^63 within an hour, hence the float.
                yield _PartColumn(f"{name}_weighted__sum", float, f"{name}::DOUBLE * tick_ms")
                yield _PartColumn(
                    f"{name}_weight__sum", int, f"CASE WHEN {name} IS NOT NULL THEN tick_ms END"
                )
                yield _PartColumn(f"{name}__max", int, name)
            case Counter():
                yield _PartColumn(f"{name}__sum", int, name)
                if metric.is_error:
                    yield from last(f"{name}_total", int)
                if metric.rate:
                    has_rate = f"{rate_sql(name)} IS NOT NULL"
                    yield _PartColumn(f"{name}_timed__sum", int, f"CASE WHEN {has_rate} THEN {name} END")
                    yield _PartColumn(
                        f"{name}_weight__sum", int, f"CASE WHEN {has_rate} THEN interval_us END"
                    )
                    yield _PartColumn(f"{name}_rate__max", float, rate_sql(name))


def merge_sql(parts: str, schema: pa.Schema) -> str:
    """SQL for one part per window and key, from the relation `parts`."""
    keys, merged = [], []
    for field in schema:
        figure, _, operation = field.name.rpartition("__")
        column = identifier(field.name)
        if not figure:
            keys.append(column)
            continue
        value = _MERGES[operation].format(column=column, seen_at=identifier(f"{figure}__at"))
        if operation == "sum" and pa.types.is_integer(field.type):
            value = f"TRY_CAST({value} AS BIGINT)"  # One node's nonsense must not fail the query for all.
        merged.append(f"{value} AS {column}")
    return f"SELECT {', '.join(keys + merged)} FROM {parts} GROUP BY {', '.join(keys)}"


def merge_parts(parts: pa.Table) -> pa.Table:
    """The same windows in fewer rows, or the same rows if a newer release has added an operation."""
    if any(name.rpartition("__")[2] not in _MERGES for name in parts.column_names if "__" in name):
        return parts
    return _query(merge_sql("given_rows", parts.schema), parts).cast(parts.schema)


def summarise(rows: pa.Table, families: tuple[Family, ...], window_s: int) -> pa.Table:
    """The parts that these raw rows add to their windows."""
    window_us = window_s * 1_000_000
    start = f"make_timestamptz(epoch_us(ts) // {window_us} * {window_us}) AS ts"
    columns = {f"{part.of_row} AS {part.name}": None for family in families for part in _part_columns(family)}
    # Within its own SELECT, `ts` still means the row's time rather than the alias.
    parts = f"(SELECT {', '.join([start, *_keys(families), *columns])} FROM given_rows)"
    return _query(merge_sql(parts, part_schema(families)), rows)


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    return connect_in_memory()


def _query(sql: str, source: pa.Table) -> pa.Table:
    with _engine().cursor() as cursor:
        return cursor.register("given_rows", source).sql(sql).to_arrow_table()
