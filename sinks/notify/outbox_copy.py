"""Keeps a copy of the outbox in a store's bucket, so that notify can go on from any machine.

The copy may be a few seconds old. It has the offsets that go with its queues, so the next notify reads the
later alerts from the topic again. It may repeat a delivery, but it loses none.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rackpulse.sinks.notify.outbox import OUTBOX_FILE, Outbox, open_outbox
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.leases import EXPIRES_AFTER_S, Lease
from rackpulse.sinks.storage.s3_access import BucketUnavailableError
from rackpulse.system.files import Heartbeat
from rackpulse.system.logs import Warnings
from rackpulse.system.waiting import wait_for_event

KEY = f"notify/{OUTBOX_FILE}"
"""This is where a folder has the outbox itself, so a plain copy of the store carries it either way."""
_LOG_KEY = f"{KEY}-wal"
SAVE_EVERY_S = 5
_ASK_EVERY_S = 2


class OutboxCopy:
    def __init__(self, storage: Storage, lease: Lease, outbox: Outbox) -> None:
        self.outbox = outbox
        self._storage, self._lease = storage, lease
        self._saved_changes: int | None = None

    async def keep_current(self) -> None:
        """Keep saving until another notify takes over, which it may while we cannot reach the bucket."""
        warnings = Warnings()
        while True:
            try:
                if not await self.save_if_ours():
                    return
                warnings.clear("bucket", "The outbox is saved to the bucket again")
            except OSError as error:
                warnings.warn("bucket", f"Delivering goes on, but the outbox cannot be saved: {error}")
            await asyncio.sleep(SAVE_EVERY_S)

    async def save_if_ours(self) -> bool:
        if await asyncio.to_thread(self._lease.must_yield):
            return False
        await self.save()
        return True

    async def save(self) -> None:
        if (changes := self.outbox.changes()) != self._saved_changes:
            content = self.outbox.serialize()
            # A write-ahead log that was copied from a folder fits only the database that we now replace.
            if self._saved_changes is None:
                await asyncio.to_thread(self._storage.delete, _LOG_KEY)
            await asyncio.to_thread(self._storage.put, KEY, content)
            self._saved_changes = changes


@asynccontextmanager
async def open_copy(
    storage: Storage, folder: Path, heartbeat: Heartbeat, stop: asyncio.Event
) -> AsyncIterator[OutboxCopy | None]:
    """Wait until no other notify runs, and open the copy in a local folder. Yield None if stopped first."""
    lease, warnings = Lease(storage, "notify"), Warnings(period_s=86_400)
    while not await asyncio.to_thread(_take, lease):
        warnings.warn(
            "other",
            f"Standing by: another notify delivers this store's alerts, or did {EXPIRES_AFTER_S} s ago",
        )
        heartbeat.beat()
        if await wait_for_event(stop, _ASK_EVERY_S):
            yield None
            return
    with lease.kept():
        database, log = await asyncio.to_thread(list, storage.get_all([KEY, _LOG_KEY]))
        with open_outbox(folder, database, log) as outbox:
            yield (copy := OutboxCopy(storage, lease, outbox))
            with suppress(OSError):  # The last copy will do.
                await copy.save_if_ours()


def _take(lease: Lease) -> bool:
    with suppress(BucketUnavailableError):
        return lease.take_if_free()
    return False
