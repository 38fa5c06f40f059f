"""Writes a DuckDB file that holds only the views, so that any DuckDB client can query the store.

The views read the files through macros. A refresh replaces only the macros and views that have changed, in a
copy of the previous file, since creating them all takes many times as long.
"""

import glob
import hashlib
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

import duckdb

from rackpulse.sinks.engine import connect_in_memory, literal
from rackpulse.sinks.storage.store import EMPTY_FILE_KEY, Store
from rackpulse.sinks.tables.node_devices import SOURCES
from rackpulse.sinks.tables.schemas.catalogue import TABLES
from rackpulse.sinks.views.create import snapshot_of
from rackpulse.sinks.views.files import (
    NewActions,
    NotInNodeDevices,
    OnDamage,
    RowSource,
    pending_for,
)
from rackpulse.sinks.views.queries import parsed_on_use, view_names, view_queries
from rackpulse.sinks.views.scans import read_files
from rackpulse.system.addresses import SQL_SCHEME
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import replacing

_OLDEST_CLIENT = "v1.3.0"  # The first DuckDB that matches a schema's columns by name.
_PARAMETER = "wanted_columns"
_WRITING = threading.Lock()


def refresh_views_file(store: Store) -> None:
    """A store in a bucket has no views file, since no machine could keep it current for the others."""
    if store.storage.is_remote:
        return
    # The lock keeps a slow process from overwriting a newer list of files with an older one.
    with store.errors(), store.locks.exclusive("views"):
        export_views(store, store.views_file)


def export_views(store: Store, path: Path) -> None:
    """Write a file with the store's views to `path`, replacing any file that is there."""
    store.identity()  # This refuses a store that a newer release has written.
    with store.errors():
        # For the store's own file, maintenance has checked already.
        scans = _scans(store, "skip known" if path == store.views_file else "check first")
    macros = [
        f"CREATE OR REPLACE MACRO _scan_{files.name}({_PARAMETER}) AS TABLE FROM {scan}"
        for files, scan in scans.items()
    ]
    statements = _by_digest(macros) | _views_over(frozenset(scans))
    try:
        with replacing(path) as scratch:
            # This fails if the previous file is missing, damaged, or has other views.
            with suppress(OSError, duckdb.Error):
                if path == store.views_file:
                    _update(store, shutil.copyfile(path, scratch), statements)
                    return
            scratch.unlink(missing_ok=True)
            _update(store, scratch, statements)
            if store.storage.is_remote:
                # DuckDB has checked the views on our cached files. Other clients read the bucket itself.
                in_bucket = (macro.replace(f"{SQL_SCHEME}://", "s3://") for macro in macros)
                _update(store, scratch, _by_digest(in_bucket))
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


def _scans(store: Store, on_damage: OnDamage) -> dict[RowSource, str]:
    """Return SQL that reads each set of files that the views need."""
    files = snapshot_of(store, on_damage=on_damage).files
    whole: list[RowSource] = [NewActions(), *TABLES]
    scans = {one: scan for one in whole if (scan := files(one, _PARAMETER))}
    # Pending files come and go every minute. With a stand-in for none, the views stay the same.
    empty = literal(glob.escape(store.storage.sql_path(EMPTY_FILE_KEY)))
    nothing = read_files(f"[{empty}]", _PARAMETER) if store.storage.get(EMPTY_FILE_KEY) else ""
    subsets: list[RowSource] = [one for spec in TABLES for one in pending_for(spec) if one.source in scans]
    subsets += [NotInNodeDevices(source) for source in SOURCES if source in scans]
    return scans | {one: scan for one in subsets if (scan := files(one, _PARAMETER) or nothing)}


@lru_cache(maxsize=1)
def _views_over(scanned: frozenset[RowSource]) -> dict[str, str]:
    def scan(files: RowSource, columns: str) -> str:
        return f"_scan_{files.name}({columns})" if files in scanned else ""

    queries = view_queries(scan).items()
    return _by_digest(f"CREATE OR REPLACE VIEW {name} AS {parsed_on_use(query())}" for name, query in queries)


def _by_digest(statements: Iterable[str]) -> dict[str, str]:
    return {_digest(statement): statement for statement in statements}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _update(store: Store, file: Path, statements: dict[str, str]) -> None:
    """Create the file, or run in it the statements that its last update did not have."""
    # A release with other views does not find this macro, and so starts a new file.
    record = f"_digests_{_digest(' '.join(view_names()))}()"
    is_new = not file.exists()
    with _attached(file) as connection:
        known = "" if is_new else connection.execute(f"SELECT {record}").fetchall()[0][0]
        changed = [statement for digest, statement in statements.items() if digest not in known]
        changed.append(f"CREATE OR REPLACE MACRO {record} AS '{' '.join(statements)}'")
        store.attach(connection).execute(";".join(["BEGIN", *changed, "COMMIT"]))


@contextmanager
def _attached(file: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    options = f"TYPE duckdb, STORAGE_VERSION '{_OLDEST_CLIENT}'"
    with _WRITING:
        connection = _writing_engine()
        try:
            yield connection.execute(f"ATTACH {literal(str(file))} AS views ({options}); USE views")
            connection.execute("CHECKPOINT views; USE memory; DETACH views")
        except BaseException:
            _writing_engine.cache_clear()
            connection.close()
            raise


@cache
def _writing_engine() -> duckdb.DuckDBPyConnection:
    """Kept, since opening one costs as much as a refresh. Not the shared one, as a full disk can ruin it."""
    return connect_in_memory()
