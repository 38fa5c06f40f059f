"""What a processor needs from a stream. Kafka and the spool pass the same contract tests."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rackpulse.system.errors import RackpulseError

_MESSAGES_AT_ONCE = 200


class StreamUnavailableError(RackpulseError):
    """The stream cannot be reached now. Trying again is safe."""


class Partition(NamedTuple):
    stream: str
    """Identifies the topic or spool. One that is recreated starts at offset zero under a new name."""
    number: int

    @property
    def id(self) -> str:
        return f"{self.stream}.{self.number}"


class Record(NamedTuple):
    offset: int
    payload: bytes | None


class Outgoing(NamedTuple):
    topic: str
    key: bytes
    payload: bytes


class Assignment(NamedTuple):
    """The partitions that the reader owns from now on. Each gives records only after a `seek`."""

    partitions: list[Partition]


class FeedBatch(NamedTuple):
    """The result of one read from a topic without a consumer group."""

    payloads: list[bytes | None]
    offsets: dict[str, int]
    """Where the next read starts, for each partition whose offset has changed."""
    is_last: bool
    """Whether the batch reaches the end that the topic had when the read began."""


class Stream(Protocol):
    async def poll(self, timeout_s: float) -> Assignment | dict[Partition, list[Record]]:
        """Return a new assignment, or else the next records of each partition in order."""

    def seek(self, partition: Partition, offset: int) -> None:
        """Read from `offset`, or from the oldest record still kept after it."""

    def leave(self) -> None:
        """Let other readers have our partitions. Do not poll until `join`."""

    def join(self) -> None:
        """Ask for partitions again. The next poll that returns anything returns an assignment."""

    def partition_count(self) -> int:
        """Return how many partitions all readers own together, as last heard."""

    async def end_offsets(self) -> dict[Partition, int]:
        """Return the next offset of each partition that holds records, whether or not we own it."""

    async def release(self, offsets: Mapping[Partition, int]) -> None:
        """Confirm that all records before these offsets are safely stored."""

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        """Return once the messages are durable. After a failure, some may have been sent."""

    async def read_dead_letters(self, offsets: Mapping[str, int]) -> FeedBatch:
        """Return the next dead letters from any processor. Without offsets, start at the oldest."""


async def publish_queue(stream: Stream, queue: list[Outgoing]) -> None:
    """Remove each message from `queue` only once the stream has it, so that an error loses none."""
    while batch := queue[:_MESSAGES_AT_ONCE]:
        await stream.publish(batch)
        del queue[: len(batch)]
