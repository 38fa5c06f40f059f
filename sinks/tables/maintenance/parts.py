"""Computes the parts of windows from sorted raw rows, and merges parts.

`windows.py` declares the parts, with the SQL that views use for the few rows that are not rolled up yet.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rackpulse.model.metrics import INT64_MAX
from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.tables.arrays import Mask, known_in, to_arrow, to_codes, to_numpy, to_ranks, whole
from rackpulse.sinks.tables.maintenance.ordering import sorted_rows
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.schemas.windows import can_merge, key_names

_Parts = Iterator[tuple[str, pa.Array]]


class _Groups:
    """Aggregates each run of rows that have the same keys. As in SQL, a run without a value gives NULL."""

    def __init__(self, keys: pa.Table) -> None:
        changes = np.any([np.diff(to_codes(column)) for column in keys.columns], axis=0)
        self.starts = np.flatnonzero(np.append(True, changes))
        self.sizes = np.diff(self.starts, append=keys.num_rows)

    def sum(self, values: NDArray[Any], known: Mask | None) -> pa.Array:
        values = values if known is None else np.where(known, values, 0)
        if values.dtype == np.int64 and int(values.max()) * int(self.sizes.max()) > INT64_MAX:
            exact = np.add.reduceat(values.astype(object), self.starts)  # NumPy's sum would wrap silently.
            fits = exact <= INT64_MAX
            has_value = fits if known is None else fits & np.logical_or.reduceat(known, self.starts)
            return to_arrow(np.where(fits, exact, 0).astype(np.int64), has_value)
        return to_arrow(np.add.reduceat(values, self.starts), self._any(known))

    def extreme(self, operation: str, column: pa.Array) -> pa.Array:
        """Return each group's `min` or `max`."""
        known, reduce = known_in(column), np.minimum if operation == "min" else np.maximum
        is_text = pa.types.is_dictionary(column.type) or column.type == pa.string()
        values, texts = to_ranks(column) if is_text else (to_numpy(column), None)
        if known is not None:
            values = np.where(known, values, values.max() if operation == "min" else values.min())
        extremes = reduce.reduceat(values, self.starts)
        if texts is None:
            return to_arrow(extremes, self._any(known), column.type)
        return texts.take(to_arrow(extremes, self._any(known))).cast(column.type)

    def last_rows(self, known: Mask | None) -> pa.Array:
        """Return the index of each group's last row that is `known`."""
        if known is None:
            return to_arrow(self.starts + self.sizes - 1)
        rows = np.maximum.reduceat(np.where(known, np.arange(len(known)), -1), self.starts)
        return to_arrow(rows, rows >= 0)

    def is_greatest(self, values: NDArray[Any]) -> Mask:
        """Whether each row has the greatest value of its group."""
        return np.asarray(values == np.repeat(np.maximum.reduceat(values, self.starts), self.sizes))

    def _any(self, known: Mask | None) -> Mask | None:
        return None if known is None else np.logical_or.reduceat(known, self.starts)


def in_windows(rows: pa.Table, window_s: int) -> pa.Table:
    """Return the rows with the start of their window as `ts`."""
    window_us = window_s * 1_000_000
    starts = to_arrow(to_numpy(rows["ts"]) // window_us * window_us, kind=TIMESTAMP)
    return rows.set_column(rows.schema.get_field_index("ts"), "ts", starts)


def parts_of_rows(rows: pa.Table, names: Container[str], window_s: int) -> pa.Table:
    """Summarise raw rows that are sorted by device and time. A column that they lack gives no parts.

    `names` are the columns that the stored table of windows has. They say how to summarise each raw column,
    even one that only a newer release knows.
    """
    keys = in_windows(rows.select([name for name in rows.column_names if name in names]), window_s)
    groups = _Groups(keys)
    first = keys.take(groups.starts)
    columns = {name: whole(column) for name, column in zip(rows.column_names, rows.columns, strict=True)}
    parts = dict(_aggregates(columns, names, groups))
    return pa.table(dict(zip(first.column_names, first.columns, strict=True)) | parts)


def _aggregates(rows: dict[str, pa.Array], names: Container[str], groups: _Groups) -> _Parts:
    tick_ms, intervals = to_numpy(rows["tick_ms"]), rows.get("interval_us")
    weights, all_ticks_ms = tick_ms.astype(float), groups.sum(tick_ms, None)

    def total(name: str) -> _Parts:
        yield f"{name}__sum", groups.sum(to_numpy(rows[name]), known_in(rows[name]))

    def last(name: str) -> _Parts:
        latest = groups.last_rows(known_in(rows[name]))
        yield f"{name}__last", rows[name].take(latest)
        yield f"{name}__at", rows["ts"].take(latest)

    def mean(name: str) -> _Parts:
        """Each reading is weighted by one tick, even if a gap came before it."""
        known = known_in(rows[name])
        yield f"{name}_weighted__sum", groups.sum(to_numpy(rows[name]) * weights, known)
        yield f"{name}_weight__sum", all_ticks_ms if known is None else groups.sum(tick_ms, known)
        yield f"{name}__max", groups.extreme("max", rows[name])

    def rate(name: str) -> _Parts:
        increases, interval_us = to_numpy(rows[name]), to_numpy(intervals, null_as=1)
        is_timed = to_numpy(rows[name].is_valid()) & ~to_numpy(rows[f"{name}_spans_gap"])
        yield f"{name}_timed__sum", groups.sum(increases, is_timed)
        yield f"{name}_weight__sum", groups.sum(interval_us, is_timed)
        yield f"{name}_rate__max", groups.extreme("max", to_arrow(increases / interval_us, is_timed))

    yield "samples__sum", to_arrow(groups.sizes)
    yield from ((f"ts__{end}", groups.extreme(end, rows["ts"])) for end in ("min", "max"))
    by_suffix = {"__sum": total, "__last": last, "_weighted__sum": mean, "_timed__sum": rate}
    for suffix, summarise in by_suffix.items():
        for name in rows:
            if name + suffix in names:
                yield from summarise(name)


def compacted(rows: pa.Table, spec: TableSpec) -> pa.Table:
    """Merge the parts of each window in sorted rows, or drop all but each key's latest revision."""
    if spec.window_s:
        return merge_parts(rows, spec.order)
    if spec.revised:
        return rows.filter(_Groups(rows.select([spec.revised])).is_greatest(to_numpy(rows["revision"])))
    return rows


def merge_parts(parts: pa.Table, order: Sequence[str]) -> pa.Table:
    """Return one part for each window and key, sorted. Parts with an unknown operation are only sorted."""
    unordered_keys = key_names(parts.schema)
    keys = [name for name in parts.column_names if name in unordered_keys]
    parts = sorted_rows(parts, list(dict.fromkeys([*order, *keys])))
    groups = _Groups(parts.select(keys))
    if len(groups.starts) == parts.num_rows or not can_merge(parts.schema):
        return parts
    return pa.table({name: _merged(parts, name, groups) for name in parts.column_names})


def _merged(parts: pa.Table, name: str, groups: _Groups) -> pa.Array:
    (figure, _, operation), column = name.rpartition("__"), whole(parts[name])
    if not figure:
        return column.take(groups.starts)
    if operation == "sum":
        return groups.sum(to_numpy(column), known_in(column))
    if operation == "last":
        is_latest = groups.is_greatest(to_numpy(parts[f"{figure}__at"], null_as=-1))
        return column.take(groups.last_rows(is_latest))
    return groups.extreme("min" if operation == "min" else "max", column)
