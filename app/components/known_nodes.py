"""The list of nodes. It takes all of history to make, so the parts of a page share it."""

from datetime import UTC, datetime

from rackpulse.analysis.clocks import Clocks, compare_clocks
from rackpulse.analysis.nodes import list_nodes
from rackpulse.app.components.store import REFRESH_S, cached_per_viewer, opened
from rackpulse.model.rows import Row


def known_nodes() -> dict[str, Row]:
    """`list_nodes`, by name."""
    return _read()[0]


def known_clocks() -> Clocks:
    return _read()[1]


# An empty list is not kept.
@cached_per_viewer(ttl=REFRESH_S / 2, show_spinner=False, validate=lambda known: bool(known[0]))
def _read() -> tuple[dict[str, Row], Clocks]:
    with opened(["nodes", "alerts"]) as connection:
        nodes = list_nodes(connection)
        sampled = (row for row in nodes if row["origin"] != "imported")
        return {row["node"]: row for row in nodes}, compare_clocks(connection, sampled, datetime.now(UTC))
