"""Finds the jobs whose summaries are behind the usage rollup, Slurm's records or the alerts of hangs.

Each round has `summariser` bring those up to date. It is safe to repeat, and to run in two processes at once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
from natsort import natsorted

from rackpulse.analysis.jobs.hangs import Hangs, read_hangs
from rackpulse.analysis.jobs.inputs import (
    outdated,
)
from rackpulse.analysis.queries import select
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.processors.rollups.job_files import PENDING_MINUTES, JobFiles
from rackpulse.processors.rollups.summariser import Summariser
from rackpulse.sinks.engine import connect_single_threaded, shared_engine
from rackpulse.sinks.storage.s3_access import is_from_server
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import (
    ALERTS,
    JOB_RECORDS,
    JOB_SUMMARIES,
    USAGE_HOURS,
)
from rackpulse.sinks.tables.schemas.jobs import latest_summaries
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.views.files import FileSet, listing
from rackpulse.sinks.views.scans import scan_files
from rackpulse.system.errors import RackpulseError

BATCH_JOBS = 2000
_MAX_FAILED_JOBS = 4
"""A round stops trying after this many jobs have failed, since the cause is then unlikely to be a job."""
_WATCHED: tuple[FileSet, ...] = (USAGE_HOURS, PENDING_MINUTES, JOB_RECORDS, JOB_SUMMARIES)
Batches = Iterable[list[str]]


class JobSummaries:
    """One thread at a time may use it."""

    def __init__(self, store: Store) -> None:
        self._store, self._files = store, JobFiles(store)
        self.start_over(lambda _: True)

    def start_over(self, is_ours: Callable[[str], bool]) -> None:
        """From now on, summarise only the jobs whose ids `is_ours` accepts."""
        self._is_ours = is_ours
        self._seen_files: set[DataFile] = set()
        self._hangs: Hangs = {}
        self._files_of_hangs: list[DataFile] = []
        self._old_jobs: list[str] = []
        """Jobs whose summaries an older release wrote, oldest first. Each round redoes one batch of them."""
        self._due: dict[str, None] = {}
        """Jobs to look at whatever the files hold, in turn: those that run, and those that a round left."""
        self._failed_jobs: dict[str, None] = {}
        """The due jobs that have failed. They come last, in turn."""
        self._failures_left = 0
        self._files.trust()

    def catch_up(
        self,
        track: Callable[[Batches, int, str], Batches] = lambda batches, *_: batches,
        now: datetime | None = None,
    ) -> None:
        """`track` passes the batches of jobs on, and may end the round by withholding the rest.

        A bad file or job does not stop the others. Its error is raised at the end, and the next call retries.
        """
        self._failures_left = _MAX_FAILED_JOBS
        try:
            with self._store.errors():
                self._catch_up(track, now or datetime.now(UTC))
        except duckdb.Error as error:
            self._files.note_error(f"cannot read the jobs in {self._store}", error)
        if self._files.errors:
            raise RackpulseError(self._files.errors[0])
        self._files.trust()

    def _catch_up(self, track: Callable[[Batches, int, str], Batches], now: datetime) -> None:
        # This is taken before the files, so that of two summaries the one with newer inputs wins.
        revision = wall_clock_us()
        self._files.refresh()
        files = self._files.readable
        new = {spec: [file for file in files[spec] if file not in self._seen_files] for spec in _WATCHED}
        if not (self._due or self._old_jobs or any(new.values()) or files[ALERTS] != self._files_of_hangs):
            return
        # A new database would cost more than these queries.
        with self._store.attach(shared_engine().cursor()) as cursor:
            if new[JOB_SUMMARIES] and not self._seen_files:
                self._find_running_and_old_jobs(cursor)
            touched = _jobs_in(cursor, [file for some in new.values() for file in some])
            hangs, hang_files = self._read_hangs(cursor)
        touched |= {job_id for job_id in hangs if hangs[job_id] != self._hangs.get(job_id)}
        touched = set(filter(self._is_ours, touched))
        seen = {file for spec in _WATCHED for file in files[spec]}
        if not (touched or self._due or self._old_jobs):
            self._hangs, self._files_of_hangs, self._seen_files = hangs, hang_files, seen
            return
        wanted = {*touched, *self._due, *self._old_jobs[-BATCH_JOBS:]}
        with connect_single_threaded() as connection:
            summariser = Summariser(self._store, self._files, connection, wanted, hangs, revision, now)
            self._due |= dict.fromkeys(natsorted(outdated(connection, touched, hangs), reverse=True))
            self._due |= dict.fromkeys(self._old_jobs[-BATCH_JOBS:])
            del self._old_jobs[-BATCH_JOBS:]
            self._hangs, self._files_of_hangs, self._seen_files = hangs, hang_files, seen
            due = [job_id for job_id in self._due if job_id not in self._failed_jobs]
            batches = [due[start : start + BATCH_JOBS] for start in range(0, len(due), BATCH_JOBS)]
            batches += [list(self._failed_jobs)] if self._failed_jobs else []
            for batch in track(batches, len(batches), "Summarising jobs"):
                self._summarise_in_halves(summariser, batch)

    def _read_hangs(self, connection: duckdb.DuckDBPyConnection) -> tuple[Hangs, list[DataFile]]:
        """The hangs, and the files that they were read from. A bad file of alerts stops no job's summary."""
        if (files := self._files.readable[ALERTS]) != self._files_of_hangs:
            try:
                with self._store.errors():
                    return read_hangs(connection, scan_files(listing(files), ALERTS.schema)), files
            except duckdb.Error as error:
                self._files.note_error("cannot read the hangs", error)
                self._files.unread_until_us = math.inf
        return self._hangs, self._files_of_hangs

    def _summarise_in_halves(self, summariser: Summariser, job_ids: Sequence[str]) -> None:
        """Halving finds a job that fails, and lets a batch fit in memory."""
        if self._failures_left <= 0:
            return
        try:
            still_due = summariser.summarise(job_ids)
        except Exception as error:
            if is_from_server(error):  # No job is at fault.
                raise
            if len(job_ids) > 1:
                for half in (job_ids[: len(job_ids) // 2], job_ids[len(job_ids) // 2 :]):
                    self._summarise_in_halves(summariser, half)
                return
            self._failures_left -= 1
            self._failed_jobs.pop(job_ids[0], None)
            self._failed_jobs[job_ids[0]] = None
            self._files.note_error(f"job {job_ids[0]} fails with {type(error).__name__}", error)
        else:
            for job_id in job_ids:
                del self._due[job_id]
                self._failed_jobs.pop(job_id, None)
            self._due |= dict.fromkeys(still_due)

    def _find_running_and_old_jobs(self, connection: duckdb.DuckDBPyConnection) -> None:
        latest = latest_summaries(
            scan_files(listing(self._files.readable[JOB_SUMMARIES]), JOB_SUMMARIES.schema)
        )
        running = select(connection, f"SELECT job_id {latest} WHERE state IN {UNFINISHED_STATES}")
        self._due |= {row["job_id"]: None for row in running if self._is_ours(row["job_id"])}
        old = f"SELECT job_id {latest} WHERE allocations ISNULL AND measured_pct > 0"
        by_start = select(connection, f"{old} GROUP BY job_id ORDER BY max(started_at)")
        self._old_jobs = [row["job_id"] for row in by_start if self._is_ours(row["job_id"])]


def _jobs_in(connection: duckdb.DuckDBPyConnection, files: list[DataFile]) -> set[str]:
    scan = scan_files(listing(files), pa.schema({"job_id": pa.string()}))
    return {
        row["job_id"]
        for row in select(connection, f"SELECT DISTINCT job_id FROM {scan} WHERE job_id NOTNULL")
    }
