"""The requests and reports that pass between the agent and the child process that reads a vendor's GPUs."""

import struct
from typing import Literal

import msgspec

from rackpulse.model import Event, GpuReading, Inventory, MigReading
from rackpulse.model.gpus.remedies import REBOOT
from rackpulse.producers.gpu.backend import GpuProcesses
from rackpulse.producers.runtime.health import CollectionError, State

ChildState = Literal["ready", "starting", "absent", "failed"]
ALL_GPUS = "GPUs"  # What an error is about when none of a vendor's GPUs is read.
RETRY_FIX = "The agent will try again. Look for the cause in the kernel log."
TICK, SLOW_TICK = b"t", b"s"
LENGTH = struct.Struct("!I")  # Comes before each report.


class SlowReport(msgspec.Struct):
    """The values that are read once in each slow interval."""

    inventory: Inventory
    has_every_gpu: bool
    mig: list[MigReading] = []
    processes: GpuProcesses = GpuProcesses()


class GpuReport(msgspec.Struct):
    state: ChildState = "ready"
    errors: list[CollectionError] = []
    gpus: list[GpuReading] = []
    lost: list[str] = []  # The indexes of GPUs that the driver counts but cannot reach.
    events: list[Event] = []
    slow: SlowReport | None = None
    duration_us: int | None = None


def no_gpus(child_state: ChildState, state: State, why: str, fix: str) -> GpuReport:
    """Build the report of a child that gives no readings."""
    return GpuReport(child_state, [CollectionError(ALL_GPUS, state, why, fix)])


def no_answer(interface: str) -> GpuReport:
    return no_gpus("failed", "stalled", f"{interface} does not answer", RETRY_FIX)


def lost_gpu(device: str | None) -> CollectionError:
    return CollectionError("readings", "failed", "the GPU is lost", REBOOT, f"GPU {device}")
