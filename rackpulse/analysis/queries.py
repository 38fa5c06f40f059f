"""Runs queries on the views, with each row as a dict, and writes the SQL that many of them share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rackpulse.sinks.views.pruning import pruning_files

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from rackpulse.model.rows import Row


def select(connection: DuckDBPyConnection, query: str, /, **parameters: object) -> list[Row]:
    return list(stream(connection, query, **parameters))


def select_between(
    connection: DuckDBPyConnection, query: str, /, since: datetime, until: datetime, **parameters: object
) -> list[Row]:
    """Run a query that reads only from `$since` to `$until`, skipping the files of other times."""
    with pruning_files(connection, since, until):
        return select(connection, query, since=since, until=until, **parameters)


def stream(connection: DuckDBPyConnection, query: str, /, **parameters: object) -> Iterator[Row]:
    """Yield rows in batches. The connection must run no other query until the last row is read."""
    result = connection.execute(query, parameters)
    names = [name for name, *_ in result.description]
    while batch := result.fetchmany(1000):
        yield from (dict(zip(names, values, strict=True)) for values in batch)


def all_of(conditions: Iterable[str]) -> str:
    return " AND ".join(conditions) or "true"


def time_sql(ts: datetime) -> str:
    return f"TIMESTAMPTZ '{ts.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00'"


def step_sql(column: str, step_s: int) -> str:
    """Return SQL that rounds a time down to the start of its step."""
    scaled = f"floor(epoch({column}) / {step_s}) * {step_s}" if step_s > 1 else f"floor(epoch({column}))"
    return f"to_timestamp({scaled})"
