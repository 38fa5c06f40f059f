"""Lets a request through to Streamlit only with a login, whatever its route."""

import re
import time
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rackpulse.app.login import screens
from rackpulse.app.login.hosts import is_health_check
from rackpulse.app.login.oidc import CALLBACK_PATH, Oidc
from rackpulse.app.login.shared_token import SharedToken
from rackpulse.app.login.visitors import Visitor
from rackpulse.model.login_settings import Login
from rackpulse.system.logs import Warnings

_MOST_FORM_BYTES = 256 * 1024
_POLICY_VIOLATION = 1008


class Gate:
    def __init__(self, app: ASGIApp, login: Login, port: int, public_origin: str | None) -> None:
        self._app, self._login, self._public_origin = app, login, public_origin
        self._token = SharedToken(login.token, port, login.lifetime_s) if login.token else None
        self._oidc = Oidc(login.provider, app) if login.provider else None
        self._logged_out: set[Visitor] = set()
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
            app = await self._own_route(request) or self._obstacle(request) or self._app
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
        found = [way.visitor(connection) for way in (self._token, self._oidc) if way]
        return [one for one in found if one and self._is_fresh(one) and one not in self._logged_out]

    def _is_fresh(self, visitor: Visitor) -> bool:
        return time.time() < visitor.since_s + self._login.lifetime_s

    async def _while_logged_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A websocket can outlast its login, so each of its messages is checked again."""
        connection = HTTPConnection(scope)
        is_closed = False

        async def receive_checked() -> Message:
            nonlocal is_closed
            message = await receive()
            if message["type"] != "websocket.receive" or not self._obstacle(connection):
                return message
            is_closed = True
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
            return {"type": "websocket.disconnect", "code": _POLICY_VIOLATION}

        async def send_while_open(message: Message) -> None:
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

    async def _take_token(self, request: Request, token: SharedToken) -> ASGIApp:
        form = await _read_form(request)
        target = _local(form.get("next", "/"))
        if not token.matches(form.get("token", "")):
            sender = request.client.host if request.client else "an unknown address"
            self._warnings.warn(("token",), f"the dashboard refused a wrong token from {sender}")
            return screens.login(request, self._login, target, "That is not the token.")
        response = _redirect(target)
        token.remember(request, response)
        return response

    async def _go_to_provider(self, request: Request, oidc: Oidc) -> ASGIApp:
        target = _local(request.query_params.get("next", "/"))
        trouble = "The dashboard cannot reach the provider. Its log says why."
        return await oidc.begin(request, target) or screens.login(request, self._login, target, trouble)

    async def _return_from_provider(self, request: Request, oidc: Oidc) -> ASGIApp:
        if not request.query_params:  # The provider's logout ends here too.
            return _redirect("/")
        response, target = await oidc.finish(request)
        if not response:
            trouble = "The provider did not log you in. The dashboard's log says why."
            return screens.login(request, self._login, target, trouble)
        response.headers["location"] = target
        return response

    async def _log_out(self, request: Request) -> ASGIApp:
        self._logged_out = {*filter(self._is_fresh, self._logged_out), *self._visitors(request)}
        response = await self._oidc.log_out(request) if self._oidc else _redirect("/")
        if self._token:
            self._token.forget(response)
        return response


def _redirect(target: str) -> RedirectResponse:
    return RedirectResponse(target, 303, {"Cache-Control": "no-store"})


def _own_target(scope: Scope) -> str:
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    return _local((scope["raw_path"] + query).decode("latin-1"))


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
