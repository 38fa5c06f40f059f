"""The agent's side of AMD's back end, whose child process reads the cards' files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Event, Inventory
from rackpulse.model.gpus.amdgpu_lines import AmdgpuLog
from rackpulse.model.gpus.xid_lines import short_pci_address
from rackpulse.producers.gpu.amd.identity import list_addresses, list_driver_cards
from rackpulse.producers.gpu.backend import DriverCards, Stamp
from rackpulse.producers.gpu.child_backend import ChildBackend
from rackpulse.producers.gpu.drivers import has_nvidia_cards
from rackpulse.producers.gpu.report import GpuReport, no_cards
from rackpulse.producers.runtime.guard import Guard

_NO_CARDS = no_cards("absent", "absent", "amdgpu is loaded, but has no card", "")


class AmdBackend(ChildBackend):
    interface, child_module = "amdgpu", "rackpulse.producers.gpu.amd.child"

    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        super().__init__(settings, spool_folder)
        self._log = AmdgpuLog()

    def list_addresses(self) -> list[str]:
        return list_addresses(self._settings.root)

    async def report_without_child(self) -> GpuReport | None:
        return None if self.list_addresses() else _NO_CARDS

    def list_cards(self) -> DriverCards:
        return list_driver_cards(self._settings)

    def find_faults(self, kernel_log: Iterable[str], stamp: Stamp) -> Iterator[Event]:
        for line in kernel_log:
            if (fault := self._log.find_fault(line, stamp)) and self._matters(fault):
                yield self.name_card(fault)

    def _matters(self, fault: Event) -> bool:
        """A card that is not read, such as the display's, must not drain a node whose GPUs are sound."""
        if self.inventory.gpus:  # Its own cards are in it, and the others that the driver lists are excluded.
            excluded = {*self.list_addresses()} - {card.pci for card in self.inventory.gpus}
            return fault.pci not in {*map(short_pci_address, excluded)} or not self._settings.exclude_devices
        has_cards = bool(self.list_addresses()) and not self._settings.exclude_devices
        return has_cards or not has_nvidia_cards(self._settings.root)

    def add_host_facts(self, guard: Guard, inventory: Inventory) -> None:
        """AMD has no service on the host that the cards depend on."""
