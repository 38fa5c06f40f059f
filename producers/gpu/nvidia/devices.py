"""Tracks which cards NVML has, and which of them still answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuInventory
from rackpulse.producers.gpu.nvidia.activity import ActivityMeter
from rackpulse.producers.gpu.nvidia.client import NvmlClient
from rackpulse.producers.gpu.report import ALL_CARDS, lost_card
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
    """The cards that are not excluded. NVML must already be initialised."""

    def __init__(self, settings: AgentSettings) -> None:
        self._excludes = settings.excludes
        count = pynvml.nvmlDeviceGetCount()
        self._indexes = [index for index in range(count) if not settings.excludes(f"gpu{index}")]
        self._silent = set(self._indexes)  # Cards that have given neither an answer nor an error yet.
        self._known: dict[int, NvmlDevice] = {}
        self._lost: set[int] = set()
        self._has_driver_changed = False

    def visit(self, guard: Guard) -> Iterator[tuple[NvmlDevice, NvmlClient]]:
        """Yield each card that answers. Errors in the caller's calls also decide whether it is lost."""
        for index in list(self._indexes):
            nvml = NvmlClient(guard, f"GPU {index}")
            card = self._find(nvml, index)
            if card or nvml.error_codes:
                self._silent.discard(index)
            if card:
                yield card, nvml
            self._has_driver_changed |= bool(nvml.error_codes & _DRIVER_CHANGED)
            if nvml.error_codes & ({pynvml.NVML_ERROR_GPU_IS_LOST} if card else _UNREACHABLE):
                self._lost.add(index)
                guard.errors.append(lost_card(str(index)))
            elif card:
                self._lost.discard(index)
        if not self._indexes:
            guard.report(ALL_CARDS, "absent", "the driver has none, or the settings exclude them all")

    def known(self) -> list[NvmlDevice]:
        """Return every card that has been seen, including those that are now lost."""
        return [card for _, card in sorted(self._known.copy().items())]

    def answering(self) -> list[NvmlDevice]:
        return [card for card in self.known() if card.facts.device not in self.lost()]

    def are_all_found(self) -> bool:
        return not self._silent.intersection(self._indexes)

    def lost(self) -> list[str]:
        return [str(index) for index in sorted(self._lost.copy())]

    def need_restart(self) -> bool:
        """Whether the driver has changed or all cards are lost. With only some lost, a restart may fail."""
        return self._has_driver_changed or bool(self._indexes and self._lost.issuperset(self._indexes))

    def _find(self, nvml: NvmlClient, index: int) -> NvmlDevice | None:
        # A lost card has no handle, and a null one would crash the library.
        handle = nvml.call("the handle", pynvml.nvmlDeviceGetHandleByIndex, index)
        uuid = handle and nvml.call("the UUID", pynvml.nvmlDeviceGetUUID, handle)
        if not uuid:
            return None
        card = self._known.get(index)
        if not card or card.facts.uuid != uuid:
            card = NvmlDevice(handle, GpuInventory(uuid, str(index)))
        card.handle = handle
        if not card.facts.pci and (bus := nvml.call("the PCI address", pynvml.nvmlDeviceGetPciInfo, handle)):
            card.facts.pci = pci_address(bus)
        pci = card.facts.pci
        # Users may copy an address from sysfs or from nvidia-smi, which spell it differently.
        if self._excludes(uuid, *([pci, nvml_address(pci)] if pci else [])):
            self._indexes.remove(index)
            self._known.pop(index, None)
            return None
        self._known[index] = card
        return card


def pci_address(bus: Any) -> str:
    """Return a card's PCI address as sysfs spells it."""
    domain, _, rest = bus.busId.lower().partition(":")
    return f"{int(domain or '0', 16):04x}:{rest}"
