"""Moves one node's samples from its spool to Kafka."""

import asyncio
from itertools import takewhile

from aiokafka.partitioner import DefaultPartitioner

from rackpulse.model import SAMPLES_TOPIC, Sample
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import Sender
from rackpulse.stream.packing import SEND_EVERY_S, Message, SendPolicy, to_messages
from rackpulse.stream.spool.queue import DamagedSpoolError, Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings
from rackpulse.system.waiting import wait_for_event

_BATCH_BYTES = 128 * 1024
"""How much of the spool is read for one batch. The packed messages are about three times as large."""
_RETRY_S = 1
_AT_LEAST_EVERY_S = SEND_EVERY_S + 1
"""Waiting samples are sent after this time, even if the tick that would end their period never comes."""


class Forwarder:
    """Sends one batch at a time, so messages arrive in order. They may be repeated, but never skipped."""

    def __init__(self, spool: Spool, brokers: Brokers, partitions: int) -> None:
        self._spool = spool
        self._sender = Sender(brokers, partitions, compression="zstd")
        self._warnings = Warnings()
        self._partitions: dict[bytes, int] = {}
        self._policy, self._is_due = SendPolicy(), asyncio.Event()
        self._offset = 0
        self._finishing = False

    def notify(self, sample: Sample) -> None:
        """Tell the forwarder of a sample that is now in the spool."""
        if self._policy.is_due(sample):
            self._is_due.set()

    def finish(self) -> None:
        """Let `run` return once the spool is empty."""
        self._finishing = True
        self._is_due.set()

    async def run(self) -> None:
        try:
            while True:
                self._is_due.clear()
                finishing = self._finishing
                try:
                    if await self._forward_batch():
                        continue
                except DamagedSpoolError:
                    raise
                except RackpulseError as error:
                    self._warnings.warn("stuck", f"Samples wait in the spool: {error}")
                    self._partitions.clear()
                    await asyncio.sleep(_RETRY_S)
                    continue
                if finishing:
                    return
                await wait_for_event(self._is_due, _AT_LEAST_EVERY_S)
        finally:
            await self._sender.close()

    async def _forward_batch(self) -> bool:
        """Send the oldest samples, and return whether more were waiting."""
        key, messages, end_offset = await asyncio.to_thread(self._pack_oldest)
        if not messages:
            return False
        partition = await self._partition_of(key)
        sent = await self._sender.send_in_order(
            SAMPLES_TOPIC, partition, [(key, one.payload) for one in messages]
        )
        self._warnings.clear("stuck", "Samples reach Kafka again")
        # Remember the offset in memory too, or a disk too full for the release would make us resend for ever.
        self._offset = messages[sent - 1].end_offset
        await asyncio.to_thread(self._spool.release, self._offset)
        return self._offset < end_offset

    def _pack_oldest(self) -> tuple[bytes, list[Message], int]:
        """Return the oldest samples' key and messages, and the spool's end offset from before the read."""
        end_offset, oldest = self._spool.end_offset(), self._spool.read(self._offset, _BATCH_BYTES)
        # After a node is renamed, its spool holds messages with different keys.
        key = oldest[0][0] if oldest else b""
        records = [record for _, record in takewhile(lambda found: found[0] == key, oldest)]
        return key, list(to_messages(records)), end_offset

    async def _partition_of(self, key: bytes) -> int:
        if key not in self._partitions:
            async with self._sender.connected() as producer:
                numbers = sorted(await producer.partitions_for(SAMPLES_TOPIC))
            by_key = DefaultPartitioner()(key, numbers, numbers)
            self._partitions[key] = await asyncio.to_thread(
                self._spool.keep_partition, key.decode(), by_key, len(numbers)
            )
        return self._partitions[key]
