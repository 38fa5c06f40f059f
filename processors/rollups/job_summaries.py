"""Keeps jobs' summaries up to date with the usage rollup, Slurm's records and the alerts of hangs.

It is safe to repeat, and to run in two processes at once.
"""

import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import Any

import duckdb
import pyarrow as pa
from natsort import natsorted

from rackpulse.analysis import clocks
from rackpulse.analysis.jobs.hangs import Hangs, read_hangs
from rackpulse.analysis.jobs.inputs import (
    IS_WANTED,
    VIEWS,
    count_inputs,
    load_runs,
    node_imbalances,
    outdated,
)
from rackpulse.analysis.jobs.runs import UNKNOWN, Run
from rackpulse.analysis.jobs.summary import per_node, summarise_run
from rackpulse.analysis.jobs.timing import NodeClocks
from rackpulse.analysis.queries import select
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.rows import Row
from rackpulse.model.timestamps import microseconds
from rackpulse.processors.rollups.corrections import (
    CorrectionWriter,
    missing_corrections,
    needs_corrections,
    whole_hours,
)
from rackpulse.processors.rollups.job_files import PENDING_MINUTES, JobFiles
from rackpulse.sinks.engine import connect_single_threaded, shared_engine
from rackpulse.sinks.storage.s3_access import is_from_server
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import (
    ALERTS,
    JOB_RECORDS,
    JOB_SUMMARIES,
    USAGE_HOURS,
    USAGE_MINUTES,
    TableSpec,
)
from rackpulse.sinks.tables.schemas.jobs import latest_summaries
from rackpulse.sinks.views.create import create_views
from rackpulse.sinks.views.files import FileSet, listing
from rackpulse.sinks.views.pruning import pruning_files
from rackpulse.sinks.views.scans import scan_files
from rackpulse.system.errors import RackpulseError, describe

BATCH_JOBS = 2000
_MOST_FAILED_JOBS = 4
"""A round stops trying after this many jobs have failed, since the cause is then unlikely to be a job."""
_AWAIT_END_US, _HOUR_US = 300_000_000, 3_600_000_000
_WATCHED: tuple[FileSet, ...] = (USAGE_HOURS, PENDING_MINUTES, JOB_RECORDS, JOB_SUMMARIES)
_FLOATS = [field.name for field in JOB_SUMMARIES.schema if pa.types.is_floating(field.type)]
"""Arrow refuses to round a whole number for these."""
Batches = Iterable[list[str]]


class JobSummaries:
    """One thread at a time may use it."""

    def __init__(self, store: Store) -> None:
        self._store, self._files = store, JobFiles(store)
        self.start_over(lambda _: True)

    def start_over(self, is_ours: Callable[[str], bool]) -> None:
        """From now on, summarise only the jobs whose ids `is_ours` accepts."""
        self._is_ours = is_ours
        self._wanted: set[str] = set()
        """The jobs that this round looks at."""
        self._writers: dict[TableSpec, CorrectionWriter] = {}
        self._seen_files: set[str] = set()
        self._hangs: Hangs = {}
        self._files_of_hangs: list[str] = []
        self._old_jobs: list[str] = []
        """Jobs whose summaries an older release wrote, oldest first. Each round redoes one batch of them."""
        self._due: dict[str, None] = {}
        """Jobs to look at whatever the files hold, in turn: those that run, and those that a round left."""
        self._failed_jobs: dict[str, None] = {}
        """Those of them that have failed. They come last, in turn."""
        self._errors: list[str] = []
        self._failures_left = 0
        self._files.trust()

    def catch_up(
        self,
        track: Callable[[Batches, int, str], Batches] = lambda batches, *_: batches,
        now: datetime | None = None,
    ) -> None:
        """`track` passes the batches of jobs on, and may end the round by withholding the rest.

        A bad file or job keeps no other job out. It is raised at the end, and tried again on the next call.
        """
        self._errors, self._failures_left = [], _MOST_FAILED_JOBS
        try:
            with self._store.errors():
                self._catch_up(track, now or datetime.now(UTC))
        except duckdb.Error as error:
            self._note_error(f"cannot read the jobs in {self._store}", error)
        if errors := self._files.errors + self._errors:
            raise RackpulseError(errors[0])
        self._files.trust()

    def _note_error(self, subject: str, error: Exception) -> None:
        self._errors.append(f"{subject}: {describe(error)}")
        if isinstance(error, duckdb.Error) and not isinstance(error, duckdb.OutOfMemoryException):
            self._files.suspect()

    def _catch_up(self, track: Callable[[Batches, int, str], Batches], now: datetime) -> None:
        # Taken first, so that of two summaries the one that has seen more wins.
        revision = time.time_ns() // 1000
        self._files.refresh()
        files, tables = self._files.paths, self._files.tables
        self._writers = {spec: CorrectionWriter(tables[spec]) for spec in (USAGE_MINUTES, USAGE_HOURS)}
        new = {spec: [file for file in files[spec] if file not in self._seen_files] for spec in _WATCHED}
        if not (self._due or self._old_jobs or any(new.values()) or files[ALERTS] != self._files_of_hangs):
            return
        # A new database would cost more than these queries.
        with self._store.attach(shared_engine().cursor()) as cursor:
            touched = {*self._jobs_in(cursor, new)}
            hangs, hang_files = self._read_hangs(cursor)
        touched |= {job_id for job_id in hangs if hangs[job_id] != self._hangs.get(job_id)}
        touched = set(filter(self._is_ours, touched))
        seen = {file for spec in _WATCHED for file in files[spec]}
        if not (touched or self._due or self._old_jobs):
            self._hangs, self._files_of_hangs, self._seen_files = hangs, hang_files, seen
            return
        self._wanted = {*touched, *self._due, *self._old_jobs[-BATCH_JOBS:]}
        with connect_single_threaded() as connection:
            self._create_views(connection)
            create_views(connection, self._store, clocks.VIEWS)
            self._due |= dict.fromkeys(natsorted(outdated(connection, touched, hangs), reverse=True))
            self._due |= dict.fromkeys(self._old_jobs[-BATCH_JOBS:])
            del self._old_jobs[-BATCH_JOBS:]
            self._hangs, self._files_of_hangs, self._seen_files = hangs, hang_files, seen
            due = [job_id for job_id in self._due if job_id not in self._failed_jobs]
            batches = [due[start : start + BATCH_JOBS] for start in range(0, len(due), BATCH_JOBS)]
            batches += [list(self._failed_jobs)] if self._failed_jobs else []
            for batch in track(batches, len(batches), "Summarising jobs"):
                self._revise_in_halves(connection, batch, revision, now)

    def _create_views(self, connection: duckdb.DuckDBPyConnection) -> None:
        connection.execute(";".join(f"DROP VIEW IF EXISTS {view}" for view in VIEWS))
        create_views(connection, self._store, VIEWS, self._files.snapshot_for(self._wanted))

    def _read_hangs(self, connection: duckdb.DuckDBPyConnection) -> tuple[Hangs, list[str]]:
        """The hangs, and the files that they were read from. A bad file of alerts keeps no job out."""
        if (files := self._files.paths[ALERTS]) != self._files_of_hangs:
            try:
                with self._store.errors():
                    return read_hangs(connection, scan_files(listing(files), ALERTS.schema)), files
            except duckdb.Error as error:
                self._note_error("cannot read the hangs", error)
                self._files.unread_until_us = math.inf
        return self._hangs, self._files_of_hangs

    def _revise_in_halves(
        self, connection: duckdb.DuckDBPyConnection, job_ids: Sequence[str], revision: int, now: datetime
    ) -> None:
        """Halving finds a job that fails, and lets a batch fit in memory."""
        if self._failures_left <= 0:
            return
        try:
            self._revise(connection, job_ids, revision, now)
        except Exception as error:
            if is_from_server(error):  # No job is at fault.
                raise
            if len(job_ids) > 1:
                for half in (job_ids[: len(job_ids) // 2], job_ids[len(job_ids) // 2 :]):
                    self._revise_in_halves(connection, half, revision, now)
                return
            self._failures_left -= 1
            self._failed_jobs.pop(job_ids[0], None)
            self._failed_jobs[job_ids[0]] = None
            self._note_error(f"job {job_ids[0]} fails with {type(error).__name__}", error)

    def _jobs_in(self, connection: duckdb.DuckDBPyConnection, files: dict[Any, list[str]]) -> list[str]:
        """The jobs that these files name. The first call also notes the running jobs and the old ones."""
        names = pa.schema({"job_id": pa.string(), "state": pa.string()})
        if files[JOB_SUMMARIES] and not self._seen_files:
            latest = latest_summaries(scan_files(listing(files[JOB_SUMMARIES]), JOB_SUMMARIES.schema))
            running = select(connection, f"SELECT job_id {latest} WHERE state IN {UNFINISHED_STATES}")
            self._due |= {row["job_id"]: None for row in running if self._is_ours(row["job_id"])}
            old = f"SELECT job_id {latest} WHERE allocations ISNULL AND measured_pct > 0"
            by_start = select(connection, f"{old} GROUP BY job_id ORDER BY max(started_at)")
            self._old_jobs = [row["job_id"] for row in by_start if self._is_ours(row["job_id"])]
        scan = scan_files(listing([file for some in files.values() for file in some]), names)
        return [
            row["job_id"]
            for row in select(connection, f"SELECT DISTINCT job_id FROM {scan} WHERE job_id NOTNULL")
        ]

    def _revise(
        self, connection: duckdb.DuckDBPyConnection, job_ids: Sequence[str], revision: int, now: datetime
    ) -> None:
        runs, uncorrected = self._corrected_runs(connection, job_ids, now)
        with _only_minutes_of(connection, [run for its_runs in runs.values() for run in its_runs]):
            imbalances = node_imbalances(connection, runs)
        stored: dict[str, dict[int, Any]] = {job_id: {} for job_id in job_ids}
        latest = latest_summaries(f"(FROM _job_summaries WHERE {IS_WANTED})")
        for row in select(connection, latest, job_ids=list(job_ids)):
            stored[row["job_id"]][row["run"]] = row
        revised, running = [], []
        for job_id, its_runs in runs.items():
            before = stored[job_id]
            # With no inputs, the summary is outdated for whoever looks next, also after a restart.
            inputs = 0 if job_id in uncorrected else count_inputs(its_runs)
            rows = []
            for run in its_runs:
                imbalance = imbalances.get((job_id, run.number))
                if imbalance is None:
                    imbalance = _earlier_imbalance(run, before.values())
                rows.append(summarise_run(job_id, run, imbalance, now) | {"inputs": inputs})
            last_revision = max((row["revision"] for row in before.values()), default=0)
            if not all(row.items() <= before.get(row["run"], {}).items() for row in rows):
                last_revision = max(revision, last_revision + 1)
                revised += [row | {"revision": last_revision} for row in rows]
            # In a backlog, the list that lacks a job may be stored just after its last sample.
            may_yet_end = revision - last_revision < _AWAIT_END_US
            if any(row["ended_at"] is None or (row["state"] == UNKNOWN and may_yet_end) for row in rows):
                running.append(job_id)
        self._store_rows(revised)
        for job_id in job_ids:
            del self._due[job_id]
            self._failed_jobs.pop(job_id, None)
        self._due |= dict.fromkeys([*running, *uncorrected])

    def _corrected_runs(
        self, connection: duckdb.DuckDBPyConnection, job_ids: Sequence[str], now: datetime
    ) -> tuple[dict[str, list[Run]], set[str]]:
        """The jobs' runs once the rollup is corrected for them, and the jobs whose corrections must wait."""
        node_clocks = self._node_clocks(connection, now)
        runs = load_runs(connection, job_ids, self._hangs, node_clocks)
        interrupted = [run for its_runs in runs.values() for run in its_runs if needs_corrections(run)]
        if not interrupted:
            return runs, set()
        with _only_minutes_of(connection, interrupted):
            corrections = missing_corrections(connection, interrupted, now)
        changed = set(corrections["job_id"].to_pylist())
        waiting = {job_id for job_id in changed if any(map(self._may_be_in_unread_file, runs[job_id]))}
        if waiting:
            corrections = corrections.filter(
                [one not in waiting for one in corrections["job_id"].to_pylist()]
            )
        if changed == waiting or not self._store_corrections(connection, corrections):
            return runs, changed
        return runs | load_runs(connection, changed - waiting, self._hangs, node_clocks), waiting

    def _may_be_in_unread_file(self, run: Run) -> bool:
        """Such a file may hold corrections or a hang."""
        times = [run.started_at, *(allocation.own["began__min"] for allocation in run.allocations)]
        return microseconds(min(times)) <= self._files.unread_until_us + _HOUR_US

    def _store_corrections(self, connection: duckdb.DuckDBPyConnection, corrections: pa.Table) -> bool:
        """False if another process has stored corrections since this round began."""
        for spec, writer in self._writers.items():
            if (added := writer.add(corrections)) is None:
                return False
            self._files.paths[spec] = [*self._files.paths[spec], *added]
            self._create_views(connection)
        return True

    def _node_clocks(self, connection: duckdb.DuckDBPyConnection, now: datetime) -> NodeClocks | None:
        """A bad file of receipts or alerts keeps no job out."""
        try:
            with self._store.errors():
                return NodeClocks(connection, now)
        except duckdb.Error as error:
            self._errors.append(f"cannot read the nodes' clocks: {describe(error)}")
            return None

    def _store_rows(self, rows: list[dict[str, Any]]) -> None:
        if not rows:
            return
        for row in rows:  # One node's nonsense must not keep all other jobs out.
            row |= {name: None for name, value in row.items() if isinstance(value, int) and value > INT64_MAX}
            row |= {name: float(row[name]) for name in _FLOATS if isinstance(row.get(name), int)}
        table = self._files.tables[JOB_SUMMARIES]
        table.add(pa.Table.from_pylist(rows, table.spec.schema))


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
