"""Login by OpenID Connect's code flow. Authlib checks the state, and the ID token's signature and claims."""

import hmac
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from rackpulse.config.login import Provider
from rackpulse.system.errors import describe
from rackpulse.system.logs import log

if TYPE_CHECKING:
    from authlib.integrations.starlette_client import StarletteOAuth2App

CALLBACK_PATH = "/oauth2callback"
_MAX_PENDING_LOGINS = 256
_MAX_HINT_CHARACTERS = 4096  # Servers refuse long URLs, and many groups make an ID token long.


class OidcClient:
    """Where the provider fails or refuses, a method logs the cause and returns None."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._redirect_uri = provider.public_origin + CALLBACK_PATH
        self.has_tls = provider.public_origin.startswith("https:")
        # Targets stay in memory, since a link with a SQL query can be too long for a cookie.
        self._targets_by_state: dict[str, str] = {}

    def with_state_cookie(self, app: ASGIApp) -> ASGIApp:
        """Add the signed cookie in which Authlib ties a login's state, nonce and PKCE verifier to a browser.

        `start_login` and `finish_login` need it.
        """
        address = self._redirect_uri.encode()
        key = hmac.new(self._provider.client_secret.encode(), address, sha256).hexdigest()
        name = f"rackpulse_oidc_{sha256(address).hexdigest()[:8]}"
        return SessionMiddleware(app, key, name, max_age=3600, https_only=self.has_tls)

    async def start_login(self, request: Request, target: str) -> str | None:
        """The URL of the provider's login page."""
        with _logging_failure("cannot start a login"):
            client = await self._discover()
            # Without the prompt, a provider that has no logout would log the same account straight back in.
            login = await client.create_authorization_url(self._redirect_uri, prompt="select_account")
            await client.save_authorize_data(request, redirect_uri=self._redirect_uri, **login)
            self._targets_by_state[login["state"]] = target
            if len(self._targets_by_state) > _MAX_PENDING_LOGINS:
                del self._targets_by_state[next(iter(self._targets_by_state))]
            return str(login["url"])
        return None

    def pop_target(self, callback: Request) -> str:
        """The target that `start_login` was given for the login that this callback ends."""
        return self._targets_by_state.pop(callback.query_params.get("state", ""), "/")

    async def finish_login(self, callback: Request) -> tuple[dict[str, Any], str] | None:
        """The user's verified claims, and the ID token that they came in."""
        with _logging_failure("a login failed"):
            tokens = await (await self._discover()).authorize_access_token(callback)
            if "id_token" not in tokens:
                raise ValueError("the provider sent no ID token")
            return dict(tokens["userinfo"]), tokens["id_token"]
        return None

    async def logout_url(self, id_token: str) -> str | None:
        """The URL that ends the user's session with the provider, if it offers one."""
        with _logging_failure("cannot log out at the provider"):
            client = await self._discover()
            if client.server_metadata.get("end_session_endpoint"):
                hint = id_token if len(id_token) <= _MAX_HINT_CHARACTERS else None
                logout = await client.create_logout_url(self._redirect_uri, hint, client_id=client.client_id)
                return str(logout["url"])
        return None

    async def _discover(self) -> "StarletteOAuth2App":
        """A new client for each step, so that it has the provider's current endpoints and keys."""
        # Imported late, as only OIDC needs it. Its warning about httpx would clutter the log.
        with warnings.catch_warnings(record=True):
            from authlib.integrations.starlette_client import OAuth

        client: StarletteOAuth2App = OAuth().register(
            "provider",
            client_id=self._provider.client_id,
            client_secret=self._provider.client_secret,
            server_metadata_url=self._provider.metadata_url,
            client_kwargs={"scope": " ".join(self._provider.scopes)},
        )
        metadata = await client.load_server_metadata()
        if "S256" in (metadata.get("code_challenge_methods_supported") or ()):
            client.client_kwargs["code_challenge_method"] = "S256"
        return client


@contextmanager
def _logging_failure(what: str) -> Iterator[None]:
    """Log any error in one line and go on. A provider's malformed answer can raise nearly any kind."""
    try:
        yield
    except Exception as error:
        log.warning("OIDC: %s: %s", what, describe(error))
