"""File writes that survive a power cut, and locks between processes."""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.permissions import close_folder, make_private_folder
from rackpulse.system.spool_safety import SPOOL_PATTERNS, refuse_unsafe_spool

LOW_DISK_BYTES = 8_000_000


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def make_writable_folder(folder: Path, purpose: str) -> None:
    """Create the folder if needed, closed to other users, and check that we can write in it."""
    with _explaining(folder, purpose):
        make_private_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()


def make_spool_folder(folder: Path) -> None:
    """Create a spool's folder, or close an existing one to other users. Another user's is refused."""
    with _explaining(folder, "spool"):
        refuse_unsafe_spool(folder)
        make_private_folder(folder)
        refuse_unsafe_spool(folder)  # Somebody may have created it just before us.
        close_folder(folder, SPOOL_PATTERNS)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def _explaining(folder: Path, purpose: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise RackpulseError(f"cannot write the {purpose} in {folder}: it is not a folder") from None
    except OSError as error:
        raise RackpulseError(f"cannot write the {purpose} in {folder}: {describe(error)}") from None


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, only_if_new: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write, then sync it and move it to `path` atomically."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        sync(scratch)
        if only_if_new:
            path.hardlink_to(scratch)  # Raises FileExistsError.
        else:
            scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock at `path` and hold it."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def claim(path: Path, refusal: str) -> IO[str]:
    """Take the lock at `path` until the returned file is closed, or fail at once with `refusal`."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise RackpulseError(refusal) from None
    return file


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class Heartbeat:
    """A file that is touched whenever work gets done, for a health check to watch."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        if path:
            make_writable_folder(path.parent, "heartbeat")

    def beat(self) -> None:
        if self._path:
            with suppress(OSError):  # The health check will report the stale file.
                self._path.touch()
