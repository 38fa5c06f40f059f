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
from rackpulse.sinks.tables.damage import left_out
from rackpulse.sinks.tables.schemas.catalogue import (
    JOB_RECORDS,
    NODE_STATES,
    TABLES_OF,
    TableSpec,
    raw_schema,
)
from rackpulse.sinks.tables.table import Table, file_spans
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
        self._store = store
        self._tables: dict[TableSpec, Table] = {}
        self._spans: dict[TableSpec, dict[str, tuple[int, int]]] = {}

    def refresh(self) -> None:
        self._spans = {}

    def spans(self, spec: TableSpec) -> dict[str, tuple[int, int]]:
        """By `sql_path`, the first and last time in each of the table's files that is not damaged."""
        if spec not in self._spans:
            if spec not in self._tables:
                self._tables[spec] = self._store.open_table(spec)
            table, damaged = self._tables[spec], left_out()
            table.refresh()
            spans = file_spans(table.snapshot, spec.time_column).items()
            self._spans[spec] = {
                sql_path: span for path, span in spans if (sql_path := table.sql_path(path)) not in damaged
            }
        return self._spans[spec]

    def all_rows(self, spec: TableSpec) -> str:
        return scan_files(listing(list(self.spans(spec))), spec.schema)

    def rows(self, spec: TableSpec, since_us: int, until_us: int, schema: pa.Schema | None = None) -> str:
        files = [
            path
            for path, (first_us, last_us) in self.spans(spec).items()
            if first_us < until_us and last_us >= since_us
        ]
        return within(scan_files(listing(files), schema or spec.schema), since_us, until_us)

    def raw_rows(self, family: Family, since_us: int, until_us: int) -> str:
        return self.rows(TABLES_OF[family].raw, since_us, until_us, raw_schema(family))

    def powered_down_nodes(self, now_us: int) -> set[str]:
        if not self.spans(NODE_STATES):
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
