"""A connection whose views list the store's files anew for each query, so that it may stay open for ever."""

import uuid
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import duckdb

from rackpulse.sinks.engine import connect_in_memory, literal
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import snapshot_of, warn_if_missing
from rackpulse.sinks.views.queries import view_names, view_queries


def connect_live(data: Path) -> duckdb.DuckDBPyConnection:
    """Open a new database with all views. DuckDB asks for a view's SQL whenever it plans a query on it."""
    store, connection = Store(data), connect_in_memory()
    warn_if_missing(store)
    # This must not be a closure. A cursor can outlive its connection, and would then call a freed function.
    connection.create_function("_view_sql", _view_sql, ["VARCHAR"] * 3, "VARCHAR")
    arguments = f"{literal(str(store.folder))}, '{uuid.uuid4().hex}/' || txid_current()"
    views = (
        f"CREATE VIEW {name} WITH (DEFER_BINDING) AS FROM query(_view_sql('{name}', {arguments}))"
        for name in view_names()
    )
    return connection.execute(";".join(["BEGIN", *views, "COMMIT"]))


def _view_sql(name: str, folder: str, transaction: str) -> str:
    store, queries = _queries_in(folder, transaction)
    with store.errors():
        return queries[name]()


@lru_cache(maxsize=64)
def _queries_in(folder: str, _transaction: str) -> tuple[Store, dict[str, Callable[[], str]]]:
    """A query that reads a table twice must see the same files both times."""
    store = Store(Path(folder))
    store.identity()  # This raises if a newer release has upgraded the store meanwhile.
    return store, view_queries(*snapshot_of(store))
