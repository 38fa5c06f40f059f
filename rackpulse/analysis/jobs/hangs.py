"""The hangs that count as lost time: `job_hang` alerts that turned critical.

One that stayed a warning may have been a wait for something that was still working.
"""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection


class Hang(NamedTuple):
    since: datetime
    resolved_at: datetime | None
    revision: int


Hangs = dict[str, list[Hang]]
"""Each job id's hangs, oldest first."""

# An alert's severity only rises, so its last revision is among the critical ones. The alert may start before
# the job loses any time, as with a checkpoint, so the hang starts when the job fell quiet.
_HANGS = """
    SELECT job_id, coalesce((evidence ->> 'quiet_since_at')::TIMESTAMPTZ, started_at), resolved_at, revision
    FROM {alerts}
    WHERE rule = 'job_hang' AND severity = 'critical' AND job_id NOTNULL
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1 ORDER BY started_at, id"""


def read_hangs(connection: DuckDBPyConnection, alerts: str) -> Hangs:
    """Read all hangs. `alerts` is SQL for the rows of the alerts table."""
    hangs = defaultdict(list)
    for job_id, *hang in connection.execute(_HANGS.format(alerts=alerts)).fetchall():
        hangs[job_id].append(Hang(*hang))
    return dict(hangs)
