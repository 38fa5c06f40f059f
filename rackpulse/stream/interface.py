"""What a processor needs from a stream. Kafka and the spool pass the same contract tests."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rackpulse.system.errors import RackpulseError


class StreamUnavailableError(RackpulseError):
    """The stream cannot be reached now. Trying again is safe."""


class Partition(NamedTuple):
    stream: str
    """Names this incarnation of the topic or spool: a recreated one counts from zero under a new name."""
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
    """The partitions that the reader owns from now on. Each stays silent until it is sought."""

    partitions: list[Partition]


class Batch(NamedTuple):
    """Some messages of a topic that is read without a consumer group."""

    payloads: list[bytes | None]
    offsets: dict[str, int]
    """Where the next read starts, for each partition that has moved."""
    is_last: bool
    """Whether it reaches the end that the topic had when the read began."""


class Stream(Protocol):
    async def poll(self, timeout_s: float) -> Assignment | dict[Partition, list[Record]]:
        """A change of ownership, or the next records of each partition in order."""

    def seek(self, partition: Partition, offset: int) -> None:
        """Read from `offset`, or from the oldest record still kept after it."""

    async def end_offsets(self) -> dict[Partition, int]:
        """For each partition that holds records, owned or not, the offset of its next new record."""

    async def release(self, offsets: Mapping[Partition, int]) -> None:
        """Say that all records before these offsets are safely stored."""

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        """Return once the messages are durable. After a failure, some may have been sent."""

    async def read_dead_letters(self, offsets: Mapping[str, int]) -> Batch:
        """The next of those that any processor has published. Without offsets, the oldest."""
