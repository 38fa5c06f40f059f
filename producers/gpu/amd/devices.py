"""Tracks the driver's GPUs, and whether each is awake and on the bus."""

from contextlib import suppress
from dataclasses import dataclass, field

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuInventory
from rackpulse.producers.gpu.amd.gpu_metrics import MetricsTable
from rackpulse.producers.gpu.amd.identity import GpuIdentity, identify_gpus
from rackpulse.producers.gpu.amd.meters import EnergyMeter, ThrottleMeter
from rackpulse.producers.gpu.report import ALL_GPUS
from rackpulse.producers.host.sysfs import read_bytes, read_optional
from rackpulse.producers.runtime.guard import Guard

_MAX_GAP_TICKS = 5
# A lost GPU's PCI configuration reads as all ones. So does a virtual function's, but only for 4 bytes.
_NO_ANSWER = b"\xff" * 16


@dataclass
class AmdDevice:
    identity: GpuIdentity
    facts: GpuInventory
    energy: EnergyMeter
    throttling: ThrottleMeter = field(default_factory=ThrottleMeter)
    state: str | None = None
    # The prefix of each sensor's files by its label, such as `hwmon/hwmon5/temp2` for `junction`.
    sensors: dict[str, str] = field(default_factory=dict)
    table: MetricsTable = field(default_factory=MetricsTable)  # The latest.
    table_fields: set[str] = field(default_factory=set)  # Those that its table has ever given.
    # The reading's fields from the last slow read.
    slow_values: dict[str, int | None] = field(default_factory=dict)
    error_files: set[str] = field(default_factory=set)  # Those in `ras` that have ever given counts.
    was_off_the_bus: bool = False

    def check_state(self, guard: Guard) -> None:
        # The call names no device, so that it is still made while the GPU's other files hang.
        state = guard.call("", f"the state of {self.identity.label}", self._read_state)
        # A GPU also leaves the bus for a moment in a reset, so it must be missing twice in a row.
        self.state = None if state == "lost" and not self.was_off_the_bus else state
        self.was_off_the_bus = state == "lost"

    def _read_state(self) -> str:
        if read_optional(self.identity.folder / "power/runtime_status").startswith("suspended"):
            return "suspended"
        with suppress(OSError):
            if read_bytes(self.identity.folder / "config", len(_NO_ANSWER)) == _NO_ANSWER:
                return "lost"
        return "ok" if self.identity.folder.exists() else "lost"


class AmdDevices:
    """The GPUs that are not excluded. The agent starts a new child when the driver's list changes."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._gpus: dict[str, AmdDevice] = {}
        self.are_all_found = False

    def find(self, guard: Guard) -> list[AmdDevice]:
        if not self.are_all_found:
            self._identify(guard)
        if self.are_all_found and not self._gpus:
            guard.report(ALL_GPUS, "absent", "the settings exclude all of AMD's")
        return self.known()

    def known(self) -> list[AmdDevice]:
        return [gpu for _, gpu in sorted(self._gpus.copy().items())]

    def lost(self) -> list[str]:
        return [gpu.facts.device for gpu in self.known() if gpu.state == "lost"]

    def _identify(self, guard: Guard) -> None:
        found = guard.attempt("amdgpu's GPUs", lambda: identify_gpus(self._settings))
        wanted = [one for one in found or () if not one.is_excluded(self._settings)]
        for one in wanted:
            if not one.uuid:
                report_refusal(guard, one)
            elif one.pci not in self._gpus:
                meter = EnergyMeter(_MAX_GAP_TICKS * self._settings.interval)
                self._gpus[one.pci] = AmdDevice(one, GpuInventory(one.uuid, one.device, pci=one.pci), meter)
        self.are_all_found = found is not None and all(one.pci in self._gpus for one in wanted)


def report_refusal(guard: Guard, gpu: GpuIdentity) -> None:
    fix = "Unless the GPU is being reset, look for the cause in the kernel log."
    guard.report("readings", "stalled", "amdgpu gives no values", fix, gpu.label)
