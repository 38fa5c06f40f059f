"""Finds the faults of AMD's driver in the kernel's log."""

import re

from rackpulse.model.events import FROM_KERNEL_LOG, Event
from rackpulse.model.gpus.amdgpu_faults import PAGE_FAULT
from rackpulse.model.gpus.xid_lines import short_pci_address
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text

# Older kernels leave the GPU's address out of some messages.
PREFIX = re.compile(
    r"\bamdgpu (?P<pci>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})\.\d: "
    r"|\[drm:[\w.]{1,80} \[amdgpu\]\] |\bamdgpu: "
)
_PROCESS = re.compile(r"\b[Pp]rocess (.{1,32}?) pid ([1-9]\d{0,8})\b")
_LINKS = r"(?:xgmi_wafl|pcie_\w+)"


def _counted(errors: str, block: str = r"\w+") -> str:
    """The pattern for a count of new errors. It must not match the next line, which gives the total."""
    return rf"\b[1-9]\d{{0,19}} (?:new )?{errors} hardware errors detected in {block} block"


# The first that matches wins.
_PATTERNS = {
    PAGE_FAULT: r"\] (?:no-retry |retry )?page fault \(src_id",
    "amdgpu_hang": r"\bring \S{1,40} timeout|qcm fence wait loop timeout|MES\S{0,8} failed to respond",
    "amdgpu_corrected_link_error": _counted("correctable", _LINKS),
    "amdgpu_corrected_error": _counted("correctable"),
    "amdgpu_deferred_error": _counted("deferred"),
    "amdgpu_memory_error": _counted("uncorrectable", "umc"),
    "amdgpu_link_error": _counted("uncorrectable", _LINKS),
    "amdgpu_hardware_error": _counted("uncorrectable") + r"|uncorrectable hardware error ?\(ERREVENT_ATHUB",
    "amdgpu_reset": r"GPU reset begin!",
    "amdgpu_reset_done": r"GPU reset\(\d+\) succeeded",
    "amdgpu_reset_failed": r"GPU reset\(\d+\) failed",
    "amdgpu_lost": r"device lost from bus!",
    "amdgpu_init_failed": r"Fatal error during GPU init",
    "amdgpu_firmware_stuck": r"SMU: I'm not done with your previous command",
    # PPT alone is the power cap, at which a healthy GPU works.
    "amdgpu_throttled": r"GPU is throttled(?!, expect performance decrease\. PPT\.)|GPU thermal throttling",
    "amdgpu_overheated": r"GPU over temperature range ?\(SW CTF\)",
}
_FAULTS = {kind: re.compile(pattern) for kind, pattern in _PATTERNS.items()}


class AmdgpuLog:
    """Takes the lines of one node's log in order."""

    def __init__(self) -> None:
        self._unnamed: Event | None = None  # A page fault whose process may be on the driver's next line.

    def find_fault(self, line: str) -> Event | None:
        """The caller sets the fault's time and position. The next line may still fill in its process."""
        if "amdgpu" not in line or not (prefix := PREFIX.search(line)):
            return None
        message, pci = line[prefix.start() :].strip(), prefix["pci"] and short_pci_address(prefix["pci"])
        earlier, self._unnamed = self._unnamed, None
        if not (kind := next((kind for kind, pattern in _FAULTS.items() if pattern.search(message)), None)):
            if earlier and earlier.pci == pci:
                _name_process(earlier, message)
            return None
        fault = Event(
            0, kind, wire_text(message, LONG_TEXT_BYTES), device=pci, pci=pci, witness=FROM_KERNEL_LOG
        )
        _name_process(fault, message)
        if kind == PAGE_FAULT and fault.pid is None:
            self._unnamed = fault
        return fault


def _name_process(fault: Event, message: str) -> None:
    if process := _PROCESS.search(message):
        fault.process, fault.pid = wire_text(process[1]), int(process[2])
