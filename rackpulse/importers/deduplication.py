"""Compares an import's contents with what the store has, so that nothing is stored twice."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from msgspec.structs import replace

from rackpulse.importers.contents import GpuId, GpuLog, RunRecord
from rackpulse.importers.slurm.known_runs import OPTIONAL_FIELDS, KnownRuns
from rackpulse.importers.tacc.node_samples import LoggedAllocation, NewSegment
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model import Event, GpuInventory, Inventory, JobRecord, Sample
from rackpulse.model.units import DAY_US, MICRO, MILLI, MINUTE_US

COMPARED_VIEWS = (
    *("cpu", "_cpu_1h", "gpu", "_gpu_1h", "job_usage", "events", "job_records"),
    *("node_inventory", "gpu_inventory"),
)
_SAME_EVENT_US = 2 * MICRO
"""dmesg recomputes the boot time on each run, so it dates the same record slightly differently."""
_LONGEST_JOB_US = 31 * DAY_US
_IN_WINDOW = "node = $node AND ts BETWEEN make_timestamptz($first_us) AND make_timestamptz($last_us)"


def _expired_hours_sql(table: str, keys: str = "node") -> str:
    """SQL for a node's hours whose raw rows have expired, each covered from `first_us` to `last_us`."""
    by_hour = f"SELECT {keys}, epoch_us(ts) // 3_600_000_000 AS hour"
    return f"""(
        {by_hour}, sum(samples__sum) AS samples, epoch_us(min(ts__min)) AS first_us,
            epoch_us(max(ts__max)) AS last_us, max(tick_ms__last) * 1000 AS tick_us
            {", max(device__last) AS device" * (table == "gpu")}
        FROM _{table}_1h WHERE {_IN_WINDOW} GROUP BY ALL
    ) AS hours LEFT JOIN ({by_hour}, count(*) AS kept FROM {table} WHERE {_IN_WINDOW} GROUP BY ALL)
    USING ({keys}, hour) WHERE samples > coalesce(kept, 0)"""


# The periods for which each GPU has rows. A row covers half a tick on each side, or the whole second or
# minute if a spreadsheet has truncated its time. One missed tick does not end a period.
_GPU_PERIODS = """
    WITH edges AS (
        SELECT *,
            coalesce(ts_us - lag(ts_us) OVER w > 2.5 * least(tick_us, lag(tick_us) OVER w), true) AS starts,
            coalesce(lead(ts_us) OVER w - ts_us > 2.5 * least(tick_us, lead(tick_us) OVER w), true) AS ends
        FROM ({rows}) WINDOW w AS (PARTITION BY uuid, device ORDER BY ts_us) QUALIFY starts OR ends
    ), reaches AS (
        SELECT *,
            CASE 0 WHEN ts_us % 60e6 THEN 60_000_000 WHEN ts_us % 1e6 THEN 1_000_000 ELSE 0 END AS cut_us,
            ts_us + greatest(tick_us // 2, least(tick_us, cut_us) - 1) AS end_us
        FROM edges
    )
    SELECT uuid, device, ts_us - tick_us // 2, CASE WHEN ends THEN end_us ELSE lead(end_us) OVER w END
    FROM reaches WINDOW w AS (PARTITION BY uuid, device ORDER BY ts_us, starts) QUALIFY starts"""
_GPU_ROWS = f"""
    SELECT uuid, device, epoch_us(ts) AS ts_us, round(tick_s * 1e6)::BIGINT AS tick_us FROM gpu
    WHERE {_IN_WINDOW}"""
_EXPIRED_GPU_PERIODS = f"""
    SELECT uuid, device, first_us - tick_us // 2, last_us + tick_us // 2
    FROM {_expired_hours_sql("gpu", "uuid")}"""
# The periods for which the node has `cpu` rows. A row covers the interval before it, and a row without an
# interval starts a new period.
_CPU_PERIODS = f"""
    SELECT min(epoch_us(ts) - coalesce(interval_s * 1e6, 0)::BIGINT) AS start_us, max(epoch_us(ts)) FROM (
        SELECT ts, interval_s, count(*) FILTER (interval_s IS NULL) OVER (ORDER BY ts) AS period
        FROM cpu WHERE {_IN_WINDOW}
    ) GROUP BY period
    UNION ALL SELECT first_us, last_us FROM {_expired_hours_sql("cpu")} ORDER BY start_us"""
_LAST_ALLOCATIONS = f"""
    SELECT job_id, arg_max(cgroup_id, ts), arg_max(epoch_us(ts) - (age_s * 1e6)::BIGINT, ts),
        max(ts) = (SELECT max(ts) FROM cpu WHERE {_IN_WINDOW})
    FROM job_usage WHERE {_IN_WINDOW} AND origin = 'imported' AND job_id IN $jobs GROUP BY job_id"""
_RUN_COLUMNS = {"submitted_us": "submitted_at", "ended_us": "ended_at", "cpu_time_us": "cpu_time_s"}
_FIELDS_WITH_A_VALUE = ", ".join(
    f"CASE WHEN \"{_RUN_COLUMNS.get(name, name)}\" IS NOT NULL THEN '{name}' END" for name in OPTIONAL_FIELDS
)
_RUNS = f"""
    SELECT job_id, epoch_us(started_at), alias, state, epoch_us(ts), [{_FIELDS_WITH_A_VALUE}] FROM job_records
    WHERE started_at BETWEEN make_timestamptz(?) AND make_timestamptz(?)"""
_AGENTS_INVENTORY = "FROM node_inventory WHERE node = ? AND origin != 'imported'"
_INVENTORY_GPUS = "SELECT json_merge_patch('{}', to_json(gpu)) FROM gpu_inventory AS gpu WHERE node = ?"
"""The patch drops NULLs, so that those fields take their defaults."""


class StoredGpuReadings:
    """The periods for which the store has readings of one node's GPUs, around `first_us` to `last_us`."""

    def __init__(self, views: DuckDBPyConnection, node: str, first_us: int, last_us: int) -> None:
        self._views = views
        self._periods_us: dict[GpuId, list[tuple[int, int]]] = defaultdict(list)
        window = {"node": node, "first_us": first_us - DAY_US, "last_us": last_us + DAY_US}
        self._add_periods(_GPU_PERIODS.format(rows=_GPU_ROWS), window)
        self._add_periods(_EXPIRED_GPU_PERIODS, window)

    def take_new(self, log: GpuLog) -> set[int]:
        """The log's rows outside all periods of their GPU. From now on they count as stored."""
        sweep_us = {row: log.times_us[sweep[0]] for sweep in log.sweeps for row in sweep}
        by_gpu = defaultdict(list)
        for row in sweep_us:
            by_gpu[log.gpu_ids[row]].append(row)
        new: list[int] = []
        for gpu, rows in by_gpu.items():
            is_covered = self._covers(gpu, [sweep_us[row] for row in rows], log.tick_ms * MILLI)
            new += (row for row, covered in zip(rows, is_covered, strict=True) if not covered)
        taken = {
            "uuid": pa.array([log.gpu_ids[row].uuid for row in new], pa.string()),
            "device": pa.array([log.gpu_ids[row].device for row in new], pa.string()),
            "ts_us": pa.array([sweep_us[row] for row in new], pa.int64()),
        }
        self._views.register("taken", pa.table(taken))
        periods = _GPU_PERIODS.format(rows="SELECT *, $tick_us::BIGINT AS tick_us FROM taken")
        self._add_periods(periods, {"tick_us": log.tick_ms * MILLI})
        return set(new)

    def without_stored(self, sample: Sample) -> Sample:
        """The sample without the GPU readings that the store has, as from an earlier nvidia-smi log."""
        new = [
            reading
            for reading in sample.gpu
            if not self._covers(GpuId(reading.uuid, reading.device), [sample.ts_us], tick_us=1)[0]
        ]
        return replace(sample, gpu=new)

    def _add_periods(self, query: str, parameters: dict[str, object]) -> None:
        for uuid, device, start_us, end_us in self._views.execute(query, parameters).fetchall():
            self._periods_us[GpuId(uuid, device)].append((start_us, end_us))

    def _covers(self, gpu: GpuId, times_us: list[int], tick_us: int) -> list[bool]:
        """Whether each time is in a period. If all are whole seconds or minutes, they may be truncated."""
        periods_us = [one for other, ones in self._periods_us.items() if gpu.may_be(other) for one in ones]
        starts_us, ends_us = np.sort(np.array(periods_us, np.int64).reshape(-1, 2), axis=0).T
        earliest_us = np.array(times_us)
        cut_us = max(unit_us for unit_us in (1, MICRO, MINUTE_US) if not (earliest_us % unit_us).any())
        latest_us = earliest_us + min(cut_us, tick_us) - 1
        started, ended = starts_us.searchsorted(latest_us, "right"), ends_us.searchsorted(earliest_us)
        return list(started > ended)


class StoredEvents:
    """The times of one node's stored events, by their message."""

    def __init__(self, views: DuckDBPyConnection, node: str) -> None:
        self._times_us: dict[str, list[int]] = defaultdict(list)
        stored = views.execute("SELECT message, epoch_us(ts) FROM events WHERE node = ? ORDER BY ts", [node])
        for message, ts_us in stored.fetchall():
            self._times_us[message].append(ts_us)

    def take_new(self, events: Sequence[Event]) -> list[Event]:
        """The events that are not yet stored. Logs repeat lines, so each stored event matches only one."""
        unmatched_from: dict[str, int] = defaultdict(int)
        new = []
        for event in sorted(events, key=lambda event: event.ts_us):
            times_us = self._times_us[event.message]
            match_at = bisect_left(times_us, event.ts_us - _SAME_EVENT_US, unmatched_from[event.message])
            if match_at < len(times_us) and times_us[match_at] <= event.ts_us + _SAME_EVENT_US:
                unmatched_from[event.message] = match_at + 1
            else:
                new.append(event)
        for event in new:
            insort(self._times_us[event.message], event.ts_us)
        return new


def stored_runs(views: DuckDBPyConnection, runs: Sequence[RunRecord]) -> KnownRuns:
    """What the store knows of the runs that started in the same period as these."""
    known = KnownRuns()
    if starts_us := [run.record.started_us for run in runs]:
        stored = views.execute(_RUNS, [min(starts_us), max(starts_us)]).fetchall()
        for job_id, started_us, alias, state, ts_us, fields in stored:
            known.add(JobRecord(job_id, started_us, state, alias=alias), ts_us, fields)
    known.learn_raw_ids(runs)
    return known


def new_segments(views: DuckDBPyConnection, node: str, by_time: Mapping[int, Snapshot]) -> list[NewSegment]:
    """The HPCPerfStats samples outside all periods for which the node has rows, in order of time."""
    window = {"node": node, "first_us": min(by_time) - DAY_US, "last_us": max(by_time) + DAY_US}
    periods_us = views.execute(_CPU_PERIODS, window).fetchall()
    starts_us, ends_us = [start for start, _ in periods_us], sorted(end for _, end in periods_us)
    after_period = defaultdict(list)
    for ts_us in sorted(by_time):
        if (started := bisect_right(starts_us, ts_us)) == bisect_left(ends_us, ts_us):
            after_period[started].append(by_time[ts_us])
    return [NewSegment(some, _last_allocations(views, node, some)) for some in after_period.values()]


def _last_allocations(
    views: DuckDBPyConnection, node: str, snapshots: list[Snapshot]
) -> dict[str, LoggedAllocation]:
    if not (jobs := sorted({job_id for snapshot in snapshots for job_id in snapshot.jobs})):
        return {}
    first_us = snapshots[0].ts_us
    parameters = {"node": node, "first_us": first_us - _LONGEST_JOB_US, "last_us": first_us, "jobs": jobs}
    rows = views.execute(_LAST_ALLOCATIONS, parameters).fetchall()
    return {job_id: LoggedAllocation(*allocation) for job_id, *allocation in rows}


def merged_inventory(views: DuckDBPyConnection, node: str, gpus: Sequence[GpuInventory]) -> Inventory | None:
    """The stored inventory with each of `gpus` put in its slot. None if that is unchanged, or an agent's."""
    if not gpus or views.execute(_AGENTS_INVENTORY, [node]).fetchall():
        return None
    rows = views.execute(_INVENTORY_GPUS, [node]).fetchall()
    stored = [msgspec.json.decode(gpu, type=GpuInventory) for (gpu,) in rows]
    merged = list(stored)
    for gpu in gpus:
        if gpu not in merged:
            merged = [*(other for other in merged if not _may_be_same_slot(gpu, other)), gpu]
    return None if merged == stored else Inventory(gpus=merged)


def _may_be_same_slot(one: GpuInventory, other: GpuInventory) -> bool:
    return one.device == other.device or GpuId(one.uuid, one.device).may_be(GpuId(other.uuid, other.device))
