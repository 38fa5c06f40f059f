"""Rows from the views, by column name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Row = Mapping[str, Any]


def select(connection: DuckDBPyConnection, query: str, /, **parameters: object) -> list[Row]:
    result = connection.execute(query, parameters)
    names = [name for name, *_ in result.description]
    return [dict(zip(names, values, strict=True)) for values in result.fetchall()]
