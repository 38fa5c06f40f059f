"""Keeps the sessions that have not ended, so that they outlast a restart.

It lists who is logged in, not who logged out, so losing it lets nobody back in.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import make_writable_folder, sync
from rackpulse.system.logs import log


class Session(msgspec.Struct, frozen=True):
    started_s: float
    claims: dict[str, Any]
    """What the OIDC provider said about the user. Empty after a login by token."""
    id_token: str | None
    """Tells the provider at logout which of its own sessions to end."""


def sessions_folder() -> Path | None:
    """The folder for sessions, or None if it cannot be written. The data folder may be read-only."""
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


class SessionStore:
    """One file for each session, whose modification time is its expiry. Memory is the fallback."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._in_memory: dict[str, tuple[Session, float]] = {}
        self._undeletable: set[str] = set()

    def get(self, key: str) -> Session | None:
        if key in self._in_memory:
            return self._in_memory[key][0]
        if self._folder and key not in self._undeletable:
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode((self._folder / key).read_bytes(), type=Session)
        return None

    def put(self, key: str, session: Session, expires_s: float) -> None:
        self._delete_expired()
        if self._folder:
            file = self._folder / key
            try:
                file.touch(0o600)
                file.write_bytes(msgspec.json.encode(session))
                os.utime(file, (expires_s, expires_s))
                return
            except OSError as error:
                log.warning("A login will end when the dashboard stops: %s: %s", file, describe(error))
        self._in_memory[key] = session, expires_s

    def delete(self, key: str) -> None:
        self._in_memory.pop(key, None)
        if self._folder and os.path.exists(file := self._folder / key):
            try:
                file.unlink(missing_ok=True)
                sync(self._folder)
            except OSError as error:
                self._undeletable.add(key)
                log.warning("Delete %s, or a restart will undo a logout: %s", file, describe(error))

    def _delete_expired(self) -> None:
        now_s = time.time()
        self._in_memory = {key: entry for key, entry in self._in_memory.items() if entry[1] > now_s}
        with suppress(OSError):  # The next login tries again.
            for file in self._folder.iterdir() if self._folder else ():
                if file.stat().st_mtime < now_s:
                    file.unlink()
