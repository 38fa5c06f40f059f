"""Keeps a processor on a copy of the store from taking the original's samples or repeating its alerts.

Each copy gets a consumer group of its own, whose name starts with the original's and sorts after all older
ones. Among the folders that have a running processor, the one with the oldest group is in service. The others
stand by: they store every sample, and publish nothing.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.processors.ingest.checkpoints import PREFIX, Checkpoints
from rackpulse.sinks.storage.folder_copies import (
    find_original,
    inode_of,
    is_new_copy,
    unshare,
    unshare_databases,
)
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.location import Location, read_location, save_location
from rackpulse.sinks.storage.store import Store
from rackpulse.stream.interface import Outgoing, Stream, StreamUnavailableError
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.groups import Groups, open_groups
from rackpulse.stream.spool.queue import Spool, has_spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log

PROCESSORS_LOCK = "processors"
"""Every running processor of the store holds it."""
_START_LOCK = "start"
_LEAVES_GROUP_WITHIN_S = 150
CHECK_EVERY_S = 5
TAKE_OVER_AFTER_S = 300
"""A standby waits this long for the original's processors, which is longer than their restart takes."""


@asynccontextmanager
async def join_store(
    store: Store, store_id: str, brokers: Brokers | None, last_reader: str | None = None
) -> AsyncIterator[Location]:
    """Register as one of the store's processors. The first to start chooses the consumer group for all.

    Without Kafka, `last_reader` is the store that last read the spool.
    """
    with ExitStack() as running:
        with ExitStack() as starting:
            starting.enter_context(store.errors())
            await asyncio.to_thread(starting.enter_context, store.locks.exclusive(_START_LOCK))
            location = read_location(store.storage)
            is_copy = is_new_copy(store.data, location)
            unshare_databases(store.folder, is_new_copy=is_copy)
            if is_copy:
                unshare(lock for lock in store.folder.glob("*.lock") if lock.stem != _START_LOCK)
            # The leases in a copy of a bucket are those of the original's processors.
            has_copied_leases = is_copy and store.storage.is_remote
            if location is None or has_copied_leases or not store.locks.has_holders(PROCESSORS_LOCK):
                original = find_original(store.data, location, last_reader)
                location = await _choose_location(store, store_id, location, original, is_copy, brokers)
                save_location(store.storage, location)
            running.enter_context(store.locks.shared(PROCESSORS_LOCK))
        yield location


async def _choose_location(
    store: Store,
    store_id: str,
    recorded: Location | None,
    original: Path | None,
    is_copy: bool,
    brokers: Brokers | None,
) -> Location:
    first_group = _first_group(store_id)
    group = recorded.group if recorded and recorded.group.startswith(first_group) else first_group
    is_standby = original is not None
    if brokers:
        async with open_groups(brokers) as groups:
            if is_copy or await _serves_another_folder(groups, group, store):
                group = _next_group(first_group, {group, *await groups.names(first_group)})
                log.info("%s is a copy of the store, so it gets the consumer group %s", store, group)
            is_standby = await groups.have_live_members(await _older_groups(groups, first_group, group))
    elif is_copy:
        group = _next_group(first_group, {group})
    original_path = str(original) if original else None
    return Location(str(store), inode_of(store.data), group, original_path, is_standby)


async def _serves_another_folder(groups: Groups, group: str, store: Store) -> bool:
    """Whether the group has members that save no checkpoints here. Those of release 1 hold no lock here."""
    files = Checkpoints(store.storage).files
    before = files()

    def are_ours() -> bool:
        """After an outage of a bucket, its processors need a moment to renew their leases."""
        return files() != before or store.locks.has_holders(PROCESSORS_LOCK)

    # A processor that is cut off from its bucket loses its lease before it leaves the group.
    deadline_s = time.monotonic() + _LEAVES_GROUP_WITHIN_S * store.storage.is_remote
    while await groups.have_live_members([group], are_ours) and not are_ours():
        if time.monotonic() >= deadline_s:
            return True
        log.info("Waiting to see whether the members of the consumer group %s are this store's", group)
    return False


def _first_group(store_id: str) -> str:
    return f"rackpulse-{store_id}"


def _next_group(first_group: str, known: Collection[str]) -> str:
    """The random suffix gives different names to two copies that start at once."""
    numbers = (name.removeprefix(f"{first_group}-").partition("-")[0] for name in known)
    last = max((int(number) for number in numbers if number.isdecimal()), default=0)
    return f"{first_group}-{last + 1:04}-{uuid.uuid4().hex[:6]}"


async def _older_groups(groups: Groups, first_group: str, group: str) -> list[str]:
    return [] if group == first_group else [name for name in await groups.names(first_group) if name < group]


def feeds_original(spool_folder: Path, store: Store, location: Location) -> bool:
    """Whether the spool feeds the original store, and is not one that was copied along with it."""
    if not location.original or spool_folder.resolve().is_relative_to(store.folder):
        return False
    if not has_spool(spool_folder, SAMPLES_TOPIC):
        return False
    with Spool(spool_folder, "follower") as spool:
        return bool(Store(Path(location.original)).storage.list(f"{PREFIX}/{spool.partition.id}"))


class _Standby:
    """A stream that publishes nothing while processors run in an older group."""

    def __init__(self, stream: Stream, storage: Storage, location: Location) -> None:
        self._stream = stream
        self._storage = storage
        self._location = location
        if location.is_standby:
            self._log_role()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        if not self._location.is_standby:
            await self._stream.publish(messages)

    async def watch(self, brokers: Brokers, first_group: str) -> None:
        seen_at_s = time.monotonic()
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            try:
                async with open_groups(brokers) as groups:
                    older = await _older_groups(groups, first_group, self._location.group)
                    is_running = await groups.have_members(older)
            except StreamUnavailableError:
                seen_at_s = time.monotonic()  # The original's processors need time to reconnect too.
                continue
            if is_running:
                seen_at_s = time.monotonic()
            if is_running or time.monotonic() - seen_at_s >= TAKE_OVER_AFTER_S:
                await asyncio.to_thread(self._set_role, is_standby=is_running)

    def _set_role(self, *, is_standby: bool) -> None:
        if is_standby != self._location.is_standby:
            self._location = replace(self._location, is_standby=is_standby)
            self._log_role()
        with suppress(OSError, RackpulseError):  # The next check tries again.
            save_location(self._storage, self._location)

    def _log_role(self) -> None:
        if self._location.is_standby:
            log.warning(
                "Standing by: another folder of this store is in service, so this publishes no alerts"
            )
        else:
            log.warning("Publishing alerts from now on: the folder that was in service has no processor")


@asynccontextmanager
async def standing_by(
    stream: Stream, store: Store, store_id: str, location: Location, brokers: Brokers
) -> AsyncIterator[Stream]:
    """Wrap the Kafka stream so that it publishes nothing while another folder of the store is in service."""
    first_group = _first_group(store_id)
    if location.group == first_group:
        yield stream
        return
    standby = _Standby(stream, store.storage, location)
    watching = asyncio.create_task(standby.watch(brokers, first_group))
    try:
        yield cast("Stream", standby)
    finally:
        watching.cancel()
        await asyncio.wait([watching])
