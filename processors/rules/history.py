"""Gives the rules SQL for the stored rows of a period."""

from typing import Protocol

import duckdb
import pyarrow as pa

from rackpulse.model.catalogue import Family
from rackpulse.model.jobs.node_states import STATE_HOLDS_S, SWITCHED_OFF
from rackpulse.model.jobs.records import REPEAT_UNFINISHED_S
from rackpulse.model.units import MICRO
from rackpulse.sinks.engine import connect_single_threaded
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import without_damaged
from rackpulse.sinks.tables.schemas.catalogue import (
    JOB_RECORDS,
    NODE_STATES,
    TABLES_OF,
    TableSpec,
    raw_schema,
)
from rackpulse.sinks.tables.snapshots import DataFile, take_snapshot
from rackpulse.sinks.views.files import listing
from rackpulse.sinks.views.scans import scan_files


class History(Protocol):
    connection: duckdb.DuckDBPyConnection

    def raw_rows(self, family: Family, since_us: int, until_us: int) -> str:
        """Return SQL for the rows of the family's raw table in that period."""

    def suspended_jobs(self, moments_us: list[int]) -> set[tuple[int, str]]:
        """Return each moment with the id of each job whose latest record then says that it is suspended."""


def within(rows: str, since_us: int, until_us: int) -> str:
    return f"(FROM {rows} WHERE ts >= make_timestamptz({since_us}) AND ts < make_timestamptz({until_us}))"


class StoredHistory:
    """Reads only the files that overlap the period. It sees new files after `refresh`."""

    def __init__(self, store: Store) -> None:
        self.connection = store.attach(connect_single_threaded())
        self._storage = store.storage
        self._files: dict[TableSpec, list[DataFile]] = {}

    def refresh(self) -> None:
        self._files = {}

    def files(self, spec: TableSpec) -> list[DataFile]:
        if spec not in self._files:
            self._files[spec] = without_damaged(take_snapshot(self._storage, spec).files())
        return self._files[spec]

    def all_rows(self, spec: TableSpec) -> str:
        return scan_files(listing(self.files(spec)), spec.schema)

    def rows(self, spec: TableSpec, since_us: int, until_us: int, schema: pa.Schema | None = None) -> str:
        files = [file for file in self.files(spec) if file.overlaps(since_us, until_us - 1)]
        return within(scan_files(listing(files), schema or spec.schema), since_us, until_us)

    def raw_rows(self, family: Family, since_us: int, until_us: int) -> str:
        return self.rows(TABLES_OF[family].raw, since_us, until_us, raw_schema(family))

    def powered_down_nodes(self, now_us: int) -> set[str]:
        if not self.files(NODE_STATES):
            return set()
        rows = self.rows(NODE_STATES, now_us - STATE_HOLDS_S * MICRO, now_us + STATE_HOLDS_S * MICRO)
        is_off = "regexp_matches(arg_max(scheduler_state, ts), ?)"
        query = f"SELECT node FROM {rows} GROUP BY node HAVING {is_off}"
        return {node for (node,) in self.connection.execute(query, [SWITCHED_OFF]).fetchall()}

    def suspended_jobs(self, moments_us: list[int]) -> set[tuple[int, str]]:
        lasts_us = 2 * REPEAT_UNFINISHED_S * MICRO
        # The files' spans are by the jobs' starts, not by `ts`, so `rows` cannot choose among them.
        records = within(self.all_rows(JOB_RECORDS), min(moments_us) - lasts_us, max(moments_us))
        query = f"""WITH records AS (SELECT job_id, state, epoch_us(ts) AS ts_us FROM {records})
            SELECT at_us, job_id FROM (SELECT unnest(?) AS at_us)
            JOIN records ON ts_us >= at_us - {lasts_us} AND ts_us < at_us
            WHERE job_id IN (SELECT job_id FROM records WHERE state = 'SUSPENDED')
            GROUP BY ALL HAVING arg_max(state, ts_us) = 'SUSPENDED'"""
        return set(self.connection.execute(query, [moments_us]).fetchall())
