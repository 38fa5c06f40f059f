"""The routes that log a browser in and out. Anyone may call them."""

import hmac
import re
from collections.abc import Awaitable, Callable
from hashlib import sha256
from urllib.parse import parse_qsl, unquote_to_bytes

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rackpulse.app.auth import screens
from rackpulse.app.auth.oidc import CALLBACK_PATH, OidcClient
from rackpulse.app.auth.sessions import Sessions
from rackpulse.app.auth.tokens import ApiTokens
from rackpulse.config.login import Login
from rackpulse.system.logs import Warnings
from rackpulse.system.text import to_text

MAX_BODY_BYTES = 256 * 1024


class LoginRoutes:
    """A route's `target` is the page that the user asked for, to which a successful login leads."""

    def __init__(
        self, login: Login, sessions: Sessions, tokens: ApiTokens, public_origin: str | None
    ) -> None:
        self._login, self._public_origin = login, public_origin
        self._sessions, self._tokens = sessions, tokens
        self._oidc = OidcClient(login.provider) if login.provider else None
        self._warnings = Warnings()

    async def respond(self, request: Request) -> ASGIApp | None:
        """The response to the request, or None if it is for none of these routes."""
        route = request.method, request.scope["path"]
        # Only a generated token counts in a link. A configured one would stay valid in histories and logs.
        if request.method == "GET" and self._login.is_generated and "token" in request.query_params:
            return self._follow_printed_link(request)
        if route == ("POST", screens.LOGIN_PATH) and self._login.token:
            form = await read_form(request)
            return self._log_in_by_token(request, form.get("token", ""), _local_path(form.get("next", "/")))
        if route == ("GET", screens.OIDC_PATH) and self._oidc:
            return _oidc_step(self._oidc, self._go_to_provider)
        if route == ("GET", CALLBACK_PATH) and self._oidc:
            return _oidc_step(self._oidc, self._return_from_provider)
        if route == ("GET", screens.LOGOUT_PATH):
            return await self._log_out(request)
        return None

    def _follow_printed_link(self, request: Request) -> ASGIApp:
        """Log in, and redirect to the same address without the token."""
        parameters = request.scope["query_string"].split(b"&")
        others = [one for one in parameters if unquote_to_bytes(one.partition(b"=")[0]) != b"token"]
        target = requested_target({**request.scope, "query_string": b"&".join(others)})
        if self._sessions.find(request):
            return redirect(target)
        return self._log_in_by_token(request, request.query_params["token"], target)

    def _log_in_by_token(self, request: Request, given: str, target: str) -> ASGIApp:
        if not is_token(self._login, given):
            sender = request.client.host if request.client else "an unknown address"
            self._warnings.warn("token", f"the dashboard refused a wrong token from {sender}")
            return screens.login(request, self._login, target, "That is not the token.")
        response = redirect(target)
        self._sessions.start(request, response, is_secure=self._has_tls(request))
        return response

    def _has_tls(self, request: Request) -> bool:
        """Whether the browser uses TLS. Behind a proxy, only the Host or the Origin header shows that."""
        is_public = self._public_origin == f"https://{request.headers.get('host')}"
        return is_public or request.headers.get("origin", request.scope["scheme"]).startswith("https")

    async def _go_to_provider(self, oidc: OidcClient, request: Request) -> ASGIApp:
        target = _local_path(request.query_params.get("next", "/"))
        if url := await oidc.start_login(request, target):
            return redirect(url)
        error = "The dashboard cannot reach the provider. The dashboard's log says why."
        return screens.login(request, self._login, target, error)

    async def _return_from_provider(self, oidc: OidcClient, request: Request) -> ASGIApp:
        if not request.query_params.keys() & {"code", "error"}:  # The provider's logout returns here too.
            return redirect("/")
        target = oidc.pop_target(request)
        if not (identity := await oidc.finish_login(request)):
            error = "The provider did not log you in. The dashboard's log says why."
            return screens.login(request, self._login, target, error)
        response = redirect(target)
        self._sessions.start(request, response, *identity, is_secure=oidc.has_tls)
        self._tokens.update_claims(identity[0])
        return response

    async def _log_out(self, request: Request) -> ASGIApp:
        response = redirect("/")
        session = self._sessions.end(request, response)
        if self._oidc and session and session.id_token:
            response.headers["location"] = await self._oidc.logout_url(session.id_token) or "/"
        return response


def is_token(login: Login, text: str) -> bool:
    """Whether the text is the login's token. Comparing digests keeps even its length out of the timing."""
    given, expected = (sha256(one.encode()).digest() for one in (text.strip(), login.token or ""))
    return bool(login.token) and hmac.compare_digest(given, expected)


def redirect(url: str) -> RedirectResponse:
    return RedirectResponse(url, 303, {"Cache-Control": "no-store"})


def requested_target(scope: Scope) -> str:
    """The request's path and query, to return to after a login."""
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    return _local_path(to_text(scope["raw_path"] + query))


def _local_path(target: str) -> str:
    """The target if it stays on this site, or else "/".

    Browsers read //host and /\\host as another site, even with a tab or a line end in between.
    """
    return target if re.fullmatch(r"/(?![/\\])[!-~]*", target) else "/"


def _oidc_step(oidc: OidcClient, respond: Callable[[OidcClient, Request], Awaitable[ASGIApp]]) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        response = await respond(oidc, Request(scope, receive))
        await response(scope, receive, send)

    return oidc.with_state_cookie(app)


async def read_body(request: Request) -> bytes | None:
    """The request's body, or None if it is too large or the client has disconnected."""
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return None
    except ClientDisconnect:
        return None
    return body


async def read_form(request: Request) -> dict[str, str]:
    """The form's fields. Anyone may send a form, so one that is too large is read as empty."""
    return dict(parse_qsl(to_text(await read_body(request) or b"")))
