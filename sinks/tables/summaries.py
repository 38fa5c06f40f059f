"""The parts that raw rows add to their windows.

This runs on every flush, where planning a query of some hundred columns would cost far more than the work.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import INT64_MAX, Counter, Flags, Gauge, Text
from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.tables.sparse import widened, without_empty
from rackpulse.sinks.tables.windows import part_schema

Parts = Iterator[tuple[str, pa.ChunkedArray]]
_AGGREGATES = {"sum": "sum", "min": "min", "max": "max", "last": "last", "at": "max"}
_WIDE_INTEGER = pa.decimal128(38, 0)


def summarise(rows: pa.Table, families: tuple[Family, ...], window_s: int) -> pa.Table:
    schema, window_us = part_schema(families), window_s * 1_000_000
    # Sorted, so that the last value is the latest.
    rows = widened(without_empty(rows).take(pc.sort_indices(rows["ts"].combine_chunks())), rows.schema)
    start = pc.multiply(pc.divide(rows["ts"].cast(pa.int64()), window_us), window_us).cast(TIMESTAMP)
    keys = {name: rows[name] for name in schema.names if "__" not in name} | {"ts": start}
    parts = dict(_parts_of_rows(rows, families))
    # Many parts are the same aggregate of the same array, such as the weights of gauges that no row lacks.
    work = {name: (id(values), _AGGREGATES[name.rpartition("__")[2]]) for name, values in parts.items()}
    doers = {task: name for name, task in work.items()}
    inputs = {name: _safe_to_sum(name, parts[name]) for name in doers.values()}
    aggregates = [(name, aggregate) for (_, aggregate), name in doers.items()]
    merged = pa.table(keys | inputs).group_by(list(keys), use_threads=False).aggregate(aggregates)
    results = dict(zip([*keys, *inputs], map(_narrowed, merged.columns), strict=True))
    return widened(pa.table(results | {name: results[doers[task]] for name, task in work.items()}), schema)


def _parts_of_rows(rows: pa.Table, families: tuple[Family, ...]) -> Parts:
    """Each row as a part of its own. Those of metrics that no row has are left out."""
    ts, tick_ms, interval_us = rows["ts"], rows["tick_ms"], rows["interval_us"]
    weights, intervals = _as_float(tick_ms), _as_float(interval_us)

    def last(name: str) -> Parts:
        yield f"{name}__last", rows[name]
        yield f"{name}__at", _where_known(rows[name], ts)

    yield from [("samples__sum", pa.repeat(1, len(rows))), ("ts__min", ts), ("ts__max", ts)]
    yield from [("interval_us__sum", interval_us), ("invalid_values__sum", rows["invalid_values"])]
    yield from [*last("origin"), *last("tick_ms")]
    for name, metric in (item for family in families for item in family.stored.items()):
        values = rows[name]
        if isinstance(metric, Counter) and metric.is_error and rows[f"{name}_total"].null_count < len(rows):
            yield from last(f"{name}_total")
        if values.null_count == len(rows):
            continue
        match metric:
            case Text() | Flags():
                yield from last(name)
            case Gauge():  # A reading stands for its own tick, however long the silence before it.
                yield f"{name}_weighted__sum", pc.multiply(_as_float(values), weights)
                yield f"{name}_weight__sum", _where_known(values, tick_ms)
                yield f"{name}__max", values
            case Counter():
                yield f"{name}__sum", values
                if metric.rate:
                    timed, spans_gap = values, rows[f"{name}_spans_gap"]
                    if pc.any(spans_gap).as_py():
                        timed = pc.if_else(spans_gap, pa.scalar(None, pa.int64()), values)
                    yield f"{name}_timed__sum", timed
                    yield f"{name}_weight__sum", _where_known(timed, interval_us)
                    yield f"{name}_rate__max", pc.divide(_as_float(timed), intervals)


def _where_known(values: pa.ChunkedArray, others: pa.ChunkedArray) -> pa.ChunkedArray:
    return (
        pc.if_else(values.is_valid(), others, pa.scalar(None, others.type)) if values.null_count else others
    )


def _as_float(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return values.cast(pa.float64(), safe=False)


def _safe_to_sum(name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow's sum would wrap without a word."""
    is_summed = name.endswith("__sum") and values.type == pa.int64()
    return (
        values.cast(_WIDE_INTEGER)
        if is_summed and (pc.max(values).as_py() or 0) * len(values) > INT64_MAX
        else values
    )


def _narrowed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if values.type != _WIDE_INTEGER:
        return values
    return pa.chunked_array(
        [[None if one is None or one > INT64_MAX else int(one) for one in values.to_pylist()]], pa.int64()
    )
