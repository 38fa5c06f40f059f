"""Stores minute and hour windows as parts: partial aggregates that can be merged in any order.

Every raw row is a part of its minute, and every minute a part of its hour. Maintenance rolls them up in
batches, and views add those that it has not reached yet. So an open window is as fresh as the raw rows, and
late data needs no special handling.

A part's column is named `<figure>__<operation>`, so a release can merge figures that a newer one has added. A
column without an operation is a key.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import NamedTuple

import pyarrow as pa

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


def window_sql(window_s: int) -> str:
    """Return SQL for the start of the window that `ts` is in, whatever the reader's time zone."""
    return f"make_timestamptz(epoch_us(ts) // {window_s * 1_000_000} * {window_s * 1_000_000})"


class Part(NamedTuple):
    name: str
    kind: type
    of_row: str
    """SQL for what one raw row adds to it."""


@cache
def parts_of(families: tuple[Family, ...]) -> dict[str, Part]:
    """Return the columns of the families' windows, except `ts`. The keys come first."""
    keys: dict[str, type] = {"node": str}
    keys |= {FAMILY_COLUMN: str} if families[0].is_slow else {}
    keys |= {name: family.fields[name] for family in families for name in family.of_kind(Key)}
    parts = [Part(name, kind, identifier(name)) for name, kind in keys.items()]
    return {part.name: part for part in [*parts, *(one for family in families for one in _parts(family))]}


@cache
def part_schema(families: tuple[Family, ...]) -> pa.Schema:
    columns = {"ts": datetime} | {name: part.kind for name, part in parts_of(families).items()}
    return pa.schema({name: ARROW_TYPES[kind] for name, kind in columns.items()})


def _parts(family: Family) -> Iterator[Part]:
    def last(name: str, kind: type) -> Iterator[Part]:
        yield Part(f"{name}__last", kind, identifier(name))
        yield Part(f"{name}__at", datetime, f"CASE WHEN {identifier(name)} NOTNULL THEN ts END")

    yield Part("samples__sum", int, "1::BIGINT")
    yield from (Part(f"{name}__sum", int, name) for name in ("interval_us", "invalid_values"))
    yield from (Part(f"ts__{end}", datetime, "ts") for end in ("min", "max"))
    yield from [*last("origin", str), *last("tick_ms", int)]
    for name, metric in family.stored.items():
        match metric:
            case Text() | Flags():
                yield from last(name, family.fields[name])
            case Gauge():
                # The sum is a float because bytes of memory times milliseconds can pass 2^63 within an hour.
                yield Part(f"{name}_weighted__sum", float, f"{name}::DOUBLE * tick_ms")
                yield Part(f"{name}_weight__sum", int, f"CASE WHEN {name} NOTNULL THEN tick_ms END")
                yield Part(f"{name}__max", int, name)
            case Counter():
                yield Part(f"{name}__sum", int, name)
                if metric.is_error:
                    yield from last(f"{name}_total", int)
                if metric.rate:
                    if_timed = f"CASE WHEN NOT {name}_spans_gap AND {name} NOTNULL THEN {{}} END"
                    yield Part(f"{name}_timed__sum", int, if_timed.format(name))
                    yield Part(f"{name}_weight__sum", int, if_timed.format("interval_us"))
                    yield Part(f"{name}_rate__max", float, rate_sql(name))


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
