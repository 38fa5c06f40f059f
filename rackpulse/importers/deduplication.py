"""Finds the GPU readings and events that the store already has, so that none is stored twice."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence

import duckdb
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from rackpulse.importers.contents import GpuId, GpuLog
from rackpulse.importers.times import DAY_US
from rackpulse.model import Event, Sample
from rackpulse.model.readings import MICRO, MILLI

_SAME_EVENT_US = 2 * MICRO
"""dmesg recomputes the boot time on each run, so it dates the same record slightly differently."""
IN_WINDOW = "node = $node AND ts BETWEEN make_timestamptz($first_us) AND make_timestamptz($last_us)"

# The periods for which each GPU has rows. A row covers half a tick on each side, or the whole second or
# minute if a spreadsheet has truncated its time. One missed tick does not end a period.
_PERIODS = """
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
_STORED_ROWS = f"""
    SELECT uuid, device, epoch_us(ts) AS ts_us, round(tick_s * 1e6)::BIGINT AS tick_us FROM gpu
    WHERE {IN_WINDOW}"""


def expired_hours_sql(table: str, keys: str = "node") -> str:
    """SQL for a node's hours whose raw rows have expired, each covered from `first_us` to `last_us`."""
    by_hour = f"SELECT {keys}, epoch_us(ts) // 3_600_000_000 AS hour"
    return f"""(
        {by_hour}, sum(samples__sum) AS samples, epoch_us(min(ts__min)) AS first_us,
            epoch_us(max(ts__max)) AS last_us, max(tick_ms__last) * 1000 AS tick_us
            {", max(device__last) AS device" * (table == "gpu")}
        FROM _{table}_1h WHERE {IN_WINDOW} GROUP BY ALL
    ) AS hours LEFT JOIN ({by_hour}, count(*) AS kept FROM {table} WHERE {IN_WINDOW} GROUP BY ALL)
    USING ({keys}, hour) WHERE samples > coalesce(kept, 0)"""


class StoredReadings:
    """What the store has of one node. New rows are added to it, since one import's files may overlap."""

    def __init__(self, views: duckdb.DuckDBPyConnection, node: str, times_us: Sequence[int]) -> None:
        """`times_us` must include the first and the last time of the readings that will be compared."""
        self._views = views
        self._periods_us: dict[GpuId, list[tuple[int, int]]] = defaultdict(list)
        self._event_times_us: dict[str, list[int]] = defaultdict(list)
        if times_us:
            first_us, last_us = min(times_us) - DAY_US, max(times_us) + DAY_US
            window = {"node": node, "first_us": first_us, "last_us": last_us}
            self._add_periods(_PERIODS.format(rows=_STORED_ROWS), window)
            reach = "first_us - tick_us // 2, last_us + tick_us // 2"
            self._add_periods(f"SELECT uuid, device, {reach} FROM {expired_hours_sql('gpu', 'uuid')}", window)
        stored = views.execute("SELECT message, epoch_us(ts) FROM events WHERE node = ? ORDER BY ts", [node])
        for message, ts_us in stored.fetchall():
            self._event_times_us[message].append(ts_us)

    def take_rows(self, log: GpuLog) -> set[int]:
        """The numbers of the log's rows that lie outside all stored periods of their GPU."""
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
        periods = _PERIODS.format(rows="SELECT *, $tick_us::BIGINT AS tick_us FROM taken")
        self._add_periods(periods, {"tick_us": log.tick_ms * MILLI})
        return set(new)

    def without_stored_gpus(self, sample: Sample) -> Sample:
        """The sample without the GPU readings that the store has, as from an earlier nvidia-smi log."""
        new = [
            reading
            for reading in sample.gpu
            if not self._covers(GpuId(reading.uuid, reading.device), [sample.ts_us], tick_us=1)[0]
        ]
        return replace(sample, gpu=new)

    def take_events(self, events: Sequence[Event]) -> list[Event]:
        """The events that are not yet stored. Logs repeat lines, so each stored event matches only one."""
        unmatched_from: dict[str, int] = defaultdict(int)
        new = []
        for event in sorted(events, key=lambda event: event.ts_us):
            times_us = self._event_times_us[event.message]
            twin = bisect_left(times_us, event.ts_us - _SAME_EVENT_US, unmatched_from[event.message])
            if twin < len(times_us) and times_us[twin] <= event.ts_us + _SAME_EVENT_US:
                unmatched_from[event.message] = twin + 1
            else:
                new.append(event)
        for event in new:
            insort(self._event_times_us[event.message], event.ts_us)
        return new

    def _add_periods(self, query: str, parameters: dict[str, object]) -> None:
        for uuid, device, *period_us in self._views.execute(query, parameters).fetchall():
            self._periods_us[GpuId(uuid, device)].append((period_us[0], period_us[1]))

    def _covers(self, gpu: GpuId, times_us: list[int], tick_us: int) -> list[bool]:
        periods_us = [one for other, ones in self._periods_us.items() if gpu.may_be(other) for one in ones]
        starts_us, ends_us = np.sort(np.array(periods_us, np.int64).reshape(-1, 2), axis=0).T
        earliest_us = np.array(times_us)
        cut_us = max(unit_us for unit_us in (1, MICRO, 60 * MICRO) if not (earliest_us % unit_us).any())
        latest_us = earliest_us + min(cut_us, tick_us) - 1
        started, ended = starts_us.searchsorted(latest_us, "right"), ends_us.searchsorted(earliest_us)
        return list(started > ended)
