"""Corrects the usage rollup for a batch of jobs, and stores the jobs' summaries that have changed."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import duckdb
import pyarrow as pa

from rackpulse.analysis import clocks
from rackpulse.analysis.jobs.hangs import Hangs
from rackpulse.analysis.jobs.inputs import (
    IS_WANTED,
    VIEWS,
    count_inputs,
    load_runs,
    node_imbalances,
)
from rackpulse.analysis.jobs.runs import UNKNOWN, Run
from rackpulse.analysis.jobs.summary import per_node, summarise_run
from rackpulse.analysis.jobs.timing import NodeClocks
from rackpulse.analysis.queries import select
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.rows import Row
from rackpulse.model.timestamps import microseconds
from rackpulse.model.units import HOUR_US
from rackpulse.processors.rollups.corrections import (
    CorrectionWriter,
    missing_corrections,
    needs_corrections,
    whole_hours,
)
from rackpulse.processors.rollups.job_files import JobFiles
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import (
    JOB_SUMMARIES,
    USAGE_HOURS,
    USAGE_MINUTES,
)
from rackpulse.sinks.tables.schemas.jobs import latest_summaries
from rackpulse.sinks.views.create import create_views
from rackpulse.sinks.views.pruning import pruning_files
from rackpulse.system.errors import describe

_AWAIT_END_US = 300_000_000
_FLOATS = [field.name for field in JOB_SUMMARIES.schema if pa.types.is_floating(field.type)]
"""Arrow refuses to round a whole number for these."""


@dataclass
class Summariser:
    """It serves one round, and creates that round's views on the connection."""

    store: Store
    files: JobFiles
    connection: duckdb.DuckDBPyConnection
    job_ids: set[str]
    """All jobs that the round may summarise."""
    hangs: Hangs
    revision: int
    now: datetime

    def __post_init__(self) -> None:
        self._writers = {
            one: CorrectionWriter(self.files.tables[one]) for one in (USAGE_MINUTES, USAGE_HOURS)
        }
        self._create_views()
        create_views(self.connection, self.store, clocks.VIEWS)

    def summarise(self, job_ids: Sequence[str]) -> list[str]:
        """Return the jobs to look at again: those that may still run, or whose corrections must wait."""
        runs, uncorrected = self._corrected_runs(job_ids)
        with _only_minutes_of(self.connection, [run for its_runs in runs.values() for run in its_runs]):
            imbalances = node_imbalances(self.connection, runs)
        stored: dict[str, dict[int, Any]] = {job_id: {} for job_id in job_ids}
        latest = latest_summaries(f"(FROM _job_summaries WHERE {IS_WANTED})")
        for row in select(self.connection, latest, job_ids=list(job_ids)):
            stored[row["job_id"]][row["run"]] = row
        revised, running = [], []
        for job_id, its_runs in runs.items():
            before = stored[job_id]
            # A count of 0 makes the summary outdated for whoever looks next, even after a restart.
            inputs = 0 if job_id in uncorrected else count_inputs(its_runs)
            rows = []
            for run in its_runs:
                imbalance = imbalances.get((job_id, run.number))
                if imbalance is None:
                    imbalance = _earlier_imbalance(run, before.values())
                rows.append(summarise_run(job_id, run, imbalance, self.now) | {"inputs": inputs})
            last_revision = max((row["revision"] for row in before.values()), default=0)
            if not all(row.items() <= before.get(row["run"], {}).items() for row in rows):
                last_revision = max(self.revision, last_revision + 1)
                revised += [row | {"revision": last_revision} for row in rows]
            # In a backlog, the first sample without the job may be stored a while after its last one.
            may_yet_end = self.revision - last_revision < _AWAIT_END_US
            if any(row["ended_at"] is None or (row["state"] == UNKNOWN and may_yet_end) for row in rows):
                running.append(job_id)
        if revised:
            self._store_summaries(revised)
        return [*running, *uncorrected]

    def _create_views(self) -> None:
        self.connection.execute(";".join(f"DROP VIEW IF EXISTS {view}" for view in VIEWS))
        create_views(self.connection, self.store, VIEWS, self.files.snapshot_for(self.job_ids))

    def _corrected_runs(self, job_ids: Sequence[str]) -> tuple[dict[str, list[Run]], set[str]]:
        """The jobs' runs once the rollup is corrected for them, and the jobs whose corrections must wait."""
        node_clocks = self._node_clocks()
        runs = load_runs(self.connection, job_ids, self.hangs, node_clocks)
        interrupted = [run for its_runs in runs.values() for run in its_runs if needs_corrections(run)]
        if not interrupted:
            return runs, set()
        with _only_minutes_of(self.connection, interrupted):
            corrections = missing_corrections(self.connection, interrupted, self.now)
        job_of_row = corrections["job_id"].to_pylist()
        changed = set(job_of_row)
        waiting = {job_id for job_id in changed if any(map(self._may_be_in_unread_file, runs[job_id]))}
        if changed == waiting:
            return runs, changed
        if not self._store_corrections(corrections.filter([one not in waiting for one in job_of_row])):
            return runs, changed
        return runs | load_runs(self.connection, changed - waiting, self.hangs, node_clocks), waiting

    def _may_be_in_unread_file(self, run: Run) -> bool:
        """Such a file may hold corrections or a hang."""
        times = [run.started_at, *(allocation.own["began__min"] for allocation in run.allocations)]
        return microseconds(min(times)) <= self.files.unread_until_us + HOUR_US

    def _store_corrections(self, corrections: pa.Table) -> bool:
        """False if another process has stored corrections since this round began."""
        for spec, writer in self._writers.items():
            if (added := writer.add(corrections)) is None:
                return False
            self.files.readable[spec] = [*self.files.readable[spec], *added]
            self._create_views()
        return True

    def _node_clocks(self) -> NodeClocks | None:
        """A bad file of receipts or alerts stops no job's summary."""
        try:
            with self.store.errors():
                return NodeClocks(self.connection, self.now)
        except duckdb.Error as error:
            self.files.errors.append(f"cannot read the nodes' clocks: {describe(error)}")
            return None

    def _store_summaries(self, rows: list[dict[str, Any]]) -> None:
        for row in rows:  # One node's absurd figure must not fail the whole batch.
            row |= {name: None for name, value in row.items() if isinstance(value, int) and value > INT64_MAX}
            row |= {name: float(row[name]) for name in _FLOATS if isinstance(row.get(name), int)}
        self.files.tables[JOB_SUMMARIES].add(pa.Table.from_pylist(rows, JOB_SUMMARIES.schema))


def _only_minutes_of(
    connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]
) -> AbstractContextManager[None]:
    """The table of minutes has months of files, and in a bucket each would be downloaded."""
    if not any(run.allocations for run in runs):
        return nullcontext()
    since, until = whole_hours(runs).values()
    return pruning_files(connection, since, until)


def _earlier_imbalance(run: Run, summaries: Iterable[Row]) -> float | None:
    """The imbalance needs minutes, which expire. The earlier value stands unless samples were added."""
    starts = {run.started_at, min((allocation.began_at for allocation in run.allocations), default=None)}
    for row in summaries:
        if row["started_at"] in starts and _have_same_use(json.loads(row["per_node"]), per_node(run)):
            return row["node_imbalance"]  # type: ignore[no-any-return]
    return None


def _have_same_use(earlier: Sequence[Row], later: Sequence[Row]) -> bool:
    return len(earlier) == len(later) and all(
        one["node"] == other["node"] and math.isclose(one["busy_cores"] or 0, other["busy_cores"] or 0)
        for one, other in zip(earlier, later, strict=True)
    )
