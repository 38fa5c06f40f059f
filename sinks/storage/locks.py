"""A store's locks, which hold against all of its processes. A holder that is killed releases them."""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import claim, locked


class Locks(Protocol):
    """Locks by name. One name is used either with `exclusive` or with `shared`, never with both."""

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        """Wait for the lock, and hold it alone."""

    def shared(self, name: str) -> AbstractContextManager[object]:
        """Hold the lock together with any others, to show that this process is running."""

    def has_holders(self, name: str) -> bool:
        """Call this under an exclusive lock: two simultaneous callers could take each other for holders."""

    def names(self, prefix: str) -> list[str]:
        """Return the names that start with `prefix`. A name may stay after its last holder has ended."""

    def forget_if_free(self, name: str) -> None:
        """Take a shared lock out of `names`, unless it has holders."""


class FolderLocks:
    """Implements `Locks` with `flock`, which works on network folders too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def exclusive(self, name: str) -> AbstractContextManager[None]:
        return locked(self._path(name))

    @contextmanager
    def shared(self, name: str) -> Iterator[None]:
        with self._path(name).open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            yield

    def has_holders(self, name: str) -> bool:
        try:
            claim(self._path(name), "held").close()
        except RackpulseError:
            return True
        return False

    def names(self, prefix: str) -> list[str]:
        return [path.stem for path in self._folder.glob(f"{prefix}*.lock")]

    def forget_if_free(self, name: str) -> None:
        if not self.has_holders(name):
            self._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.lock"
