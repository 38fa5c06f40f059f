"""Middleware that lets a request through to Streamlit only with a login, whatever its route."""

from functools import partial

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rackpulse.app.auth import screens
from rackpulse.app.auth.admission import account_name, refusal_reason, viewer_of
from rackpulse.app.auth.hosts import is_health_check
from rackpulse.app.auth.routes import LoginRoutes, is_token, redirect, requested_target
from rackpulse.app.auth.sessions import Sessions
from rackpulse.app.auth.token_page import token_page
from rackpulse.app.auth.tokens import ApiTokens
from rackpulse.app.auth.viewer import Viewer, with_viewer
from rackpulse.config.login import Login
from rackpulse.system.logs import Warnings

_TOKEN_HOLDER = "shared token"
_NO_TOKEN = f"The API needs a token that has not expired or been revoked. Make one at {screens.TOKENS_PATH}."
_FOR_OPERATORS = ("/media/", "/_stcore/metrics")
"""Streamlit's downloads and metrics, which it would serve to any role."""


class Gate:
    def __init__(
        self, app: ASGIApp, login: Login, sessions: Sessions, tokens: ApiTokens, public_origin: str | None
    ) -> None:
        self._app, self._login, self._public_origin = app, login, public_origin
        self._sessions, self._tokens = sessions, tokens
        self._routes = LoginRoutes(login, sessions, tokens, public_origin)
        self._warnings = Warnings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or is_health_check(scope):
            app = self._app
        elif self._is_cross_origin(connection := HTTPConnection(scope)):
            app = self._refuse_origin(connection)
        elif scope["type"] == "http" and (route := await self._routes.respond(Request(scope, receive))):
            app = route
        elif not isinstance(outcome := self._authenticate(connection), Viewer):
            app = outcome
        elif scope["type"] == "websocket":
            app = partial(self._forward_websocket, outcome)
        elif scope["path"] == screens.LOGIN_PATH:
            app = redirect("/")
        elif scope["path"] == screens.TOKENS_PATH:
            app = await self._token_page(outcome, Request(scope, receive))
        elif outcome.scope and scope["path"].startswith(_FOR_OPERATORS):
            app = screens.refusal(connection, "No access", "Only an operator can open this.")
        else:
            app = partial(self._forward_http, outcome)
        await app(scope, receive, send)

    def _authenticate(self, connection: HTTPConnection) -> Viewer | ASGIApp:
        """The viewer who may enter, or else the response that turns the request away."""
        session, provider = self._sessions.find(connection), self._login.provider
        scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
        bearer = credentials if scheme.lower() == "bearer" else ""
        # An API token opens only the API, so it can neither act nor make further tokens.
        is_api = screens.is_for_api(connection.scope)
        login = (self._tokens.find(bearer) if bearer and is_api else None) or session
        reason = None
        if login:
            if not provider or not login.claims:
                return Viewer(has_session=login is session, name=_TOKEN_HOLDER)
            # The claims are checked at each request, so a change to the lists also affects old logins.
            if not (reason := refusal_reason(provider, login.claims)):
                return viewer_of(provider, login.claims, has_session=login is session)
        if bearer and is_token(self._login, bearer):
            return Viewer(name=_TOKEN_HOLDER)
        if login:
            name = account_name(login.claims)
            self._warnings.warn(name, f"the dashboard refused the account {name}: {reason}")
            text = f"The account {name} may not use this dashboard: {reason}."
            return screens.refusal(connection, "No access", text, may_log_out=True)
        if self._login.is_optional and connection.scope["path"] != screens.LOGIN_PATH:
            return Viewer()
        error = _NO_TOKEN if is_api else ""
        return screens.login(connection, self._login, requested_target(connection.scope), error)

    async def _token_page(self, viewer: Viewer, request: Request) -> ASGIApp:
        if viewer.has_session and (session := self._sessions.find(request)):
            return await token_page(request, self._tokens, session.claims)
        return screens.login(request, self._login, screens.TOKENS_PATH)

    async def _forward_http(self, viewer: Viewer, scope: Scope, receive: Receive, send: Send) -> None:
        """Forbid caching of pages, or the Back button would show one after a logout."""

        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type", "").startswith("text/html"):
                    headers["cache-control"] = "no-store"
            await send(message)

        await self._app(with_viewer(scope, viewer), receive, send_uncached)

    async def _forward_websocket(self, viewer: Viewer, scope: Scope, receive: Receive, send: Send) -> None:
        """Check the login again at each message in either direction, since a websocket can outlast it."""
        connection = HTTPConnection(scope)
        is_closed = False

        async def close_if_logged_out() -> None:
            nonlocal is_closed
            if not is_closed and self._authenticate(connection) != viewer:
                is_closed = True
                await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})

        async def receive_checked() -> Message:
            message = await receive()
            if message["type"] == "websocket.receive":
                await close_if_logged_out()
            if is_closed:
                return {"type": "websocket.disconnect", "code": WS_1008_POLICY_VIOLATION}
            return message

        async def send_checked(message: Message) -> None:
            if message["type"] == "websocket.send":
                await close_if_logged_out()
            if not is_closed:
                await send(message)

        await self._app(with_viewer(scope, viewer), receive_checked, send_checked)

    def _is_cross_origin(self, connection: HTTPConnection) -> bool:
        """Whether another site's page sent the request. Browsers send our cookie from other ports too."""
        origin = connection.headers.get("origin")
        if origin is None or origin == self._public_origin:
            return False
        return origin.partition("://")[2] != connection.headers.get("host")

    def _refuse_origin(self, connection: HTTPConnection) -> ASGIApp:
        text = (
            f"The dashboard refused a request from a page at {connection.headers['origin']}. "
            "If that is the dashboard's own address behind a proxy, set public_url to it."
        )
        self._warnings.warn(("origin",), text)
        return screens.refusal(connection, "Unknown address", text)
