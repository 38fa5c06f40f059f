"""The store's folder: what is where, and its format version."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa
from deltalake.exceptions import DeltaError

from rackpulse.sinks.storage.identity import IDENTITY_FILE, STORE_FORMAT, Identity, read_identity
from rackpulse.sinks.tables.schemas import TABLES, TableSpec
from rackpulse.sinks.tables.table import Table
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import locked, make_writable_folder, replacing, sync
from rackpulse.system.permissions import (
    close_folder,
    is_open_to_others,
    keep_readable_inside,
    make_private_folder,
)

_UNUSABLE_IN_PATH = re.compile(r"%[0-9a-fA-F]{2}|[?\\\x00-\x1f]")
_FOLDERS = ("tables", "checkpoints", "cluster-rules", "failures")
"""Without the spools and the outbox, which see to their own modes."""
_OUR_PATTERNS = (
    *(*_FOLDERS, IDENTITY_FILE, "notify", "rackpulse.duckdb"),
    *("spool", "demo-spool", "import-spool", "prepare.lock", "views.lock", "import.lock"),
    *("location.json", "retention.json", "_unused.json", "keep_*_days-*.lock"),
    *("start.lock", "processors.lock", "retention.lock"),
)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.views_file = self.folder / "rackpulse.duckdb"
        self.checkpoints_folder = self.folder / "checkpoints"
        self.cluster_rules_folder = self.folder / "cluster-rules"
        # deltalake and DuckDB read these as parts of a URL, and would write to another folder.
        if unusable := _UNUSABLE_IN_PATH.search(str(self.folder)):
            raise RackpulseError(f"the store's path {self.folder} cannot contain {unusable[0]!r}")

    def identity(self) -> Identity | None:
        return read_identity(self.folder)

    def prepare(self) -> Identity:
        """Create the store, or bring it up to date, for writing."""
        make_writable_folder(self.folder, "store")
        # A newer store is refused before anything in it is touched. Without a store, no entry is ours yet.
        our_patterns = _OUR_PATTERNS if self.identity() else ()
        with self.errors():
            close_folder(self.folder, our_patterns)
            for folder in filter(Path.exists, (self.folder, self.folder / "tables")):
                keep_readable_inside(folder)
        with self.errors(), locked(self.folder / "prepare.lock"):
            identity = self.identity()
            if identity is None:
                identity = Identity(STORE_FORMAT, uuid.uuid4().hex[:16])
                with replacing(self.folder / IDENTITY_FILE) as scratch:
                    scratch.write_bytes(msgspec.json.encode(identity))
            if is_open_to_others(self.folder):  # As a home or /tmp, so each needs a door of its own.
                for name in _FOLDERS:
                    make_private_folder(self.folder / name)
            self.checkpoints_folder.mkdir(exist_ok=True)
            for spec in TABLES:
                self.table_folder(spec).mkdir(parents=True, exist_ok=True)
                Table.prepare(self.table_folder(spec), spec)
            sync(self.folder / "tables")
            sync(self.folder)
        return identity

    def table_folder(self, spec: TableSpec) -> Path:
        return self.folder / "tables" / spec.name

    def open_tables(self) -> dict[str, Table]:
        """New handles on a prepared store, for one thread."""
        with self.errors():
            return {spec.name: Table(self.table_folder(spec), spec) for spec in TABLES}

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn a full disk or a damaged file into a message."""
        try:
            yield
        except (OSError, DeltaError, pa.ArrowInvalid) as error:
            raise RackpulseError(f"cannot use the store in {self.folder}: {describe(error)}") from error
