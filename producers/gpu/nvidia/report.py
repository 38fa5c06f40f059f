"""What the agent and its NVML process say to each other."""

import struct
from typing import Literal

import msgspec

from rackpulse.model import Event, GpuProcessReading, GpuReading, Inventory, MigReading
from rackpulse.producers.runtime.health import Gap

TICK, SLOW_TICK = b"t", b"s"
LENGTH = struct.Struct("!I")
"""Comes before each report."""
NO_LIBRARY = Gap(
    "GPUs",
    "absent",
    "there is no libnvidia-ml.so.1",
    "If the node has NVIDIA cards, install the driver, or give the container its library.",
)
HIDDEN_PROCESSES = Gap(
    "the GPUs' processes",
    "absent",
    "NVML leaves out those outside the agent's container",
    "Share the host's PID namespace.",
)


class Holders(msgspec.Struct, frozen=True):
    processes: list[GpuProcessReading] = []
    is_complete: bool = False
    """Whether every card that works has said who holds it."""
    are_hidden: bool = False
    """Whether the cards were not asked, because the agent is in a container."""


class Survey(msgspec.Struct):
    """What is read once in each slow interval."""

    inventory: Inventory
    has_every_card: bool
    mig: list[MigReading] = []
    holders: Holders = Holders()


class Report(msgspec.Struct):
    state: Literal["ready", "starting", "absent", "failed"] = "ready"
    gaps: list[Gap] = []
    cards: list[GpuReading] = []
    lost: list[str] = []
    """Indexes of cards that NVML counts and cannot reach."""
    events: list[Event] = []
    survey: Survey | None = None
    duration_us: int | None = None
