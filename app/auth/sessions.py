"""Starts, finds and ends a browser's session. Its cookie holds only a random id."""

import hmac
import secrets
import time
from hashlib import sha256
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import Response

from rackpulse.app.auth.session_store import Session, SessionStore
from rackpulse.config.login import Login


class Sessions:
    def __init__(self, login: Login, store: SessionStore, port: int, public_origin: str | None) -> None:
        self._store, self._lifetime_s = store, login.lifetime_s
        self._port, self._public_origin = port, public_origin
        # Sessions are stored under this key, so they outlast a restart, but not a new token or provider.
        oidc = login.provider
        client = oidc and [oidc.metadata_url, oidc.client_id, oidc.client_secret, oidc.public_origin]
        self._secret = repr([login.token, client]).encode()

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
        """Replace the browser's session. If the old one stayed, no logout could end copies of its cookie."""
        self._delete(connection)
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
