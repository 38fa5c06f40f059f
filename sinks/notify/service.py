"""The run loop of notify: one task fills the queues, and a worker for each receiver empties its own."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from rackpulse.config.alerts import Receiver
from rackpulse.model import Alert, BadMessageError
from rackpulse.model.actions import Actions
from rackpulse.sinks.notify.endpoint import new_client
from rackpulse.sinks.notify.outbox import AlertMessage, Outbox, open_outbox
from rackpulse.sinks.notify.outbox_copy import SAVE_EVERY_S, OutboxCopy, open_copy
from rackpulse.sinks.notify.site import Site
from rackpulse.sinks.notify.worker import DeliveryWorker
from rackpulse.sinks.storage.folder_copies import stands_by
from rackpulse.sinks.storage.identity import read_identity
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.location import is_recorded_as_standby
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.sinks.storage.s3_access import BucketUnavailableError
from rackpulse.sinks.tables.actions import action_log
from rackpulse.system.addresses import StoreAddress, local_folder
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import Heartbeat
from rackpulse.system.logs import Warnings, log
from rackpulse.system.waiting import wait_for_event

POLL_S = 0.5
DRAIN_S = 5
SILENCES_EVERY_S = 2
Firing = Callable[[], Awaitable[Collection[Alert]]]


class Feed(Protocol):
    async def read(self, offsets: Mapping[str, int]) -> tuple[list[bytes | None], dict[str, int], bool]:
        """Return the payloads from these offsets on, the next offsets, and whether the end was reached.

        After a `RackpulseError`, it is safe to try again.
        """


class Duties(NamedTuple):
    receivers: Mapping[str, Receiver]
    site: Site
    side_task: Callable[[Firing], Awaitable[None]] | None = None
    """Runs only while no other notify serves the store. Its argument returns the alerts that are firing."""


@dataclass
class _Notifier:
    _storage: Storage
    _heartbeat: Heartbeat
    _feed: Feed
    _outbox: Outbox
    _workers: dict[str, DeliveryWorker]
    _warnings: Warnings = field(default_factory=Warnings)
    _actions: Actions = field(default_factory=Actions)

    async def run(self, stop: asyncio.Event, copy: OutboxCopy | None, duties: Duties) -> None:
        """Run until `stop` is set, or until another notify or another copy of the store has taken over."""
        kinds = {name: receiver.kind for name, receiver in duties.receivers.items()}
        for name in self._outbox.remove_other_receivers(kinds.items()):
            log.info("Forgetting receiver %s, because the settings have removed it or changed its kind", name)
        await self._catch_up()
        # Register after catching up, so that a new receiver is not sent the history.
        for name, kind in kinds.items():
            self._outbox.register(name, kind)
        if copy:
            # Otherwise a successor would register them anew, and miss the alerts that resolve meanwhile.
            await copy.save()
        await self._read_silences()
        log.info("Delivering alerts to %s", ", ".join(kinds) or "no receiver")
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self._follow())
            running = [tasks.create_task(worker.run()) for worker in self._workers.values()]
            reasons = [stop.wait(), self._wait_for_standby(), *([copy.keep_current()] if copy else [])]
            reasons += [self._follow_silences(), self._run_side_task(duties)]
            ends = [tasks.create_task(reason) for reason in reasons]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for end in (following, *ends):
                end.cancel()
            await asyncio.wait([following])
            if stop.is_set():  # Otherwise the other notify delivers the rest.
                await self._drain(running)
            for task in running:
                task.cancel()
        for name in self._workers:
            if count := len(self._outbox.queue(name)):
                log.warning(
                    "Stopping with alerts for receiver %s, which wait for the next run: %d", name, count
                )

    async def _run_side_task(self, duties: Duties) -> None:
        async def firing() -> list[Alert]:
            return self._outbox.firing()

        await (duties.side_task(firing) if duties.side_task else asyncio.Future())

    async def _follow_silences(self) -> None:
        while True:
            await asyncio.sleep(SILENCES_EVERY_S)
            await self._read_silences()

    async def _read_silences(self) -> None:
        try:
            self._actions = await asyncio.to_thread(action_log(self._storage).read)
        except OSError as error:
            self._warnings.warn("silences", f"Delivering goes on, but new silences cannot be read: {error}")
        silences = self._actions.silences(datetime.now(UTC))
        for worker in self._workers.values():
            worker.set_silences(silences)

    async def _wait_for_standby(self) -> None:
        while True:
            with suppress(OSError):  # When in doubt, paging twice is better than not paging.
                if await asyncio.to_thread(is_recorded_as_standby, self._storage):
                    return
            await asyncio.sleep(SAVE_EVERY_S if self._storage.is_remote else POLL_S)

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            try:
                await self._catch_up()
                self._warnings.clear("feed", "Alerts can be read again")
            except RackpulseError as error:
                self._warnings.warn("feed", f"Waiting: {error}")

    async def _catch_up(self) -> None:
        is_last = False
        while not is_last:
            payloads, offsets, is_last = await self._feed.read(self._outbox.offsets())
            self._heartbeat.beat()
            if offsets:
                self._outbox.add(_decode(payloads), offsets)
                for worker in self._workers.values():
                    worker.wake()

    async def _drain(self, running: list[asyncio.Task[None]]) -> None:
        try:
            await asyncio.wait_for(self._catch_up(), DRAIN_S)
        except (RackpulseError, TimeoutError):
            log.warning("Stopping without the last alerts, which stay on the topic")
        for worker in self._workers.values():
            worker.stop()
        if running:
            await asyncio.wait(running, timeout=DRAIN_S)


def _decode(payloads: list[bytes | None]) -> list[AlertMessage]:
    messages, errors = [], []
    for payload in payloads:
        try:
            messages.append(AlertMessage.decode(payload))
        except BadMessageError as error:
            errors.append(error)
    if errors:
        log.warning("Skipping bad messages on the alerts topic: %d; the first: %s", len(errors), errors[0])
    return messages


async def deliver_alerts(
    data: StoreAddress, duties: Duties, heartbeat: Heartbeat, feed: Feed, stop: asyncio.Event
) -> None:
    """Deliver until `stop` is set, then drain. Fails if the feed cannot be read at the start."""
    read_identity(open_storage(data))  # A newer store is refused.
    warnings = Warnings()
    while True:
        try:
            if await asyncio.to_thread(stands_by, data):
                warnings.warn(
                    "copy",
                    f"Waiting: {data} is a copy of the store, and delivers nothing "
                    "until a processor on it takes the original's place",
                )
                heartbeat.beat()
                await wait_for_event(stop, POLL_S if isinstance(data, Path) else SAVE_EVERY_S)
            else:
                await _deliver(data, duties, heartbeat, feed, stop)
        except BucketUnavailableError as error:
            warnings.warn("bucket", f"Waiting: {error}")
            await wait_for_event(stop, SAVE_EVERY_S)
        if stop.is_set():
            return


async def _deliver(
    data: StoreAddress, duties: Duties, heartbeat: Heartbeat, feed: Feed, stop: asyncio.Event
) -> None:
    storage, folder, copy = open_storage(data), local_folder(data) / "notify", None
    async with AsyncExitStack() as stack:
        if not storage.is_remote:
            outbox = stack.enter_context(open_outbox(folder))
        elif copy := await stack.enter_async_context(open_copy(storage, folder, heartbeat, stop)):
            outbox = copy.outbox
        else:
            return
        client = await stack.enter_async_context(new_client())
        workers = {
            name: DeliveryWorker(name, receiver, outbox.queue(name), client, duties.site)
            for name, receiver in duties.receivers.items()
        }
        await _Notifier(storage, heartbeat, feed, outbox, workers).run(stop, copy, duties)
