"""Reads the usage, records and allocations from which jobs' summaries are made."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.intervals import floor_time
from rackpulse.analysis.jobs.hangs import Hangs
from rackpulse.analysis.jobs.runs import Allocation, Run, cgroup_values, find_runs
from rackpulse.analysis.jobs.timing import NodeClocks, Timing, timing_of
from rackpulse.analysis.queries import select
from rackpulse.model.liveness import STALE_AFTER
from rackpulse.model.rows import Row
from rackpulse.model.units import HOUR
from rackpulse.sinks.tables.schemas.usage import JOB_CORRECTION, SCHEMA
from rackpulse.sinks.tables.schemas.windows import merge_sql
from rackpulse.sinks.views.efficiency import JOB_FIGURES, OF_JOBS, efficiency_sql
from rackpulse.sinks.views.pruning import pruning_files

VIEWS = ("_ledger_1m", "_ledger_1h", "_job_summaries", "job_records")
IS_WANTED = "job_id IN (SELECT unnest($job_ids::VARCHAR[]))"
_ALLOCATION = ("job_id", "node", "cgroup_id")
_ALLOCATION_SQL = ", ".join(_ALLOCATION)
_BUSY_FLOWS = ("cpu_s", "user_s", "gpu_busy_s", "sm_active_s", "tensor_active_s")
_AllocationKey = tuple[object, ...]

_STARTS = f"""
    SELECT {_ALLOCATION_SQL}, min(began__min) AS began, max(ts__max) AS seen, sum(samples__sum) AS samples
    FROM {{table}} WHERE kind = 'job' AND {IS_WANTED}
    GROUP BY {_ALLOCATION_SQL}, epoch(began__min)::BIGINT // 10"""
_JOB_LISTS = """
    SELECT node, ts AS hour, max(jobs_listed__max) AS listed_at FROM _ledger_1h
    SEMI JOIN (SELECT unnest($nodes::VARCHAR[]) AS node, unnest($hours::TIMESTAMPTZ[]) AS ts) USING (node, ts)
    WHERE kind = 'node' AND jobs_listed__max NOTNULL GROUP BY ALL"""

# Each rate is assigned to the nearest step, which is a minute or one tick. Rates across a gap are dropped.
_IMBALANCE = f"""
    WITH rates AS (
        SELECT job_id, run, node, round(epoch(ts) / step_s) AS step,
            sum(user_s__sum) / sum(user_s_span_s__sum) AS rate, sum(user_s_span_s__sum) AS span_s
        FROM _ledger_1m JOIN allocations USING ({_ALLOCATION_SQL})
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
    SELECT job_id, run, sum(samples__sum) FROM _ledger_1m JOIN allocations USING ({_ALLOCATION_SQL})
    WHERE kind = 'job' AND {IS_WANTED} GROUP BY ALL"""


def load_runs(
    connection: DuckDBPyConnection, job_ids: Collection[str], hangs: Hangs, clocks: NodeClocks | None
) -> dict[str, list[Run]]:
    records = defaultdict(list)
    for record in select(connection, f"FROM job_records WHERE {IS_WANTED}", job_ids=list(job_ids)):
        records[record["job_id"]].append(record)
    allocations = _load_allocations(connection, list(job_ids), clocks)
    return {
        job_id: find_runs(records[job_id], allocations.get(job_id, []), hangs.get(job_id, []))
        for job_id in job_ids
    }


def count_inputs(runs: Sequence[Run]) -> int:
    """Count the samples, records and revisions of hangs that one job's runs are made from."""
    samples = sum(allocation.own["samples__sum"] for run in runs for allocation in run.allocations)
    return int(samples + sum(run.records + sum(hang.revision for hang in run.hangs) for run in runs))


def outdated(connection: DuckDBPyConnection, job_ids: Collection[str], hangs: Hangs) -> set[str]:
    """Return the jobs that now have more inputs than their summaries were made from."""
    query = f"""
        WITH stored AS (
            SELECT job_id, samples__sum AS inputs FROM _ledger_1h WHERE kind = 'job'
            UNION ALL SELECT job_id, 1 FROM job_records
        )
        SELECT job_id, inputs - coalesce(known, 0) AS added
        FROM (SELECT job_id, sum(inputs) AS inputs FROM stored WHERE {IS_WANTED} GROUP BY job_id)
        LEFT JOIN (
            SELECT job_id, arg_max(inputs, revision) AS known
            FROM _job_summaries WHERE {IS_WANTED} GROUP BY job_id
        ) USING (job_id)"""
    return {
        job_id
        for job_id, added in connection.execute(query, {"job_ids": list(job_ids)}).fetchall()
        if added + sum(hang.revision for hang in hangs.get(job_id, ())) > 0
    }


def node_imbalances(
    connection: DuckDBPyConnection, runs: Mapping[str, Sequence[Run]]
) -> dict[tuple[str, int], float]:
    """Return the imbalance between nodes, by job id and run. It is 0 for a run on one node.

    A run is left out if any of its minutes have expired, or if a wrong clock would misalign its nodes. The
    connection must list the minutes' files after the hours', because minutes are stored first.
    """
    of_single_nodes, allocations, samples = {}, [], {}
    for job_id, run in ((job_id, run) for job_id, its_runs in runs.items() for run in its_runs):
        if len({allocation.node for allocation in run.allocations}) > 1:
            if run.has_wrong_dates:
                continue
            step_s = max(60, *(allocation.tick.total_seconds() for allocation in run.allocations))
            samples[job_id, run.number] = sum(cgroup_values(run.allocations, "samples__sum"))
            allocations += [
                {key: allocation.own[key] for key in _ALLOCATION}
                | {"run": run.number, "step_s": float(step_s)}
                for allocation in run.allocations
            ]
        elif run.allocations and run.record.get("nodes", 1) == 1:
            of_single_nodes[job_id, run.number] = 0.0
    if not allocations:
        return of_single_nodes
    connection.register("allocations", pa.Table.from_pylist(allocations))
    wanted = {"job_ids": list({job_id for job_id, _ in samples})}
    kept = connection.execute(_SAMPLES_IN_MINUTES, wanted).fetchall()
    whole = {(job_id, number) for job_id, number, count in kept if count >= samples[job_id, number]}
    found = connection.execute(_IMBALANCE, wanted).fetchall()
    return of_single_nodes | {
        (job_id, number): value for job_id, number, value in found if (job_id, number) in whole
    }


def _load_allocations(
    connection: DuckDBPyConnection, job_ids: list[str], clocks: NodeClocks | None
) -> dict[str, list[Allocation]]:
    parts = f"(FROM _ledger_1h WHERE {IS_WANTED})"
    by_allocation: dict[_AllocationKey, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in select(connection, merge_sql(parts, SCHEMA.remove(0)), job_ids=job_ids):
        by_allocation[_key(row)][row["kind"]].append(row)
    if not by_allocation:
        return {}
    efficiencies = efficiency_sql(f"{parts} WHERE {OF_JOBS}", _ALLOCATION, JOB_FIGURES)
    timings = _timings(connection, [own for kinds in by_allocation.values() for own in kinds["job"]])
    lists = _later_job_lists(connection, timings)
    allocations = defaultdict(list)
    for efficiency in select(connection, efficiencies, job_ids=job_ids):
        key = _key(efficiency)
        kinds, timing = by_allocation[key], timings[key]
        [own], [host] = kinds["job"], kinds["host"]
        node, tick, later_lists = own["node"], timedelta(seconds=own["tick_s__max"]), lists[key]
        if clocks:
            if clocks.is_last_sample(node, timing.last_ts, tick):
                later_lists = [ts for ts in later_lists if not clocks.is_after_last_sample(node, ts)]
            timing = clocks.corrected(node, timing, tick)
        gpus, corrections = kinds["gpu"], kinds[JOB_CORRECTION]
        if suspended_s := sum(one["suspended_s__sum"] or 0 for one in corrections):
            running_share = max(1 - suspended_s / own["covered_s__sum"], 0)
            own, *gpus = (_while_running(row, running_share) for row in (own, *gpus))
        allocation = Allocation(
            own, host, efficiency, timing, bool(later_lists), kinds["socket"], gpus, bool(corrections)
        )
        allocations[own["job_id"]].append(allocation)
    return allocations


def _while_running(row: Row, running_share: float) -> Row:
    """Shorten the spans of a suspended job's busy times, so that their means leave the suspension out."""
    spans_s = {}
    for flow in _BUSY_FLOWS:
        if span_s := row[f"{flow}_span_s__sum"]:
            # A GPU may go on spinning while its process is stopped, and must not pass 100%.
            least_s = row[f"{flow}__sum"] if row["kind"] == "gpu" else 0
            spans_s[f"{flow}_span_s__sum"] = max(span_s * running_share, least_s)
    return {**row, **spans_s}


def _key(row: Row) -> _AllocationKey:
    return tuple(row[name] for name in _ALLOCATION)


def _timings(connection: DuckDBPyConnection, allocations: Sequence[Row]) -> dict[_AllocationKey, Timing]:
    """Time each allocation. If its samples do not add up to its length, the clock may have stepped."""

    def starts_in(table: str) -> dict[_AllocationKey, list[Row]]:
        found = defaultdict(list)
        job_ids = list({own["job_id"] for own in doubtful})
        for row in select(connection, _STARTS.format(table=table), job_ids=job_ids):
            found[_key(row)].append(row)
        return found

    timings = {_key(own): Timing(own["began__min"], own["ts__max"], own["ts__max"]) for own in allocations}
    doubtful = [
        own
        for own in allocations
        if own["origin__max"] != "imported"  # Each file counts a job's age from its own first record of it.
        and abs(own["ts__max"] - own["began__min"] - timedelta(seconds=own["covered_s__sum"])) > STALE_AFTER
    ]
    if doubtful:
        hours = starts_in("_ledger_1h")
        first = min(own["began__min"] for own in doubtful)
        with pruning_files(connection, first - HOUR, max(own["ts__max"] for own in doubtful)):
            minutes = starts_in("_ledger_1m")
        for own in doubtful:
            has_minutes = sum(part["samples"] for part in minutes[_key(own)]) >= own["samples__sum"]
            timings[_key(own)] = timing_of((minutes if has_minutes else hours)[_key(own)])
    return timings


def _later_job_lists(
    connection: DuckDBPyConnection, timings: Mapping[_AllocationKey, Timing]
) -> dict[_AllocationKey, list[datetime]]:
    """Find when each allocation's node listed its jobs after its last sample, in that hour or the next.

    A list that came much later, or from a clock far ahead, does not tell when the job left.
    """
    windows = {}
    for key, timing in timings.items():
        hour = floor_time(timing.last_ts, 3600)
        windows[key] = [(key[_ALLOCATION.index("node")], start) for start in (hour, hour + HOUR)]
    nodes, hours = zip(*{window for pair in windows.values() for window in pair}, strict=True)
    found = select(connection, _JOB_LISTS, nodes=list(nodes), hours=list(hours))
    listed = {(row["node"], row["hour"]): row["listed_at"] for row in found}
    return {
        key: [listed[one] for one in pair if one in listed and listed[one] > timings[key].last_ts]
        for key, pair in windows.items()
    }
