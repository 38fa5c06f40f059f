"""Finds jobs among the summaries, and judges them."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import BACKFILLED_VIEWS
from rackpulse.analysis.jobs.alerted import ErrorCounter, with_alerts
from rackpulse.analysis.jobs.error_counts import count_errors
from rackpulse.analysis.jobs.findings import Verdict, judge
from rackpulse.analysis.jobs.runs import ENDED, UNKNOWN
from rackpulse.analysis.queries import all_of, select, stream
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.jobs.slurm_text import FINAL_STATES
from rackpulse.model.rows import Row
from rackpulse.model.selections import read_selection
from rackpulse.sinks.tables.schemas.alerts import from_row
from rackpulse.sinks.tables.schemas.jobs import JOB_COLUMNS, latest_summaries
from rackpulse.sinks.views.incidents import BACKFILLED_IDS
from rackpulse.system.errors import RackpulseError

VIEWS = ("_job_summaries", *BACKFILLED_VIEWS)
ANY_FINDING = "any"
STATES = sorted({*UNFINISHED_STATES, *FINAL_STATES, "REQUEUED", "RESIZED", ENDED, UNKNOWN})
ORDERS = {
    "newest": "started_at DESC",
    "gpus": "unused_gpu_hours DESC NULLS LAST, unused_core_hours DESC NULLS LAST",
    "cores": "unused_core_hours DESC NULLS LAST",
    "energy": "unused_kwh DESC NULLS LAST",
}
LISTED_COLUMNS = (*JOB_COLUMNS, "findings", "not_judged")
_NESTED = ("missing", "node_wide", "per_node", "per_gpu")
_JOBS = f"SELECT * EXCLUDE (allocations, inputs, revision) {latest_summaries('_job_summaries')}"
_GRANTED = ("partition_most_mem_bytes", "partition_longest_s")
# Estimates each partition's limits: the most that at least two users were given in its last 30 days of use.
# One user's jobs may be an exception, and limits change over time.
_PARTITIONS = """
    WITH days AS (
        SELECT partition, "user", floor(epoch(started_at) / 86400) AS day,
            max(mem_limit_bytes // nullif(nodes, 0)) AS mem_bytes, max(time_limit_s) AS time_s
        FROM _job_summaries WHERE "user" NOTNULL GROUP BY partition, "user", day
        QUALIFY day >= max(day) OVER (PARTITION BY partition) - 30
    ), users AS (
        SELECT partition, max(mem_bytes) AS mem_bytes, max(time_s) AS time_s
        FROM days GROUP BY partition, "user"
    )
    SELECT partition, max(mem_bytes, 2)[2] AS partition_most_mem_bytes,
        max(time_s, 2)[2] AS partition_longest_s
    FROM users GROUP BY partition"""
_WITH_ALERTS = f"""({_JOBS}) LEFT JOIN ({_PARTITIONS}) USING (partition) LEFT JOIN (
    SELECT job_id, list(alert) AS alerts
    FROM (
        SELECT unnest(list_distinct(list_append(jobs, job_id))) AS job_id, alert
        FROM alerts AS alert WHERE id NOT IN {BACKFILLED_IDS}
    )
    GROUP BY job_id
) USING (job_id)"""


class JobFilter(NamedTuple):
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    state: str | None = None
    name: str | None = None
    """Matches any part of the job's name."""
    node: str | None = None
    finding: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    array: str | None = None
    """The id that sbatch printed for a job array."""


class Job(NamedTuple):
    row: Row
    verdict: Verdict

    def as_record(self) -> dict[str, Any]:
        """The summary and the verdict, as the API and `--format json` give them."""
        findings = [one._asdict() | {"alert": one.alert and one.alert.id} for one in self.verdict.findings]
        judged = {"not_judged": self.verdict.not_judged, "unchecked": list(self.verdict.unchecked)}
        return {**self.row, "findings": findings, **judged}

    def as_listed(self) -> dict[str, Any]:
        record = self.as_record()
        return {name: record[name] for name in LISTED_COLUMNS}


_CONDITIONS = {
    "user": '"user" = $user',
    "account": "account = $account",
    "partition": "partition = $partition",
    "state": "state = upper($state)",
    "name": "contains(lower(name), lower($name))",
    "node": "node_list IN (SELECT unnest($node::VARCHAR[]))",
    "since": "coalesce(ended_at >= $since, true)",
    "until": "started_at < $until",
    "array": "starts_with(alias, $array || '_')",
}


def find_jobs(
    connection: DuckDBPyConnection,
    wanted: JobFilter,
    limits: JobThresholds,
    order: str = "newest",
    most: int | None = None,
) -> Iterator[Job]:
    given = {name: value for name in _CONDITIONS if (value := getattr(wanted, name))}
    if wanted.node:
        is_chosen = read_selection(wanted.node).has
        given["node"] = [text for text, nodes in _node_lists(connection) if any(map(is_chosen, nodes))]
    where = all_of(_CONDITIONS[name] for name in given)
    query = f"FROM {_WITH_ALERTS} WHERE {where} ORDER BY {ORDERS[order]}, length(job_id) DESC, job_id DESC"
    if most and not wanted.finding:
        query += f" LIMIT {most:d}"  # Saves sorting every job.
    jobs = (_judged(row, limits) for row in stream(connection, query, **given))
    return islice((job for job in jobs if _has_finding(job, wanted.finding)), most)


def nodes_of_jobs(connection: DuckDBPyConnection) -> set[str]:
    """Every node that a job ran on. For imported jobs, this includes nodes without an agent."""
    return {node for _, nodes in _node_lists(connection) for node in nodes}


def _node_lists(connection: DuckDBPyConnection) -> Iterator[tuple[str, frozenset[str]]]:
    for row in select(connection, "SELECT DISTINCT node_list FROM _job_summaries WHERE node_list NOTNULL"):
        with suppress(RackpulseError):  # A node list that cannot be read names no node.
            yield row["node_list"], read_selection(row["node_list"]).names


def _has_finding(job: Job, wanted: str | None) -> bool:
    kinds = [finding.kind for finding in job.verdict.findings]
    return not wanted or wanted in kinds or (wanted == ANY_FINDING and bool(kinds))


def runs_of(
    connection: DuckDBPyConnection, job_id: str, limits: JobThresholds, ended_as: str | None = None
) -> list[Job]:
    """A job's runs, oldest first, by its id or an alias like `123_4`. It also needs `error_counts.VIEWS`.

    `ended_as` is the last run's final state, for a caller that may know it before the store does.
    """
    rows = select(
        connection, f"FROM {_WITH_ALERTS} WHERE $id IN (job_id, alias) ORDER BY started_at", id=job_id.strip()
    )
    if ended_as and rows and rows[-1]["state"] == ENDED:
        rows[-1] = {**rows[-1], "state": ended_as}
    return [_judged(row, limits, partial(count_errors, connection)) for row in rows]


def choices(connection: DuckDBPyConnection) -> Row:
    """The users, accounts, partitions and states that jobs can be filtered by."""
    lists = (
        f'coalesce(list(DISTINCT "{name}" ORDER BY "{name}") FILTER ("{name}" NOTNULL), []) AS "{name}"'
        for name in ("user", "account", "partition", "state")
    )
    return select(connection, f"SELECT {', '.join(lists)} FROM ({_JOBS})")[0]


def _judged(row: Row, limits: JobThresholds, count: ErrorCounter | None = None) -> Job:
    parsed: dict[str, Any] = {**row, **{name: msgspec.json.decode(row[name]) for name in _NESTED}}
    alerts = map(from_row, parsed.pop("alerts") or ())
    granted = {name: parsed.pop(name) for name in _GRANTED}
    return Job(parsed, with_alerts(judge(parsed | granted, limits), parsed, alerts, count))
