"""The processor's run loop: poll, process, publish, and flush on a timer."""

import asyncio
import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from rackpulse.config.alerts import AlertSettings
from rackpulse.config.retention import RetentionSettings
from rackpulse.processors.failures import Failure, Failures, save_failures
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.maintenance.tasks import Upkeep
from rackpulse.processors.rules.cluster.watch import ROUND_EVERY_S, ClusterWatch
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.storage.store import Store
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
_REPLAY = "read the dead letters again"
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class Processor:
    def __init__(
        self,
        store: Store,
        stream: Stream,
        rules: NodeRules,
        alerts: AlertSettings,
        retention: RetentionSettings,
        heartbeat: Path | None,
    ) -> None:
        self._store = store
        self._stream = stream
        self._heartbeat = Heartbeat(heartbeat)
        self._pipeline = Pipeline(store, rules)
        self._failures = rules.failures
        self._upkeep_failures = Failures()
        """With those of the cluster's rules. They count only while we own partition 0."""
        self._saved_failures: list[Failure] | None = None
        self._watch = ClusterWatch(store, alerts, self._upkeep_failures)
        self._watch_round: asyncio.Task[list[Outgoing]] | None = None
        self._watched_at_s = time.monotonic()
        self._upkeep = Upkeep(store, retention, self._upkeep_failures)
        self._upkeep_round: asyncio.Task[None] | None = None
        # Only the run loop touches these two, and it removes a message only once the stream has it.
        self._unpublished: list[Outgoing] = []
        """The pipeline's alerts and dead letters. While any wait, no checkpoint is saved."""
        self._unpublished_by_watch: list[Outgoing] = []
        self._letter_offsets: dict[str, int] = {}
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
        await self._upkeep_worker.run(self._upkeep.refresh_views)
        async with asyncio.TaskGroup() as tasks:
            while not stop.is_set():
                try:
                    await self._turn(tasks, stop)
                except RackpulseError as error:
                    if not self._is_disk_full(error):
                        raise
                    await self._wait_for_room(error, tasks, stop)
            is_reachable = await self._drain()
            await self._flush()
        self._collect_watch()
        if self._does_upkeep():
            self._unpublished_by_watch += await self._watch_cluster(is_last=True, asks_stream=is_reachable)
            with suppress(StreamUnavailableError):  # The next owner of partition 0 publishes them.
                await self._publish(self._unpublished_by_watch)
            await self._upkeep_worker.run(self._upkeep.finish)
        await self._upkeep_worker.run(self._upkeep.refresh_views)
        await self._save_failures()

    async def _turn(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        started_s = time.monotonic()
        try:
            is_behind = await self._step(_POLL_S)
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

    async def _step(self, timeout_s: float) -> bool:
        """Handle one poll, or some dead letters, and say whether there is a backlog."""
        is_behind = True
        if self._is_replay_due():
            await self._replay_dead_letters()
        elif isinstance(polled := await self._stream.poll(timeout_s), Assignment):
            await self._take_over(polled.partitions)
            return False
        else:
            is_behind = sum(map(len, polled.values())) >= _BACKLOG_RECORDS
            if polled:
                self._unpublished += await self._pipeline_worker.run(self._pipeline.process, polled)
        self._collect_watch()
        try:
            await self._publish(self._unpublished)
        finally:  # One topic may refuse us while the other takes the alert about that.
            await self._publish(self._unpublished_by_watch)
        return is_behind

    def _is_replay_due(self) -> bool:
        return self._pipeline.awaits_replay and self._failures.is_due(_REPLAY)

    async def _replay_dead_letters(self) -> None:
        """They come before the next poll, so that each node's samples stay in order."""
        if not self._pipeline.is_replaying:
            await self._flush()
        try:
            if not self._pipeline.is_replaying:
                self._letter_offsets = {}
                await self._pipeline_worker.run(self._pipeline.begin_replay)
            batch = await self._stream.read_dead_letters(self._letter_offsets)
            self._unpublished += await self._pipeline_worker.run(self._pipeline.replay, batch.payloads)
        except Exception as error:  # Such as ACLs that do not let us read them.
            self._failures.report(_REPLAY, error)
            await self._resume()  # A batch may be half processed, so start over from the checkpoints.
            return
        self._letter_offsets |= batch.offsets
        if batch.is_last:
            await self._pipeline_worker.run(self._pipeline.end_replay)

    async def _take_over(self, partitions: list[Partition]) -> None:
        before, self._partitions = self._partitions, partitions
        self._saved_failures = None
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

    async def _publish(self, messages: list[Outgoing]) -> None:
        while batch := messages[:_PUBLISH_BATCH]:
            await self._stream.publish(batch)
            del messages[: len(batch)]

    async def _save_failures(self) -> None:
        if not self._pipeline.awaits_replay:  # It is done, or up to another owner.
            self._failures.clear(_REPLAY)
        failures = self._failures.current() + (self._upkeep_failures.current() if self._does_upkeep() else [])
        if failures != self._saved_failures:
            with suppress(OSError):  # They are in the log, and the next flush tries again.
                await asyncio.to_thread(save_failures, self._store.storage, self._partitions, failures)
                self._saved_failures = failures

    def _is_flush_due(self) -> bool:
        rows = self._pipeline.unflushed_rows
        due_s = self._flush_at_s + (FLUSH_EVERY_S if rows >= _BUSY_ROWS else 0)
        return time.monotonic() >= due_s or rows >= _FLUSH_ROWS

    async def _flush(self) -> None:
        """Exactly once rests on this order: tables and topics, then checkpoints, then the input."""
        self._flush_at_s = time.monotonic() + FLUSH_EVERY_S
        await self._pipeline_worker.run(self._pipeline.commit_tables)
        await self._save_failures()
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
        self._collect_watch()
        if is_due and self._does_upkeep() and self._watch_round is None:
            self._watched_at_s = time.monotonic()
            self._watch_round = tasks.create_task(self._watch_cluster())

    def _collect_watch(self) -> None:
        if self._watch_round and self._watch_round.done():
            self._unpublished_by_watch += self._watch_round.result()
            self._watch_round = None

    async def _watch_cluster(self, is_last: bool = False, asks_stream: bool = True) -> list[Outgoing]:
        """Call it only once the round before has been collected."""
        now_us, all_published, ends = time.time_ns() // 1000, not self._unpublished_by_watch, None
        if asks_stream:
            with self._upkeep_failures.containing("measure the backlog"), suppress(StreamUnavailableError):
                ends = await self._stream.end_offsets()
        return await self._watch_worker.run(self._watch.run_round, now_us, all_published, ends, is_last)

    async def _drain(self) -> bool:
        """Say whether the stream answered."""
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
                is_stored = all(offset >= ends[partition] for partition, offset in offsets.items())
                if self._has_joined and is_stored and not self._is_replay_due():
                    return True
        except StreamUnavailableError as error:
            log.warning("Stopping without the last samples, which stay in the stream: %s", error)
            return False
        log.warning("Stopping with a backlog, which stays in the stream for the next processor")
        return True
