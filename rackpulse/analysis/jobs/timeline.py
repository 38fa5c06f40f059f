"""One run's use of each of its nodes and GPUs, over time."""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.arithmetic import round_up
from rackpulse.analysis.history import HOURS, MINUTES, RAW, RESOLUTIONS, Resolution, select_lines
from rackpulse.analysis.jobs.runs import end_of
from rackpulse.analysis.queries import step_sql
from rackpulse.model.catalogue import GPU
from rackpulse.model.rows import Row
from rackpulse.sinks.views.efficiency import mean
from rackpulse.sinks.views.pruning import pruning_files

VIEWS = ("_ledger_1m", "_ledger_1h", "job_usage", "gpu", "mig", "gpu_1m", "gpu_1h", "job_gpus")
_CLOCK_TOLERANCE = timedelta(seconds=2)
_WITHIN = "WHERE ts BETWEEN $since AND $until"

# Each gives ts, device, tick_s, a weighted `load` and its `weight`, and `mem_used_bytes`.
_RAW_NODES = """SELECT ts, node AS device, tick_s, busy_s AS load, interval_s AS weight, mem_used_bytes
    FROM job_usage WHERE job_id = $job_id AND busy_cores NOTNULL"""
_GPUS = "ts, concat(node, ' GPU ', device) AS device, tick_s, util_pct AS load, 1 AS weight, mem_used_bytes"
_RAW_GPUS = f"""SELECT {_GPUS} FROM gpu WHERE job_id = $job_id UNION ALL
    SELECT ts, concat(node, ' GPU ', device, ' instance ', gpu_instance, ' (', profile, ')'), tick_s,
        sm_active_pct, 1, mem_used_bytes
    FROM mig WHERE job_id = $job_id"""
_ROLLUP_NODES = f"""
    SELECT max(ts__max) AS ts, node AS device, max(tick_s__max) AS tick_s,
        {mean("cpu_s", "kind = 'job'")} AS load, 1 AS weight,
        coalesce(
            max(mem_bytes__max) FILTER (kind = 'job'), max(mem_bytes__max) FILTER (jobs__max = 1)
        ) AS mem_used_bytes
    FROM {{table}} AS parts WHERE job_id = $job_id AND kind IN ('job', 'host') GROUP BY parts.ts, node"""
_ROLLUP_GPUS = """
    SELECT ts__max AS ts, concat(node, ' ', label__max) AS device, tick_s__max AS tick_s,
        100 * gpu_busy_s__sum AS load, gpu_busy_s_span_s__sum AS weight, mem_bytes__max AS mem_used_bytes
    FROM {table} WHERE job_id = $job_id AND kind = 'gpu'"""
_LOGGED_GPUS = f"""SELECT {_GPUS} FROM {{view}}
    SEMI JOIN (FROM job_gpus WHERE job_id = $job_id AND run = {{run}}) USING (node)
    WHERE origin = 'imported'"""
_LONGEST_S = {RAW: 20 * 60, MINUTES: 2 * 86_400, HOURS: math.inf}
"""The longest run that is read at each resolution."""


class Timeline(NamedTuple):
    since: datetime
    until: datetime
    step_s: int
    nodes: pa.Table
    """`ts`, `device`, `stretch`, `busy_cores` and `mem_used_bytes`. `stretch` changes at each gap."""
    gpus: pa.Table
    """The same columns, with `util_pct` in place of `busy_cores`."""


def _sources(job: Row, resolution: Resolution) -> tuple[str, str]:
    """Return SQL for the rows of the run's nodes, and for those of its GPUs."""
    nodes, gpus = _RAW_NODES, _RAW_GPUS
    if resolution != RAW:
        table = f"_ledger{resolution.view_suffix}"
        nodes, gpus = _ROLLUP_NODES.format(table=table), _ROLLUP_GPUS.format(table=table)
    if job.get("logged_gpu_hours"):  # No row of an imported GPU log names a job.
        gpus = _LOGGED_GPUS.format(view=resolution.view(GPU), run=job["run"])
    return nodes, gpus


def job_timeline(connection: DuckDBPyConnection, job: Row, most_steps: int) -> Timeline:
    """Read a run's timeline from the finest rows that suit its length and have not expired."""
    since, until = job["started_at"], end_of(job)
    span_s = (until - since).total_seconds()
    bounds = {"job_id": job["job_id"], "since": since, "until": until + _CLOCK_TOLERANCE}
    read = since - timedelta(minutes=1), until + _CLOCK_TOLERANCE  # A minute's `ts` is its start.

    def tick_and_days(resolution: Resolution) -> tuple[float | None, int]:
        nodes, gpus = _sources(job, resolution)
        rows = nodes if job["per_node"] else gpus
        query = f"SELECT max(tick_s), count(DISTINCT floor(epoch(ts) / 86400)) FROM ({rows}) {_WITHIN}"
        with pruning_files(connection, *read):
            [(tick_s, days)] = connection.execute(query, bounds).fetchall()
        return tick_s, days

    # Finer rows expire a day at a time, and may have only the run's end left.
    all_days = tick_and_days(HOURS)[1] if since.astimezone(UTC).date() < until.astimezone(UTC).date() else 0
    for resolution in (one for one in RESOLUTIONS if span_s <= _LONGEST_S[one]):
        tick_s, days = tick_and_days(resolution)
        if tick_s and days >= all_days:
            break
    finest_s = max(resolution.least_step_s, math.ceil(tick_s or 0))
    step_s = round_up(span_s / most_steps, finest_s)

    def steps(rows: str, load: str) -> pa.Table:
        query = f"""SELECT greatest({step_sql("ts", step_s)}, $since) AS ts,
                device, greatest(max(tick_s), {step_s}) AS step_s, max(mem_used_bytes) AS mem_used_bytes,
                sum(load) / sum(weight) FILTER (load NOTNULL) AS {load}
            FROM ({rows}) {_WITHIN} GROUP BY ALL"""
        return select_lines(connection, query, *read, bounds)

    nodes, gpus = _sources(job, resolution)
    return Timeline(since, until, step_s, steps(nodes, "busy_cores"), steps(gpus, "util_pct"))
