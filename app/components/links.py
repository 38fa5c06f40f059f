"""Addresses within the dashboard."""

from urllib.parse import parse_qsl, urlencode

import streamlit as st

from rackpulse.model import Alert

_RANGE = ("since", "until")


def link(route: str, **parameters: object) -> str:
    """Empty parameters are left out."""
    query = urlencode({key: value for key, value in parameters.items() if value not in (None, "")})
    return f"{route}?{query}" if query else route


def node_link(node: str, tab: str = "") -> str:
    return link("node", node=node, tab=tab)


def job_link(job_id: str, run: int | None = None) -> str:
    return link("jobs", job=job_id, run=run)


def alert_link(alert: Alert) -> str:
    return link("alerts", alert=alert.id)


def with_period(address: str) -> str:
    """A link opens a page afresh, so it takes the picker's choice along, unless it has its own."""
    route, _, query = address.partition("?")
    own = dict(parse_qsl(query))
    kept = ["tz", *(() if own.keys() & _RANGE else _RANGE)]
    return link(route, **own, **{key: st.query_params.get(key) for key in kept if key not in own})
