"""The OpenAPI description, made from the routes' own types and the views' descriptions."""

import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from rackpulse.app.api.endpoints import ENDPOINTS, Endpoint
from rackpulse.app.auth.screens import API_PATH
from rackpulse.app.auth.viewer import ROLES
from rackpulse.sinks.views.descriptions import column_types, described_views

Schema = dict[str, Any]

_TEXT, _INTEGER, _OBJECT = ({"type": kind} for kind in ("string", "integer", "object"))
_TIME = _TEXT | {"format": "date-time"}
_JSON_TYPES = {"BIGINT": "integer", "DOUBLE": "number", "BOOLEAN": "boolean", "VARCHAR": "string"}
_ERRORS = {
    "400": "A parameter or the query is refused",
    "401": "There is no valid token",
    "403": "It is not for your role",
    "404": "There is no such thing that you can see",
    "503": "The dashboard is busy, or cannot read the store",
}


@cache
def description() -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "rackpulse", "version": version("rackpulse")},
        "servers": [{"url": API_PATH}],
        "security": [{"token": []}],
        "paths": {one.path.replace(":path", ""): {one.method.lower(): _operation(one)} for one in ENDPOINTS},
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": _replies(),
        },
    }


def _operation(endpoint: Endpoint) -> Schema:
    [question] = msgspec.json.schema_components([endpoint.question])[1].values()
    in_path = re.findall(r"{(\w+)", endpoint.path)
    parameters = [
        {
            "name": name,
            "in": "path" if name in in_path else "query",
            "required": name in in_path,
            "schema": kind,
        }
        for name, kind in question["properties"].items()
    ]
    body = {"required": True, "content": {"application/json": {"schema": question}}}
    errors = {status: _response(meaning, "Error") for status, meaning in _ERRORS.items()}
    return {
        "operationId": endpoint.answer.__name__,
        "summary": endpoint.summary,
        "x-least-role": endpoint.least_role,
        **({"parameters": parameters} if endpoint.method == "GET" else {"requestBody": body}),
        "responses": {"200": _response(endpoint.summary, endpoint.reply), **errors},
    }


def _response(meaning: str, schema: str) -> Schema:
    reference = {"$ref": f"#/components/schemas/{schema}"}
    return {"description": meaning, "content": {"application/json": {"schema": reference}}}


def _replies() -> dict[str, Schema]:
    text_or_null = {"type": ["string", "null"]}
    job = _object(**_columns("jobs"), findings=_array(_OBJECT), not_judged=text_or_null)
    return {
        "Me": _object(name=text_or_null, role={"enum": ROLES}, user=text_or_null, accounts=_array(_TEXT)),
        "Nodes": _paged(_object(**_columns("nodes"))),
        "Jobs": _paged(job),
        "Efficiency": _paged(_OBJECT, since=_TIME, until=_TIME, cluster=_OBJECT),
        "Alert": _object(**_columns("alerts")),
        "Alerts": _paged({"$ref": "#/components/schemas/Alert"}),
        "Incidents": _paged(_object(**_columns("incidents"))),
        "Rows": _paged(_OBJECT, columns=_array(_TEXT), cut={"enum": ["rows", "bytes", None]}),
        "Output": _object(status=_INTEGER, stdout=_TEXT, stderr=_TEXT),
        "Error": _object(error=_TEXT),
    }


def _object(**properties: Schema) -> Schema:
    return _OBJECT | {"properties": properties, "required": list(properties)}


def _array(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _paged(item: Schema, **more: Schema) -> Schema:
    following = {"type": ["integer", "null"], "description": "The `offset` of the next page, if there is one"}
    return _object(items=_array(item), next_offset=following, **more)


def _columns(view: str) -> dict[str, Schema]:
    described = described_views()[view].columns
    return {
        name: _of_sql_type(kind) | {"description": described[name].meaning}
        for name, kind in column_types(view).items()
    }


def _of_sql_type(kind: str) -> Schema:
    if kind == "TIMESTAMPTZ":
        return _TIME | {"type": ["string", "null"]}
    return {"type": ["array" if kind.endswith("[]") else _JSON_TYPES.get(kind, "object"), "null"]}
