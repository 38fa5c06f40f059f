"""Writes a DuckDB file that holds only the views, so that any DuckDB client can query the store.

The views get their lists of files from macros. A refresh replaces only the macros, in a copy of the previous
file, which takes a third of the time of creating the views again.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import duckdb

from rackpulse.sinks.engine import connect_in_memory, literal
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import TABLES
from rackpulse.sinks.views.create import snapshot_of
from rackpulse.sinks.views.files import FileSet, listing, pending_for
from rackpulse.sinks.views.queries import view_queries
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import replacing

_OLDEST_CLIENT = "v1.3.0"  # The first DuckDB that matches a schema's columns by name.


def refresh_views_file(store: Store) -> None:
    # The lock keeps a slow process from overwriting a newer list of files with an older one.
    with store.errors(), store.lock("views"):
        export_views(store, store.views_file)


def export_views(store: Store, path: Path) -> None:
    """Write a file with the store's views to `path`, replacing any file that is there."""
    store.identity()
    files, _ = snapshot_of(store)
    # Pending files come and go every minute. With a stand-in for none, the views stay the same.
    nothing = listing([store.empty_file]) if store.empty_file.exists() else ""
    with store.errors():
        listed: dict[FileSet, str] = {spec: files(spec) for spec in TABLES}
        listed |= {
            one: files(one) or nothing for spec in TABLES for one in pending_for(spec) if listed[one.source]
        }
    macros = [
        f"CREATE OR REPLACE MACRO _files_of_{key.name}() AS {one}" for key, one in listed.items() if one
    ]
    queries = view_queries(lambda key: f"_files_of_{key.name}()" if listed.get(key) else "")
    views = [f"CREATE VIEW {name} AS {query()}" for name, query in queries.items()]
    stamp = f"_views_{hashlib.sha256(''.join(views).encode()).hexdigest()[:16]}()"
    try:
        with replacing(path) as scratch:
            # This fails if the previous file is missing, damaged, or has other views.
            with suppress(OSError, duckdb.Error):
                if path == store.views_file:
                    _run_in(shutil.copyfile(path, scratch), [f"SELECT {stamp}", *macros])
                    return
            scratch.unlink(missing_ok=True)
            _run_in(scratch, [f"CREATE MACRO {stamp} AS true", *macros, *views])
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


def _run_in(file: Path, statements: list[str]) -> None:
    with connect_in_memory() as connection:
        options = f"TYPE duckdb, STORAGE_VERSION '{_OLDEST_CLIENT}'"
        connection.execute(f"ATTACH {literal(str(file))} AS views ({options}); USE views")
        connection.execute(";".join(["BEGIN", *statements, "COMMIT"]))
