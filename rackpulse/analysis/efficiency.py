"""What was reserved and what was used, now or over a period."""

from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.queries import Row, select
from rackpulse.sinks.efficiency import JOB_FIGURES, NODE_FIGURES, efficiency_sql

VIEWS = ("_ledger_1m", "_ledger_1h", "jobs", "gpu_inventory")
Grouping = Literal["node", "partition", "user", "account", "cluster"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
RANKINGS = {
    "gpus": ("unused_gpu_hours", "unused_core_hours"),
    "cores": ("unused_core_hours", "unused_gpu_hours"),
    "energy": ("unused_kwh",),
    "name": (),
}
_HOURS = [
    f"{figure}_{unit}_hours"
    for unit in ("core", "gpu")
    for figure in ("reserved", "measured", "used", "unused")
]
_COUNTS = ("cores", "reserved_cores", "busy_cores", "gpus", "reserved_gpus", "active_gpus", "busy_gpus")
NODE_COLUMNS = ("node", *(figure.name for figure in NODE_FIGURES), "gpu_models")
GROUP_COLUMNS = (
    "jobs",
    "reserved_cores",
    "reserved_gpus",
    "cpu_efficiency_pct",
    "gpu_efficiency_pct",
    *_HOURS,
    "unused_kwh",
)
_CLOCKS_AHEAD = timedelta(minutes=1)

# Whole hours come from the hourly table, which is smaller.
_PARTS = """(
    FROM _ledger_1h WHERE ts >= $first_hour AND ts < $last_hour
    UNION ALL FROM _ledger_1m WHERE ts >= $since AND ts < least($first_hour, $until)
    UNION ALL FROM _ledger_1m WHERE ts >= greatest($first_hour, $last_hour) AND ts < $until
)"""
_NODES = f"""
    SELECT nodes.*, gpu_models
    FROM ({efficiency_sql(f"{_PARTS} WHERE kind = 'node'", ["node"], NODE_FIGURES)}) AS nodes
    LEFT JOIN (SELECT node, list(DISTINCT name ORDER BY name) FILTER (name NOTNULL) AS gpu_models
        FROM gpu_inventory GROUP BY node) USING (node)"""
_PARTS_OF_RUNS = f"""(
    SELECT parts.*, jobs.run, jobs.user AS named_user, account, partition, basis
    FROM (FROM {_PARTS} WHERE kind = 'job') AS parts
    ASOF LEFT JOIN jobs ON parts.job_id = jobs.job_id AND ts__max + INTERVAL 1 MINUTE >= started_at
) WHERE basis IS DISTINCT FROM 'accounting'"""
# A run that no node has sampled counts by Slurm's figures, spread evenly over its time.
_RUNS = f"""
    WITH sampled AS (
        {efficiency_sql(_PARTS_OF_RUNS, ["job_id", "run", "named_user", "account", "partition"], JOB_FIGURES)}
    ), accounted AS (
        SELECT *, (
            least(epoch(started_at) + elapsed_s, epoch($until)) - greatest(epoch(started_at), epoch($since))
        ) / 3600 AS hours
        FROM jobs ANTI JOIN sampled USING (job_id, run) WHERE basis IS DISTINCT FROM 'samples' AND hours > 0
    )
    SELECT * REPLACE (coalesce(named_user, "user") AS "user") FROM sampled
    UNION ALL BY NAME SELECT "user", account, partition,
        cores * hours AS reserved_core_hours, gpus * hours AS reserved_gpu_hours,
        CASE WHEN cpu_efficiency_pct NOTNULL THEN cores * hours END AS measured_core_hours,
        cores * hours * cpu_efficiency_pct / 100 AS used_core_hours,
        unused_core_hours * hours * 3600 / elapsed_s AS unused_core_hours
    FROM accounted"""


class Period(NamedTuple):
    since: datetime
    until: datetime
    is_latest: bool = False
    """Nobody asked for it: it is the last minute or two that the store has."""


class Report(NamedTuple):
    period: Period
    cluster: Row
    rows: list[Row]
    ranking: str


def columns_of(by: Grouping) -> tuple[str, ...]:
    return NODE_COLUMNS if by == "node" else tuple(_cluster([])) if by == "cluster" else (by, *GROUP_COLUMNS)


def choose_period(
    connection: DuckDBPyConnection, since: datetime | None, until: datetime | None, now: datetime
) -> Period:
    """A period starts on a minute, as the ledger's rows do."""
    if since or until:
        start = since or datetime.fromtimestamp(0, UTC)
        return Period(start.replace(second=0, microsecond=0), min(until or now, now))
    query = "SELECT max(ts__max) AS latest FROM _ledger_1h WHERE kind = 'node' AND ts__max <= $limit"
    latest = select(connection, query, limit=now + _CLOCKS_AHEAD)[0]["latest"] or now
    start = (min(latest, now) - timedelta(minutes=1)).replace(second=0, microsecond=0)
    return Period(start, latest + timedelta(microseconds=1), is_latest=True)


def report(connection: DuckDBPyConnection, period: Period, by: Grouping, ranking: str = "gpus") -> Report:
    hour = {"minute": 0, "second": 0, "microsecond": 0}
    bounds = {
        "since": period.since,
        "until": period.until,
        "first_hour": (period.since + timedelta(minutes=59)).replace(**hour),  # type: ignore[arg-type]
        "last_hour": period.until.replace(**hour),  # type: ignore[arg-type]
    }
    rows = nodes = select(connection, _NODES, **bounds)
    cluster = _cluster(nodes)
    if by == "cluster":
        return Report(period, cluster, [cluster], ranking)
    if by != "node":
        span_s = (period.until - period.since).total_seconds()
        if period.is_latest:
            span_s = max((node["covered_s"] for node in nodes), default=span_s)
        rows = select(connection, _group_sql(by), span_h=span_s / 3600, **bounds)
    return Report(period, cluster, ranked(natsorted(rows, key=lambda row: row[by] or ""), ranking), ranking)


def ranked(rows: list[Row], ranking: str) -> list[Row]:
    return sorted(rows, key=lambda row: [-(row[name] or 0) for name in RANKINGS[ranking]])


def _group_sql(by: Grouping) -> str:
    return f"""SELECT "{by}", count(*) AS jobs,
            sum(reserved_core_hours) / $span_h AS reserved_cores,
            sum(reserved_gpu_hours) / $span_h AS reserved_gpus,
            100 * sum(used_core_hours) / nullif(sum(measured_core_hours), 0) AS cpu_efficiency_pct,
            100 * sum(used_gpu_hours) / nullif(sum(measured_gpu_hours), 0) AS gpu_efficiency_pct,
            {", ".join(f"sum({name}) AS {name}" for name in (*_HOURS, "unused_kwh"))}
        FROM ({_RUNS}) GROUP BY ALL"""


def _cluster(nodes: list[Row]) -> Row:
    def known(name: str) -> list[float]:
        return [node[name] for node in nodes if node[name] is not None]

    def efficiency_pct(unit: str) -> float | None:
        measured = sum(known(f"measured_{unit}_hours"))
        return 100 * sum(known(f"used_{unit}_hours")) / measured if measured else None

    return {
        "nodes": len(nodes),
        "reserved_nodes": sum(map(bool, known("reserved_cores"))) if known("reserved_cores") else None,
        "nodes_of_unknown_reservation": len(nodes) - len(known("reserved_cores")),
        "cpu_efficiency_pct": efficiency_pct("core"),
        "mean_cpu_efficiency_pct": fmean(known("cpu_efficiency_pct"))
        if known("cpu_efficiency_pct")
        else None,
        "gpu_efficiency_pct": efficiency_pct("gpu"),
        "origin": max((node["origin"] for node in nodes), default=None),
    } | {name: sum(known(name)) if known(name) else None for name in (*_COUNTS, *_HOURS, "unused_kwh")}
