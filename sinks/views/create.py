"""Creates the SQL views in a DuckDB connection, over the files that each table has at that moment."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from rackpulse.sinks.engine import connect_in_memory, reading_cursor
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import SAMPLE_TABLES, USAGE_MINUTES, TableSpec
from rackpulse.sinks.views.files import Files, FileSet, StoreFiles, listing, pending_for
from rackpulse.sinks.views.overlaps import shared_times_sql
from rackpulse.sinks.views.pruning import prunable_listing
from rackpulse.sinks.views.queries import SharedTimes, private_queries, view_queries
from rackpulse.sinks.views.scans import scan_table, words_of
from rackpulse.system.logs import log

_MAY_READ_ANY_VIEW = re.compile(
    "duckdb_|pg_|sqlite_|information_schema|pragma|show|query|export|database|sql"
)
_PRUNABLE = {USAGE_MINUTES, *(spec for tables in SAMPLE_TABLES for spec in (tables.raw, tables.minutes))}


def connect_views(
    data: Path, only: Collection[str] = (), named_in: str | None = None
) -> duckdb.DuckDBPyConnection:
    """Open a connection that has the views of the store at `data`.

    By default it is a new database with all views. Naming `only` some is much quicker, but the database is
    then shared, so use it only for reading. See `view_queries` for `named_in`.
    """
    store = Store(data)
    if store.identity() is None:
        log.warning("There is no store in %s yet, so the views are empty", store)
    connection = reading_cursor() if only else connect_in_memory()
    create_views(connection, store, only, named_in=named_in)
    return connection


def views_named_in(query: str) -> set[str]:
    """Return the views that a query needs, for `only`. The set is empty if it may need any of them."""
    words = words_of(query)
    return set() if any(map(_MAY_READ_ANY_VIEW.match, words)) else words & view_queries(lambda _: "").keys()


@contextmanager
def opened_views(data: Path, only: Collection[str]) -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect for our own queries. These fail only on a damaged store, which is reported as such."""
    with connect_views(data, only) as connection:
        try:
            yield connection
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise Store(data).read_error(error) from error


def create_views(
    connection: duckdb.DuckDBPyConnection,
    store: Store,
    only: Collection[str] = (),
    files: Files | None = None,
    named_in: str | None = None,
) -> None:
    files, shared_times = (files, lambda _: None) if files else snapshot_of(store, bool(only))
    public = view_queries(files, shared_times, named_in)
    queries = public | private_queries(files, named_in)
    # Defer binding, since each query binds its views again. Temporary views are private to a cursor.
    create = f"CREATE {'TEMP ' if only else ''}VIEW {{}} WITH (DEFER_BINDING) AS {{}}"
    with store.errors():
        statements = [create.format(name, queries[name]()) for name in dict.fromkeys(only or public)]
    try:
        connection.execute(";".join(["BEGIN", *statements, "COMMIT"]))
    except duckdb.Error as error:
        raise store.read_error(error) from error


def snapshot_of(store: Store, may_prune: bool = False) -> tuple[Files, SharedTimes]:
    """Return the arguments for `view_queries`. Each table's log is read once, when it is first needed."""
    stored = StoreFiles(store)

    def files(wanted: FileSet) -> str:
        listed = listing([file.path for file in stored.of(wanted)])
        if may_prune and wanted in _PRUNABLE:
            return prunable_listing(listed, [file.span_us for file in stored.of(wanted)])
        return listed

    def shared_times(spec: TableSpec) -> str | None:
        pending = [file for one in pending_for(spec) for file in stored.of(one)]
        return shared_times_sql(stored.of(spec), pending, spec.window_s)

    return cache(files), cache(shared_times)


def scan_current(store: Store, spec: TableSpec, schema: pa.Schema | None = None) -> str:
    """Return `scan_table` over the table's current files, which `pruning_files` applies to."""
    files, _ = snapshot_of(store, may_prune=True)
    return scan_table(files, spec, schema)


def current_files(store: Store, spec: TableSpec) -> str:
    """Return SQL for the list of a table's current files, or an empty string if it has none."""
    files, _ = snapshot_of(store)
    return files(spec)
