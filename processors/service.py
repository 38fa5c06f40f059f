"""The processor's run loop, which drives its three parts: ingest, the cluster rules and maintenance.

All processors share maintenance. The cluster rules run only in the leader, which is the owner of partition 0.
Both record their errors and go on, so only a failure to store stops storing. Each part has a thread of its
own: allocators keep freed memory for each thread, so in a shared pool every thread would keep every peak.
"""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from rackpulse.config.retention import RetentionSettings
from rackpulse.processors.failures import save_failures
from rackpulse.processors.ingest.consumer import Consumer
from rackpulse.processors.ingest.flush_policy import FlushPolicy
from rackpulse.processors.maintenance.share import Share
from rackpulse.processors.maintenance.tasks import Maintenance
from rackpulse.processors.rules.cluster.runner import ClusterRulesRunner
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.rules.reloading import Reloader
from rackpulse.sinks.storage.s3_access import BucketError, BucketUnavailableError
from rackpulse.sinks.storage.store import Store, StoreFullError
from rackpulse.stream.interface import Stream, StreamUnavailableError
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import Heartbeat
from rackpulse.system.logs import Warnings
from rackpulse.system.waiting import wait_for_event
from rackpulse.system.worker import WorkerThread

FLUSH_EVERY_S = 10
_RETRY_FULL_DISK_S = 5
RETRY_BUCKET_S = 2
_POLL_S = 0.5
_RESAVE_FAILURES_S = 60
RELOAD_EVERY_S = 2


class Processor:
    def __init__(
        self,
        store: Store,
        stream: Stream,
        rules: NodeRules,
        reloader: Reloader,
        retention: RetentionSettings,
        heartbeat: Path | None,
    ) -> None:
        self._store, self._stream = store, stream
        self._heartbeat = Heartbeat(heartbeat)
        self._warnings = Warnings()
        self._ingest = Consumer(store, stream, rules, FlushPolicy(FLUSH_EVERY_S))
        self._cluster_rules = ClusterRulesRunner(store, stream, reloader)
        self._reloader, self._adopted = reloader, reloader.inputs
        self._reload: asyncio.Task[None] | None = None
        self._reloaded_s = 0.0
        self._maintenance, self._maintenance_worker = Maintenance(store, retention), WorkerThread()
        self._maintenance_round: asyncio.Task[None] | None = None
        self._followed_flushes = 0
        self._saved_failures: object = None

    async def run(self, stop: asyncio.Event) -> None:
        """Process until `stop` is set, then store what the stream holds at that moment."""
        ingest = self._ingest
        async with ingest.worker, ingest.flush_worker, self._cluster_rules.worker, self._maintenance_worker:
            await self._maintenance_worker.run(self._maintenance.refresh_views)
            await asyncio.to_thread(self._reloader.refresh, [])
            async with asyncio.TaskGroup() as tasks:
                while not stop.is_set():
                    try:
                        await self._run_once_or_wait_for_disk(tasks, stop)
                    except BucketUnavailableError as error:
                        await self._wait_for_bucket(error, stop)
                is_stream_reachable = await self._ingest.drain()
            if self._share().is_leader:
                await self._cluster_rules.finish(is_stream_reachable)
            if ingest.partitions:
                await self._maintenance_worker.run(self._maintenance.finish, self._share())
            await self._maintenance_worker.run(self._maintenance.refresh_views)
            await self._save_failures()

    async def _run_once_or_wait_for_disk(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        try:
            await self._run_once(tasks, stop)
        except RackpulseError as error:
            if isinstance(error, BucketError):
                raise
            if not isinstance(error, StoreFullError) and self._store.has_room():
                raise
            await self._wait_for_disk_space(error, tasks, stop)

    async def _run_once(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        started_s = time.monotonic()
        await self._follow_changes(tasks)
        try:
            has_backlog = await self._ingest.consume(_POLL_S)
            await self._cluster_rules.publish()
            await self._ingest.publish()
            self._warnings.clear("stream", "Kafka answers again")
            self._heartbeat.beat()
        except StreamUnavailableError as error:
            has_backlog = False
            self._warnings.warn("stream", f"Waiting: {error}")
        if await self._ingest.finish_flush_if_due():
            self._warnings.clear("disk", "The store takes samples again")
        if self._followed_flushes < self._ingest.finished_flushes:  # Consuming may finish one too.
            self._followed_flushes = self._ingest.finished_flushes
            await self._save_failures()
            self._start_maintenance(tasks, stop)
            if self._share().is_leader:
                self._cluster_rules.start_round_if_due(tasks, has_backlog)
        await self._ingest.start_flush_if_due()
        if not has_backlog:  # Let live records gather, since a batch costs little more than one record.
            await wait_for_event(stop, started_s + _POLL_S - time.monotonic())

    async def _follow_changes(self, tasks: asyncio.TaskGroup) -> None:
        """Apply new settings and actions. They are read in the background, so that storing never waits."""
        if (inputs := self._reloader.inputs) != self._adopted:
            await self._ingest.adopt(*inputs)
            self._adopted = inputs
            if self._share().is_leader:
                self._cluster_rules.start_round(tasks)
        is_reloading = self._reload and not self._reload.done()
        if not is_reloading and time.monotonic() - self._reloaded_s >= RELOAD_EVERY_S:
            self._reloaded_s = time.monotonic()
            work = asyncio.to_thread(self._reloader.refresh, self._ingest.partitions)
            self._reload = tasks.create_task(work)

    def _share(self) -> Share:
        return Share(frozenset(self._ingest.partitions), self._stream.partition_count())

    def _start_maintenance(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        if self._ingest.partitions and (self._maintenance_round is None or self._maintenance_round.done()):
            work = self._maintenance_worker.run(self._maintenance.run_round, stop.is_set, self._share())
            self._maintenance_round = tasks.create_task(work)

    async def _save_failures(self) -> None:
        failures = self._ingest.failures.current() + self._maintenance.failures.current()
        failures += self._reloader.failures.current()
        if self._share().is_leader:
            failures += self._cluster_rules.failures.current()
        partitions = self._ingest.partitions
        current = partitions, failures, time.monotonic() // _RESAVE_FAILURES_S
        if current != self._saved_failures:
            with suppress(OSError):  # They are in the log, and the next flush tries again.
                await asyncio.to_thread(save_failures, self._store.storage, partitions, failures)
                self._saved_failures = current

    async def _wait_for_bucket(self, error: BucketUnavailableError, stop: asyncio.Event) -> None:
        """Give up our partitions while we wait, since other processors may still reach the bucket."""
        self._warnings.warn("bucket", f"Waiting, with the samples left in the stream: {error}")
        self._stream.leave()
        await self._ingest.abandon()
        while not await wait_for_event(stop, RETRY_BUCKET_S):
            with suppress(BucketUnavailableError):
                await asyncio.to_thread(self._store.check_writing)
                self._warnings.clear("bucket", "The bucket answers again")
                return self._stream.join()
        raise error

    async def _wait_for_disk_space(
        self, error: RackpulseError, tasks: asyncio.TaskGroup, stop: asyncio.Event
    ) -> None:
        """Let maintenance free space while samples wait in the stream, then resume as after a crash."""
        self._warnings.warn("disk", f"Waiting for room on the store's disk: {error}")
        while not await wait_for_event(stop, min(FLUSH_EVERY_S, _RETRY_FULL_DISK_S)):
            if self._store.has_room():
                return await self._ingest.resume()
            self._start_maintenance(tasks, stop)
        raise error
