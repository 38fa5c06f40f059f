"""Reads what the store has about some jobs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.jobs.runs import Run, Stay, find_runs
from rackpulse.analysis.jobs.timing import NodeClocks, Timing, timing_of
from rackpulse.analysis.queries import select
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import STALE_AFTER
from rackpulse.sinks.tables.usage import SCHEMA
from rackpulse.sinks.tables.windows import merge_sql
from rackpulse.sinks.views.efficiency import JOB_FIGURES, efficiency_sql

VIEWS = ("_ledger_1m", "_ledger_1h", "_job_summaries", "job_records")
IS_WANTED = "job_id IN (SELECT unnest($job_ids::VARCHAR[]))"
_STAY = ("job_id", "node", "cgroup_id")
_STAY_SQL = ", ".join(_STAY)
_HOUR = timedelta(hours=1)
_StayKey = tuple[object, ...]

_STARTS = f"""
    SELECT {_STAY_SQL}, min(began__min) AS began, max(ts__max) AS seen, sum(samples__sum) AS samples
    FROM {{ledger}} WHERE kind = 'job' AND {IS_WANTED}
    GROUP BY {_STAY_SQL}, epoch(began__min)::BIGINT // 10"""
_LISTS = """
    SELECT node, ts AS hour, max(jobs_listed__max) AS listed_at FROM _ledger_1h
    SEMI JOIN (SELECT unnest($nodes::VARCHAR[]) AS node, unnest($hours::TIMESTAMPTZ[]) AS ts) USING (node, ts)
    WHERE kind = 'node' AND jobs_listed__max NOTNULL GROUP BY ALL"""

# A rate belongs to the nearest minute, or longer sampling interval. One across a gap belongs to none.
_IMBALANCE = f"""
    WITH rates AS (
        SELECT job_id, run, node, round(epoch(ts) / step_s) AS step,
            sum(user_s__sum) / sum(user_s_span_s__sum) AS rate, sum(user_s_span_s__sum) AS span_s
        FROM _ledger_1m JOIN stays USING ({_STAY_SQL})
        WHERE kind = 'job' AND user_s_span_s__sum > 0 AND {IS_WANTED}
        GROUP BY job_id, run, node, step HAVING span_s <= 2.5 * max(step_s)
    ), lags AS (
        SELECT *, 1 - rate / max(rate) OVER peers AS lag
        FROM rates WINDOW peers AS (PARTITION BY job_id, run, step)
        QUALIFY count(*) OVER peers > 1 AND max(rate) OVER peers > 0
    )
    SELECT job_id, run, max(lag) AS imbalance
    FROM (SELECT job_id, run, node, sum(lag * span_s) / sum(span_s) AS lag FROM lags GROUP BY ALL)
    GROUP BY ALL"""
_SAMPLES_IN_MINUTES = f"""
    SELECT job_id, run, sum(samples__sum) FROM _ledger_1m JOIN stays USING ({_STAY_SQL})
    WHERE kind = 'job' AND {IS_WANTED} GROUP BY ALL"""


def load_runs(
    connection: DuckDBPyConnection, job_ids: Collection[str], clocks: NodeClocks | None = None
) -> dict[str, list[Run]]:
    records = defaultdict(list)
    for record in select(connection, f"FROM job_records WHERE {IS_WANTED}", job_ids=list(job_ids)):
        records[record["job_id"]].append(record)
    stays = _load_stays(connection, list(job_ids), clocks)
    return {job_id: find_runs(records[job_id], stays.get(job_id, [])) for job_id in job_ids}


def outdated(connection: DuckDBPyConnection, job_ids: Collection[str]) -> set[str]:
    """Those of the jobs that have more samples and records than their summaries stand on."""
    query = f"""
        WITH stored AS (
            SELECT job_id, samples__sum AS inputs FROM _ledger_1h WHERE kind = 'job'
            UNION ALL SELECT job_id, 1 FROM job_records
        )
        SELECT job_id
        FROM (SELECT job_id, sum(inputs) AS inputs FROM stored WHERE {IS_WANTED} GROUP BY job_id)
        LEFT JOIN (
            SELECT job_id, arg_max(inputs, revision) AS known
            FROM _job_summaries WHERE {IS_WANTED} GROUP BY job_id
        ) USING (job_id)
        WHERE inputs > coalesce(known, 0)"""
    return {row["job_id"] for row in select(connection, query, job_ids=list(job_ids))}


def node_imbalances(
    connection: DuckDBPyConnection, runs: Mapping[str, Sequence[Run]]
) -> dict[tuple[str, int], float]:
    """By job id and run. A job on one node is even, and one that has lost any of its minutes is left out.

    So is one with a wrong clock, whose nodes would be compared at different moments.
    The minutes must have been listed after the hours, as they are stored before them.
    """
    even, stays, samples = {}, [], {}
    for job_id, run in ((job_id, run) for job_id, its_runs in runs.items() for run in its_runs):
        if len({stay.node for stay in run.stays}) > 1:
            if run.has_wrong_dates:
                continue
            step_s = max(60, *(stay.tick.total_seconds() for stay in run.stays))
            samples[job_id, run.number] = sum(stay.own["samples__sum"] for stay in run.stays)
            stays += [
                {key: stay.own[key] for key in _STAY} | {"run": run.number, "step_s": float(step_s)}
                for stay in run.stays
            ]
        elif run.stays and run.record.get("nodes", 1) == 1:
            even[job_id, run.number] = 0.0
    if not stays:
        return even
    connection.register("stays", pa.Table.from_pylist(stays))
    wanted = {"job_ids": list({job_id for job_id, _ in samples})}
    kept = connection.execute(_SAMPLES_IN_MINUTES, wanted).fetchall()
    whole = {(job_id, number) for job_id, number, count in kept if count >= samples[job_id, number]}
    found = connection.execute(_IMBALANCE, wanted).fetchall()
    return even | {(job_id, number): value for job_id, number, value in found if (job_id, number) in whole}


def _load_stays(
    connection: DuckDBPyConnection, job_ids: list[str], clocks: NodeClocks | None
) -> dict[str, list[Stay]]:
    parts = f"(FROM _ledger_1h WHERE {IS_WANTED})"
    by_stay: dict[_StayKey, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in select(connection, merge_sql(parts, SCHEMA.remove(0)), job_ids=job_ids):
        by_stay[_key(row)][row["kind"]].append(row)
    if not by_stay:
        return {}
    efficiencies = efficiency_sql(f"{parts} WHERE kind = 'job'", _STAY, JOB_FIGURES)
    timings = _timings(connection, [own for kinds in by_stay.values() for own in kinds["job"]])
    lists = _next_lists(connection, timings)
    stays = defaultdict(list)
    for efficiency in select(connection, efficiencies, job_ids=job_ids):
        key = _key(efficiency)
        kinds, timing = by_stay[key], timings[key]
        [own], [host] = kinds["job"], kinds["host"]
        node, tick, later_lists = own["node"], timedelta(seconds=own["tick_s__max"]), lists[key]
        if clocks:
            if clocks.is_last_sample(node, timing.last_ts, tick):
                later_lists = [ts for ts in later_lists if not clocks.is_from_later_time(node, ts)]
            timing = clocks.corrected(node, timing, tick)
        stay = Stay(own, host, efficiency, timing, bool(later_lists), kinds["socket"], kinds["gpu"])
        stays[own["job_id"]].append(stay)
    return stays


def _key(row: Row) -> _StayKey:
    return tuple(row[name] for name in _STAY)


def _timings(connection: DuckDBPyConnection, stays: Sequence[Row]) -> dict[_StayKey, Timing]:
    """A stay whose samples fill its time had a steady clock. The others are looked at by the minute."""

    def starts_in(ledger: str) -> dict[_StayKey, list[Row]]:
        found = defaultdict(list)
        job_ids = list({own["job_id"] for own in doubtful})
        for row in select(connection, _STARTS.format(ledger=ledger), job_ids=job_ids):
            found[_key(row)].append(row)
        return found

    timings = {_key(own): Timing(own["began__min"], own["ts__max"], own["ts__max"]) for own in stays}
    doubtful = [
        own
        for own in stays
        if own["origin__max"] != "imported"  # Each file counts a job's age from its own first record of it.
        and abs(own["ts__max"] - own["began__min"] - timedelta(seconds=own["covered_s__sum"])) > STALE_AFTER
    ]
    if doubtful:
        minutes, hours = starts_in("_ledger_1m"), starts_in("_ledger_1h")
        for own in doubtful:
            has_minutes = sum(part["samples"] for part in minutes[_key(own)]) >= own["samples__sum"]
            timings[_key(own)] = timing_of((minutes if has_minutes else hours)[_key(own)])
    return timings


def _next_lists(
    connection: DuckDBPyConnection, timings: Mapping[_StayKey, Timing]
) -> dict[_StayKey, list[datetime]]:
    """When each stay's node listed its jobs after the stay's last sample, in that hour and the next.

    A list that came much later, or from a clock far ahead, does not tell when the job left.
    """
    windows = {}
    for key, timing in timings.items():
        hour = timing.last_ts.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
        windows[key] = [(key[_STAY.index("node")], start) for start in (hour, hour + _HOUR)]
    nodes, hours = zip(*{window for pair in windows.values() for window in pair}, strict=True)
    found = select(connection, _LISTS, nodes=list(nodes), hours=list(hours))
    listed = {(row["node"], row["hour"]): row["listed_at"] for row in found}
    return {
        key: [listed[one] for one in pair if one in listed and listed[one] > timings[key].last_ts]
        for key, pair in windows.items()
    }
