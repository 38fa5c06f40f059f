"""Starts, finds and ends a browser's session. Its cookie holds only a random id."""

import hmac
import os
import secrets
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from starlette.requests import HTTPConnection
from starlette.responses import Response

from rackpulse.config.login import Login
from rackpulse.system.addresses import state_folder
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
    """The folder for sessions, or None if it cannot be written."""
    folder = state_folder("sessions")
    try:
        if not folder.is_absolute():
            raise RackpulseError("this user has no home folder")
        make_writable_folder(folder, "sessions")
    except RackpulseError as error:
        log.warning("Logins will end when the dashboard stops: %s; set XDG_STATE_HOME to keep them", error)
        return None
    return folder


class _SessionStore:
    """One file for each session, whose modification time is its expiry. Memory is the fallback.

    Files let sessions outlast a restart. A logout deletes its file, so a lost file can only end a session.
    """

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

    def all_keys(self) -> set[str]:
        keys = set(self._in_memory)
        with suppress(OSError):
            keys.update(os.listdir(self._folder) if self._folder else ())
        return keys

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


class Sessions:
    def __init__(self, login: Login, folder: Path | None, port: int, public_origin: str | None) -> None:
        self._store, self._lifetime_s = _SessionStore(folder), login.lifetime_s
        self._port, self._public_origin = port, public_origin
        # Sessions are stored under this key, so they outlast a restart, but not a new token or provider.
        self._secret = login.fingerprint

    def find(self, connection: HTTPConnection) -> Session | None:
        """The browser's session, unless it has none or that has expired."""
        session_id = connection.cookies.get(self._cookie_name(connection))
        session = self._store.get(self._key(session_id)) if session_id else None
        return session if session and time.time() < session.started_s + self._lifetime_s else None

    def start(
        self,
        connection: HTTPConnection,
        response: Response,
        claims: dict[str, Any] | None = None,
        id_token: str | None = None,
        *,
        is_secure: bool,
    ) -> None:
        """Start a session, and end the browser's old one, or copies of its cookie would survive a logout."""
        self._delete(connection)
        if claims:
            self._update_claims(claims)
        session_id, session = secrets.token_hex(24), Session(time.time(), claims or {}, id_token)
        self._store.put(self._key(session_id), session, session.started_s + self._lifetime_s)
        response.set_cookie(
            self._cookie_name(connection),
            session_id,
            max_age=round(self._lifetime_s),
            httponly=True,
            samesite="lax",  # "strict" would ask for a login at each link from a chat or a ticket.
            secure=is_secure,
        )

    def end(self, connection: HTTPConnection, response: Response) -> Session | None:
        """Log the browser out, and return the session that it had."""
        session = self.find(connection)
        self._delete(connection)
        response.delete_cookie(self._cookie_name(connection))
        return session

    def _update_claims(self, claims: dict[str, Any]) -> None:
        """Update the account's other sessions, which would otherwise keep a role that it has lost."""
        for key in self._store.all_keys():
            if (other := self._store.get(key)) and other.claims.get("sub") == claims["sub"]:
                self._store.put(
                    key, msgspec.structs.replace(other, claims=claims), other.started_s + self._lifetime_s
                )

    def _delete(self, connection: HTTPConnection) -> None:
        if session_id := connection.cookies.get(self._cookie_name(connection)):
            self._store.delete(self._key(session_id))

    def _key(self, session_id: str) -> str:
        return hmac.new(self._secret, session_id.encode(), sha256).hexdigest()

    def _cookie_name(self, connection: HTTPConnection) -> str:
        """A name for this dashboard alone, since browsers share cookies between all ports of a host.

        The Host header tells tunnels apart. A proxy may change that header, but then there is a public URL.
        """
        address = self._public_origin or f"{connection.headers.get('host')} {self._port}"
        return f"rackpulse_login_{sha256(address.encode()).hexdigest()[:8]}"
