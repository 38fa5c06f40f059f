"""The list of pages, with the URL parameters and the defaults of each."""

from datetime import UTC, datetime
from typing import NamedTuple

import streamlit as st

from rackpulse.app.auth.viewer import Role, current_viewer
from rackpulse.app.components.cluster import imported_jobs, imported_range, known_nodes, newest_sample_time
from rackpulse.app.components.links import forbid_routes
from rackpulse.app.components.period import ALL_TIME, NOW, Bounds
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.url import PERIOD
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import listed


class Route(NamedTuple):
    path: str
    title: str
    default_range: str | None
    parameters: str
    """The names of its URL parameters besides the period's, separated by spaces."""


ROUTES = [
    Route("overview", "Overview", "24h", "metric of on sort"),
    Route("alerts", "Alerts", "24h", "alert state severity rule on job silenced"),
    Route("reliability", "Reliability", "30d", "by"),
    Route("nodes", "Nodes", None, "on"),
    Route("node", "Node", "15m", "node tab log lines follow"),
    Route("fabric", "Fabric", None, "fabric on rows runs check test device node"),
    Route("efficiency", "Efficiency", NOW, "by sort"),
    Route("jobs", "Jobs", ALL_TIME, "job run user account partition state finding name on sort"),
    Route(
        "explore", "Explore", "1h", "metric stat by on device kind job run user view rank compare peaks marks"
    ),
    Route("sql", "SQL", None, "q kind x y series"),
    Route("saved", "Saved", None, "tab find"),
]


LEAST_ROLES: dict[str, Role] = {
    **dict.fromkeys(["overview", "alerts", "efficiency", "jobs"], "user"),
    **dict.fromkeys(["reliability", "nodes", "node", "fabric", "explore", "sql", "saved"], "operator"),
}
"""The least role that may open each page. `StoreAccess` decides which rows a viewer gets in it."""


def may_open(route: Route) -> bool:
    return current_viewer().has_role(LEAST_ROLES.get(route.path))


def admit(route: Route) -> None:
    """Stop at a page that is not for the viewer's role, and keep the others from linking to such pages."""
    forbid_routes([one.path for one in ROUTES if not may_open(one)])
    if not may_open(route):
        st.error("This page is for operators.")
        st.stop()


def warn_of_unknown_parameters(route: Route) -> None:
    """Warn of parameters that the page ignores, or a mistyped filter would silently match everything."""
    taken = [*route.parameters.split(), *PERIOD]
    if unknown := [repr(name[:40]) for name in st.query_params if name not in taken]:
        show_line(
            Span(f"This page ignores {listed(unknown)} in the link. It takes {', '.join(taken)}.", "warn")
        )


def default_range(route: Route) -> tuple[str | None, Bounds | None]:
    """Return the page's default range, and the range of its imported data if it has no other data."""
    match route.path:
        case "alerts" if st.query_params.get("alert"):
            return None, None  # A single alert or job is shown over its own time range.
        case "jobs" if st.query_params.get("job"):
            return None, None
        case "node":
            node = known_nodes().get(asked_node())
            if not node or (st.query_params.get("tab") or first_tab(node)) != "history":
                return None, None
            return route.default_range, imported_range([node] if node["origin"] == "imported" else [])
        case "overview" | "efficiency" | "explore" if newest_sample_time(datetime.now(UTC)) is None:
            jobs = [] if route.path == "explore" else imported_jobs()
            return route.default_range, imported_range([*known_nodes().values(), *jobs])
    return route.default_range, None


def asked_node() -> str:
    return st.query_params.get("node") or next(iter(known_nodes()), "")


def first_tab(node: Row) -> str:
    """Return the node page's default tab. Imported samples are not current, so they open as history."""
    has_samples = node["cores"] or node["gpus"] or node["rdma_ports"]
    return "history" if node["origin"] == "imported" and has_samples else "now"
