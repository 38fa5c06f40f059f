"""What the scheduler says of the nodes at one moment, and which jobs wait."""

import re
from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from rackpulse.analysis.queries import all_of, select, select_between
from rackpulse.model.jobs.node_states import STATE_HOLDS_S, SWITCHED_OFF
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, slurm_duration
from rackpulse.presentation.layouts import Heading
from rackpulse.presentation.periods import format_time, to_minute

VIEWS = ("_node_states",)
PENDING = [
    Heading("Job", "job_id"),
    Heading("Name", "name", if_null=""),
    Heading("User", "user", if_null=""),
    Heading("Partition", "partition", if_null=""),
    Heading("QOS", "qos", if_null=""),
    Heading("Submitted", "submitted_at", to_minute),
    Heading("Nodes", "nodes", amount),
    Heading("GPUs", "gpus", amount, if_null=""),
    Heading("Limit", "time_limit_s", slurm_duration, if_null="none"),
    Heading("Waits for", "reason", if_null=""),
]
_LATEST = """FROM _node_states WHERE ts BETWEEN $since AND $until
    QUALIFY row_number() OVER (PARTITION BY node ORDER BY ts DESC) = 1"""


def with_states(connection: DuckDBPyConnection, nodes: list[Row], moment: datetime) -> list[Row]:
    """Add `is_powered_down` to each node, and `scheduler`: its state, if the poller has seen that lately."""
    rows = select_between(connection, _LATEST, moment - timedelta(seconds=STATE_HOLDS_S), moment)
    states = {row["node"]: row for row in rows}
    return [_with_state(node, states.get(node["node"])) for node in nodes]


def _with_state(node: Row, state: Row | None) -> Row:
    """A node that is switched off does not count as silent."""
    is_off = bool(node["is_silent"] and state and re.search(SWITCHED_OFF, state["scheduler_state"]))
    return {
        **node,
        "scheduler": state,
        "is_powered_down": is_off,
        "is_silent": node["is_silent"] and not is_off,
    }


def reason_text(state: Row) -> str:
    """Return why the node is out of service, with who said so and when."""
    by = ", ".join(filter(None, [state["reason_by"], state["reason_at"] and format_time(state["reason_at"])]))
    return f"{state['reason']} ({by})".removesuffix(" ()") if state["reason"] else ""


def pending_jobs(connection: DuckDBPyConnection, **wanted: str | None) -> list[Row]:
    """Return the jobs that wait, the oldest first. `wanted` has values for columns of the view."""
    given = {name: value for name, value in wanted.items() if value}
    conditions = all_of(f'"{name}" = ${name}' for name in given)
    return select(connection, f"FROM pending_jobs WHERE {conditions} ORDER BY submitted_at, job_id", **given)
