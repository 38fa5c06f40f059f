"""A store: its state, its tables and its locks, in a folder or in a bucket."""

import errno
import io
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError
from duckdb import DuckDBPyConnection

from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.storage import leases
from rackpulse.sinks.storage.checksums import WRONG_CHECKSUM
from rackpulse.sinks.storage.folder_copies import VIEWS_FILE
from rackpulse.sinks.storage.identity import (
    IDENTITY_KEY,
    STORE_FORMAT,
    Identity,
    ensure_identity,
    read_identity,
)
from rackpulse.sinks.storage.location import LOCATION_KEY
from rackpulse.sinks.storage.opening import open_bucket, open_locks, open_storage
from rackpulse.sinks.storage.s3_access import (
    LOST_OBJECT,
    NO_OBJECT,
    BucketError,
    is_from_server,
    to_bucket_error,
)
from rackpulse.sinks.storage.upgrade import begin_upgrade, finish_upgrade
from rackpulse.sinks.tables.delta_log import TORN_FOLDER
from rackpulse.sinks.tables.maintenance.redo import redo_lost_rollups
from rackpulse.sinks.tables.schemas.catalogue import RECEIPTS, SOURCE_OF, TABLES, TableSpec
from rackpulse.sinks.tables.table import Table
from rackpulse.system.addresses import SQL_SCHEME, Bucket, StoreAddress, cache_folder, local_folder
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import LOW_DISK_BYTES, free_bytes, make_writable_folder, sync
from rackpulse.system.permissions import (
    close_folder,
    is_open_to_others,
    keep_readable_inside,
    make_private_folder,
)

_UNUSABLE_IN_PATH = re.compile(r"%[0-9a-fA-F]{2}|[?\\\x00-\x1f]")
_FOLDERS = ("tables", "checkpoints", "cluster-rules", "failures", "actions", "settings")
"""The spools and the outbox are not listed, because they set their own permissions."""
_OUR_PATTERNS = (
    *(*_FOLDERS, IDENTITY_KEY, "notify", VIEWS_FILE),
    *("spool", "demo-spool", "import-spool", "prepare.lock", "views.lock", "import.lock"),
    *(LOCATION_KEY, "retention.json", "_unused.json", "damaged.json", "keep_*_days-*.lock"),
    *("start.lock", "processors.lock", "retention.lock", leases.PREFIX),
)
_FAILED_FETCH = re.compile(rf"cannot fetch {SQL_SCHEME}://\S+: (.*)")
_FAULTS_OF_A_FILE = (NO_OBJECT, LOST_OBJECT, WRONG_CHECKSUM)
_DISK_FULL_TEXTS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
EMPTY_FILE_KEY = f"{RECEIPTS.key}/_empty.parquet"
"""A Parquet file without rows, for the views file: DuckDB refuses an empty list of files."""
_ATTACHING = threading.Lock()
_attached: dict[str, "Store"] = {}
"""The buckets that DuckDB may read, by the start of their files' paths."""


class StoreFullError(RackpulseError):
    """The store's disk or quota is full. The same work can succeed once there is room."""


class UnreadableStoreError(RackpulseError):
    """A query has failed on the store's files."""


class Store:
    def __init__(self, data: StoreAddress) -> None:
        self.data = data.resolve() if isinstance(data, Path) else data
        self.storage, self.locks = open_storage(self.data), open_locks(self.data)
        self.folder = local_folder(self.data)
        """The store's folder. For a bucket, this is a local folder that holds only the SQLite files."""
        self.views_file = self.folder / VIEWS_FILE
        # deltalake and DuckDB read these characters as parts of a URL, and would write to another folder.
        if unusable := _UNUSABLE_IN_PATH.search(str(self)):
            raise RackpulseError(f"the store's path {self} cannot contain {unusable[0]!r}")

    def __str__(self) -> str:
        """Where the store is, for messages to the user."""
        return str(self.data)

    def identity(self) -> Identity | None:
        return read_identity(self.storage)

    def prepare(self) -> Identity:
        """Make the store ready for writing: create it, or bring it up to date."""
        if isinstance(self.data, Path):
            self._make_private_folder()
        self.check_writing()
        with self.errors(), self.locks.exclusive("prepare"):
            identity = ensure_identity(self.storage)
            if isinstance(self.data, Path):
                self._make_subfolders()
            if identity.format < STORE_FORMAT or identity.is_upgrading:
                identity = begin_upgrade(self.storage, identity)
            for spec in TABLES:
                Table.prepare(self.storage, spec)
            for windows, source in SOURCE_OF.items():
                if self.storage.list(f"{windows.key}/{TORN_FOLDER}"):
                    redo_lost_rollups(self.open_table(source))
            if self.storage.get(EMPTY_FILE_KEY) is None:
                pq.write_table(pa.schema({"ts": TIMESTAMP}).empty_table(), written := io.BytesIO())
                self.storage.put(EMPTY_FILE_KEY, written.getvalue())
            if identity.is_upgrading:
                identity = finish_upgrade(self.storage, identity)
        return identity

    def check_writing(self) -> None:
        """Raise a `BucketError` unless a bucket's server takes our writes, and honours conditional ones."""
        if isinstance(self.data, Bucket):
            self.identity()  # This refuses a newer store before anything is changed.
            open_bucket(self.data).check_conditional_writes()

    def _make_private_folder(self) -> None:
        make_writable_folder(self.folder, "store")
        # This refuses a newer store before anything is changed. Until a store exists, no file here is ours.
        our_patterns = _OUR_PATTERNS if self.identity() else ()
        with self.errors():
            close_folder(self.folder, our_patterns)
            for folder in filter(Path.exists, (self.folder, self.folder / "tables")):
                keep_readable_inside(folder)

    def _make_subfolders(self) -> None:
        if is_open_to_others(self.folder):  # A home or /tmp stays open, so make each subfolder private.
            for name in _FOLDERS:
                make_private_folder(self.folder / name)
        for name in ("checkpoints", "actions"):  # Otherwise root's first action would make root the owner.
            (self.folder / name).mkdir(exist_ok=True)
        for spec in TABLES:
            (self.folder / spec.key).mkdir(parents=True, exist_ok=True)
        sync(self.folder / "tables")
        sync(self.folder)

    def has_room(self) -> bool:
        """Whether the disk that new files are written to has room."""
        if isinstance(self.data, Path):
            return free_bytes(self.data) >= LOW_DISK_BYTES
        return open_bucket(self.data).cache.has_room()

    def attach(
        self, connection: DuckDBPyConnection, open_file: Callable[[str], BinaryIO] | None = None
    ) -> DuckDBPyConnection:
        """Let the connection read the store's files by their `sql_path`.

        Files are opened with `open_sql_path`, or with `open_file` if that is given. It applies to the whole
        database, so give it only for one that is not shared.
        """
        if self.storage.is_remote:
            from rackpulse.sinks.storage.sql_files import SqlFiles  # Importing fsspec takes 45 ms.

            with _ATTACHING:
                _attached[self.storage.sql_path("")] = self
                if not connection.filesystem_is_registered(SQL_SCHEME):
                    connection.register_filesystem(SqlFiles(open_file or _open_attached))
        return connection

    def open_sql_path(self, sql_path: str) -> BinaryIO:
        """Open one of the tables' Parquet files, and refuse any other object."""
        key = sql_path.removeprefix(self.storage.sql_path(""))
        if not (key.startswith("tables/") and key.endswith(".parquet")):
            raise PermissionError(f"{sql_path} is not a file of the store's tables")
        return self.storage.open_file(key)

    def open_table(self, spec: TableSpec) -> Table:
        """Open a table of a prepared store. The handle is for one thread."""
        return Table(self.storage, spec)

    def open_tables(self) -> dict[str, Table]:
        with self.errors():
            return {spec.name: self.open_table(spec) for spec in TABLES}

    def read_error(self, cause: Exception) -> UnreadableStoreError:
        return UnreadableStoreError(f"cannot read the store in {self}: {describe(cause)}")

    def fetch_error(self, query_error: str) -> RackpulseError | None:
        """If a query has failed because of the server or our cache, and not a bad file, return that error."""
        found = _FAILED_FETCH.search(query_error)
        if not (found and isinstance(self.data, Bucket)) or found[1] in _FAULTS_OF_A_FILE:
            return None
        cause = OSError(found[1])
        if found[1] in _DISK_FULL_TEXTS:
            return StoreFullError(f"cannot write to the cache in {cache_folder()}: {cause}")
        return to_bucket_error(self.data, cause) if is_from_server(cause) else self.read_error(cause)

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the libraries' errors into a `RackpulseError`, such as `StoreFullError` or `BucketError`."""
        try:
            yield
        except BucketError:
            raise
        except duckdb.Error as error:
            if cause := self.fetch_error(str(error)):
                raise cause from None
            raise
        except (OSError, DeltaError, pa.ArrowInvalid) as error:
            if isinstance(self.data, Bucket) and is_from_server(error):
                raise to_bucket_error(self.data, error) from None
            # deltalake reports a full disk only as text, so there is no error number to compare.
            is_full = any(text in describe(error) for text in _DISK_FULL_TEXTS)
            kind = StoreFullError if is_full else RackpulseError
            raise kind(f"cannot use the store in {self}: {describe(error)}") from error


def _open_attached(sql_path: str) -> BinaryIO:
    return _attached[sql_path[: sql_path.rindex("/tables/") + 1]].open_sql_path(sql_path)
