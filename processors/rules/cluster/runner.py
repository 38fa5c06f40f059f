"""Runs rounds of the cluster rules in the background of a processor, and publishes their alerts."""

import asyncio
import time
from contextlib import suppress

from rackpulse.model.timestamps import wall_clock_us
from rackpulse.processors.rules.cluster.rounds import Rounds
from rackpulse.processors.rules.reloading import Reloader
from rackpulse.sinks.storage.store import Store
from rackpulse.stream.interface import Outgoing, Stream, StreamUnavailableError, publish_queue
from rackpulse.system.logs import Warnings
from rackpulse.system.worker import WorkerThread

ROUND_EVERY_S = 10
_ROUND_IN_BACKLOG_EVERY_S = 20
"""Rounds are rarer while ingest has a backlog, which needs the CPU more."""
_EARLY_FRACTION = 0.4
"""Rounds start after flushes, so one that is this near to being due does not wait for the next flush."""


class ClusterRulesRunner:
    """Its methods raise no errors, so the cluster rules cannot stop storing."""

    def __init__(self, store: Store, stream: Stream, reloader: Reloader) -> None:
        self.worker = WorkerThread()
        self._rounds = Rounds(store, reloader.inputs.settings)
        self._stream, self._reloader, self.failures = stream, reloader, self._rounds.failures
        self._round: asyncio.Task[None] | None = None
        self._started_s = time.monotonic()
        self._unpublished: list[Outgoing] = []
        self._warnings = Warnings()

    def start_round_if_due(self, tasks: asyncio.TaskGroup, has_backlog: bool) -> None:
        interval_s = _ROUND_IN_BACKLOG_EVERY_S if has_backlog else ROUND_EVERY_S
        if time.monotonic() - self._started_s >= interval_s - _EARLY_FRACTION * ROUND_EVERY_S:
            self.start_round(tasks)

    def start_round(self, tasks: asyncio.TaskGroup) -> None:
        if self._round is None or self._round.done():
            self._started_s = time.monotonic()
            self._round = tasks.create_task(self._run_round())

    async def publish(self) -> None:
        """Send the queued alerts. Only the run loop calls this, since polling uses the same connection."""
        with self.failures.containing("publish the alerts of the cluster rules"):
            try:
                await publish_queue(self._stream, self._unpublished)
            except StreamUnavailableError as error:  # The journal keeps them, for us or for the next leader.
                self._warnings.warn("publish", f"Waiting to publish alerts: {error}")

    async def finish(self, is_stream_reachable: bool) -> None:
        """Run a last round, which also saves the rules' state. No other round may be running."""
        if is_stream_reachable:
            await self.publish()
        await self._run_round(is_stream_reachable, is_last=True)
        await self.publish()

    async def _run_round(self, is_stream_reachable: bool = True, is_last: bool = False) -> None:
        now_us, all_published, ends = wall_clock_us(), not self._unpublished, None
        if is_stream_reachable:
            with self.failures.containing("measure the backlog"), suppress(StreamUnavailableError):
                ends = await self._stream.end_offsets()
        await self.worker.run(self._rounds.adopt, *self._reloader.inputs)
        self._unpublished += await self.worker.run(self._rounds.run, now_us, all_published, ends, is_last)
