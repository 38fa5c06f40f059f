"""Tracks which GPUs NVML has, and which of them still answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuInventory
from rackpulse.producers.gpu.nvidia.activity import ActivityMeter
from rackpulse.producers.gpu.nvidia.client import NvmlClient
from rackpulse.producers.gpu.report import ALL_GPUS, lost_gpu
from rackpulse.producers.host.pci import nvml_address
from rackpulse.producers.runtime.guard import Guard

_UNREACHABLE = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_UNKNOWN}
_DRIVER_CHANGED = {
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
}


@dataclass
class NvmlDevice:
    handle: Any
    facts: GpuInventory
    activity: ActivityMeter = field(default_factory=ActivityMeter)
    # The reading's fields from the last slow read.
    slow_values: dict[str, int | str | None] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"GPU {self.facts.device}"


class NvmlDevices:
    """The GPUs that are not excluded. NVML must already be initialised."""

    def __init__(self, settings: AgentSettings) -> None:
        self._excludes = settings.excludes
        count = pynvml.nvmlDeviceGetCount()
        self._indexes = [index for index in range(count) if not settings.excludes(f"gpu{index}")]
        self._silent = set(self._indexes)  # GPUs that have given neither an answer nor an error yet.
        self._known: dict[int, NvmlDevice] = {}
        self._lost: set[int] = set()
        self._has_driver_changed = False

    def visit(self, guard: Guard) -> Iterator[tuple[NvmlDevice, NvmlClient]]:
        """Yield each GPU that answers. Errors in the caller's calls also decide whether it is lost."""
        for index in list(self._indexes):
            nvml = NvmlClient(guard, f"GPU {index}")
            gpu = self._find(nvml, index)
            if gpu or nvml.error_codes:
                self._silent.discard(index)
            if gpu:
                yield gpu, nvml
            self._has_driver_changed |= bool(nvml.error_codes & _DRIVER_CHANGED)
            if nvml.error_codes & ({pynvml.NVML_ERROR_GPU_IS_LOST} if gpu else _UNREACHABLE):
                self._lost.add(index)
                guard.errors.append(lost_gpu(str(index)))
            elif gpu:
                self._lost.discard(index)
        if not self._indexes:
            guard.report(ALL_GPUS, "absent", "the driver has none, or the settings exclude them all")

    def known(self) -> list[NvmlDevice]:
        """Return every GPU that has been seen, including those that are now lost."""
        return [gpu for _, gpu in sorted(self._known.copy().items())]

    def answering(self) -> list[NvmlDevice]:
        return [gpu for gpu in self.known() if gpu.facts.device not in self.lost()]

    def are_all_found(self) -> bool:
        return not self._silent.intersection(self._indexes)

    def lost(self) -> list[str]:
        return [str(index) for index in sorted(self._lost.copy())]

    def need_restart(self) -> bool:
        """Whether the driver has changed or all GPUs are lost. With only some lost, a restart may fail."""
        return self._has_driver_changed or bool(self._indexes and self._lost.issuperset(self._indexes))

    def _find(self, nvml: NvmlClient, index: int) -> NvmlDevice | None:
        # A lost GPU has no handle, and a null one would crash the library.
        handle = nvml.call("the handle", pynvml.nvmlDeviceGetHandleByIndex, index)
        uuid = handle and nvml.call("the UUID", pynvml.nvmlDeviceGetUUID, handle)
        if not uuid:
            return None
        gpu = self._known.get(index)
        if not gpu or gpu.facts.uuid != uuid:
            gpu = NvmlDevice(handle, GpuInventory(uuid, str(index)))
        gpu.handle = handle
        if not gpu.facts.pci and (bus := nvml.call("the PCI address", pynvml.nvmlDeviceGetPciInfo, handle)):
            gpu.facts.pci = pci_address(bus)
        pci = gpu.facts.pci
        # Users may copy an address from sysfs or from nvidia-smi, which spell it differently.
        if self._excludes(uuid, *([pci, nvml_address(pci)] if pci else [])):
            self._indexes.remove(index)
            self._known.pop(index, None)
            return None
        self._known[index] = gpu
        return gpu


def pci_address(bus: Any) -> str:
    """Return a GPU's PCI address as sysfs spells it."""
    domain, _, rest = bus.busId.lower().partition(":")
    return f"{int(domain or '0', 16):04x}:{rest}"
