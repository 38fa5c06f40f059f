"""The basics of using Kafka: timeouts and errors, creating our topics, and sending to them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    RequestTimedOutError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, SAMPLES_TOPIC
from rackpulse.stream.interface import Outgoing, StreamUnavailableError
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.refusals import find_refusal
from rackpulse.stream.kafka.topic_times import BROKER_TIME_CONFIG, NO_TIMESTAMP, adopt_broker_time
from rackpulse.system.errors import describe

REQUEST_TIMEOUT_S = 10
_MAX_REQUEST_BYTES = 1_000_000


@asynccontextmanager
async def calling_kafka(brokers: Brokers, timeout_s: float = REQUEST_TIMEOUT_S) -> AsyncIterator[None]:
    """Limit the time of the Kafka calls in the block, and raise their errors as `StreamUnavailableError`.

    Many of aiokafka's calls would otherwise wait for ever during an outage.
    """
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        raise await _unreachable(brokers, f"no answer in {timeout_s:g} s") from None
    except (KafkaConnectionError, NodeNotReadyError, RequestTimedOutError, OSError) as error:
        raise await _unreachable(brokers, "no broker answers there") from error
    except (TopicAuthorizationFailedError, GroupAuthorizationFailedError) as error:
        raise StreamUnavailableError(
            f"the ACLs of Kafka at {brokers} deny access: {describe(error)}"
        ) from error
    except KafkaError as error:
        if type(error) is KafkaError:  # aiokafka raises the base class when no broker returns metadata.
            raise await _unreachable(brokers, describe(error)) from error
        raise StreamUnavailableError(f"Kafka at {brokers} refused a request: {describe(error)}") from error


async def _unreachable(brokers: Brokers, symptom: str) -> StreamUnavailableError:
    cause = await find_refusal(brokers) or symptom
    return StreamUnavailableError(f"cannot reach Kafka at {brokers}: {cause}")


async def stop_quickly(stopping: Awaitable[None]) -> None:
    """Give a client one second to stop. In an outage, stopping may block or raise CancelledError."""
    task = asyncio.ensure_future(stopping)
    await asyncio.wait([task], timeout=1)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def create_missing_topics(brokers: Brokers, partitions: int) -> None:
    wanted = {SAMPLES_TOPIC: partitions, ALERTS_TOPIC: 1, DEAD_LETTERS_TOPIC: 1}
    admin = AIOKafkaAdminClient(**brokers.options)
    try:
        await admin.start()
        while missing := wanted.keys() - await admin.list_topics():
            replicas = min(3, len((await admin.describe_cluster())["brokers"]))
            # With three replicas, an acknowledged message is on two and one broker may be down.
            config = {"min.insync.replicas": str(max(1, replicas - 1))} | BROKER_TIME_CONFIG
            topics = [NewTopic(name, wanted[name], replicas, topic_configs=config) for name in missing]
            for name, code, *_ in (await admin.create_topics(topics)).topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise for_code(code)(f"cannot see or create the topic {name}")
            await asyncio.sleep(0.1)
    finally:
        await stop_quickly(admin.close())


class Sender:
    """A producer that waits for all in-sync replicas, and that is recreated after any failure.

    It is not idempotent, because aiokafka's idempotent producer never gives up during an outage. Readers
    recognise repeats by the sequence numbers in the messages.
    """

    def __init__(self, brokers: Brokers, partitions: int, compression: str | None = None) -> None:
        self._brokers = brokers
        self._partitions = partitions
        self._compression = compression
        self._producer: AIOKafkaProducer | None = None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[AIOKafkaProducer]:
        try:
            async with calling_kafka(self._brokers):
                yield self._producer or await self._start()
        except StreamUnavailableError:
            await self.close()
            raise

    async def connect(self) -> None:
        """Reach the cluster and create its missing topics."""
        async with self.connected():
            pass

    async def send(self, messages: Sequence[Outgoing]) -> None:
        """Send each message to the partition of its key. After a failure, some may have arrived."""
        async with self.connected() as producer:
            receipts = [
                await producer.send(topic, payload, key, timestamp_ms=NO_TIMESTAMP)
                for topic, key, payload in messages
            ]
            await asyncio.gather(*receipts)

    async def send_in_order(self, topic: str, partition: int, messages: Sequence[tuple[bytes, bytes]]) -> int:
        """Send as many of the messages as fit in one atomic batch, and return how many that was."""
        async with self.connected() as producer:
            batch = producer.create_batch()
            for key, payload in messages:
                if batch.append(key=key, value=payload, timestamp=NO_TIMESTAMP) is None:
                    break
            await (await producer.send_batch(batch, topic, partition=partition))
            return int(batch.record_count())

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await stop_quickly(producer.stop())
            await stop_quickly(producer.client.close())  # In case the stop was cut short.

    async def _start(self) -> AIOKafkaProducer:
        await create_missing_topics(self._brokers, self._partitions)
        self._producer = AIOKafkaProducer(
            **self._brokers.options,
            acks="all",
            compression_type=self._compression,
            max_batch_size=_MAX_REQUEST_BYTES,
            request_timeout_ms=REQUEST_TIMEOUT_S * 1000 // 2,
        )
        await self._producer.start()
        await adopt_broker_time(self._producer.client, (SAMPLES_TOPIC, ALERTS_TOPIC, DEAD_LETTERS_TOPIC))
        return self._producer
