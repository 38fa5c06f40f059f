"""Which cards there are, and which of them still answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuInventory
from rackpulse.model.remedies import REBOOT
from rackpulse.producers.gpu.nvidia.activity import Activity
from rackpulse.producers.gpu.nvidia.calls import Asker
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import Gap

_UNREACHABLE = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_UNKNOWN}
_DRIVER_CHANGED = {
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
}


@dataclass
class Card:
    handle: Any
    facts: GpuInventory
    activity: Activity = field(default_factory=Activity)
    slow_values: dict[str, int | str | None] = field(default_factory=dict)
    """Fields of its readings that the last survey gave."""

    @property
    def label(self) -> str:
        return f"GPU {self.facts.device}"


class Cards:
    """NVML must have been initialised."""

    def __init__(self, settings: AgentSettings) -> None:
        self._excludes = settings.excludes
        count = pynvml.nvmlDeviceGetCount()
        self._indexes = [index for index in range(count) if not settings.excludes(f"gpu{index}")]
        self._silent = set(self._indexes)
        """Those that have yet to give an answer or an error."""
        self._known: dict[int, Card] = {}
        self._lost: set[int] = set()
        self._has_driver_changed = False

    def visit(self, guard: Guard) -> Iterator[tuple[Card, Asker]]:
        """Each card that answers. What the caller then asks also counts in telling whether it is lost."""
        for index in list(self._indexes):
            ask = Asker(guard, f"GPU {index}")
            card = self._find(ask, index)
            if card or ask.errors:
                self._silent.discard(index)
            if card:
                yield card, ask
            self._has_driver_changed |= bool(ask.errors & _DRIVER_CHANGED)
            if pynvml.NVML_ERROR_GPU_IS_LOST in ask.errors or (not card and ask.errors & _UNREACHABLE):
                self._lost.add(index)
                guard.note(Gap("readings", "failed", "the card is lost", REBOOT, ask.device))
            elif card:
                self._lost.discard(index)
        if not self._indexes:
            guard.note(Gap("GPUs", "absent", "the driver has none that is not excluded"))

    def known(self) -> list[Card]:
        """Lost ones too."""
        return [card for _, card in sorted(self._known.copy().items())]

    def answering(self) -> list[Card]:
        return [card for card in self.known() if card.facts.device not in self.lost()]

    def are_all_found(self) -> bool:
        return not self._silent.intersection(self._indexes)

    def lost(self) -> list[str]:
        return [str(index) for index in sorted(self._lost.copy())]

    def need_a_new_start(self) -> bool:
        """While any card answers it is better not to: with a card off the bus, NVML may not start again."""
        return self._has_driver_changed or bool(self._indexes and self._lost.issuperset(self._indexes))

    def _find(self, ask: Asker, index: int) -> Card | None:
        # A lost card has no handle, and a null one would crash the library.
        handle = ask("the handle", pynvml.nvmlDeviceGetHandleByIndex, index)
        uuid = handle and ask("the UUID", pynvml.nvmlDeviceGetUUID, handle)
        if not uuid:
            return None
        card = self._known.get(index)
        if not card or card.facts.uuid != uuid:
            card = Card(handle, GpuInventory(uuid, str(index)))
        card.handle = handle
        if not card.facts.pci and (bus := ask("the PCI address", pynvml.nvmlDeviceGetPciInfo, handle)):
            card.facts.pci = pci_address(bus)
        pci = card.facts.pci
        # An address may be copied from sysfs, or from nvidia-smi.
        if self._excludes(uuid, *([pci, pci.upper().zfill(len("00000000:00:00.0"))] if pci else [])):
            self._indexes.remove(index)
            self._known.pop(index, None)
            return None
        self._known[index] = card
        return card


def pci_address(bus: Any) -> str:
    """As sysfs spells it."""
    domain, _, rest = bus.busId.lower().partition(":")
    return f"{int(domain or '0', 16):04x}:{rest}"
