"""The logins that have not ended. A cookie counts only while its session is here.

It lists those who are in, not those who logged out, so losing the list lets nobody back in.
"""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import make_writable_folder, sync
from rackpulse.system.logs import log


def sessions_folder() -> Path | None:
    """It is not in the store, which the dashboard may only be able to read. None if it cannot be written."""
    state = os.environ.get("XDG_STATE_HOME", "")
    home = Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"))
    folder = home / "rackpulse" / "sessions"
    try:
        if not folder.is_absolute():
            raise RackpulseError("this user has no home folder")
        make_writable_folder(folder, "sessions")
    except RackpulseError as error:
        log.warning("Logins will end when the dashboard stops: %s; set XDG_STATE_HOME to keep them", error)
        return None
    return folder


class Sessions:
    """An empty file for each, whose time says when it expires. Without a folder they are kept in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._unsaved_ends_s: dict[str, float] = {}
        self._undeleted: set[str] = set()

    def has(self, login_id: str) -> bool:
        if login_id in self._unsaved_ends_s:
            return True
        file = self._file(login_id)
        return file is not None and login_id not in self._undeleted and os.path.exists(file)

    def start(self, login_id: str, end_s: float) -> None:
        self._forget_expired()
        if file := self._file(login_id):
            try:
                file.touch(0o600)
                os.utime(file, (end_s, end_s))
                return
            except OSError as error:
                log.warning("A login will end when the dashboard stops: %s: %s", file, describe(error))
        self._unsaved_ends_s[login_id] = end_s

    def end(self, login_id: str) -> None:
        self._unsaved_ends_s.pop(login_id, None)
        if (file := self._file(login_id)) and os.path.exists(file):
            try:
                file.unlink(missing_ok=True)
                sync(file.parent)
            except OSError as error:
                self._undeleted.add(login_id)
                log.warning("Delete %s, or a restart will undo a logout: %s", file, describe(error))

    def _file(self, login_id: str) -> Path | None:
        return self._folder and self._folder / sha256(login_id.encode()).hexdigest()

    def _forget_expired(self) -> None:
        now_s = time.time()
        self._unsaved_ends_s = {key: end_s for key, end_s in self._unsaved_ends_s.items() if end_s > now_s}
        with suppress(OSError):  # The next login tries again.
            for file in self._folder.iterdir() if self._folder else ():
                if file.stat().st_mtime < now_s:
                    file.unlink()
