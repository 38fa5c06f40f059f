"""The processor's run loop: poll, process, publish, and flush on a timer."""

import asyncio
import errno
import os
import time
from contextlib import suppress

from rackpulse.model.settings import Settings
from rackpulse.processors.pipeline import Pipeline
from rackpulse.processors.rules.cluster.watch import ROUND_EVERY_S, ClusterWatch
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.upkeep import Upkeep
from rackpulse.sinks.store import Store
from rackpulse.sinks.views_file import refresh_views_file
from rackpulse.stream.interface import Assignment, Outgoing, Partition, Stream, StreamUnavailableError
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import LOW_DISK_BYTES, Heartbeat, free_bytes
from rackpulse.system.logs import Warnings, log
from rackpulse.system.waiting import wait_for_event
from rackpulse.system.worker import Worker

FLUSH_EVERY_S = 5
_FLUSH_ROWS = 400_000
_BUSY_ROWS = 100_000
"""With so many, a flush waits twice as long: its windows cost by the device, however few the ticks."""
_POLL_S = 0.5
_BACKLOG_RECORDS = 500
_DRAIN_S = 20
_PUBLISH_BATCH = 200
_WATCH_BEHIND_EVERY_S = 20
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class Processor:
    def __init__(self, store: Store, stream: Stream, settings: Settings, rules: NodeRules) -> None:
        self._store = store
        self._stream = stream
        self._heartbeat = Heartbeat(settings.heartbeat)
        self._pipeline = Pipeline(store, rules)
        self._watch = ClusterWatch(store, settings)
        self._watch_round: asyncio.Task[None] | None = None
        self._watched_at_s = time.monotonic()
        self._upkeep = Upkeep(store, settings, rules.failures)
        self._upkeep_round: asyncio.Task[None] | None = None
        self._unpublished: list[Outgoing] = []
        self._partitions: list[Partition] = []
        self._has_joined = False
        self._flush_at_s = time.monotonic() + FLUSH_EVERY_S
        self._warnings = Warnings()
        # Allocators keep freed memory by the thread. In a shared pool, each would keep every job's peak.
        self._pipeline_worker, self._upkeep_worker, self._watch_worker = Worker(), Worker(), Worker()

    async def run(self, stop: asyncio.Event) -> None:
        """Process until `stop` is set, then drain what the stream holds at that moment."""
        async with self._pipeline_worker, self._upkeep_worker, self._watch_worker:
            await self._run(stop)

    async def _run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            while not stop.is_set():
                try:
                    await self._turn(tasks, stop)
                except RackpulseError as error:
                    if not self._is_disk_full(error):
                        raise
                    await self._wait_for_room(error, tasks, stop)
            await self._drain()
            await self._flush()
        if self._does_upkeep():
            await self._watch_cluster(is_last=True)
            with suppress(StreamUnavailableError):  # The next owner of partition 0 publishes them.
                await self._publish()
            await self._upkeep_worker.run(self._upkeep.summarise_jobs, stop.is_set)
        await asyncio.to_thread(refresh_views_file, self._store)

    async def _turn(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        started_s = time.monotonic()
        try:
            is_behind = await self._step(_POLL_S) >= _BACKLOG_RECORDS
            self._warnings.clear("stream", "Kafka answers again")
            self._heartbeat.beat()
        except StreamUnavailableError as error:
            is_behind = False
            self._warnings.warn("stream", f"Waiting: {error}")
        if self._is_flush_due():
            await self._flush()
            self._start_upkeep(tasks, stop)
            self._start_watch(tasks, is_behind)
        if not is_behind:  # Let live records gather: a batch costs little more than one record.
            await wait_for_event(stop, started_s + _POLL_S - time.monotonic())

    def _is_disk_full(self, error: RackpulseError) -> bool:
        """The libraries have many ways to say so."""
        return free_bytes(self._store.folder) < LOW_DISK_BYTES or any(told in str(error) for told in _NO_ROOM)

    async def _wait_for_room(
        self, error: RackpulseError, tasks: asyncio.TaskGroup, stop: asyncio.Event
    ) -> None:
        """Then start over from the checkpoints, as after a crash. Samples wait in the stream meanwhile."""
        self._warnings.warn("room", f"Waiting for room on the store's disk: {error}")
        while not await wait_for_event(stop, FLUSH_EVERY_S):
            if free_bytes(self._store.folder) >= LOW_DISK_BYTES:
                return await self._resume()
            self._start_upkeep(tasks, stop)
        raise error

    async def _step(self, timeout_s: float) -> int:
        """Handle one poll, and say how many records it brought."""
        polled = await self._stream.poll(timeout_s)
        if isinstance(polled, Assignment):
            await self._take_over(polled.partitions)
            return 0
        if polled:
            self._unpublished += await self._pipeline_worker.run(self._pipeline.process, polled)
        await self._publish()
        return sum(map(len, polled.values()))

    async def _take_over(self, partitions: list[Partition]) -> None:
        before, self._partitions = self._partitions, partitions
        await self._flush()
        if not self._has_joined or partitions != before:
            numbers = ", ".join(str(partition.number) for partition in partitions) or "none"
            log.info("Storing into %s; partitions: %s", self._store.folder, numbers)
        await self._resume()

    async def _resume(self) -> None:
        await self._pipeline_worker.run(self._pipeline.assign, self._partitions)
        for partition, offset in self._pipeline.offsets.items():
            self._stream.seek(partition, offset)
        self._has_joined = True

    async def _publish(self) -> None:
        while batch := self._unpublished[:_PUBLISH_BATCH]:
            await self._stream.publish(batch)
            del self._unpublished[: len(batch)]

    def _is_flush_due(self) -> bool:
        rows = self._pipeline.unflushed_rows
        due_s = self._flush_at_s + (FLUSH_EVERY_S if rows >= _BUSY_ROWS else 0)
        return time.monotonic() >= due_s or rows >= _FLUSH_ROWS

    async def _flush(self) -> None:
        """Exactly once rests on this order: tables and topics, then checkpoints, then the input."""
        self._flush_at_s = time.monotonic() + FLUSH_EVERY_S
        await self._pipeline_worker.run(self._pipeline.commit_tables)
        if self._unpublished:
            return  # Without a checkpoint, a replay raises these messages again.
        if moved := await self._pipeline_worker.run(self._pipeline.save_checkpoints):
            self._warnings.clear("room", "The store takes samples again")
            with suppress(StreamUnavailableError):  # The next release covers this one.
                await self._stream.release(moved)

    def _does_upkeep(self) -> bool:
        return any(partition.number == 0 for partition in self._pipeline.offsets)

    def _start_upkeep(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        if self._does_upkeep() and (self._upkeep_round is None or self._upkeep_round.done()):
            self._upkeep_round = tasks.create_task(
                self._upkeep_worker.run(self._upkeep.run_round, stop.is_set)
            )

    def _start_watch(self, tasks: asyncio.TaskGroup, is_behind: bool) -> None:
        """With a backlog, storing it comes first, and rounds are rarer."""
        waited_s = time.monotonic() - self._watched_at_s + _POLL_S
        is_due = waited_s >= (_WATCH_BEHIND_EVERY_S if is_behind else ROUND_EVERY_S)
        if is_due and self._does_upkeep() and (self._watch_round is None or self._watch_round.done()):
            self._watched_at_s = time.monotonic()
            self._watch_round = tasks.create_task(self._watch_cluster())

    async def _watch_cluster(self, is_last: bool = False) -> None:
        now_us, all_published = time.time_ns() // 1000, not self._unpublished
        self._unpublished.extend(
            await self._watch_worker.run(self._watch.run_round, now_us, all_published, is_last)
        )

    async def _drain(self) -> None:
        deadline_s = time.monotonic() + _DRAIN_S
        ends: dict[Partition, int] = {}
        try:
            while time.monotonic() < deadline_s:
                await self._step(0.1)
                if self._is_flush_due():
                    await self._flush()
                offsets = self._pipeline.offsets
                if not offsets.keys() <= ends.keys():
                    ends = dict.fromkeys(offsets, 0) | await self._stream.end_offsets() | ends
                if self._has_joined and all(
                    offset >= ends[partition] for partition, offset in offsets.items()
                ):
                    return
        except StreamUnavailableError as error:
            log.warning("Stopping without the last samples, which stay in the stream: %s", error)
        else:
            log.warning("Stopping with a backlog, which stays in the stream for the next processor")
