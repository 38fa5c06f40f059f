"""The agent's side of AMD's back end, whose child process reads the GPUs' files."""

from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Event
from rackpulse.model.gpus.amdgpu_lines import AmdgpuLog
from rackpulse.model.gpus.xid_lines import short_pci_address
from rackpulse.producers.gpu.amd.identity import list_addresses, list_driver_gpus
from rackpulse.producers.gpu.backend import DriverGpus
from rackpulse.producers.gpu.child_backend import ChildBackend
from rackpulse.producers.gpu.drivers import has_nvidia_gpus
from rackpulse.producers.gpu.report import GpuReport, no_gpus

_NO_GPUS = no_gpus("absent", "absent", "amdgpu is loaded, but has no GPU", "")


class AmdBackend(ChildBackend):
    interface, child_module = "amdgpu", "rackpulse.producers.gpu.amd.child"

    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        super().__init__(settings, spool_folder)
        self._log = AmdgpuLog()

    def list_addresses(self) -> list[str]:
        return list_addresses(self._settings.root)

    async def report_without_child(self) -> GpuReport | None:
        return None if self.list_addresses() else _NO_GPUS

    def list_gpus(self) -> DriverGpus:
        return list_driver_gpus(self._settings)

    def find_fault(self, message: str) -> Event | None:
        fault = self._log.find_fault(message)
        return self.name_gpu(fault) if fault and not self._is_of_unmonitored_gpu(fault) else None

    def _is_of_unmonitored_gpu(self, fault: Event) -> bool:
        """A fault of such a GPU, like one for the display, must not drain a node whose GPUs are sound."""
        has_exclusions, listed = bool(self._settings.exclude_devices), set(self.list_addresses())
        if monitored := {gpu.pci for gpu in self.inventory.gpus}:
            return has_exclusions and fault.pci in {short_pci_address(pci) for pci in listed - monitored}
        # No AMD GPU has been read. Beside NVIDIA's GPUs, it may be excluded or be integrated graphics.
        return has_nvidia_gpus(self._settings.root) and (has_exclusions or not listed)
