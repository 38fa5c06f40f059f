"""Refuses a spool that another user could have put in our way, to read our samples or to forge some."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from rackpulse.system.errors import RackpulseError
from rackpulse.system.permissions import make_private_folder, matching_entries

SPOOL_PATTERNS = (
    *("rackpulse.samples.*", "rackpulse.alerts.*", "rackpulse.dead-letters.*"),
    *("open.lock", "reserve", "gpu.lock", "gpu.paused"),
)
"""What we keep in a spool's folder."""


def refuse_unsafe_spool(folder: Path) -> None:
    """Checks the folder and its files. Whoever chooses the folder checks the way to it."""
    _refuse_planted(_spellings(folder))
    with suppress(OSError):
        _refuse_planted(matching_entries(folder, SPOOL_PATTERNS))


def refuse_unsafe_way(folder: Path, store_folder: Path) -> None:
    """Checks the folders above a spool. For one in the store, the way to the store is trusted already."""
    way = [parent for spelling in _spellings(folder) for parent in reversed(spelling.parents)]
    stores = _spellings(store_folder)
    if any(store in way for store in stores):
        way = [path for path in way if not any(store.is_relative_to(path) for store in stores)]
    _refuse_planted(way)


def make_safe_way(folder: Path, store_folder: Path) -> None:
    """Create the folders above a spool, so that nobody else can do so after the check."""
    refuse_unsafe_way(folder, store_folder)
    with suppress(OSError):  # Creating the spool will tell.
        make_private_folder(folder.parent)
    refuse_unsafe_way(folder, store_folder)


def refuse_foreign(path: Path, owners: Collection[int]) -> None:
    """Refuse a link, and what belongs to none of `owners`."""
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        why = "is a symbolic link"
    elif status.st_uid not in owners:
        why = f"belongs to another user (uid {status.st_uid})"
    else:
        return
    raise RackpulseError(f"{path} {why}, so it is not safe for a spool; name another folder with --spool")


def _refuse_planted(paths: Iterable[Path]) -> None:
    """Wherever anyone may create names, as in /var/tmp, ours must be no link, and belong to us or root."""
    for path in paths:
        with suppress(OSError):  # It is yet to be created, or using it will tell.
            if path.parent.stat().st_mode & stat.S_IWOTH:
                refuse_foreign(path, owners=(os.geteuid(), 0))


def _spellings(path: Path) -> tuple[Path, Path]:
    """As given, and with links followed."""
    return path.absolute(), Path(os.path.realpath(path))
