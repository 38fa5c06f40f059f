"""Work for the whole store, which the owner of partition 0 does on the side. It is safe to repeat."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from rackpulse.model.settings import Settings
from rackpulse.processors.job_summaries import Batches, JobSummaries
from rackpulse.sinks.compaction import compact_once, expire, vacuum
from rackpulse.sinks.schemas import LOGS
from rackpulse.sinks.store import Store
from rackpulse.sinks.views_file import refresh_views_file
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings

VIEWS_FILE_EVERY_S = 9
"""Every second flush: writing the file costs as much as a flush does."""
_JOBS_EVERY_S, _JOBS_AT_LEAST_EVERY_S, _JOBS_ROUND_S = 9, 120, 30
_JOBS_SHARE = 0.05
"""Of all time, at most so much goes into jobs' summaries: a large cluster's are updated less often."""
_VACUUM_EVERY_S = 600
_MERGES_PER_TABLE = 4
"""Bounds a round, so that a backlog of merges does not keep the views file old."""


class Upkeep:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._keep_logs = timedelta(days=settings.keep_logs_days)
        self._store = store
        self._tables = store.open_tables()
        self._jobs = JobSummaries(store)
        self._jobs_at_s = 0.0
        self._viewed_versions: list[int] = []
        self._views_at_s = 0.0
        self._vacuum_at_s = time.monotonic() + _VACUUM_EVERY_S
        self._warnings = Warnings()

    def run_round(self, is_stopping: Callable[[], bool]) -> None:
        if time.monotonic() >= self._jobs_at_s:
            self.summarise_jobs(is_stopping)
        with self._tolerating("expire logs"):
            expire(self._tables[LOGS.name], (datetime.now(UTC) - self._keep_logs).date())
        for name, table in self._tables.items():
            with self._tolerating(f"compact {name}"):
                for _ in range(_MERGES_PER_TABLE):
                    if is_stopping() or not compact_once(table):
                        break
        if is_stopping():
            return
        versions = [table.snapshot.version() for table in self._tables.values()]
        if versions != self._viewed_versions and time.monotonic() >= self._views_at_s:
            self._views_at_s = time.monotonic() + VIEWS_FILE_EVERY_S
            with self._tolerating("refresh the views file"):
                refresh_views_file(self._store)
                self._viewed_versions = versions
        if time.monotonic() > self._vacuum_at_s:
            self._vacuum_at_s = time.monotonic() + _VACUUM_EVERY_S
            for name, table in self._tables.items():
                with self._tolerating(f"vacuum {name}"):
                    vacuum(table)

    def summarise_jobs(self, is_stopping: Callable[[], bool]) -> None:
        """Once stopping, it does only one batch. The next start takes up the rest."""
        started_s = time.monotonic()

        def while_there_is_time(batches: Batches, *_: object) -> Batches:
            for batch in batches:
                yield batch
                if is_stopping() or time.monotonic() - started_s > _JOBS_ROUND_S:
                    return

        with self._tolerating("summarise jobs"):
            self._jobs.catch_up(while_there_is_time)
        took_s = time.monotonic() - started_s
        self._jobs_at_s = started_s + min(max(_JOBS_EVERY_S, took_s / _JOBS_SHARE), _JOBS_AT_LEAST_EVERY_S)

    @contextmanager
    def _tolerating(self, task: str) -> Iterator[None]:
        """Samples must go on being stored while upkeep fails."""
        try:
            with self._store.errors():
                yield
        except RackpulseError as error:
            self._warnings.warn(task, f"Could not {task}: {error}")
