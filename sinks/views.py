"""The SQL views, over the files that each table has at the moment."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import duckdb

from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.schemas import TableSpec
from rackpulse.sinks.store import Store
from rackpulse.sinks.table import list_files, read_snapshot
from rackpulse.sinks.view_queries import Files, listing, private_queries, view_queries
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log

_LOOKS_AROUND = re.compile("duckdb_|pg_|sqlite_|information_schema|pragma|show|query|export|database|sql")


def connect_views(data: Path, only: Collection[str] = ()) -> duckdb.DuckDBPyConnection:
    """With all views, or more quickly with `only` those named."""
    store = Store(data)
    if store.identity() is None:
        log.warning("There is no store in %s yet, so the views are empty", store.folder)
    connection = connect_in_memory()
    create_views(connection, store, only)
    return connection


def views_named_in(query: str) -> set[str]:
    """Enough for `only`. None are named, which means all, if the query may come by them in another way."""
    words = set(re.findall(r"\w+", query.lower()))
    return set() if any(map(_LOOKS_AROUND.match, words)) else words & view_queries(lambda _: "").keys()


@contextmanager
def opened_views(data: Path, only: Collection[str]) -> Iterator[duckdb.DuckDBPyConnection]:
    """For our own queries, which fail only on a damaged store."""
    with connect_views(data, only) as connection:
        try:
            yield connection
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise RackpulseError(f"cannot read the store in {data}: {describe(error)}") from error


def create_views(
    connection: duckdb.DuckDBPyConnection,
    store: Store,
    only: Collection[str] = (),
    files: Files | None = None,
) -> None:
    files = files or cache(partial(current_files, store))
    public = view_queries(files)
    queries = public | private_queries(files)
    with store.errors():
        statements = [f"CREATE VIEW {name} AS {queries[name]()}" for name in only or public]
    try:
        connection.execute(";".join(["BEGIN", *statements, "COMMIT"]))
    except duckdb.Error as error:
        raise RackpulseError(f"cannot read the store in {store.folder}: {describe(error)}") from error


def current_files(store: Store, spec: TableSpec) -> str:
    folder = store.table_folder(spec)
    snapshot = read_snapshot(folder)
    return listing([folder / file.path for file in list_files(snapshot)] if snapshot else [])
