"""What the rest of the agent needs from a GPU vendor."""

from abc import abstractmethod
from typing import NamedTuple, TypeVar

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Event, GpuProcessReading, Inventory
from rackpulse.producers.runtime.collector import Collector, ThreadedCollector
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.read_queue import ReadQueue

T = TypeVar("T")
HOST_FACTS_TIMEOUT_S = 10  # How long a program that `add_host_facts` runs may take.


class GpuProcesses(msgspec.Struct, frozen=True):
    readings: list[GpuProcessReading] = []
    is_complete: bool = False  # Whether every working GPU has listed its processes.
    why_hidden: CollectionError | None = None  # Set if the agent cannot see them, as in a container.


class DriverGpus(NamedTuple):
    """The GPUs that the kernel's driver lists, including those that the settings exclude.

    Each partition of an AMD GPU is listed too, with its number as the PCI function of the GPU's address.
    """

    minors: dict[str, int | None]  # The number of each GPU's file under /dev, by its PCI address.
    node_has_gpus: bool  # Also true if the kernel has some that it does not list.
    # From each name that a scheduler may use for an AMD GPU or partition to its UUID.
    aliases: dict[str, str] = {}  # noqa: RUF012


class GpuBackend(Collector):
    """The `gpu` collector. It adds the GPUs' readings, and tells other collectors about the GPUs."""

    name, needs_gpus = "gpu", True
    inventory: Inventory  # The last known one: GPUs stay listed while their driver is away.
    processes: GpuProcesses
    awaits_processes: bool  # Whether the GPUs answer, but have not listed processes in this slow interval.
    lost_devices: list[str]  # The GPUs that the driver counts, but cannot reach.

    @abstractmethod
    def list_gpus(self) -> DriverGpus:
        """Ask the kernel for its GPUs. This may block, and works even if the collector is off."""

    def add_host_facts(self, guard: Guard, inventory: Inventory) -> None:
        """Fill in the state of any services on the host that the GPUs depend on."""

    @abstractmethod
    def find_fault(self, message: str) -> Event | None:
        """Return the GPU fault in the kernel's next message, without its time and position."""


class GpuDependentCollector(ThreadedCollector[T]):
    """A slow collector that uses the GPUs' inventory or processes. If they are late, it waits for them."""

    is_slow = needs_gpus = True

    def __init__(self, settings: AgentSettings, gpus: GpuBackend) -> None:
        super().__init__(settings)
        self.gpus = gpus
        self._is_waiting = False

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        # It waits no longer than until the next slow tick.
        is_wanted, is_overdue = is_slow_tick or self._is_waiting, is_slow_tick and self._is_waiting
        self._is_waiting = is_wanted and self.gpus.awaits_processes
        await super().collect(is_overdue or (is_wanted and not self._is_waiting), queue)
