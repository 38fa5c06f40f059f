"""The pages: what each takes from the address, and the range that it shows if none is chosen."""

from datetime import UTC, datetime
from typing import NamedTuple

import streamlit as st

from rackpulse.app.components.address import PERIOD
from rackpulse.app.components.freshness import last_heard
from rackpulse.app.components.imports import imported_jobs, imported_range
from rackpulse.app.components.known_nodes import known_nodes
from rackpulse.app.components.period import ALL_TIME, NOW, Bounds
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.node.choice import asked_node, first_tab
from rackpulse.presentation.formatting import listed


class Route(NamedTuple):
    path: str
    title: str
    default_range: str | None
    parameters: str
    """Their names, apart from those of the period."""


ROUTES = [
    Route("overview", "Overview", "24h", "metric of on sort"),
    Route("alerts", "Alerts", "24h", "alert state severity rule on job silenced"),
    Route("nodes", "Nodes", None, "on"),
    Route("node", "Node", "15m", "node tab log lines follow"),
    Route("fabric", "Fabric", None, "fabric on rows runs check test device node"),
    Route("efficiency", "Efficiency", NOW, "by sort"),
    Route("jobs", "Jobs", ALL_TIME, "job run user account partition state finding name on sort"),
    Route(
        "explore", "Explore", "1h", "metric stat by on device kind job run user view rank compare peaks marks"
    ),
    Route("sql", "SQL", None, "q kind x y series"),
]


def tell_of_unknown_parameters(route: Route) -> None:
    """A mistyped filter would otherwise show everything, and pass for its result."""
    taken = [*route.parameters.split(), *PERIOD]
    if unknown := [repr(name[:40]) for name in st.query_params if name not in taken]:
        show_line(
            Span(f"This page ignores {listed(unknown)} in the link. It takes {', '.join(taken)}.", "warn")
        )


def default_range(route: Route) -> tuple[str | None, Bounds | None]:
    """The arguments of `show_picker`."""
    match route.path:
        case "alerts" if st.query_params.get("alert"):
            return None, None  # One alert or job has a time of its own.
        case "jobs" if st.query_params.get("job"):
            return None, None
        case "node":
            node = known_nodes().get(asked_node())
            if not node or (st.query_params.get("tab") or first_tab(node)) != "history":
                return None, None
            return route.default_range, imported_range([node] if node["origin"] == "imported" else [])
        case "overview" | "efficiency" | "explore" if last_heard(datetime.now(UTC)) is None:
            jobs = [] if route.path == "explore" else imported_jobs()
            return route.default_range, imported_range([*known_nodes().values(), *jobs])
    return route.default_range, None
