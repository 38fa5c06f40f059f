"""Refuses a spool folder that another user could have planted, to read or forge samples."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from rackpulse.system.errors import RackpulseError
from rackpulse.system.permissions import make_private_folder, matching_entries

SPOOL_PATTERNS = (
    *("rackpulse.samples.*", "rackpulse.alerts.*", "rackpulse.dead-letters.*"),
    *("open.lock", "reserve", "gpu.lock", "gpu.paused", "hardware.json", "repaired"),
)
"""The names of the files that we keep in a spool's folder."""


def refuse_unsafe_spool(folder: Path) -> None:
    """Check the folder and its files. `refuse_unsafe_parents` checks the folders above it."""
    _refuse_planted(_given_and_resolved(folder))
    with suppress(OSError):
        _refuse_planted(matching_entries(folder, SPOOL_PATTERNS))


def refuse_unsafe_parents(folder: Path, store_folder: Path) -> None:
    """Check the folders above a spool. If it is inside the store, the store's own path is trusted."""
    parents = [parent for spelling in _given_and_resolved(folder) for parent in reversed(spelling.parents)]
    stores = _given_and_resolved(store_folder)
    if any(store in parents for store in stores):
        parents = [path for path in parents if not any(store.is_relative_to(path) for store in stores)]
    _refuse_planted(parents)


def make_safe_parents(folder: Path, store_folder: Path) -> None:
    """Create the folders above a spool, so that nobody else can create them after the check."""
    refuse_unsafe_parents(folder, store_folder)
    with suppress(OSError):  # Creating the spool will report the error.
        make_private_folder(folder.parent)
    refuse_unsafe_parents(folder, store_folder)


def refuse_foreign(path: Path, owners: Collection[int]) -> None:
    """Refuse a symbolic link, or a path that belongs to none of `owners`."""
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        why = "is a symbolic link"
    elif status.st_uid not in owners:
        why = f"belongs to another user (uid {status.st_uid})"
    else:
        return
    raise RackpulseError(f"{path} {why}, so it is not safe for a spool; name another folder with --spool")


def _refuse_planted(paths: Iterable[Path]) -> None:
    """In a world-writable folder such as /var/tmp, refuse links and what neither we nor root own."""
    for path in paths:
        with suppress(OSError):  # It does not exist yet, or opening it will report the error.
            if path.parent.stat().st_mode & stat.S_IWOTH:
                refuse_foreign(path, owners=(os.geteuid(), 0))


def _given_and_resolved(path: Path) -> tuple[Path, Path]:
    """The path as given, and the path with its links resolved."""
    return path.absolute(), Path(os.path.realpath(path))
