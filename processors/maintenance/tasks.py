"""Schedules the work on the whole store, such as rollups, job summaries, expiry and compaction."""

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

VIEWS_FILE_EVERY_S = 6
"""That is at most once for each regular flush, since writing the file costs as much as one."""
JOBS_EVERY_S, _JOBS_AT_LEAST_EVERY_S, _JOBS_TIMEOUT_S = 6, 300, 30
_JOBS_SHARE = 0.05
"""The share of all time that job summaries may take. On a large cluster they are updated less often."""
_EXPIRE_EVERY_S = _VACUUM_EVERY_S = 600
_REFRESH_VIEWS = "refresh the views file"


class Maintenance:
    """Each task is safe to repeat, and its errors go to `failures`. It is not thread-safe."""

    def __init__(self, store: Store, settings: RetentionSettings, failures: Failures | None = None) -> None:
        self._failures = failures or Failures()
        self._expiry, self._vacuum = Expiry(store, settings), Vacuum()
        self._store = store
        self._tables = store.open_tables()
        self._compactors = {name: Compactor(table, self._failures) for name, table in self._tables.items()}
        self._jobs = JobSummaries(store)
        self._versions_in_views_file: list[int] = []
        self._jobs_due_s = self._views_due_s = self._expiry_due_s = self._vacuum_due_s = 0.0
        self._warnings = Warnings()

    def run_round(self, is_stopping: Callable[[], bool]) -> None:
        """Run the tasks that are due."""
        is_expiry_due = time.monotonic() >= self._expiry_due_s
        self._roll_up(at_once=is_expiry_due)  # Pending rows do not expire.
        if time.monotonic() >= self._jobs_due_s:
            self._summarise_jobs(is_stopping)
        if is_expiry_due:
            self._expiry_due_s = time.monotonic() + _EXPIRE_EVERY_S
            for name in TIERS:
                self._attempt(f"expire {name}", partial(self._expiry.expire, self._tables[name]))
        for name, compactor in self._compactors.items():
            self._attempt(f"compact {name}", partial(compactor.run_round, is_stopping))
        if is_stopping():
            return
        if time.monotonic() >= self._views_due_s:
            self._attempt(_REFRESH_VIEWS, self._refresh_views_if_changed)
        if time.monotonic() > self._vacuum_due_s:
            self._vacuum_due_s = time.monotonic() + _VACUUM_EVERY_S
            for name, table in self._tables.items():
                self._attempt(f"vacuum {name}", partial(self._vacuum.clean_table, table))
            self._attempt("remove leftovers", partial(self._vacuum.remove_leftovers, self._store))

    def finish(self) -> None:
        """Do the last work before the processor stops."""
        self._roll_up(at_once=True)
        self._summarise_jobs(is_stopping=lambda: True)
        self._attempt("save the ages of unused files", self._vacuum.save_ages)

    def refresh_views(self) -> None:
        self._attempt(_REFRESH_VIEWS, partial(refresh_views_file, self._store))

    def _roll_up(self, at_once: bool) -> None:
        for name, table in self._tables.items():  # Raw rows come before their minutes.
            if table.spec.rolls_into:
                self._attempt(f"roll up {name}", partial(self._compactors[name].roll_up, at_once))

    def _summarise_jobs(self, is_stopping: Callable[[], bool]) -> None:
        """Summarise at least one batch of jobs. A later round, or the next start, does those left over."""
        started_s = time.monotonic()

        def while_there_is_time(batches: Batches, *_: object) -> Batches:
            for batch in batches:
                yield batch
                if is_stopping() or time.monotonic() - started_s > _JOBS_TIMEOUT_S:
                    return

        self._attempt("summarise jobs", partial(self._jobs.catch_up, while_there_is_time))
        took_s = time.monotonic() - started_s
        self._jobs_due_s = started_s + min(max(JOBS_EVERY_S, took_s / _JOBS_SHARE), _JOBS_AT_LEAST_EVERY_S)

    def _refresh_views_if_changed(self) -> None:
        versions = [table.snapshot.version() for table in self._tables.values()]
        if versions != self._versions_in_views_file:
            self._views_due_s = time.monotonic() + VIEWS_FILE_EVERY_S
            refresh_views_file(self._store)
            self._versions_in_views_file = versions

    def _attempt(self, task: str, work: Callable[[], None]) -> None:
        try:
            self._store.identity()  # This raises if a newer release has upgraded the store meanwhile.
        except RackpulseError as error:
            self._warnings.warn("identity", f"Skipping maintenance: {error}")
            return
        with self._failures.containing(task), self._store.errors():
            work()
