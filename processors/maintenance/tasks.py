"""Work for the whole store, which the owner of partition 0 does on the side. It is safe to repeat."""

import time
from collections.abc import Callable
from functools import partial

from rackpulse.config.retention import RetentionSettings
from rackpulse.processors.failures import Failures
from rackpulse.processors.maintenance.compactor import Compactor
from rackpulse.processors.rollups.job_summaries import Batches, JobSummaries
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.retention import TIERS, Expiry
from rackpulse.sinks.tables.vacuum import Vacuum
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings

VIEWS_FILE_EVERY_S = 9
"""Every second flush: writing the file costs as much as a flush does."""
_JOBS_EVERY_S, _JOBS_AT_LEAST_EVERY_S, _JOBS_ROUND_S = 9, 120, 30
_JOBS_SHARE = 0.05
"""Of all time, at most so much goes into jobs' summaries: a large cluster's are updated less often."""
_EXPIRE_EVERY_S = _VACUUM_EVERY_S = 600
_REFRESH_VIEWS = "refresh the views file"


class Upkeep:
    def __init__(self, store: Store, settings: RetentionSettings, failures: Failures | None = None) -> None:
        self._failures = failures or Failures()
        self._expiry, self._vacuum = Expiry(store, settings), Vacuum()
        self._store = store
        self._tables = store.open_tables()
        self._compactors = {name: Compactor(table, self._failures) for name, table in self._tables.items()}
        self._jobs = JobSummaries(store)
        self._jobs_at_s = 0.0
        self._viewed_versions: list[int] = []
        self._views_at_s = self._expire_at_s = self._vacuum_at_s = 0.0
        self._warnings = Warnings()

    def run_round(self, is_stopping: Callable[[], bool]) -> None:
        if time.monotonic() >= self._jobs_at_s:
            self.summarise_jobs(is_stopping)
        if time.monotonic() >= self._expire_at_s:
            self._expire_at_s = time.monotonic() + _EXPIRE_EVERY_S
            for name in TIERS:
                self._attempt(f"expire {name}", partial(self._expiry.expire, self._tables[name]))
        for name, compactor in self._compactors.items():
            self._attempt(f"compact {name}", partial(compactor.run_round, is_stopping))
        if is_stopping():
            return
        if time.monotonic() >= self._views_at_s:
            self._attempt(_REFRESH_VIEWS, self._refresh_views_if_changed)
        if time.monotonic() > self._vacuum_at_s:
            self._vacuum_at_s = time.monotonic() + _VACUUM_EVERY_S
            for name, table in self._tables.items():
                self._attempt(f"vacuum {name}", partial(self._vacuum.clean_table, table))
            self._attempt("remove leftovers", partial(self._vacuum.remove_leftovers, self._store))

    def finish(self) -> None:
        """What is left to do when the processor stops."""
        self.summarise_jobs(is_stopping=lambda: True)
        self._attempt("save the ages of unused files", self._vacuum.save_ages)

    def summarise_jobs(self, is_stopping: Callable[[], bool]) -> None:
        """Once stopping, it does only one batch. The next start takes up the rest."""
        started_s = time.monotonic()

        def while_there_is_time(batches: Batches, *_: object) -> Batches:
            for batch in batches:
                yield batch
                if is_stopping() or time.monotonic() - started_s > _JOBS_ROUND_S:
                    return

        self._attempt("summarise jobs", partial(self._jobs.catch_up, while_there_is_time))
        took_s = time.monotonic() - started_s
        self._jobs_at_s = started_s + min(max(_JOBS_EVERY_S, took_s / _JOBS_SHARE), _JOBS_AT_LEAST_EVERY_S)

    def refresh_views(self) -> None:
        self._attempt(_REFRESH_VIEWS, partial(refresh_views_file, self._store))

    def _refresh_views_if_changed(self) -> None:
        versions = [table.snapshot.version() for table in self._tables.values()]
        if versions != self._viewed_versions:
            self._views_at_s = time.monotonic() + VIEWS_FILE_EVERY_S
            refresh_views_file(self._store)
            self._viewed_versions = versions

    def _attempt(self, task: str, work: Callable[[], None]) -> None:
        """Samples must go on being stored while upkeep fails."""
        try:
            self._store.identity()  # A newer release may have taken the store over meanwhile.
        except RackpulseError as error:
            self._warnings.warn("identity", f"Leaving out the upkeep: {error}")
            return
        with self._failures.containing(task), self._store.errors():
            work()
