"""The requests and reports that pass between the agent and its NVML process."""

import struct
from typing import Literal

import msgspec

from rackpulse.model import Event, GpuReading, Inventory, MigReading
from rackpulse.producers.gpu.backend import GpuProcesses
from rackpulse.producers.runtime.health import CollectionError, State

NvmlState = Literal["ready", "starting", "absent", "failed"]
TICK, SLOW_TICK = b"t", b"s"
LENGTH = struct.Struct("!I")  # Comes before each report.


class SlowReport(msgspec.Struct):
    """The values that are read once in each slow interval."""

    inventory: Inventory
    has_every_card: bool
    mig: list[MigReading] = []
    processes: GpuProcesses = GpuProcesses()


class NvmlReport(msgspec.Struct):
    state: NvmlState = "ready"
    errors: list[CollectionError] = []
    cards: list[GpuReading] = []
    lost: list[str] = []  # The indexes of cards that NVML counts but cannot reach.
    events: list[Event] = []
    slow: SlowReport | None = None
    duration_us: int | None = None


def no_cards(nvml_state: NvmlState, state: State, why: str, fix: str) -> NvmlReport:
    """Build the report of an NVML that gives no readings."""
    return NvmlReport(nvml_state, [CollectionError("GPUs", state, why, fix)])


_INSTALL_IT = "If the node has NVIDIA cards, install the driver, or give the container its library."
NO_LIBRARY = no_cards("absent", "absent", "there is no libnvidia-ml.so.1", _INSTALL_IT)
