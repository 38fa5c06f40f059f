"""Refuses a spool that another user could have put in our way, to read our samples or to forge some."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rackpulse.system.errors import RackpulseError
from rackpulse.system.permissions import matching_entries

SPOOL_PATTERNS = (
    *("rackpulse.samples.*", "rackpulse.alerts.*", "rackpulse.dead-letters.*"),
    *("open.lock", "reserve", "gpu.lock", "gpu.paused"),
)
"""What we keep in a spool's folder."""


def refuse_unsafe_spool(folder: Path) -> None:
    """Wherever anyone may create names, as in /var/tmp, ours must be no link, and belong to us or root."""
    for path in _way_to(folder):
        with suppress(OSError):  # It is yet to be created, or using it will tell.
            if path.parent.stat().st_mode & stat.S_IWOTH:
                refuse_foreign(path, owners=(os.geteuid(), 0))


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


def _way_to(folder: Path) -> Iterator[Path]:
    """Each folder from the root down, as spelt and with links followed, and then the spool's files."""
    for spelling in (folder.absolute(), Path(os.path.realpath(folder))):
        yield from reversed(spelling.parents)
        yield spelling
    with suppress(OSError):
        yield from matching_entries(folder, SPOOL_PATTERNS)
