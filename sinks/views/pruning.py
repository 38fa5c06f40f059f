"""File pruning: lets our own queries over a short period skip all files of other periods.

DuckDB opens every file that a view lists, and a table of raw rows or minutes grows to thousands of files.
This is exact and needs only one scan, but the caller must name the period. For users' SQL, see `age_groups`.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rackpulse.model.timestamps import microseconds

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def prunable_listing(listing: str, bounds_us: Sequence[tuple[int, int]]) -> str:
    """Return SQL for the files in `listing` that `pruning_files` keeps.

    The first file is always kept, because DuckDB refuses an empty list.
    """
    if not listing:
        return ""
    spans = json.dumps([None, *bounds_us[1:]])
    overlaps = "span[2] >= period[1] AND span[1] <= period[2]"
    is_needed = f"list_bool_or([{overlaps} FOR period IN getvariable('periods_us')::BIGINT[][]])"
    return f"list_where({listing}, [coalesce({is_needed}, true) FOR span IN '{spans}'::BIGINT[][]])"


@contextmanager
def pruning_files(
    connection: DuckDBPyConnection,
    since: datetime,
    until: datetime,
    offsets: Collection[timedelta] = (timedelta(),),
) -> Iterator[None]:
    """Inside the block, the views of raw rows and minutes may omit rows outside `since` to `until`.

    With `offsets`, the period is shifted by each of them, and all the shifted periods are kept. The SQL
    variable `periods_us` lists them in order.
    """
    offsets_us = (offset // timedelta(microseconds=1) for offset in offsets)
    spans_us = merge_spans(
        (microseconds(since) + offset_us, microseconds(until) + offset_us) for offset_us in offsets_us
    )
    periods_us = list(map(list, spans_us))
    connection.execute(f"SET VARIABLE periods_us = {periods_us}::BIGINT[][]")
    try:
        yield
    finally:
        connection.execute("RESET VARIABLE periods_us")


def merge_spans(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort the spans, and join those that overlap or touch."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged
