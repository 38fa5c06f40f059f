"""A simulated node's kernel log. Its lines go through the same parsers as real ones."""

from rackpulse.model import Event
from rackpulse.model.gpus.amdgpu_lines import AmdgpuLog
from rackpulse.model.gpus.xid_lines import find_xid, short_pci_address
from rackpulse.simulator.gpus import SimulatedGpu
from rackpulse.simulator.timeline import Moment
from rackpulse.simulator.workload import SimulatedJob

_XID_TEXTS = {
    13: "pid={pid}, name=python3, A simulated graphics exception",
    43: "pid={pid}, name=python3, A simulated channel was stopped",
    45: "pid={pid}, name=python3, A simulated channel was cleaned up",
    48: "An uncorrectable double bit error was simulated",
    63: "A simulated row is marked for remapping",
    64: "A simulated row could not be remapped",
    74: "NVLink: a simulated fatal error",
    79: "A simulated GPU has fallen off the bus",
    94: "pid={pid}, name=python3, A simulated contained error",
    119: "pid={pid}, name=python3, A simulated timeout after 6s of waiting for the GSP",
    154: "A simulated change of the recovery action",
}


class KernelLog:
    def __init__(self) -> None:
        self._waiting: list[tuple[int, SimulatedGpu, str]] = []
        self._position = 0
        self._amdgpu = AmdgpuLog()

    def plan_xids(self, at_us: int, gpu: SimulatedGpu, job: SimulatedJob, *codes: int) -> None:
        prefix = f"NVRM: Xid (PCI:{short_pci_address(gpu.facts.pci or '')})"
        lines = (
            f"{prefix}: {code}, {_XID_TEXTS[code].format(pid=job.pgid + 1 + gpu.index)}" for code in codes
        )
        self.plan_lines(at_us, gpu, *lines)

    def plan_lines(self, at_us: int, gpu: SimulatedGpu, *lines: str) -> None:
        """The lines are logged a millisecond apart."""
        self._waiting += [(at_us + 1000 * number, gpu, line) for number, line in enumerate(lines)]
        self._waiting.sort(key=lambda line: line[0])

    def read(self, now: Moment) -> list[Event]:
        events = []
        while self._waiting and self._waiting[0][0] < now.at_us:
            at_us, gpu, line = self._waiting.pop(0)
            self._position += 1
            if event := find_xid(line, 0) or self._amdgpu.find_fault(line):
                event.ts_us, event.position = at_us + now.ts_us - now.at_us, self._position
                event.device, event.uuid = gpu.facts.device, gpu.facts.uuid
                events.append(event)
        return events
