"""Notices that the settings file has changed."""

from collections.abc import Callable
from pathlib import Path

from rackpulse.config.settings import Settings


class SettingsWatcher:
    def __init__(self, path: Path, load: Callable[[], Settings]) -> None:
        """`load` reads the file again, with the same flags and variables on top."""
        self.load, self._path = load, path
        self._reported = self._seen = self._version()

    def has_changed(self) -> bool:
        """True once for each change, when two calls have seen it. A half-written file may be valid too."""
        before, self._seen = self._seen, self._version()
        if self._seen != before or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True

    def _version(self) -> object:
        try:
            status = self._path.stat()
        except OSError as error:
            return error.errno
        return status.st_ino, status.st_size, status.st_ctime_ns
