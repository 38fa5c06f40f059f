"""Lets a query for a short time skip the files of other times.

DuckDB opens every file that a view lists, and a table of raw rows or minutes grows to thousands.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rackpulse.model.moments import microseconds

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CUT_US = 1000
"""Delta may cut a file's times to milliseconds."""


def narrowable(listing: str, spans_us: Sequence[tuple[int, int] | None]) -> str:
    """SQL for those of the listed files that `narrowed` leaves. DuckDB takes no empty list, so one stays."""
    if not listing:
        return ""
    spans = json.dumps([None, *spans_us[1:]])
    overlaps = f"span[2] + {_CUT_US} >= period[1] AND span[1] <= period[2]"
    is_needed = f"list_bool_or([{overlaps} FOR period IN getvariable('periods_us')::BIGINT[][]])"
    return f"list_where({listing}, [coalesce({is_needed}, true) FOR span IN '{spans}'::BIGINT[][]])"


@contextmanager
def narrowed(
    connection: DuckDBPyConnection,
    since: datetime,
    until: datetime,
    offsets: Collection[timedelta] = (timedelta(),),
) -> Iterator[None]:
    """Meanwhile, raw rows and minutes may be missing whose `ts` is before `since` or after `until`.

    With `offsets`, the period is moved by each of them. The variable `periods_us` lists the results in order.
    """
    periods_us: list[list[int]] = []
    for offset in sorted(offsets):
        since_us, until_us = (
            microseconds(end) + offset // timedelta(microseconds=1) for end in (since, until)
        )
        if periods_us and since_us <= periods_us[-1][1]:
            since_us = periods_us.pop()[0]
        periods_us.append([since_us, until_us])
    connection.execute(f"SET VARIABLE periods_us = {periods_us}::BIGINT[][]")
    try:
        yield
    finally:
        connection.execute("RESET VARIABLE periods_us")
