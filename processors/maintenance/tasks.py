"""Schedules the work on the whole store, such as rollups, job summaries, expiry and compaction."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVarTuple

from rackpulse.config.retention import RetentionSettings
from rackpulse.processors.failures import Failures
from rackpulse.processors.maintenance.compactor import Compactor
from rackpulse.processors.maintenance.share import ALL_WORK, Share
from rackpulse.processors.rollups.job_summaries import Batches, JobSummaries
from rackpulse.processors.rollups.node_devices import update_node_devices
from rackpulse.sinks.storage.s3_access import BucketUnavailableError
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.actions import copy_to_table
from rackpulse.sinks.tables.damage import CHECK_EVERY_S, check_store, left_out, summary
from rackpulse.sinks.tables.maintenance.retention import TIERS, Expiry
from rackpulse.sinks.tables.maintenance.vacuum import Vacuum
from rackpulse.sinks.tables.schemas.catalogue import ACTIONS, NODE_DEVICES
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings

VIEWS_FILE_EVERY_S = 6
"""Writing the views file costs as much as a flush, so it is done at most once for each regular flush."""
JOBS_EVERY_S, _JOBS_AT_LEAST_EVERY_S, _JOBS_TIMEOUT_S = 6, 300, 30
_JOBS_TIME_FRACTION = 0.05
"""The fraction of all time that job summaries may take. On a large cluster they are updated less often."""
_EXPIRE_EVERY_S = _VACUUM_EVERY_S = _DEVICES_EVERY_S = 600
_IDENTITY_EVERY_S = _PAUSE_S = 3
_REFRESH_VIEWS = "refresh the views file"
Arguments = TypeVarTuple("Arguments")


class Maintenance:
    """Each task is safe to repeat, and its errors go to `failures`. It is not thread-safe."""

    def __init__(self, store: Store, settings: RetentionSettings) -> None:
        self.failures = Failures()
        self._store, self._tables, self._expiry = store, store.open_tables(), Expiry(store, settings)
        self._jobs, self._vacuum = JobSummaries(store), Vacuum(store)
        self._in_views_file: object = None
        """The tables' versions and the damaged files when the views file was last written."""
        self._jobs_due_s = self._views_due_s = self._expiry_due_s = self._vacuum_due_s = 0.0
        self._damage_due_s = self._devices_due_s = self._identity_due_s = self._paused_until_s = 0.0
        self._warnings = Warnings()
        self._change_share(ALL_WORK)

    def run_round(self, is_stopping: Callable[[], bool], share: Share = ALL_WORK) -> None:
        """Run our share of the tasks that are due."""
        if share != self._share:
            self._change_share(share)
        is_expiry_due = share.is_leader and time.monotonic() >= self._expiry_due_s
        self._roll_up(at_once=is_expiry_due)  # Pending rows do not expire.
        if time.monotonic() >= self._jobs_due_s:
            self._summarise_jobs(is_stopping)
        if is_expiry_due:
            self._expiry_due_s = time.monotonic() + _EXPIRE_EVERY_S
            for name in TIERS:
                self._attempt(f"expire {name}", self._expiry.expire, self._tables[name])
        for name, compactor in self._compactors.items():
            self._attempt(f"compact {name}", compactor.run_round, is_stopping)
        if is_stopping():
            return
        if share.is_leader:
            self._run_leader_tasks()
        if time.monotonic() > self._vacuum_due_s:
            self._vacuum_due_s = time.monotonic() + _VACUUM_EVERY_S
            for name in filter(share.has, self._tables):
                self._attempt(f"vacuum {name}", self._vacuum.clean_table, self._tables[name])
            if share.is_leader:
                self._attempt("remove leftovers", self._vacuum.remove_leftovers)

    def _run_leader_tasks(self) -> None:
        if time.monotonic() >= self._damage_due_s:
            # Once in each period of the wall clock, since the period chooses which files are read.
            self._damage_due_s = time.monotonic() + CHECK_EVERY_S - time.time() % CHECK_EVERY_S
            self._attempt("read all files of the tables", self._look_for_damage)
        self._attempt("copy the actions to their table", copy_to_table, self._tables[ACTIONS.name])
        if time.monotonic() >= self._devices_due_s:
            self._attempt("sum up the nodes' devices", self._update_node_devices)
        if time.monotonic() >= self._views_due_s:
            self._attempt(_REFRESH_VIEWS, self._refresh_views_if_changed)

    def _change_share(self, share: Share) -> None:
        """Forget the earlier share. Its new owners find its work, and its failures, in the store."""
        self._share = share
        self._compactors = {name: Compactor(one, self.failures, share) for name, one in self._tables.items()}
        self._jobs.start_over(share.has)
        with suppress(OSError):  # The files would only be kept for longer.
            self._vacuum.save_ages()
        self._vacuum = Vacuum(self._store)
        self._jobs_due_s = self._damage_due_s = 0.0
        self.failures.clear_all()

    def finish(self, share: Share = ALL_WORK) -> None:
        """Do the last work before the processor stops."""
        if share != self._share:
            self._change_share(share)
        self._roll_up(at_once=True)
        self._summarise_jobs(is_stopping=lambda: True)
        self._attempt("save the ages of unused files", self._vacuum.save_ages)

    def refresh_views(self) -> None:
        self._attempt(_REFRESH_VIEWS, refresh_views_file, self._store)

    def _roll_up(self, at_once: bool) -> None:
        for name, table in self._tables.items():  # Raw rows come before their minutes.
            if table.spec.rolls_into:
                self._attempt(f"roll up {name}", self._compactors[name].roll_up, at_once)

    def _summarise_jobs(self, is_stopping: Callable[[], bool]) -> None:
        """Summarise at least one batch of jobs. A later round, or the next start, does those left over."""
        started_s = time.monotonic()

        def while_there_is_time(batches: Batches, *_: object) -> Batches:
            for batch in batches:
                yield batch
                if is_stopping() or time.monotonic() - started_s > _JOBS_TIMEOUT_S:
                    return

        self._attempt("summarise jobs", self._jobs.catch_up, while_there_is_time)
        interval_s = max(JOBS_EVERY_S, (time.monotonic() - started_s) / _JOBS_TIME_FRACTION)
        self._jobs_due_s = started_s + min(interval_s, _JOBS_AT_LEAST_EVERY_S)

    def _update_node_devices(self) -> None:
        if not update_node_devices(self._store, self._tables[NODE_DEVICES.name]):
            self._devices_due_s = time.monotonic() + _DEVICES_EVERY_S

    def _look_for_damage(self) -> None:
        if damages := check_store(self._store.storage):
            raise RackpulseError(summary(damages))

    def _refresh_views_if_changed(self) -> None:
        state = [table.snapshot.version() for table in self._tables.values()], left_out().keys()
        if state != self._in_views_file:
            self._views_due_s = time.monotonic() + VIEWS_FILE_EVERY_S
            refresh_views_file(self._store)
            self._in_views_file = state

    def _attempt(self, task: str, work: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        if time.monotonic() < self._paused_until_s or not self._can_use_store():
            return
        with self.failures.containing(task):
            try:
                with self._store.errors():
                    work(*arguments)
            except BucketUnavailableError:
                self._identity_due_s = 0
                if self._can_use_store():  # The server answers, so this task has a fault of its own.
                    raise

    def _can_use_store(self) -> bool:
        """False if the bucket does not answer, or a newer release has upgraded the store meanwhile."""
        if time.monotonic() >= self._identity_due_s:
            try:
                self._store.identity()
            except RackpulseError as error:
                self._pause(error)
                return False
            self._identity_due_s = time.monotonic() + _IDENTITY_EVERY_S * self._store.storage.is_remote
        return True

    def _pause(self, error: RackpulseError) -> None:
        """Skip the rest of the round, or each of its tasks would wait for the bucket's time-outs."""
        self._warnings.warn("pause", f"Skipping maintenance: {error}")
        self._paused_until_s = time.monotonic() + _PAUSE_S * self._store.storage.is_remote
