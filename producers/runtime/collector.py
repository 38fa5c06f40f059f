"""The interface between the sampler and everything that it reads. Users know a collector as a "source"."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.producers.runtime.guard import Guard, GuardedReader, Readings
from rackpulse.producers.runtime.health import CollectionError, Health
from rackpulse.producers.runtime.read_queue import ReadQueue

T = TypeVar("T")


class Collector(ABC):
    """On each tick the sampler calls `collect` on every collector, and then `add_to` on every collector."""

    name: ClassVar[str]  # As in `exclude_sources`, the view `source` and `doctor`.
    measures: ClassVar[str] = ""  # What `doctor` says that it measures, if it has no view of its own.
    needs_gpus: ClassVar[bool] = False  # If so, `collect` is called once the GPUs have been read.
    why_off: CollectionError | None = None  # Set if the settings give it nothing to read.

    async def start(self) -> None:  # noqa: B027
        """Prepare for the first tick."""

    @abstractmethod
    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        """Read, and return within the tick. Reads that may block go into the queue, which has a deadline."""

    @abstractmethod
    def add_to(self, sample: Sample) -> None:
        """Add what has been read since the last tick."""

    @abstractmethod
    def health(self) -> Health | None:
        """The outcome of the latest read, or None if there has been none."""

    async def close(self) -> None:  # noqa: B027
        """Release its files and processes."""


class ThreadedCollector(Collector, Generic[T]):
    """The usual kind of collector. Its `read` runs in a thread, so a read that hangs delays no sample."""

    sample_field: ClassVar[str]  # The list in a `Sample` that takes the readings, unless `add` is overridden.
    is_slow: ClassVar[bool] = False  # If so, it is read once in each slow interval instead of on every tick.
    timeout_s: ClassVar[float] = 0  # A slow collector's own timeout. A call counts as hung 2 s after it.

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        if self.is_slow:
            self._reader = GuardedReader(self.read, settings.slow_tick_ms / 1000, self.timeout_s + 2)
        else:
            self._reader = GuardedReader(self.read, settings.interval)

    @abstractmethod
    def read(self, guard: Guard) -> Readings[T]:
        """Yield each device's key and reading. Every call that may block must go through the guard."""

    def add(self, sample: Sample, readings: list[T]) -> None:
        """Put the readings into the sample. It is called on every tick, even when there are none."""
        getattr(sample, self.sample_field).extend(readings)

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        if is_slow_tick or not self.is_slow:
            queue.add(self._reader)

    def add_to(self, sample: Sample) -> None:
        self.add(sample, self._reader.take())

    def health(self) -> Health | None:
        return self._reader.health
