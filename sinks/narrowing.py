"""Lets a query for a short time skip the files of other times.

DuckDB opens every file that a view lists, and a table of raw rows or minutes grows to thousands.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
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
    is_needed = f"span[2] + {_CUT_US} >= getvariable('since_us') AND span[1] <= getvariable('until_us')"
    return f"list_where({listing}, [coalesce({is_needed}, true) FOR span IN '{spans}'::BIGINT[][]])"


@contextmanager
def narrowed(connection: DuckDBPyConnection, since: datetime, until: datetime) -> Iterator[None]:
    """Meanwhile, raw rows and minutes may be missing whose `ts` is before `since` or after `until`."""
    connection.execute(
        f"SET VARIABLE since_us = {microseconds(since)}; SET VARIABLE until_us = {microseconds(until)}"
    )
    try:
        yield
    finally:
        connection.execute("RESET VARIABLE since_us; RESET VARIABLE until_us")
