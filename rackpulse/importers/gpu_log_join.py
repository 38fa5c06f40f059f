"""Joins imported GPU logs to the imported runs that held the logged nodes whole.

A log names no job, and sacct does not say which GPUs a job had. So the two are joined only where the run
had every GPU of the node and no other job was there. The result is stored as one more record of the run,
which the job's summary includes. Each import recomputes the joins, so the order of imports does not matter,
and a join is undone if a later file shows that the node was shared.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import accumulate, chain

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.queries import select
from rackpulse.model.hostlists import names_in
from rackpulse.model.jobs.logged_gpus import LoggedGpu, decode_logged_gpus
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.rows import Row
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import JOB_RECORDS
from rackpulse.sinks.views.create import opened_views

_VIEWS = ("gpu", "gpu_1m", "gpu_1h", "_gpu_1m", "_gpu_1h", "jobs", "job_records")
_LOGGED_NODES = """
    SELECT node, max(devices) AS logged_gpus, max(top_index) + 1 AS indexed_gpus,
        min(since) AS since, max(until) AS until
    FROM (
        SELECT node, count(DISTINCT device__last) AS devices, max(TRY_CAST(device__last AS INT)) AS top_index,
            min(ts__min) AS since, max(ts__max) AS until
        FROM _gpu_1h WHERE origin__last = 'imported' AND job_id ISNULL GROUP BY node, ts
    ) GROUP BY node"""
_RECORD_ORDER = f"(state NOT IN {UNFINISHED_STATES}, ts)"
# An unfinished run is known to have lasted only up to the time of its latest record.
_RUNS = f"""
    SELECT job_id, started_at, node_list, nodes, gpus, suspended_s, record, stored_gpus,
        date_trunc('second', coalesce(ended_at, record.ts, started_at + to_seconds(elapsed_s))) AS until
    FROM jobs LEFT JOIN (
        SELECT job_id, started_at, arg_max(struct_pack(ts, state, node), {_RECORD_ORDER}) AS record,
            arg_max(logged_gpus, {_RECORD_ORDER}) AS stored_gpus
        FROM job_records WHERE origin = 'imported' GROUP BY ALL
    ) USING (job_id, started_at)
    WHERE node_list NOTNULL ORDER BY started_at"""
_UNOWNED = "node = $node AND origin = 'imported' AND job_id ISNULL"
# `ticks_s` adds up the sampling intervals of the readings that have a utilization.
_RAW_ROWS = f"""
    SELECT *, 1 AS samples, ts AS first_ts, ts AS last_ts, tick_s AS ticks_s,
        mem_used_bytes AS mem_used_bytes_max
    FROM gpu WHERE {_UNOWNED}"""


def _windows_sql(view: str) -> str:
    """The windows of this view, with the same added columns as `_RAW_ROWS`."""
    return f"""
        FROM (FROM {view} WHERE {_UNOWNED}) JOIN (
            SELECT ts, uuid, min(ts__min) AS first_ts, max(ts__max) AS last_ts,
                sum(util_pct_weight__sum) / 1000 AS ticks_s
            FROM _{view} WHERE node = $node AND job_id ISNULL GROUP BY ALL
        ) USING (ts, uuid)"""


def _use_sql(rows: str, window_s: int) -> str:
    """Each GPU's use in each run, from the raw rows or from the windows that lie wholly inside the run.

    A file has one sampling interval, the median, although parts of it may have been logged faster. So a row
    counts only up to the GPU's next row, one interval after its last reading, or the end of the run.
    """
    return f"""
        SELECT number, node, device, arg_max(uuid, ts) AS uuid, sum(samples)::BIGINT AS samples,
            round(sum(span_s), 6) AS logged_s, round(sum(span_s * util_pct) / 100, 6) AS busy_s,
            max(mem_used_bytes_max)::BIGINT AS mem_peak_bytes,
            max(mem_total_bytes)::BIGINT AS mem_total_bytes, round(sum(span_s * power_w), 3) AS energy_j
        FROM (
            SELECT *, least(
                ticks_s, epoch(last_ts - first_ts) + tick_s, epoch(least(next_ts, until) - first_ts)
            ) * if(util_pct ISNULL, NULL, 1) AS span_s
            FROM (
                SELECT *, lead(first_ts) OVER (PARTITION BY device ORDER BY first_ts) AS next_ts FROM ({rows})
            ) ASOF JOIN held_runs ON ts >= started_at
            WHERE ts < until AND ts + INTERVAL {window_s} SECOND <= until
        ) GROUP BY ALL HAVING logged_s > 0"""


_RAW_USE = _use_sql(_RAW_ROWS, 0)
_WINDOW_USE = (_use_sql(_windows_sql("gpu_1m"), 60), _use_sql(_windows_sql("gpu_1h"), 3600))


def join_gpu_logs(store: Store, only_node: str | None = None) -> list[str]:
    """Store the joins that have changed, and return notes on them for the import's summary.

    Job summaries must be up to date beforehand, and be caught up again afterwards. With `only_node`, runs
    that were not on that node are left as they are.
    """
    with opened_views(store.data, _VIEWS, on_damage="fail") as views:
        nodes = {row["node"]: row for row in select(views, _LOGGED_NODES)}
        runs = select(views, _RUNS) if nodes else []
        runs_on = _runs_by_node(runs, nodes)
        refusals = dict(chain.from_iterable(_refusals(nodes[node], runs_on[node]) for node in runs_on))
        candidates = {
            number
            for node in runs_on
            for number, run in runs_on[node].items()
            if only_node in (None, node) and run["record"] and _is_during_log(run, nodes[node])
        }
        held = candidates - refusals.keys()
        held_on = {node: {one: ones[one] for one in held & ones.keys()} for node, ones in runs_on.items()}
        # The most exact come first. A stored sum may be of raw rows that have expired since.
        measured = [
            *_measure(views, held_on, [_RAW_USE]),
            *((number, gpu) for number in held for gpu in decode_logged_gpus(runs[number]["stored_gpus"])),
            *_measure(views, held_on, _WINDOW_USE),
        ]
    sums = defaultdict(list)
    for number, gpu in measured:
        sums[number].append(gpu)
    records, job_ids = [], defaultdict(list)
    for number in sorted(candidates):
        run, gpus = runs[number], _most_complete(sums[number])
        if has_changed := gpus != decode_logged_gpus(run["stored_gpus"]):
            records.append(_record(run, gpus))
        if has_changed and gpus:
            job_ids["Runs that now have GPU figures from a GPU log"].append(run["job_id"])
        elif number in refusals:
            job_ids[f"Runs not joined to a GPU log, because {refusals[number]}"].append(run["job_id"])
    if records:
        with store.errors():
            store.open_table(JOB_RECORDS).add(pa.Table.from_pylist(records, JOB_RECORDS.schema))
    return [f"{label}: {len(ids):,}, the first being job {ids[0]}." for label, ids in job_ids.items()]


def _is_during_log(run: Row, node: Row) -> bool:
    return bool(run["started_at"] <= node["until"] and run["until"] > node["since"])


def _runs_by_node(runs: Sequence[Row], nodes: Mapping[str, Row]) -> dict[str, dict[int, Row]]:
    """The runs on each of these nodes, by their index in `runs`, in order of their starts."""
    runs_on: dict[str, dict[int, Row]] = defaultdict(dict)
    for number, run in enumerate(runs):
        with suppress(ValueError):  # A node list that cannot be read names no node.
            for node in nodes.keys() & names_in(run["node_list"]):
                runs_on[node][number] = run
    return runs_on


def _refusals(node: Row, runs: Mapping[int, Row]) -> Iterator[tuple[int, str]]:
    """The runs that may not have held the whole node, each with the reason."""
    shared = _overlapping(runs)
    # A log taken with `-i`, or inside a job, shows only some of the node's GPUs.
    has_every_gpu = node["logged_gpus"] >= max(node["indexed_gpus"] or 0, _most_gpus_reserved(runs))
    for number, run in runs.items():
        if number in shared:
            yield number, "another job was on the node"
        elif run["gpus"] is None:
            yield number, "sacct does not give their number of GPUs (AllocTRES)"
        elif not has_every_gpu or run["gpus"] != node["logged_gpus"] * _node_count(run):
            yield number, "they or the log may not have had every GPU of the node"
        elif run["suspended_s"]:
            yield number, "they were suspended for a time"


def _node_count(run: Row) -> int:
    return int(run["nodes"] or len(names_in(run["node_list"])))


def _overlapping(runs: Mapping[int, Row]) -> set[int]:
    """The runs that overlap another in time. `runs` must be in order of their starts."""
    overlapping: set[int] = set()
    running: list[int] = []
    for number, run in runs.items():
        if run["until"] > run["started_at"]:
            running = [*(one for one in running if runs[one]["until"] > run["started_at"]), number]
            overlapping.update(running if len(running) > 1 else ())
    return overlapping


def _most_gpus_reserved(runs: Mapping[int, Row]) -> int:
    """The most GPUs that these runs held on their node at one time, if each spread its GPUs evenly."""
    changes: list[tuple[datetime, int]] = []
    for run in runs.values():
        gpus = math.ceil((run["gpus"] or 0) / _node_count(run))
        changes += [(run["started_at"], gpus), (run["until"], -gpus)]
    return max(accumulate(change for _, change in sorted(changes)))


def _measure(
    views: DuckDBPyConnection, runs_on: Mapping[str, Mapping[int, Row]], queries: Sequence[str]
) -> Iterator[tuple[int, LoggedGpu]]:
    for node, runs in runs_on.items():
        # A run of 0 s has no rows, and the join could mistake it for the run that starts in the same second.
        spans = [
            {"number": number, "started_at": run["started_at"], "until": run["until"]}
            for number, run in runs.items()
            if run["until"] > run["started_at"]
        ]
        if not spans:
            continue
        views.register("held_runs", pa.Table.from_pylist(spans))
        for query in queries:
            for row in select(views, query, node=node):
                yield row["number"], msgspec.convert(row, LoggedGpu)


def _most_complete(sums: Sequence[LoggedGpu]) -> list[LoggedGpu]:
    """For each GPU, the first of its sums that has the most samples.

    Windows have more samples than the finer rows only once some of those have expired.
    """
    best: dict[tuple[str, str], LoggedGpu] = {}
    for gpu in sums:
        other = best.setdefault((gpu.node, gpu.device), gpu)
        if gpu.samples > other.samples:
            best[gpu.node, gpu.device] = gpu
    return [best[key] for key in natsorted(best)]


def _record(run: Row, gpus: Sequence[LoggedGpu]) -> Row:
    """A record that adds only `logged_gpus`. It is dated just after the run's last, so that it prevails."""
    return {
        **run["record"],
        "ts": run["record"]["ts"] + timedelta(microseconds=1),
        "job_id": run["job_id"],
        "started_at": run["started_at"],
        "origin": "imported",
        "logged_gpus": msgspec.json.encode(gpus).decode(),
    }
