"""The SQL views, over the files that each table has at the moment."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import duckdb

from rackpulse.sinks.engine import connect_in_memory, literal
from rackpulse.sinks.schemas import TableSpec
from rackpulse.sinks.store import Store
from rackpulse.sinks.table import list_files, read_snapshot
from rackpulse.sinks.view_queries import Files, private_queries, view_queries
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import locked, replacing
from rackpulse.system.logs import log

_OLDEST_CLIENT = "v1.3.0"  # The first DuckDB that matches a schema's columns by name.


def connect_views(data: Path, only: Collection[str] = ()) -> duckdb.DuckDBPyConnection:
    """With all views, or more quickly with `only` those named."""
    store = Store(data)
    if store.identity() is None:
        log.warning("There is no store in %s yet, so the views are empty", store.folder)
    connection = connect_in_memory()
    create_views(connection, store, only)
    return connection


@contextmanager
def opened_views(data: Path, only: Collection[str]) -> Iterator[duckdb.DuckDBPyConnection]:
    """For our own queries, which fail only on a damaged store."""
    with connect_views(data, only) as connection:
        try:
            yield connection
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise RackpulseError(f"cannot read the store in {data}: {describe(error)}") from error


def export_views(store: Store, path: Path) -> None:
    """Put a DuckDB file that holds only the views in the place of `path`."""
    store.identity()
    try:
        with replacing(path) as scratch, connect_in_memory() as connection:
            connection.execute(
                f"ATTACH {literal(str(scratch))} AS views (STORAGE_VERSION '{_OLDEST_CLIENT}')"
            )
            connection.execute("USE views")
            create_views(connection, store)
    except (OSError, duckdb.Error) as error:
        raise RackpulseError(f"cannot write the views to {path}: {describe(error)}") from error


def holds_only_views(path: Path) -> bool:
    """Whether this is a DuckDB file without tables, so that replacing it loses no data."""
    try:
        with connect_in_memory() as connection:
            connection.execute(f"ATTACH {literal(str(path.absolute()))} AS file (TYPE duckdb, READ_ONLY)")
            return not connection.sql("FROM duckdb_tables()").fetchall()
    except duckdb.Error:
        return False


def refresh_views_file(store: Store) -> None:
    # The lock keeps a slow process from putting an older list of files over a newer one.
    with store.errors(), locked(store.folder / "views.lock"):
        export_views(store, store.views_file)


def create_views(
    connection: duckdb.DuckDBPyConnection,
    store: Store,
    only: Collection[str] = (),
    files: Files | None = None,
) -> None:
    files = files or cache(partial(_current_files, store))
    public = view_queries(files)
    queries = public | private_queries(files)
    with store.errors():
        statements = [f"CREATE VIEW {name} AS {queries[name]()}" for name in only or public]
    try:
        connection.execute(";".join(["BEGIN", *statements, "COMMIT"]))
    except duckdb.Error as error:
        raise RackpulseError(f"cannot read the store in {store.folder}: {describe(error)}") from error


def _current_files(store: Store, spec: TableSpec) -> list[Path]:
    folder = store.table_folder(spec)
    snapshot = read_snapshot(folder)
    return [folder / file.path for file in list_files(snapshot)] if snapshot else []
