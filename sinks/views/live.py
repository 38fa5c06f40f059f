"""A connection whose views list the store's files anew for each query, so that it may stay open for ever."""

import uuid
from collections.abc import Callable
from functools import lru_cache, partial

import duckdb

from rackpulse.sinks.engine import connect_in_memory, literal
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import open_unless_damaged
from rackpulse.sinks.views.create import snapshot_of, store_to_read
from rackpulse.sinks.views.queries import view_names, view_queries
from rackpulse.system.addresses import StoreAddress

_stores: dict[str, Store] = {}
"""By address. DuckDB can pass only text to `_view_sql`."""


def connect_live(data: StoreAddress) -> duckdb.DuckDBPyConnection:
    """Open a new database with all views. DuckDB asks for a view's SQL whenever it plans a query on it."""
    store = store_to_read(data)
    _stores[str(store)] = store
    connection = store.attach(connect_in_memory(), partial(open_unless_damaged, store))
    # This must not be a closure. A cursor can outlive its connection, and would then call a freed function.
    connection.create_function("_view_sql", _view_sql, ["VARCHAR"] * 3, "VARCHAR")
    arguments = f"{literal(str(store))}, '{uuid.uuid4().hex}/' || txid_current()"
    views = (
        f"CREATE VIEW {name} WITH (DEFER_BINDING) AS FROM query(_view_sql('{name}', {arguments}))"
        for name in view_names()
    )
    return connection.execute(";".join(["BEGIN", *views, "COMMIT"]))


def _view_sql(name: str, address: str, transaction: str) -> str:
    with _stores[address].errors():
        return _queries_in(address, transaction)[name]()


@lru_cache(maxsize=64)
def _queries_in(address: str, _transaction: str) -> dict[str, Callable[[], str]]:
    """A query that reads a table twice must see the same files both times."""
    store = _stores[address]
    store.identity()  # This raises if a newer release has upgraded the store meanwhile.
    return view_queries(*snapshot_of(store, on_damage="check first"))
