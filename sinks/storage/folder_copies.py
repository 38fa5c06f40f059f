"""Tells a copy of a store from the original, and separates a copy that was made with hard links.

`rackpulse notify` uses this too, so it imports neither Arrow nor deltalake.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.identity import read_identity
from rackpulse.sinks.storage.location import Location, is_recorded_as_standby, read_location
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.system.addresses import Bucket, StoreAddress, local_folder
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import is_locked, replacing

VIEWS_FILE = "rackpulse.duckdb"


def inode_of(data: StoreAddress) -> int:
    """Return the inode that identifies a store's folder, or 0 for a bucket.

    It is that of a subfolder, because the store may be the root of a file system, and all roots share one.
    """
    return (data / "tables").stat().st_ino if isinstance(data, Path) else 0


def find_original(
    data: StoreAddress, recorded: Location | None, last_reader: str | None = None
) -> Path | None:
    """Return the folder that this store was copied from, if it is on this machine and still holds the store.

    `last_reader` is the store that last read the spool. It is tried first, since a backup's record is older.
    """
    if last_reader and _is_other_copy(Path(last_reader), data):
        return Path(last_reader)
    if recorded and recorded.original == str(data):  # A tested backup was moved to the original's path.
        return None
    paths = [recorded.original, recorded.path] if recorded else [_path_in_views_file(local_folder(data))]
    return next((Path(path) for path in paths if path and _is_other_copy(Path(path), data)), None)


def is_new_copy(data: StoreAddress, recorded: Location | None) -> bool:
    """Whether this is a copy in which no processor has started yet.

    A disk snapshot on another machine looks like the original here, and so does a bucket of the same name on
    another server. Only Kafka can tell those apart.
    """
    if not recorded:
        return find_original(data, None) is not None
    if isinstance(data, Bucket):
        return recorded.path != str(data)
    return recorded.inode != inode_of(data) or _is_other_copy(Path(recorded.path), data)


def stands_by(data: StoreAddress) -> bool:
    """Whether this store is on standby: a copy that has not taken the original's place."""
    storage = open_storage(data)
    return is_new_copy(data, read_location(storage)) or is_recorded_as_standby(storage)


def unshare(paths: Iterable[Path]) -> None:
    """Replace each hard-linked file with a copy. A process that has it open keeps using the old file.

    Only files that are locked or written in place need this. Tables, checkpoints and the views file do not.
    """
    for path in list(paths):
        if not path.name.startswith(".") and path.is_file() and path.stat().st_nlink > 1:
            with replacing(path) as scratch:
                shutil.copy2(path, scratch)


def unshare_databases(store_folder: Path, *, is_new_copy: bool = False) -> None:
    """Unshare the spools and the outbox, unless they are in use.

    In a new copy, a held lock does not show use: its holder has opened the original's link to the lock file.
    """
    for folder in {database.parent for database in store_folder.glob("*/*.sqlite")}:
        is_shared = any(database.stat().st_nlink > 1 for database in folder.glob("*.sqlite"))
        if is_shared and (is_new_copy or not any(map(is_locked, folder.glob("*lock")))):
            unshare(folder.iterdir())


def _is_other_copy(other: Path, data: StoreAddress) -> bool:
    """Whether `other` holds the same store as `data`, in files of its own."""
    with suppress(OSError, RackpulseError):
        identity = read_identity(FolderStorage(other))
        if not identity or identity != read_identity(open_storage(data)):
            return False
        if isinstance(data, Bucket):
            return True
        if not other.samefile(data):
            # `samefile` misses a network folder that is mounted twice, so see if a new file shows in both.
            with tempfile.NamedTemporaryFile(dir=data, prefix=".", suffix=".tmp") as probe:
                return not (other / os.path.basename(probe.name)).exists()
    return False


def _path_in_views_file(folder: Path) -> str | None:
    """Find where a store without a location record last ran, from the absolute paths in its views file."""
    if not (folder / VIEWS_FILE).exists():
        return None
    try:
        import duckdb
    except ImportError:  # A slim install has no DuckDB.
        return None
    # Store format 1 named the macros `_files_of_<table>`.
    query = """SELECT macro_definition FROM duckdb_functions()
        WHERE starts_with(function_name, '_scan_') OR starts_with(function_name, '_files_of_')"""
    with suppress(duckdb.Error), duckdb.connect(folder / VIEWS_FILE, read_only=True) as views:
        for (listing,) in views.sql(query).fetchall():
            if match := re.search(r"'((?:[^']|'')+?)/tables/\w+/period=", listing):
                return re.sub(r"\[(.)\]", r"\1", match[1].replace("''", "'"))  # Undo SQL and glob quoting.
    return None
