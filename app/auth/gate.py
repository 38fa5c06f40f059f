"""Lets a request through to Streamlit only with a login, whatever its route."""

import re
import time
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote_to_bytes

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, HTTPConnection, Request, cookie_parser
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rackpulse.app.auth import screens
from rackpulse.app.auth.hosts import is_health_check
from rackpulse.app.auth.oidc import CALLBACK_PATH, Oidc
from rackpulse.app.auth.sessions import Sessions
from rackpulse.app.auth.shared_token import SharedToken
from rackpulse.app.auth.visitors import Visitor
from rackpulse.config.login import Login
from rackpulse.system.logs import Warnings

_MOST_FORM_BYTES = 256 * 1024
_POLICY_VIOLATION = 1008


class Gate:
    def __init__(
        self, app: ASGIApp, login: Login, sessions: Sessions, port: int, public_origin: str | None
    ) -> None:
        self._app, self._login, self._sessions, self._public_origin = app, login, sessions, public_origin
        self._token = SharedToken(login.token, port, public_origin, login.lifetime_s) if login.token else None
        self._oidc = Oidc(login.provider, app) if login.provider else None
        self._warnings = Warnings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or is_health_check(scope):
            app = self._app
        elif self._is_foreign(connection := HTTPConnection(scope)):
            app = self._refuse_origin(connection)
        elif scope["type"] == "websocket":
            app = self._obstacle(connection) or self._while_logged_in
        else:
            request = Request(scope, receive)
            app = await self._own_route(request) or self._obstacle(request) or self._uncached
        await app(scope, receive, send)

    def _obstacle(self, connection: HTTPConnection) -> ASGIApp | None:
        """The answer for somebody who may not enter."""
        if self._token and self._token.is_bearer(connection):
            return None
        visitors = self._visitors(connection)
        if not visitors:
            return screens.login(connection, self._login, _own_target(connection.scope))
        if not all(visitor.refusal for visitor in visitors):
            return None
        name, reason = visitors[0].name, visitors[0].refusal
        self._warnings.warn(name, f"the dashboard refused the account {name}: {reason}")
        text = f"The account {name} may not use this dashboard: {reason}."
        return screens.refusal(connection, "No access", text, may_log_out=True)

    def _visitors(self, connection: HTTPConnection) -> list[Visitor]:
        return [
            one
            for one in self._named_in(connection, connection.cookies)
            if time.time() < self._end_s(one) and self._sessions.has(one.login_id)
        ]

    def _named_in(self, connection: HTTPConnection, cookies: Mapping[str, str]) -> list[Visitor]:
        by_token = self._token.visitor(connection, cookies) if self._token else None
        by_provider = self._oidc.visitor(cookies) if self._oidc else None
        return [one for one in (by_token, by_provider) if one]

    def _end_s(self, visitor: Visitor) -> float:
        return visitor.since_s + self._login.lifetime_s

    def _start_session(self, request: Request, response: Response) -> bool:
        """For the login whose cookie the response sets. False if it sets none."""
        pairs = (header.partition(";")[0] for header in response.headers.getlist("set-cookie"))
        cookies = cookie_parser(";".join(pairs))
        # A login whose cookie is replaced would be beyond the reach of a logout.
        for replaced in {*self._visitors(request)} - {*self._named_in(request, request.cookies | cookies)}:
            self._sessions.end(replaced.login_id)
        visitors = self._named_in(request, cookies)
        for visitor in visitors:
            self._sessions.start(visitor.login_id, self._end_s(visitor))
        return bool(visitors)

    async def _uncached(self, scope: Scope, receive: Receive, send: Send) -> None:
        """After a logout, the Back button would otherwise bring a page from the cache, not the login form."""

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type", "").startswith("text/html"):
                    headers["cache-control"] = "no-store"
            await send(message)

        await self._app(scope, receive, send_marked)

    async def _while_logged_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A websocket can outlast its login, so each of its messages, in or out, is checked again."""
        connection = HTTPConnection(scope)
        is_closed = False

        async def close_if_ended() -> None:
            nonlocal is_closed
            if not is_closed and self._obstacle(connection):
                is_closed = True
                await send({"type": "websocket.close", "code": _POLICY_VIOLATION})

        async def receive_checked() -> Message:
            message = await receive()
            if message["type"] == "websocket.receive":
                await close_if_ended()
            return {"type": "websocket.disconnect", "code": _POLICY_VIOLATION} if is_closed else message

        async def send_while_open(message: Message) -> None:
            if message["type"] == "websocket.send":
                await close_if_ended()
            if not is_closed:
                await send(message)

        await self._app(scope, receive_checked, send_while_open)

    def _is_foreign(self, connection: HTTPConnection) -> bool:
        """Whether another page acts with the visitor's cookie, as one on another port of this host can."""
        origin = connection.headers.get("origin")
        if origin is None or origin == self._public_origin:
            return False
        return origin.partition("://")[2] != connection.headers.get("host")

    def _refuse_origin(self, connection: HTTPConnection) -> ASGIApp:
        text = (
            f"The dashboard refused a request from a page at {connection.headers['origin']}. "
            "If that is its own address behind a proxy, set public_url to it."
        )
        self._warnings.warn(("origin",), text)
        return screens.refusal(connection, "Unknown address", text)

    async def _own_route(self, request: Request) -> ASGIApp | None:
        route = request.method, request.scope["path"]
        # A configured token outlasts the run, so it stays out of browsers' histories and proxies' logs.
        is_link = request.method == "GET" and self._login.is_generated and "token" in request.query_params
        if is_link and self._token:
            return self._follow_link(request, self._token)
        if route == ("GET", screens.LOGIN_PATH):
            return self._obstacle(request) or _redirect("/")
        if route == ("GET", screens.LOGOUT_PATH):
            return await self._log_out(request)
        if route == ("POST", screens.LOGIN_PATH) and self._token:
            return await self._take_token(request, self._token)
        if route == ("GET", screens.OIDC_PATH) and self._oidc:
            return await self._go_to_provider(request, self._oidc)
        if route == ("GET", CALLBACK_PATH) and self._oidc:
            return await self._return_from_provider(request, self._oidc)
        return None

    def _follow_link(self, request: Request, token: SharedToken) -> ASGIApp:
        """Leads on to the same address without the token."""
        rest = [part for part in request.scope["query_string"].split(b"&") if not _is_token(part)]
        target = _own_target({**request.scope, "query_string": b"&".join(rest)})
        if self._visitors(request):
            return _redirect(target)
        return self._log_in(request, token, request.query_params["token"], target)

    async def _take_token(self, request: Request, token: SharedToken) -> ASGIApp:
        form = await _read_form(request)
        return self._log_in(request, token, form.get("token", ""), _local(form.get("next", "/")))

    def _log_in(self, request: Request, token: SharedToken, given: str, target: str) -> ASGIApp:
        if not token.matches(given):
            sender = request.client.host if request.client else "an unknown address"
            self._warnings.warn(("token",), f"the dashboard refused a wrong token from {sender}")
            return screens.login(request, self._login, target, "That is not the token.")
        response = _redirect(target)
        token.remember(request, response, is_secure=self._has_tls(request))
        self._start_session(request, response)
        return response

    def _has_tls(self, request: Request) -> bool:
        """Behind a proxy, only a form's Origin or a link's host says that the browser speaks TLS."""
        is_public = self._public_origin == f"https://{request.headers.get('host')}"
        return is_public or request.headers.get("origin", request.scope["scheme"]).startswith("https")

    async def _go_to_provider(self, request: Request, oidc: Oidc) -> ASGIApp:
        target = _local(request.query_params.get("next", "/"))
        trouble = "The dashboard cannot reach the provider. Its log says why."
        return await oidc.begin(request, target) or screens.login(request, self._login, target, trouble)

    async def _return_from_provider(self, request: Request, oidc: Oidc) -> ASGIApp:
        if not request.query_params:  # The provider's logout ends here too.
            return _redirect("/")
        response, target = await oidc.finish(request)
        if not self._start_session(request, response):
            trouble = "The provider did not log you in. The dashboard's log says why."
            return screens.login(request, self._login, target, trouble)
        response.headers["location"] = target
        return response

    async def _log_out(self, request: Request) -> ASGIApp:
        for visitor in self._visitors(request):
            self._sessions.end(visitor.login_id)
        response = await self._oidc.log_out(request) if self._oidc else _redirect("/")
        if self._token:
            self._token.forget(request, response)
        return response


def _redirect(target: str) -> RedirectResponse:
    return RedirectResponse(target, 303, {"Cache-Control": "no-store"})


def _own_target(scope: Scope) -> str:
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    return _local((scope["raw_path"] + query).decode("latin-1"))


def _is_token(parameter: bytes) -> bool:
    return unquote_to_bytes(parameter.partition(b"=")[0]) == b"token"


def _local(target: str) -> str:
    """Only a path of ours. Browsers read //host and /\\host as another site, and skip tabs and line ends."""
    return target if re.fullmatch(r"/(?![/\\])[!-~]*", target) else "/"


async def _read_form(request: Request) -> dict[str, str]:
    """Empty if it is too large, since anyone may send one."""
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MOST_FORM_BYTES:
                return {}
    except ClientDisconnect:
        return {}
    return dict(parse_qsl(body.decode(errors="replace")))
