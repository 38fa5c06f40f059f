"""Creates the SQL views in a DuckDB connection, over the files that each table has at that moment."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import duckdb
import pyarrow as pa

from rackpulse.sinks.engine import connect_in_memory, reading_cursor
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.actions import action_log, copied_up_to
from rackpulse.sinks.tables.damage import noticing_damage, open_unless_damaged
from rackpulse.sinks.tables.schemas.catalogue import (
    LOGS,
    NODE_STATES,
    SAMPLE_TABLES,
    USAGE_HOURS,
    USAGE_MINUTES,
    TableSpec,
)
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.views.age_groups import group_by_age, read_groups
from rackpulse.sinks.views.files import (
    Files,
    FileSet,
    NewActions,
    OnDamage,
    RowSource,
    StoreFiles,
    listing,
    pending_for,
)
from rackpulse.sinks.views.operations import actions_as_sql
from rackpulse.sinks.views.overlaps import shared_times_sql
from rackpulse.sinks.views.pruning import prunable_listing
from rackpulse.sinks.views.queries import (
    SharedTimes,
    parsed_on_use,
    private_queries,
    view_names,
    view_queries,
)
from rackpulse.sinks.views.scans import read_files, scan_table, words_of
from rackpulse.sinks.views.scope import ForbiddenError, Scope, process_scope
from rackpulse.sinks.views.scoped_queries import scoped_queries
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.logs import log

_MAY_READ_ANY_VIEW = re.compile(
    "duckdb_|pg_|sqlite_|information_schema|pragma|show|query|export|database|sql"
)
_PRUNABLE = {USAGE_MINUTES, NODE_STATES, *(spec for one in SAMPLE_TABLES for spec in (one.raw, one.minutes))}
_LONG_TABLES = {*_PRUNABLE, LOGS}
_HOURLY_TABLES = {USAGE_HOURS, *(tables.hours for tables in SAMPLE_TABLES)}


class ViewSnapshot(NamedTuple):
    """The arguments for `view_queries`."""

    files: Files
    shared_times: SharedTimes


def connect_views(
    data: StoreAddress,
    only: Collection[str] = (),
    named_in: str | None = None,
    on_damage: OnDamage = "skip known",
    scope: Scope | None = None,
) -> duckdb.DuckDBPyConnection:
    """Open a connection that has the views of the store at `data`.

    By default it is a new database with all views. Naming `only` some is much quicker, but the database is
    then shared, so use it only for reading. See `view_queries` for `named_in`.
    """
    store = store_to_read(data)
    connection = reading_cursor() if only else connect_in_memory()
    create_views(connection, store, only, snapshot_of(store, bool(only), on_damage), named_in, scope)
    return connection


def connect_for_query(data: StoreAddress, query: str) -> duckdb.DuckDBPyConnection:
    """Open a new database that has the views which a user's query needs."""
    store = store_to_read(data)
    connection = store.attach(connect_in_memory(), partial(open_unless_damaged, store))
    create_views(connection, store, views_named_in(query), snapshot_of(store, on_damage="check first"))
    return connection


def store_to_read(data: StoreAddress) -> Store:
    """Warn if there is no store yet, and refuse one that a newer release has written."""
    if (store := Store(data)).identity() is None:
        log.warning("There is no store in %s yet, so the views are empty", store)
    return store


def views_named_in(query: str) -> set[str]:
    """Return the views that a query needs, for `only`. The set is empty if it may need any of them."""
    words = words_of(query)
    return set() if any(map(_MAY_READ_ANY_VIEW.match, words)) else words.intersection(view_names())


@contextmanager
def opened_views(
    data: StoreAddress,
    only: Collection[str],
    named_in: str | None = None,
    on_damage: OnDamage = "skip known",
    scope: Scope | None = None,
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect for our own queries. After a `DamageFoundError`, a new connection leaves the bad file out."""
    with noticing_damage(Store(data)), connect_views(data, only, named_in, on_damage, scope) as connection:
        yield connection


def create_views(
    connection: duckdb.DuckDBPyConnection,
    store: Store,
    only: Collection[str] = (),
    snapshot: ViewSnapshot | None = None,
    named_in: str | None = None,
    scope: Scope | None = None,
) -> None:
    """With a `scope`, the views hold only the rows that it covers, and operators' views are refused."""
    if scope := scope or process_scope():
        named_in = None  # The scope's own conditions need columns that the query may not name.
    files, shared_times = snapshot or snapshot_of(store, may_prune=bool(only))
    public = view_queries(files, shared_times, named_in)
    queries = public | private_queries(files, named_in)
    if scope:
        queries = scoped_queries(queries, scope)
        if forbidden := [name for name in only or public if name not in queries]:
            raise ForbiddenError(f"read the view {forbidden[0]}")
    with store.errors():
        views = {name: queries[name]() for name in only or public}
    # Defer binding, since each query binds its views again. Temporary views are private to a cursor.
    statements = [
        f"CREATE TEMP VIEW {name} WITH (DEFER_BINDING) AS {query}"
        if only
        else f"CREATE VIEW {name} WITH (DEFER_BINDING) AS {parsed_on_use(query)}"
        for name, query in views.items()
    ]
    try:
        store.attach(connection).execute(";".join(["BEGIN", *statements, "COMMIT"]))
    except duckdb.Error as error:
        raise store.read_error(error) from error


def snapshot_of(store: Store, may_prune: bool = False, on_damage: OnDamage = "skip known") -> ViewSnapshot:
    """Return a snapshot of the store's files. Each table's log is read once, when it is first needed.

    With `may_prune`, files are skipped inside `pruning_files`. Otherwise they are skipped by their age.
    """
    stored = StoreFiles(store, on_damage)

    @cache
    def reader(wanted: RowSource) -> Callable[[str], str]:
        if isinstance(wanted, NewActions):
            # Ask this before the table's files are listed, or the leader could copy some in between.
            copied = copied_up_to(store.storage)
            new = actions_as_sql([one for one in action_log(store.storage).read().all if one.number > copied])
            return lambda _: new
        files, is_remote, is_hourly = stored.of(wanted), store.storage.is_remote, wanted in _HOURLY_TABLES
        if (wanted in _LONG_TABLES and not may_prune) or (is_hourly and is_remote):
            return partial(read_groups, group_by_age(files, is_remote, is_hourly))
        if is_remote:  # Pruning always keeps the first file, so make that the smallest download.
            files = sorted(files, key=lambda file: file.size_bytes)
        return partial(read_files, _listing_of(wanted, files))

    @cache
    def shared_times(spec: TableSpec) -> str | None:
        pending = [file for one in pending_for(spec) for file in stored.of(one)]
        return shared_times_sql(stored.of(spec), pending, spec.window_s)

    return ViewSnapshot(lambda wanted, columns: reader(wanted)(columns), shared_times)


def snapshot_from(files: Mapping[FileSet, Sequence[DataFile]]) -> ViewSnapshot:
    """Return a snapshot of exactly these files. `pruning_files` applies to it."""

    def read(wanted: RowSource, columns: str) -> str:
        assert not isinstance(wanted, NewActions)
        return read_files(_listing_of(wanted, files[wanted]), columns)

    return ViewSnapshot(read, lambda _: None)


def _listing_of(wanted: FileSet, files: Sequence[DataFile]) -> str:
    listed = listing(files)
    return prunable_listing(listed, [file.bounds_us for file in files]) if wanted in _PRUNABLE else listed


def scan_current(store: Store, spec: TableSpec, schema: pa.Schema | None = None) -> str:
    """Return `scan_table` over the table's current files, which `pruning_files` applies to."""
    _refuse_if_restricted()
    return scan_table(snapshot_of(store, may_prune=True).files, spec, schema)


def current_files(store: Store, spec: TableSpec) -> str:
    """Return SQL for the list of a table's current files, or an empty string if it has none."""
    _refuse_if_restricted()
    return listing(StoreFiles(store).of(spec))


def _refuse_if_restricted() -> None:
    if process_scope():
        raise ForbiddenError("read the tables themselves")
