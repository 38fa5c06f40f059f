"""Links between the dashboard's pages."""

from datetime import datetime
from urllib.parse import parse_qsl, urlencode

import streamlit as st

from rackpulse.model import Alert
from rackpulse.presentation.periods import format_iso_time

_RANGE = ("since", "until")
_FORBIDDEN = "forbidden routes"


def link(route: str, **parameters: object) -> str:
    """Return a page's relative URL. Times are written in ISO format, and empty parameters are left out."""
    given = {key: value for key, value in parameters.items() if value not in (None, "")}
    given |= {key: format_iso_time(value) for key, value in given.items() if isinstance(value, datetime)}
    return f"{route}?{urlencode(given)}" if given else route


def forbid_routes(paths: list[str]) -> None:
    """Name the pages that this viewer cannot open, so that nothing links to them."""
    st.session_state[_FORBIDDEN] = paths


def may_follow(url: str) -> bool:
    return url.partition("?")[0] not in st.session_state.get(_FORBIDDEN, ())


def node_link(node: str, tab: str = "") -> str:
    return link("node", node=node, tab=tab)


def job_link(job_id: str, run: int | None = None) -> str:
    return link("jobs", job=job_id, run=run)


def alert_link(alert: Alert) -> str:
    return link("alerts", alert=alert.id)


def with_period(url: str) -> str:
    """Add the chosen zone and range to a URL that has none, since a link starts a new session."""
    route, _, query = url.partition("?")
    own = dict(parse_qsl(query))
    kept = ["tz", *(() if own.keys() & _RANGE else _RANGE)]
    return link(route, **own, **{key: st.query_params.get(key) for key in kept if key not in own})
