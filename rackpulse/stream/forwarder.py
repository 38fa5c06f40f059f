"""Moves one node's samples from its spool to Kafka."""

import asyncio
from itertools import takewhile

from aiokafka.partitioner import DefaultPartitioner

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.stream.access import Brokers
from rackpulse.stream.broker import Sender
from rackpulse.stream.interface import Record
from rackpulse.stream.spool import DamagedSpoolError, Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings

_BATCH_BYTES = 512 * 1024
_RETRY_S = 1


class Forwarder:
    """Sends one batch at a time, so messages arrive in order. They may be repeated, but never skipped."""

    def __init__(self, spool: Spool, brokers: Brokers, partitions: int) -> None:
        self._spool = spool
        self._sender = Sender(brokers, partitions, compression="zstd")
        self._warnings = Warnings()
        self._partitions: dict[bytes, int] = {}
        self._appended = asyncio.Event()
        self._offset = 0
        self._newest: tuple[bytes, Record] | None = None
        self._finishing = False

    def notify(self, newest: tuple[bytes, Record] | None = None) -> None:
        """Signal that the spool has new messages. Passing the newest saves reading it back from the spool."""
        self._newest = newest
        self._appended.set()

    def finish(self) -> None:
        """Let `run` return once the spool is empty."""
        self._finishing = True
        self.notify()

    async def run(self) -> None:
        try:
            while True:
                self._appended.clear()
                finishing = self._finishing
                try:
                    had_messages = await self._forward_batch()
                except DamagedSpoolError:
                    raise
                except RackpulseError as error:
                    self._warnings.warn("stuck", f"Samples wait in the spool: {error}")
                    self._partitions.clear()
                    await asyncio.sleep(_RETRY_S)
                    continue
                if had_messages:
                    self._warnings.clear("stuck", "Samples reach Kafka again")
                elif finishing:
                    return
                else:
                    await self._appended.wait()
        finally:
            await self._sender.close()

    async def _forward_batch(self) -> bool:
        """Send the oldest messages, and return whether there were any."""
        oldest = await self._oldest()
        if not oldest:
            return False
        # After a node is renamed, its spool holds messages with different keys.
        key = oldest[0][0]
        records = [record for _, record in takewhile(lambda found: found[0] == key, oldest)]
        messages = [(key, record.payload or b"") for record in records]
        sent = await self._sender.send_in_order(SAMPLES_TOPIC, await self._partition_of(key), messages)
        # Remember the offset in memory too, or a disk too full for the release would make us resend for ever.
        self._offset = records[sent - 1].offset + 1
        await asyncio.to_thread(self._spool.release, self._offset)
        return True

    async def _oldest(self) -> list[tuple[bytes, Record]]:
        if self._newest and self._newest[1].offset <= self._offset:  # Nothing older waits.
            return [self._newest] if self._newest[1].offset == self._offset else []
        return await asyncio.to_thread(self._spool.read, self._offset, _BATCH_BYTES)

    async def _partition_of(self, key: bytes) -> int:
        if key not in self._partitions:
            async with self._sender.connected() as producer:
                numbers = sorted(await producer.partitions_for(SAMPLES_TOPIC))
            by_key = DefaultPartitioner()(key, numbers, numbers)
            self._partitions[key] = await asyncio.to_thread(
                self._spool.keep_partition, key.decode(), by_key, len(numbers)
            )
        return self._partitions[key]
