"""The hangs that count as lost time: `job_hang` alerts that turned critical.

One that stayed a warning may have been a wait for something that was still working.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection


class Hang(NamedTuple):
    since: datetime
    resolved_at: datetime | None
    revision: int


Hangs = dict[str, list[Hang]]
"""Each job id's hangs, oldest first."""

# An alert's severity only rises, so its last revision is among the critical ones.
_HANGS = """
    SELECT job_id, started_at, evidence, resolved_at, revision FROM {alerts}
    WHERE rule = 'job_hang' AND severity = 'critical' AND job_id NOTNULL
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1 ORDER BY started_at, id"""


def hung_since(started_at: datetime, evidence: Mapping[str, Any]) -> datetime:
    """When a critical alert's job began to lose time. The alert may start sooner, as with a checkpoint."""
    quiet_since_at = evidence.get("quiet_since_at")
    return datetime.fromisoformat(quiet_since_at) if quiet_since_at else started_at


def read_hangs(connection: DuckDBPyConnection, alerts: str) -> Hangs:
    """Read all hangs. `alerts` is SQL for the rows of the alerts table."""
    hangs = defaultdict(list)
    rows = connection.execute(_HANGS.format(alerts=alerts)).fetchall()
    for job_id, started_at, evidence, resolved_at, revision in rows:
        hangs[job_id].append(Hang(hung_since(started_at, json.loads(evidence)), resolved_at, revision))
    return dict(hangs)
