"""Where imported data lies in time. It is seldom recent, so pages that have nothing else open on it."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from rackpulse.analysis.queries import select
from rackpulse.app.components.period import Bounds
from rackpulse.app.components.store import opened
from rackpulse.model.rows import Row

_JOBS = """SELECT min(started_at) AS first_seen,
        max(coalesce(ended_at, started_at + to_seconds(elapsed_s), started_at)) AS last_seen
    FROM jobs WHERE origin = 'imported' HAVING count(*) > 0"""


def imported_jobs() -> list[Row]:
    """One row for `imported_range` that spans all imported jobs, or none."""
    with opened(["jobs"]) as connection:
        return select(connection, _JOBS)


def imported_range(seen: Iterable[Row]) -> Bounds | None:
    """The whole minutes that cover each row's `first_seen` and `last_seen`."""
    if not (ends := [row[end] for row in seen for end in ("first_seen", "last_seen") if row[end]]):
        return None
    since, until = (end.replace(second=0, microsecond=0) for end in (min(ends), max(ends)))
    return (since, until + timedelta(minutes=1)) if since < datetime.now(UTC) else None
