"""A store: its state in `Storage`, and the tables and locks that are kept in its folder."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError

from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.folder_copies import VIEWS_FILE
from rackpulse.sinks.storage.identity import (
    IDENTITY_KEY,
    STORE_FORMAT,
    Identity,
    ensure_identity,
    read_identity,
)
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.location import LOCATION_KEY
from rackpulse.sinks.storage.upgrade import begin_upgrade, finish_upgrade
from rackpulse.sinks.tables.delta_log import TORN_FOLDER
from rackpulse.sinks.tables.redo import redo_lost_rollups
from rackpulse.sinks.tables.schemas import RECEIPTS, SOURCE_OF, TABLES, TableSpec
from rackpulse.sinks.tables.table import Table
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import LOW_DISK_BYTES, free_bytes, locked, make_writable_folder, replacing, sync
from rackpulse.system.permissions import (
    close_folder,
    is_open_to_others,
    keep_readable_inside,
    make_private_folder,
)

_UNUSABLE_IN_PATH = re.compile(r"%[0-9a-fA-F]{2}|[?\\\x00-\x1f]")
_FOLDERS = ("tables", "checkpoints", "cluster-rules", "failures")
"""The spools and the outbox are not listed, because they set their own permissions."""
_OUR_PATTERNS = (
    *(*_FOLDERS, IDENTITY_KEY, "notify", VIEWS_FILE),
    *("spool", "demo-spool", "import-spool", "prepare.lock", "views.lock", "import.lock"),
    *(LOCATION_KEY, "retention.json", "_unused.json", "keep_*_days-*.lock"),
    *("start.lock", "processors.lock", "retention.lock"),
)
_DISK_FULL_TEXTS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class StoreFullError(RackpulseError):
    """The store's disk or quota is full. The same work can succeed once there is room."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.storage: Storage = FolderStorage(self.folder)
        self.views_file = self.folder / VIEWS_FILE
        self.empty_file = self.table_folder(RECEIPTS) / "_empty.parquet"
        """A Parquet file without rows, for the views file: DuckDB refuses an empty list of files."""
        self.checkpoints_folder = self.folder / "checkpoints"
        self.cluster_rules_folder = self.folder / "cluster-rules"
        # deltalake and DuckDB read these characters as parts of a URL, and would write to another folder.
        if unusable := _UNUSABLE_IN_PATH.search(str(self.folder)):
            raise RackpulseError(f"the store's path {self.folder} cannot contain {unusable[0]!r}")

    def __str__(self) -> str:
        """Where the store is, for messages to the user."""
        return str(self.folder)

    def identity(self) -> Identity | None:
        return read_identity(self.storage)

    def prepare(self) -> Identity:
        """Make the store ready for writing: create it, or bring it up to date."""
        make_writable_folder(self.folder, "store")
        # This refuses a newer store before anything is changed. Until a store exists, no file here is ours.
        our_patterns = _OUR_PATTERNS if self.identity() else ()
        with self.errors():
            close_folder(self.folder, our_patterns)
            for folder in filter(Path.exists, (self.folder, self.folder / "tables")):
                keep_readable_inside(folder)
        with self.errors(), self.lock("prepare"):
            identity = ensure_identity(self.storage)
            if is_open_to_others(self.folder):  # A home or /tmp stays open, so close each subfolder instead.
                for name in _FOLDERS:
                    make_private_folder(self.folder / name)
            if identity.format < STORE_FORMAT or identity.is_upgrading:
                identity = begin_upgrade(self.storage, identity, self.folder / "tables")
            self.checkpoints_folder.mkdir(exist_ok=True)
            for spec in TABLES:
                self.table_folder(spec).mkdir(parents=True, exist_ok=True)
                Table.prepare(self.table_folder(spec), spec)
            for windows, source in SOURCE_OF.items():
                if (self.table_folder(windows) / TORN_FOLDER).exists():
                    redo_lost_rollups(self.open_table(source))
            if not self.empty_file.exists():
                with replacing(self.empty_file) as scratch:
                    pq.write_table(pa.schema({"ts": TIMESTAMP}).empty_table(), scratch)
            if identity.is_upgrading:
                identity = finish_upgrade(self.storage, identity, self.table_folder)
            sync(self.folder / "tables")
            sync(self.folder)
        return identity

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Wait for the store's lock of this name, and hold it against all other processes."""
        return locked(self.folder / f"{name}.lock")

    def has_room(self) -> bool:
        return free_bytes(self.folder) >= LOW_DISK_BYTES

    def table_folder(self, spec: TableSpec) -> Path:
        return self.folder / "tables" / spec.name

    def open_table(self, spec: TableSpec) -> Table:
        """Open a table of a prepared store. The handle is for one thread."""
        return Table(self.table_folder(spec), spec)

    def open_tables(self) -> dict[str, Table]:
        with self.errors():
            return {spec.name: self.open_table(spec) for spec in TABLES}

    def read_error(self, cause: Exception) -> RackpulseError:
        """Return the error to raise when a query fails on the store's files."""
        return RackpulseError(f"cannot read the store in {self}: {describe(cause)}")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the libraries' errors into a `RackpulseError`, or a `StoreFullError` for a full disk."""
        try:
            yield
        except (OSError, DeltaError, pa.ArrowInvalid) as error:
            # deltalake reports a full disk only as text, so there is no error number to compare.
            is_full = any(text in describe(error) for text in _DISK_FULL_TEXTS)
            kind = StoreFullError if is_full else RackpulseError
            raise kind(f"cannot use the store in {self}: {describe(error)}") from error
