"""Notices that the settings file has changed."""

from collections.abc import Callable
from pathlib import Path

from rackpulse.config.settings import Settings
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log


class SettingsWatcher:
    def __init__(self, path: Path, load: Callable[[], Settings]) -> None:
        """`load` reads the file again, with the same flags and variables on top."""
        self.load, self.path = load, path
        self._reported = self._seen = self._version()

    def has_changed(self) -> bool:
        """True once for each change, at the second call that sees it, which skips a half-written file."""
        before, self._seen = self._seen, self._version()
        if self._seen != before or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True

    def _version(self) -> object:
        try:
            status = self.path.stat()
        except OSError as error:
            return error.errno
        return status.st_ino, status.st_size, status.st_ctime_ns


class CurrentSettings:
    """The settings as the file has them now, or as it last had them without an error."""

    def __init__(self, settings: Settings, watcher: SettingsWatcher | None = None) -> None:
        self._settings, self._watcher = settings, watcher
        self.file = watcher.path if watcher else None

    def get(self) -> Settings:
        return self._settings

    def refresh(self) -> None:
        if self._watcher and self._watcher.has_changed():
            try:
                self._settings = self._watcher.load()
                log.info("Reloaded [drain] from %s; other settings of notify need a restart", self.file)
            except RackpulseError as error:
                log.warning("The earlier settings stay in force: %s", error)
