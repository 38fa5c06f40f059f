"""The views `actions`, `node_states` and `pending_jobs`."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from rackpulse.model.actions import Action
from rackpulse.model.jobs.node_states import STATE_HOLDS_S
from rackpulse.sinks.engine import SQL_TYPES, from_json_sql, literal
from rackpulse.sinks.tables.actions import to_row
from rackpulse.sinks.tables.schemas.catalogue import ACTIONS, NODE_STATES, PENDING_JOBS
from rackpulse.sinks.views.files import Files, NewActions
from rackpulse.sinks.views.scans import scan_table


def operations_queries(files: Files) -> dict[str, Callable[[], str]]:
    return {
        "actions": partial(_actions_query, files),
        "node_states": partial(_node_states_query, files),
        "pending_jobs": partial(_pending_jobs_query, files),
    }


def actions_as_sql(actions: Sequence[Action]) -> str:
    """Return SQL for rows like those of the table."""
    structure = [{field.name: SQL_TYPES[field.type] for field in ACTIONS.schema}]
    rows = msgspec.json.encode(list(map(to_row, actions))).decode()
    return f"(SELECT unnest({from_json_sql(literal(rows), structure)}, max_depth := 2))"


def _actions_query(files: Files) -> str:
    new = files(NewActions(), "NULL") or actions_as_sql([])
    lists = ", ".join(f"{name}::JSON::VARCHAR[] AS {name}" for name in ("rules", "alert_ids"))
    return f"""SELECT DISTINCT ON (number) * REPLACE ({lists})
        FROM (FROM {scan_table(files, ACTIONS)} UNION ALL FROM {new})"""


def _node_states_query(files: Files) -> str:
    """The poller repeats every state each hour. Only the changes are shown."""
    return f"""SELECT ts, lead(ts) OVER (PARTITION BY node ORDER BY ts) AS until, node, state,
            scheduler_state, reason, reason_by, reason_at, origin
        FROM (
            FROM {scan_table(files, NODE_STATES)}
            QUALIFY [scheduler_state, reason]
                IS DISTINCT FROM lag([scheduler_state, reason]) OVER (PARTITION BY node ORDER BY ts)
        )"""


def _pending_jobs_query(files: Files) -> str:
    """Only the poller's latest list counts, and only while it is recent."""
    return f"""WITH records AS (
            FROM {scan_table(files, PENDING_JOBS)} WHERE ts > now() - INTERVAL {STATE_HOLDS_S} SECONDS
            QUALIFY listed_at = arg_max(listed_at, ts) OVER ()
        )
        SELECT job_id, name, "user", account, partition, qos, reason, submitted_at, nodes, cores, gpus,
            time_limit_s, origin
        FROM records QUALIFY row_number() OVER (PARTITION BY job_id ORDER BY ts DESC) = 1 AND is_waiting"""
