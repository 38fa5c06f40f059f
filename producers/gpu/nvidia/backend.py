"""The agent's side of NVIDIA's back end, whose child process calls NVML."""

import asyncio
import re
import shutil
import sys
from asyncio.subprocess import DEVNULL
from contextlib import suppress
from pathlib import Path

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Event, Inventory
from rackpulse.model.gpus.xid_lines import find_xid
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.gpu.backend import HOST_FACTS_TIMEOUT_S, DriverGpus
from rackpulse.producers.gpu.child_backend import LONGEST_RETRY_S, ChildBackend
from rackpulse.producers.gpu.drivers import NVIDIA_GPUS
from rackpulse.producers.gpu.report import GpuReport, no_gpus
from rackpulse.producers.host.sysfs import list_names, read_text
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.guard import Guard

_MINOR = re.compile(r"^Device Minor:\s+(\d+)", re.ASCII | re.MULTILINE)
_LOAD_LIBRARY = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1')"
_INSTALL_FIX = "If the node has NVIDIA GPUs, install the driver, or give the container its library."
NO_LIBRARY = no_gpus("absent", "absent", "there is no libnvidia-ml.so.1", _INSTALL_FIX)


class NvidiaBackend(ChildBackend):
    interface, child_module = "NVML", "rackpulse.producers.gpu.nvidia.child"

    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        super().__init__(settings, spool_folder)
        self._gpus_folder = settings.root / NVIDIA_GPUS
        self._minors: dict[str, int | None] = {}

    def list_addresses(self) -> list[str]:
        return list_names(self._gpus_folder)

    async def report_without_child(self) -> GpuReport | None:
        had_no_library = self._health and self._health.errors == NO_LIBRARY.errors
        return NO_LIBRARY if had_no_library and not await self._finds_library() else None

    def retry_factor(self, report: GpuReport) -> int:
        # A driver that is installed later also lists its GPUs, which triggers a retry at once.
        has_no_driver = report.errors == NO_LIBRARY.errors and self._listed_gpus == set()
        return LONGEST_RETRY_S if has_no_driver else super().retry_factor(report)

    def list_gpus(self) -> DriverGpus:
        minors = {pci: self._minors.get(pci) for pci in self.list_addresses()}
        for pci in [pci for pci, minor in minors.items() if minor is None]:  # Reading the file asks the GPU.
            with suppress(FileNotFoundError, NotADirectoryError):
                line = _MINOR.search(read_text(f"{self._gpus_folder}/{pci}/information"))
                minors[pci] = int(line[1]) if line else None
        self._minors = minors
        return DriverGpus(minors, bool(minors))

    def find_fault(self, message: str) -> Event | None:
        xid = find_xid(message, 0) if "Xid" in message or "off the bus" in message else None
        return xid and self.name_gpu(xid)

    def add_host_facts(self, guard: Guard, inventory: Inventory) -> None:
        inventory.imex_state = guard.call("", "IMEX", _query_imex)
        channels = self._settings.root.glob("dev/nvidia-caps-imex-channels/channel*")
        inventory.imex_channels = len(list(channels))

    async def _finds_library(self) -> bool:
        """Try to load the library in a bare interpreter, which costs far less than the child's imports."""
        self._child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-c", _LOAD_LIBRARY),
            stdin=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
        status = await self._child.wait()
        self._child = None
        return status != 1  # Python exits with 1 on an exception. The child deals with other failures.


class _ImexAnswer(msgspec.Struct):
    status: str


def _query_imex() -> str:
    if not shutil.which("nvidia-imex-ctl"):
        return "not installed"
    try:
        answer = run_tool("nvidia-imex-ctl", "-N", "-j", timeout_s=HOST_FACTS_TIMEOUT_S)
        return wire_text(msgspec.json.decode(answer, type=_ImexAnswer).status.lower())
    except (OSError, msgspec.DecodeError):  # It is often installed but not set up, which is no fault.
        return "no answer"
