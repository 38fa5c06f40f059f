"""Moves records from the stream into the store: consume, publish and flush, in that order."""

import asyncio
import time
from contextlib import suppress

from rackpulse.config.alerts import AlertSettings
from rackpulse.processors.ingest.checkpoints import Checkpoint
from rackpulse.processors.ingest.committing import Flush
from rackpulse.processors.ingest.flush_policy import FlushPolicy
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.storage.store import Store
from rackpulse.stream.interface import (
    Assignment,
    Outgoing,
    Partition,
    Stream,
    StreamUnavailableError,
    publish_queue,
)
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log
from rackpulse.system.worker import WorkerThread

_BACKLOG_BYTES = 1_000_000
"""A poll that returns this much shows that more is waiting."""
FLUSH_OVERDUE_S = 30
"""After this long, consuming waits for the flush. So a store that hangs stops the heartbeat."""
_DRAIN_TIMEOUT_S = 20
_REPLAY_TASK = "read the dead letters again"


class Consumer:
    """Talks to the stream on the event loop, and runs the blocking `Pipeline` on the workers' threads."""

    def __init__(self, store: Store, stream: Stream, rules: NodeRules, flush_policy: FlushPolicy) -> None:
        self.partitions: list[Partition] = []
        self.finished_flushes = 0
        self.worker, self.flush_worker = WorkerThread(), WorkerThread()
        self._store, self._stream, self._flush_policy = store, stream, flush_policy
        self._pipeline = Pipeline(store, rules)
        self._rules, self.failures = rules, rules.failures
        self._unpublished: list[Outgoing] = []
        self._dead_letter_offsets: dict[str, int] = {}
        self._has_joined = False
        self._last_flush_s = time.time()
        self._flush_began_s = 0.0
        self._has_stored = False
        self._flush: asyncio.Future[dict[Partition, int]] | None = None

    async def consume(self, timeout_s: float) -> bool:
        """Turn the next records into buffered rows and queued alerts, and say whether more are waiting."""
        if self._is_replay_due():  # Dead letters come first, so that each node's samples stay in order.
            await self._replay_dead_letters()
            return True
        polled = await self._stream.poll(timeout_s)
        if isinstance(polled, Assignment):
            await self._reassign(polled.partitions)
            return False
        if polled:
            self._unpublished += await self.worker.run(self._pipeline.process, polled)
        return sum(len(one.payload or b"") for some in polled.values() for one in some) >= _BACKLOG_BYTES

    async def adopt(self, settings: AlertSettings, responses: Responses) -> None:
        """Give the node rules new settings, silences, acknowledgements or repairs."""
        with self.failures.containing("apply the new settings"):
            await self.worker.run(self._rules.adopt, settings, responses)
        self._unpublished += await self.worker.run(self._pipeline.respond)

    async def publish(self) -> None:
        """Send the queued alerts and dead letters."""
        await publish_queue(self._stream, self._unpublished)

    async def start_flush_if_due(self) -> None:
        buffered = self._pipeline.buffered
        is_first = buffered.rows > 0 and not self._has_stored  # So that a new store is not empty for long.
        is_due = is_first or self._flush_policy.is_due(buffered, self._last_flush_s, time.time())
        if is_due and not self._flush:
            await self._start_flush()

    async def _start_flush(self) -> None:
        """Begin to store the buffered rows in the background, so that new alerts need not wait for that."""
        self._last_flush_s, self._flush_began_s = time.time(), time.monotonic()
        flush = await self.worker.run(self._pipeline.take_flush)
        self._has_stored |= bool(flush.rows)
        # Take no checkpoint while alerts or dead letters are unpublished, or a crash would lose them.
        checkpoints = [] if self._unpublished else await self.worker.run(self._pipeline.take_checkpoints)
        self._flush = asyncio.ensure_future(self.flush_worker.run(self._write, flush, checkpoints))

    def _write(self, flush: Flush, checkpoints: list[Checkpoint]) -> dict[Partition, int]:
        """Exactly once rests on this order, with the release of the input last.

        After a crash between two steps, the next owner reads the stream again from the last checkpoint, and
        each table skips the rows that it already has.
        """
        self._pipeline.commit_tables(flush)
        return self._pipeline.save_checkpoints(checkpoints)

    async def finish_flush_if_due(self) -> bool:
        """Call `finish_flush` if the running flush has ended, or if consuming has to wait for it."""
        is_full = self._flush_policy.is_full(self._pipeline.buffered)
        is_overdue = time.monotonic() - self._flush_began_s > FLUSH_OVERDUE_S
        is_due = self._flush is not None and (self._flush.done() or is_full or is_overdue)
        return is_due and await self.finish_flush()

    async def finish_flush(self) -> bool:
        """Wait for the running flush, if any, and release its input. Say whether any offset advanced."""
        flush, self._flush = self._flush, None
        if not flush:
            return False
        if advanced := await flush:
            with suppress(StreamUnavailableError):  # The next release covers these offsets too.
                await self._stream.release(advanced)
        self.finished_flushes += self._has_joined  # A flush before the first assignment is empty.
        return bool(advanced)

    async def _flush_now(self) -> None:
        await self.finish_flush()
        await self._start_flush()
        await self.finish_flush()

    async def drain(self) -> bool:
        """Store what the stream holds now, within a timeout. Say whether the stream could be reached."""
        is_reachable = True
        try:
            await self._consume_to_end()
        except StreamUnavailableError as error:
            log.warning("Stopping without the last samples, which stay in the stream: %s", error)
            is_reachable = False
        await self._flush_now()
        return is_reachable

    async def _consume_to_end(self) -> None:
        deadline_s = time.monotonic() + _DRAIN_TIMEOUT_S
        ends: dict[Partition, int] = {}
        while time.monotonic() < deadline_s:
            await self.consume(0.1)
            await self.publish()
            await self.finish_flush_if_due()
            await self.start_flush_if_due()
            offsets = self._pipeline.offsets
            if not offsets.keys() <= ends.keys():
                ends = dict.fromkeys(offsets, 0) | await self._stream.end_offsets() | ends
            is_at_end = all(offset >= ends[partition] for partition, offset in offsets.items())
            if self._has_joined and is_at_end and not self._is_replay_due():
                return
        log.warning("Stopping with a backlog, which stays in the stream for the next processor")

    async def _reassign(self, partitions: list[Partition]) -> None:
        before, self.partitions = self.partitions, partitions
        await self._flush_now()
        if not self._has_joined or partitions != before:
            numbers = ", ".join(str(partition.number) for partition in partitions) or "none"
            log.info("Storing into %s; partitions: %s", self._store, numbers)
        await self.resume()

    async def resume(self) -> None:
        """Drop the state in memory, and continue from the checkpoints."""
        with suppress(RackpulseError):  # If the flush has failed, its records are read again.
            await self.finish_flush()
        await self.worker.run(self._pipeline.assign, self.partitions)
        self._unpublished += await self.worker.run(self._pipeline.respond)
        for partition, offset in self._pipeline.offsets.items():
            self._stream.seek(partition, offset)
        self._has_joined = True
        if not self._pipeline.awaits_replay:  # A replay that failed is now another processor's task.
            self.failures.clear(_REPLAY_TASK)

    async def abandon(self) -> None:
        """Drop the partitions and all that is not stored yet. Their next owner reads that again."""
        self.partitions = []
        with suppress(RackpulseError):
            await self.finish_flush()
        await self.worker.run(self._pipeline.drop_state)

    def _is_replay_due(self) -> bool:
        return self._pipeline.awaits_replay and self.failures.is_due(_REPLAY_TASK)

    async def _replay_dead_letters(self) -> None:
        """Process one batch of the dead letters' topic."""
        await (self.finish_flush() if self._pipeline.is_replaying else self._flush_now())
        try:
            if not self._pipeline.is_replaying:
                self._dead_letter_offsets = {}
                await self.worker.run(self._pipeline.begin_replay)
            batch = await self._stream.read_dead_letters(self._dead_letter_offsets)
            self._unpublished += await self.worker.run(self._pipeline.replay, batch.payloads)
        except Exception as error:  # For example, ACLs may deny reading the topic.
            self.failures.report(_REPLAY_TASK, error)
            await self.resume()  # The batch may be half processed.
            return
        self._dead_letter_offsets |= batch.offsets
        if batch.is_last:
            await self.worker.run(self._pipeline.end_replay)
            self.failures.clear(_REPLAY_TASK)
