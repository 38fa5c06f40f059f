"""Login by OIDC. Streamlit speaks the protocol and keeps the claims in its cookie; we judge the claims."""

import hmac
import json
import logging
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message
from streamlit.auth_util import encode_provider_token, get_cookie_with_chunks
from streamlit.logger import get_logger
from streamlit.web.server.starlette import starlette_auth_routes
from streamlit.web.server.starlette.starlette_app_utils import decode_signed_value
from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME

from rackpulse.app.auth.admission import refusal
from rackpulse.app.auth.visitors import Visitor
from rackpulse.config.login import Provider
from rackpulse.system.errors import describe
from rackpulse.system.logs import log

CALLBACK_PATH = "/oauth2callback"
_MOST_PENDING = 256


def streamlit_secrets(provider: Provider) -> dict[str, Any]:
    """What `st.login` would find in secrets.toml."""
    return {
        "auth": {
            "redirect_uri": provider.public_origin + CALLBACK_PATH,
            "cookie_secret": _cookie_key(provider),
            "client_id": provider.client_id,
            "client_secret": provider.client_secret,
            "server_metadata_url": provider.metadata_url,
            "client_kwargs": {"scope": " ".join(provider.scopes)},
        }
    }


class Oidc:
    def __init__(self, provider: Provider, streamlit: ASGIApp) -> None:
        self._provider, self._streamlit = provider, streamlit
        self._cookie_key = _cookie_key(provider)
        # Streamlit would come back to the first page. A link with a query can be too long for a cookie.
        self._targets_by_state: dict[str, str] = {}
        get_logger(starlette_auth_routes.__name__).addFilter(_log_in_one_line)

    def visitor(self, cookies: Mapping[str, str]) -> Visitor | None:
        def read(name: str) -> bytes | None:
            return decode_signed_value(self._cookie_key, name, cookies.get(name, ""))

        if not (content := get_cookie_with_chunks(read, USER_COOKIE_NAME)):
            return None
        try:
            claims = json.loads(content)
        except ValueError:  # The parts of two logins' cookies.
            return None
        name = claims.get("email") or claims.get("preferred_username") or claims["sub"]
        return Visitor(claims["nonce"], claims["iat"], str(name), refusal(self._provider, claims))

    async def begin(self, request: Request, target: str) -> Response | None:
        """The way to the provider, or None if it cannot be reached."""
        query = urlencode({"provider": encode_provider_token("default")})
        response = await self._ask_streamlit(request, "/auth/login", query.encode())
        if "location" not in response.headers:
            return None
        [state] = parse_qs(urlsplit(response.headers["location"]).query)["state"]
        self._targets_by_state[state] = target
        if len(self._targets_by_state) > _MOST_PENDING:
            del self._targets_by_state[next(iter(self._targets_by_state))]
        return response

    async def finish(self, request: Request) -> tuple[Response, str]:
        """The response, which sets the cookie unless the login failed, and where the visitor was going."""
        target = self._targets_by_state.pop(request.query_params.get("state", ""), "/")
        return await self._ask_streamlit(request, CALLBACK_PATH, request.scope["query_string"]), target

    async def log_out(self, request: Request) -> Response:
        """Drops the cookies, and leads to the provider's own logout if it has one."""
        return await self._ask_streamlit(request, "/auth/logout", b"")

    async def _ask_streamlit(self, request: Request, path: str, query: bytes) -> Response:
        """The head of Streamlit's answer, which is a redirect with cookies unless it failed."""
        response = Response()
        is_secure = self._provider.public_origin.startswith("https:")

        async def keep(message: Message) -> None:
            if message["type"] == "http.response.start":
                response.status_code = message["status"]
                response.raw_headers = [
                    (name, value + b"; Secure" if is_secure and name == b"set-cookie" else value)
                    for name, value in message["headers"]
                ]

        scope = {**request.scope, "path": path, "raw_path": path.encode(), "query_string": query}
        await self._streamlit(scope, request.receive, keep)
        return response


def _cookie_key(provider: Provider) -> str:
    """Derived, so that logins outlast a restart but not a new client secret."""
    purpose = f"rackpulse login {provider.metadata_url} {provider.client_id} {provider.public_origin}"
    return hmac.new(provider.client_secret.encode(), purpose.encode(), "sha256").hexdigest()


def _log_in_one_line(record: logging.LogRecord) -> bool:
    """A provider that is down or refuses us is no bug, so it gets no traceback."""
    error = record.exc_info[1] if record.exc_info else None
    log.warning("OIDC: %s%s", record.getMessage(), f" Cause: {describe(error)}" if error else "")
    return False
