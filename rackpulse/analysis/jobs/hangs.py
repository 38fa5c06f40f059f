"""The hangs that count as lost time: episodes of `job_hang` that turned critical.

One that stayed a warning may have been a wait for something that was still working.
"""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection


class Hang(NamedTuple):
    started_at: datetime
    resolved_at: datetime | None
    revision: int


Hangs = dict[str, list[Hang]]
"""Each job id's hangs, oldest first."""

# Within an episode severity only rises, so its last revision is among the critical ones.
_HANGS = """
    SELECT job_id, started_at, resolved_at, revision FROM {alerts}
    WHERE rule = 'job_hang' AND severity = 'critical' AND job_id NOTNULL
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1 ORDER BY started_at, id"""


def read_hangs(connection: DuckDBPyConnection, alerts: str) -> Hangs:
    """Read all hangs. `alerts` is SQL for the rows of the alerts table."""
    hangs = defaultdict(list)
    for job_id, *hang in connection.execute(_HANGS.format(alerts=alerts)).fetchall():
        hangs[job_id].append(Hang(*hang))
    return dict(hangs)
