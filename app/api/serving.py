"""Middleware that answers the API's routes. It comes after the gate, which identifies the viewer."""

from functools import partial
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from rackpulse.app.api.answers import NotFoundError
from rackpulse.app.api.endpoints import ENDPOINTS, Endpoint
from rackpulse.app.api.openapi import description
from rackpulse.app.api.questions import Question
from rackpulse.app.auth.routes import MAX_BODY_BYTES, read_body
from rackpulse.app.auth.screens import API_PATH, is_for_api
from rackpulse.app.auth.viewer import Viewer, named_viewer
from rackpulse.app.components.store import StoreAccess
from rackpulse.app.settings import store_address
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.sinks.storage.store import StoreFullError, UnreadableStoreError
from rackpulse.sinks.views.scope import ForbiddenError
from rackpulse.sql_sandbox.runner import BusyError
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from rackpulse.system.formats import to_json

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_STATUSES: dict[type[Exception], int] = {
    RackpulseError: 400,
    msgspec.DecodeError: 400,
    UnicodeError: 400,
    ForbiddenError: 403,
    NotFoundError: 404,
    **dict.fromkeys([BusyError, BucketError, StoreFullError, UnreadableStoreError], 503),
}


class Api:
    def __init__(self, app: ASGIApp, has_login: bool) -> None:
        self._app, self._has_login = app, has_login
        routes = [
            Route(API_PATH + one.path, partial(self._answer, one), methods=[one.method]) for one in ENDPOINTS
        ]
        routes.append(Route(f"{API_PATH}/openapi.json", lambda _: _reply(description())))
        handlers: dict[Any, Any] = {kind: partial(_refusal, status) for kind, status in _STATUSES.items()}
        handlers[HTTPException] = _http_error
        self._api = Starlette(routes=routes, exception_handlers=handlers)
        self._api.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._api if is_for_api(scope) else self._app)(scope, receive, send)

    async def _answer(self, endpoint: Endpoint, request: Request) -> Response:
        viewer = named_viewer(request.scope) if self._has_login else Viewer()
        if not viewer or not viewer.has_role(endpoint.least_role):
            raise ForbiddenError(f"call {API_PATH}{endpoint.path}")
        question = await _read_question(endpoint, request)
        access, answer = StoreAccess(store_address(), viewer), repeated_after_damage(endpoint.answer)
        return await run_in_threadpool(lambda: _reply(answer(access, question)))


async def _read_question(endpoint: Endpoint, request: Request) -> Question:
    if endpoint.method == "POST":
        if (body := await read_body(request)) is None:
            raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES // 1024} KiB")
        return msgspec.json.decode(body, type=endpoint.question)
    if len(request.query_params.multi_items()) > len(request.query_params):
        raise RackpulseError("a parameter can be given only once")
    return msgspec.convert({**request.query_params, **request.path_params}, endpoint.question, strict=False)


def _reply(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, _HEADERS, "application/json")


def _refusal(status: int, _: Request, error: Exception) -> Response:
    return _reply({"error": str(error)}, status)


def _http_error(_: Request, error: HTTPException) -> Response:
    response = _reply({"error": f"{error.detail}; see {API_PATH}/openapi.json"}, error.status_code)
    response.headers.update(error.headers or {})
    return response
