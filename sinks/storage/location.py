"""Where a store was last served, which tells a copy of its folder from the original.

A copy has the same id and the same offsets, so nothing else in it does. `notify` asks too, and loads neither
Arrow nor deltalake for that.
"""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from rackpulse.sinks.storage.identity import read_identity
from rackpulse.system.errors import RackpulseError
from rackpulse.system.json_files import read_json, save_json

LOCATION_FILE = "location.json"
VIEWS_FILE = "rackpulse.duckdb"


class Location(msgspec.Struct, frozen=True):
    path: str
    inode: int
    """Unlike the path, it is the same in every container and on every machine that mounts the folder."""
    group: str
    """The consumer group of the folder's processors."""
    original: str | None = None
    """The folder that this one was copied from, while that is still there."""
    is_standby: bool = False
    """Whether another folder of this store is the one in service, so that this one must tell nobody."""


def read_location(folder: Path) -> Location | None:
    return read_json(folder / LOCATION_FILE, Location)


def save_location(folder: Path, location: Location) -> None:
    if location != read_location(folder):
        save_json(folder / LOCATION_FILE, location)


def inode_of(folder: Path) -> int:
    """Of a folder within the store, since the roots of all file systems have the same."""
    return (folder / "tables").stat().st_ino


def find_original(folder: Path, recorded: Location | None, last_reader: str | None = None) -> Path | None:
    """The folder that this one was copied from, if that is on this machine and still holds the store.

    `last_reader` is the folder that the spool names. That is newer than anything in a backup.
    """
    if last_reader and _is_twin(Path(last_reader), folder):
        return Path(last_reader)
    if recorded and recorded.original == str(folder):  # A backup that was tried out has come home.
        return None
    paths = [recorded.original, recorded.path] if recorded else [_path_in_views_file(folder)]
    return next((Path(path) for path in paths if path and _is_twin(Path(path), folder)), None)


def is_new_copy(folder: Path, recorded: Location | None) -> bool:
    """Whether no processor has started in the folder since it was copied.

    A snapshot on another machine passes for the original. Only Kafka can tell those apart.
    """
    if recorded:
        return recorded.inode != inode_of(folder) or _is_twin(Path(recorded.path), folder)
    return find_original(folder, None) is not None


def stands_by(folder: Path) -> bool:
    """Whether the folder is a copy that no processor has found to be the one in service."""
    return is_new_copy(folder, read_location(folder)) or has_given_way(folder)


def has_given_way(folder: Path) -> bool:
    """Whether the folder's processors have found another folder in service."""
    recorded = read_location(folder)
    return bool(recorded and recorded.is_standby)


def _is_twin(other: Path, folder: Path) -> bool:
    """Whether `other` holds the same store in files of its own."""
    with suppress(OSError, RackpulseError):
        identity = read_identity(other)
        if identity and not other.samefile(folder) and identity == read_identity(folder):
            # One network folder that is mounted twice is on two devices.
            with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".tmp") as probe:
                return not (other / os.path.basename(probe.name)).exists()
    return False


def _path_in_views_file(folder: Path) -> str | None:
    """A store without a record of its location still has its files' whole paths in the views."""
    if not (folder / VIEWS_FILE).exists():
        return None
    try:
        import duckdb
    except ImportError:  # A slim install.
        return None
    query = "SELECT macro_definition FROM duckdb_functions() WHERE starts_with(function_name, '_files_of_')"
    with suppress(duckdb.Error), duckdb.connect(folder / VIEWS_FILE, read_only=True) as views:
        for (listing,) in views.sql(query).fetchall():
            if match := re.search(r"'((?:[^']|'')+)/tables/\w+/period=", listing):
                return re.sub(r"\[(.)\]", r"\1", match[1].replace("''", "'"))  # It is quoted, as a pattern.
    return None
