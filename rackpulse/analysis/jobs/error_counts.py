"""Counts an alert's errors within one run. The alert's own count may span many jobs."""

from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from rackpulse.analysis.intervals import floor_time
from rackpulse.analysis.jobs.runs import end_of
from rackpulse.analysis.queries import select_between
from rackpulse.model import Alert
from rackpulse.model.catalogue import GPU, NIC
from rackpulse.model.metrics import Counter
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES
from rackpulse.model.units import MINUTE

_FAMILIES = {family.name: family for family in (GPU, NIC)}
VIEWS = tuple(name + suffix for name in _FAMILIES for suffix in ("", "_1m"))
_LONGEST_WINDOW = timedelta(hours=1)
"""An alert's first count covers a window before its start, which is at most this long."""


def counters_of(alert: Alert) -> list[str]:
    """Return the counters whose increases the alert reports."""
    family = _FAMILIES.get(RULES[alert.rule].view) if alert.rule in RULES else None
    known = family.of_kind(Counter) if family else {}
    return [name for name in alert.evidence.get("increases", ()) if name in known]


def count_errors(connection: DuckDBPyConnection, job: Row, alert: Alert) -> dict[str, int] | None:
    """Return each counter's increase. None if the samples have expired, or a counter could not be read."""
    view, counters = RULES[alert.rule].view, counters_of(alert)
    since = max(job["started_at"], alert.started_at - _LONGEST_WINDOW)
    until = min(end_of(job), alert.resolved_at or end_of(job))
    keys = {"node": alert.node, "device": alert.device}
    keys |= {name: alert.evidence[name] for name in ("kind", "port") if alert.evidence.get(name) is not None}
    is_device = " AND ".join(f"{name} = ${name}" for name in keys)
    sums = ", ".join(f"sum({name}) AS {name}" for name in counters)
    totals: dict[str, int] = {}
    for suffix, start, stop in _split_by_view(since, until):
        query = f"""SELECT count(*) AS samples, {sums} FROM {view}{suffix}
            WHERE {is_device} AND ts >= $since AND ts < $until"""
        [row] = select_between(connection, query, start, stop, **keys)
        # Only a short part may fall between two samples.
        if not row["samples"] and (
            stop - start >= MINUTE or not _has_samples(connection, view, alert.node, start)
        ):
            return None
        totals |= {name: totals.get(name, 0) + int(row[name]) for name in counters if row[name] is not None}
    return totals if len(totals) == len(counters) else None


def _split_by_view(since: datetime, until: datetime) -> list[tuple[str, datetime, datetime]]:
    """Split a period into whole minutes, which are cheap to read, and raw rows at both ends.

    A row holds the increase up to its `ts`, so the row at `since` is left out and the one at `until` is kept.
    """
    start, stop = (moment + timedelta(microseconds=1) for moment in (since, until))
    first, last = (floor_time(moment, 60) for moment in (since + MINUTE, stop))
    if first >= last:
        return [("", start, stop)]
    return [("", start, first), ("_1m", first, last), ("", last, stop)]


def _has_samples(connection: DuckDBPyConnection, view: str, node: str | None, near: datetime) -> bool:
    query = f"SELECT 1 FROM {view} WHERE node = $node AND ts BETWEEN $since AND $until LIMIT 1"
    return bool(select_between(connection, query, near - MINUTE, near + MINUTE, node=node))
