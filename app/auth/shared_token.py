"""Login by a token that everybody shares: given once for a cookie, or sent with each request."""

import hmac
import secrets
from collections.abc import Mapping
from hashlib import sha256

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.requests import HTTPConnection
from starlette.responses import Response

from rackpulse.app.auth.visitors import Visitor


def cookie_prefix(port: int) -> str:
    return f"rackpulse_login_{port}_"


class SharedToken:
    def __init__(self, token: str, port: int, public_origin: str | None, lifetime_s: float) -> None:
        self._digest = sha256(token.encode()).digest()
        # The token is the key, so a new token ends all logins, and a restart ends none.
        self._signer = URLSafeTimedSerializer(
            token, salt="rackpulse login", signer_kwargs={"key_derivation": "hmac", "digest_method": sha256}
        )
        self._port, self._public_origin = port, public_origin
        self._lifetime_s = lifetime_s

    def matches(self, text: str) -> bool:
        # Digests have one length, so the time that this takes does not even tell the token's.
        return hmac.compare_digest(sha256(text.strip().encode()).digest(), self._digest)

    def is_bearer(self, connection: HTTPConnection) -> bool:
        scheme, _, text = connection.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.matches(text)

    def visitor(self, connection: HTTPConnection, cookies: Mapping[str, str]) -> Visitor | None:
        cookie = cookies.get(self._cookie_name(connection), "")
        try:
            login_id, since = self._signer.loads(cookie, return_timestamp=True)
        except BadData:
            return None
        return Visitor(login_id, since.timestamp())

    def remember(self, connection: HTTPConnection, response: Response, *, is_secure: bool) -> None:
        response.set_cookie(
            self._cookie_name(connection),
            self._signer.dumps(secrets.token_hex(16)),
            max_age=round(self._lifetime_s),
            httponly=True,
            samesite="lax",  # "strict" would ask again at each link from a chat or a ticket.
            secure=is_secure,
        )

    def forget(self, connection: HTTPConnection, response: Response) -> None:
        response.delete_cookie(self._cookie_name(connection))

    def _cookie_name(self, connection: HTTPConnection) -> str:
        """Browsers share cookies between the ports of a host, and through a tunnel they see another port.

        A proxy need not pass on the Host header, but then there is a public origin.
        """
        address = self._public_origin or connection.headers.get("host", "")
        return cookie_prefix(self._port) + sha256(address.encode()).hexdigest()[:8]
