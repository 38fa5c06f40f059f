"""Reads what the store has about some jobs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.jobs.runs import Run, Stay, find_runs
from rackpulse.analysis.queries import Row, select
from rackpulse.sinks.efficiency import JOB_FIGURES, efficiency_sql
from rackpulse.sinks.ledger import SCHEMA
from rackpulse.sinks.windows import merge_sql

VIEWS = ("_ledger_1m", "_ledger_1h", "_job_summaries", "job_records")
IS_WANTED = "job_id IN (SELECT unnest($job_ids::VARCHAR[]))"
_STAY = ("job_id", "node", "cgroup_id")
_STAY_SQL = ", ".join(_STAY)

# A list that came much later, or from a clock far ahead, does not tell when the job left.
_OVER = f"""
    SELECT {_STAY_SQL} FROM (
        SELECT {_STAY_SQL}, max(ts__max) AS seen_at, unnest([max(ts), max(ts) + INTERVAL 1 HOUR]) AS hour
        FROM _ledger_1h WHERE kind = 'job' AND {IS_WANTED} GROUP BY {_STAY_SQL}
    ) AS stay SEMI JOIN (SELECT node, ts, jobs_listed__max FROM _ledger_1h WHERE kind = 'node') AS list
    ON stay.node = list.node AND hour = ts AND jobs_listed__max > seen_at"""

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


def load_runs(connection: DuckDBPyConnection, job_ids: Collection[str]) -> dict[str, list[Run]]:
    records = defaultdict(list)
    for record in select(connection, f"FROM job_records WHERE {IS_WANTED}", job_ids=list(job_ids)):
        records[record["job_id"]].append(record)
    stays = _load_stays(connection, list(job_ids))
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

    The minutes must have been listed after the hours, as they are stored before them.
    """
    even, stays, samples = {}, [], {}
    for job_id, run in ((job_id, run) for job_id, its_runs in runs.items() for run in its_runs):
        if len({stay.node for stay in run.stays}) > 1:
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


def _load_stays(connection: DuckDBPyConnection, job_ids: list[str]) -> dict[str, list[Stay]]:
    parts = f"(FROM _ledger_1h WHERE {IS_WANTED})"
    by_stay: dict[tuple[object, ...], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in select(connection, merge_sql(parts, SCHEMA.remove(0)), job_ids=job_ids):
        by_stay[tuple(row[key] for key in _STAY)][row["kind"]].append(row)
    if not by_stay:
        return {}
    efficiencies = efficiency_sql(f"{parts} WHERE kind = 'job'", _STAY, JOB_FIGURES)
    over = set(connection.execute(_OVER, {"job_ids": job_ids}).fetchall())
    stays = defaultdict(list)
    for efficiency in select(connection, efficiencies, job_ids=job_ids):
        stay = tuple(efficiency[key] for key in _STAY)
        kinds = by_stay[stay]
        [own], [host] = kinds["job"], kinds["host"]
        stays[own["job_id"]].append(Stay(own, host, efficiency, stay in over, kinds["socket"], kinds["gpu"]))
    return stays
