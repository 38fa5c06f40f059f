"""Reports what was reserved and what was used, now or over a period."""

import re
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.arithmetic import known_sum, overall_efficiency_pct
from rackpulse.analysis.clocks import VIEWS as CLOCK_VIEWS
from rackpulse.analysis.clocks import Clocks, aligned, aligned_rows, read_clocks
from rackpulse.analysis.expiry import SHORTEST_KEPT, window_start
from rackpulse.analysis.history import HOURS, hours_and_minutes_sql
from rackpulse.analysis.queries import select, select_between
from rackpulse.model.liveness import silent_after_s
from rackpulse.model.rows import Row
from rackpulse.model.units import HOUR
from rackpulse.presentation.periods import format_period
from rackpulse.sinks.tables.schemas.jobs import latest_summaries
from rackpulse.sinks.views.efficiency import (
    JOB_FIGURES,
    NODE_FIGURES,
    OF_JOBS,
    OF_NODES,
    Figure,
    efficiency_sql,
)
from rackpulse.sinks.views.pruning import pruning_files
from rackpulse.sinks.views.scope import ForbiddenError, Scope
from rackpulse.system.logs import log

VIEWS = ("_ledger_1m", "_ledger_1h", "_job_summaries", "jobs", "gpu_inventory", *CLOCK_VIEWS)
Grouping = Literal["node", "partition", "user", "account", "cluster"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
RANKINGS = {
    "gpus": ("unused_gpu_hours", "unused_core_hours"),
    "cores": ("unused_core_hours", "unused_gpu_hours"),
    "energy": ("unused_kwh",),
    "name": (),
}
_USE_HOURS = [
    f"{figure}_{unit}_hours"
    for unit in ("core", "gpu")
    for figure in ("reserved", "measured", "used", "unused")
]
_HUNG_HOURS = ("hung_core_hours", "hung_gpu_hours")
_SUMMED = (*_USE_HOURS, "unused_kwh", *_HUNG_HOURS)
_MEANS = ("reserved_cores", "busy_cores", "reserved_gpus", "measured_gpus", "active_gpus", "busy_gpus")
_NODE_COLUMNS = ("node", *(figure.name for figure in NODE_FIGURES), "gpu_models")
_GROUP_COLUMNS = (
    "jobs",
    "reserved_cores",
    "reserved_gpus",
    "cpu_efficiency_pct",
    "gpu_efficiency_pct",
    *_SUMMED,
)
_CLOCK_TOLERANCE = timedelta(minutes=1)

_ALIGNED_MINUTES = aligned_rows("_ledger_1m", "origin__max", ("ts", "ts__max"))
_SUMS = sorted(set(re.findall(r"\w+__sum", " ".join(one.sql for one in NODE_FIGURES + JOB_FIGURES))))
_WEIGHTED_SUMS = ", ".join(f"{name} * coalesce(weight, 1) AS {name}" for name in _SUMS)
_WEIGHTED_MINUTES = f"""(
    SELECT * EXCLUDE (weight) REPLACE ({_WEIGHTED_SUMS})
    FROM {_ALIGNED_MINUTES}
    LEFT JOIN (SELECT unnest($nodes::VARCHAR[]) AS node, unnest($weights::DOUBLE[]) AS weight) USING (node)
)"""
_LAST_ROWS = """SELECT node, origin__max = 'imported' AS is_imported, max(ts__max) AS greatest_ts,
        max(ts__max) FILTER (ts__max <= $limit) AS latest
    FROM _ledger_1h WHERE kind = 'node' AND ts >= $since GROUP BY ALL"""
_LACKS_MINUTES = """SELECT (SELECT sum(samples__sum) FROM _ledger_1h WHERE kind = 'node' AND ts = $since) > (
    SELECT coalesce(sum(samples__sum), 0) FROM _ledger_1m WHERE kind = 'node' AND ts >= $since AND ts < $until
) AS lacks"""
_ENDS = [
    Figure("first_s", "s", "When its samples begin", "min(epoch(ts__max) - covered_s__sum)"),
    Figure("last_s", "s", "When they end", "max(epoch(ts__max))"),
]
_TICK = Figure("tick_s", "s", "Its sampling interval", "max(tick_s__max)")
_LONGEST_INTERVAL_TICKS = 2.5
_NODES = f"""
    SELECT nodes.*, gpu_models
    FROM ({efficiency_sql(f"parts WHERE {OF_NODES}", ["node"], [*NODE_FIGURES, *_ENDS, _TICK])}) AS nodes
    LEFT JOIN (SELECT node, list(DISTINCT name ORDER BY name) FILTER (name NOTNULL) AS gpu_models
        FROM gpu_inventory GROUP BY node) USING (node)"""
_ALLOCATIONS = efficiency_sql(f"parts WHERE {OF_JOBS}", ["job_id", "node", "cgroup_id"], JOB_FIGURES + _ENDS)
# A summary lists its run's allocations. One that is in no list, being new or from an older release,
# counts for the last run that had started.
_SAMPLED_RUNS = f"""
    SELECT job_id, run, max("user") AS "user", {", ".join(f"sum({name}) AS {name}" for name in _SUMMED)}
    FROM (
        FROM ({_ALLOCATIONS}) LEFT JOIN (
            SELECT job_id, run, epoch(started_at) AS started_s, allocations::JSON::VARCHAR[] AS listed
            {latest_summaries("_job_summaries")}
        ) USING (job_id)
        QUALIFY 1 = row_number() OVER (
            PARTITION BY job_id, node, cgroup_id
            ORDER BY list_contains(listed, concat(node, '/', cgroup_id)) DESC, started_s < last_s DESC,
                abs(last_s - started_s)
        )
    ) GROUP BY job_id, run"""
# Where accounting stands in for samples, its figures are spread evenly over the run. A run's use counts
# only up to its reservation, or it would hide what others waste.
_RUNS = f"""
    WITH sampled AS ({_SAMPLED_RUNS}),
    timed AS (
        SELECT *, elapsed_s + coalesce(suspended_s, 0) AS span_s,
            least(epoch(started_at) + span_s, epoch($until)) - greatest(epoch(started_at), epoch($since))
                AS inside_s
        FROM jobs
    ), runs AS (
        SELECT sampled.*, account, partition, cores, gpus,
            sampled.job_id IS NULL OR basis = 'accounting' AS by_accounting,
            CASE WHEN inside_s > 0 THEN inside_s / span_s END AS share, share * elapsed_s / 3600 AS hours,
            timed.unused_core_hours AS all_unused_hours, timed.cpu_efficiency_pct AS whole_pct,
            logged_gpu_hours * share AS logged_hours, timed.gpu_efficiency_pct / 100 AS logged_busy,
            timed.hung_core_hours AS all_hung_hours, coalesce(timed.user, sampled.user) AS owner
        FROM sampled FULL JOIN timed ON sampled.job_id = timed.job_id AND sampled.run = timed.run
        WHERE sampled.job_id NOTNULL OR (inside_s > 0 AND basis IS DISTINCT FROM 'samples')
    )
    SELECT owner AS "user", account, partition, by_accounting,
        if(by_accounting, cores * hours, reserved_core_hours) AS reserved_core_hours,
        if(by_accounting, gpus * hours, reserved_gpu_hours) AS reserved_gpu_hours,
        if(by_accounting, if(whole_pct NOTNULL, cores * hours, NULL), measured_core_hours)
            AS measured_core_hours,
        if(by_accounting, cores * hours * if(whole_pct > 100, 100, whole_pct) / 100, used_core_hours)
            AS used_core_hours,
        if(by_accounting, all_unused_hours * share, unused_core_hours) AS unused_core_hours,
        coalesce(measured_gpu_hours, logged_hours) AS measured_gpu_hours,
        coalesce(used_gpu_hours, logged_hours * logged_busy) AS used_gpu_hours,
        coalesce(unused_gpu_hours, logged_hours * (1 - logged_busy)) AS unused_gpu_hours, unused_kwh,
        if(by_accounting, all_hung_hours * share, hung_core_hours) AS hung_core_hours, hung_gpu_hours
    FROM runs"""


class Period(NamedTuple):
    since: datetime
    until: datetime
    clocks: Clocks | None = None
    """If set, samples are dated by the reader's clock instead of their node's."""

    @property
    def is_latest(self) -> bool:
        """Whether no period was asked for, so that this is the last minute or two in the store."""
        return self.clocks is not None


class Report(NamedTuple):
    period: Period
    cluster: Row
    """The totals. Its hours, energy and efficiencies are those of `rows` together."""
    rows: list[Row]
    ranking: str


def columns_of(by: Grouping) -> tuple[str, ...]:
    if by == "cluster":
        return tuple(_cluster_totals([]))
    return _NODE_COLUMNS if by == "node" else (by, *_GROUP_COLUMNS)


def choose_period(
    connection: DuckDBPyConnection, since: datetime | None, until: datetime | None, now: datetime
) -> Period:
    """Return the period to report, from a full minute. Where minutes have expired, it grows to full hours."""
    if since or until:
        start = since or datetime.fromtimestamp(0, UTC)
        asked = Period(start.replace(second=0, microsecond=0), min(until or now, now))
        if (period := _widened_if_expired(connection, asked)) != asked:
            log.warning("Those minutes have expired, so the period is %s", format_period(*period[:2]))
        return period
    clocks = read_clocks(connection, now)
    # Searching all history is slow, and needed only if nothing is being stored.
    latest = _newest_sample_at(connection, clocks, now - timedelta(days=1))
    if latest is None or latest < now - _CLOCK_TOLERANCE:
        latest = _newest_sample_at(connection, clocks, datetime.min.replace(tzinfo=UTC)) or now
    start = (min(latest, now) - timedelta(minutes=1)).replace(second=0, microsecond=0)
    period = Period(start, latest + timedelta(microseconds=1), clocks)
    return _widened_if_expired(connection, period)


def _newest_sample_at(connection: DuckDBPyConnection, clocks: Clocks, since: datetime) -> datetime | None:
    """Return the newest sample's time. For a node without receipts, ignore samples dated in the future."""
    sent, times = {}, []
    for row in select(connection, _LAST_ROWS, since=since, limit=clocks.now + _CLOCK_TOLERANCE):
        if row["node"] in clocks.by_node and not row["is_imported"]:
            sent[row["node"]] = clocks.corrected(row["node"], row["greatest_ts"])
        else:
            times.append(row["latest"])
    if newest := clocks.newest(sent):
        times.append(min(newest, max(sent.values())))  # The rollup is stored after the receipts.
    return max(filter(None, times), default=None)


def _widened_if_expired(connection: DuckDBPyConnection, period: Period) -> Period:
    def hour_without_minutes(moment: datetime) -> datetime | None:
        hour = window_start(moment, HOURS)
        if hour == moment or datetime.now(UTC) - hour < SHORTEST_KEPT:
            return None
        return hour if select_between(connection, _LACKS_MINUTES, hour, hour + HOUR)[0]["lacks"] else None

    first, last = map(hour_without_minutes, (period.since, period.until))
    return period._replace(since=first or period.since, until=last + HOUR if last else period.until)


def report(connection: DuckDBPyConnection, period: Period, by: Grouping, ranking: str = "gpus") -> Report:
    since, until, clocks = period
    weights: dict[str, float] = {}

    def of_period(query: str, **parameters: object) -> list[Row]:
        minutes = _WEIGHTED_MINUTES if weights else _ALIGNED_MINUTES if clocks else "_ledger_1m"
        if weights:
            parameters |= {"nodes": list(weights), "weights": list(weights.values())}
        parts = hours_and_minutes_sql("_ledger_1h", minutes, since, until)
        query = f"WITH parts AS NOT MATERIALIZED ({parts}) {query}"
        with aligned(connection, clocks, since, until) if clocks else pruning_files(connection, since, until):
            return select(connection, query, since=since, until=until, **parameters)

    rows = of_period(_NODES)
    if clocks and (weights := _weights(rows, clocks, period)):
        rows = of_period(_NODES)
    cluster = _cluster_totals(rows, None if period.is_latest else _sampled_span_s(rows))
    if by == "cluster":
        return Report(period, cluster, [cluster], ranking)
    if by != "node":
        sampled_h = max(node["covered_s"] for node in rows) / 3600 if period.is_latest and rows else None
        rows = of_period(_group_sql(by), sampled_h=sampled_h or None)
        cluster = {**cluster, **_summed_use(rows)}
    return Report(period, cluster, ranked(natsorted(rows, key=lambda row: row[by] or ""), ranking), ranking)


def groupings_for(scope: Scope | None) -> tuple[Grouping, ...]:
    """Return the allowed groupings, the default first. A row for each node would reveal other users' jobs."""
    return ("user", "account", "partition", "cluster") if scope else GROUPINGS


def report_for(
    connection: DuckDBPyConnection, scope: Scope | None, period: Period, by: Grouping, ranking: str
) -> Report:
    """Under a scope, the rows sum the reader's jobs, and the totals are still those of all nodes."""
    if by not in groupings_for(scope):
        raise ForbiddenError(f"see efficiency by {by}")
    found = report(connection, period, by, ranking)
    if scope and by != "cluster":
        return found._replace(cluster=report(connection, period, "cluster").cluster)
    return found


def _weights(nodes: list[Row], clocks: Clocks, period: Period) -> dict[str, float]:
    """Return, by node, the factor that scales its sampled time to that of the other nodes.

    A node with a wrong clock has more or less of the period, because its minutes start at other moments. One
    whose clock was set back has filled some minutes twice. Nodes that have stopped are not scaled.
    """
    covered = [node for node in nodes if node["covered_s"]]

    def slack_s(node: Row) -> float:
        return float(_LONGEST_INTERVAL_TICKS * node["tick_s"])

    span_s = (period.until - period.since).total_seconds()
    on_time = [
        one for one in covered if not clocks.skew(one["node"]) and one["covered_s"] <= span_s + slack_s(one)
    ]
    usual_s = max((node["covered_s"] for node in on_time), default=span_s)
    weights = {node["node"]: usual_s / node["covered_s"] for node in covered}
    for node in on_time:
        late_s = period.until.timestamp() - node["last_s"]
        has_stopped = late_s > silent_after_s(node["tick_s"])
        if has_stopped or node["covered_s"] + node["tick_s"] / 2 >= span_s - late_s:
            del weights[node["node"]]
    return weights


def ranked(rows: list[Row], ranking: str) -> list[Row]:
    return sorted(rows, key=lambda row: [-(row[name] or 0) for name in RANKINGS[ranking]])


def _group_sql(by: Grouping) -> str:
    """`reserved_cores` and `reserved_gpus` are NULL without `$sampled_h`, the hours that samples cover."""
    period_h = "(epoch($until) - epoch($since)) / 3600"  # Accounting covers the whole period.
    hours = f"if(by_accounting AND $sampled_h::DOUBLE NOTNULL, {period_h}, $sampled_h::DOUBLE)"
    return f"""SELECT "{by}", count(*) AS jobs,
            sum(reserved_core_hours / {hours}) AS reserved_cores,
            sum(reserved_gpu_hours / {hours}) AS reserved_gpus,
            100 * sum(used_core_hours) / nullif(sum(measured_core_hours), 0) AS cpu_efficiency_pct,
            100 * sum(used_gpu_hours) / nullif(sum(measured_gpu_hours), 0) AS gpu_efficiency_pct,
            {", ".join(f"sum({name}) AS {name}" for name in _SUMMED)}
        FROM ({_RUNS}) GROUP BY ALL"""


def _summed_use(rows: list[Row]) -> dict[str, float | None]:
    return {
        "cpu_efficiency_pct": overall_efficiency_pct(rows, "core", "cpu"),
        "gpu_efficiency_pct": overall_efficiency_pct(rows, "gpu", "gpu"),
    } | {name: known_sum(rows, name) for name in _SUMMED}


def _sampled_span_s(nodes: list[Row]) -> float:
    ends_s = [node[end.name] for node in nodes for end in _ENDS if node[end.name] is not None]
    return float(max(ends_s, default=0) - min(ends_s, default=0))


def _cluster_totals(nodes: list[Row], span_s: float | None = None) -> Row:
    """Total the nodes. With `span_s`, a node that was there for half of that time adds half of its mean."""

    def known(name: str) -> list[float]:
        return [node[name] for node in nodes if node[name] is not None]

    def total(name: str) -> float | None:
        if span_s and name in _MEANS and known(name):
            return float(sum((node[name] or 0) * min(node["covered_s"] / span_s, 1) for node in nodes))
        return known_sum(nodes, name)

    totals, reserved, efficiencies = _summed_use(nodes), known("reserved_cores"), known("cpu_efficiency_pct")
    return {
        "nodes": len(nodes),
        "reserved_nodes": sum(map(bool, reserved)) if reserved else None,
        "nodes_of_unknown_reservation": len(nodes) - len(reserved),
        "cpu_efficiency_pct": totals["cpu_efficiency_pct"],
        "mean_cpu_efficiency_pct": fmean(efficiencies) if efficiencies else None,
        "gpu_efficiency_pct": totals["gpu_efficiency_pct"],
        "measured_cores": sum(node["cores"] or 0 for node in nodes if node["busy_cores"] is not None),
        "origin": max((node["origin"] for node in nodes), default=None),
        **{name: total(name) for name in ("cores", "gpus", *_MEANS)},
        **totals,
    }
