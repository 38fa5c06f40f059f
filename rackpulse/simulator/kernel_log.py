"""The Xids that a simulated node's driver logs."""

from rackpulse.model import Event
from rackpulse.model.xid_lines import find_xid, short_pci_address
from rackpulse.simulator.cards import SimulatedGpu
from rackpulse.simulator.timeline import Moment

_TEXTS = {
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
        self._waiting: list[tuple[int, SimulatedGpu, int, int]] = []
        self._position = 0

    def will_log(self, at_us: int, card: SimulatedGpu, pid: int, *codes: int) -> None:
        """A millisecond apart."""
        self._waiting += [(at_us + 1000 * number, card, pid, code) for number, code in enumerate(codes)]
        self._waiting.sort(key=lambda line: line[0])

    def read(self, now: Moment) -> list[Event]:
        events = []
        while self._waiting and self._waiting[0][0] < now.at_us:
            at_us, card, pid, code = self._waiting.pop(0)
            address, text = short_pci_address(card.facts.pci or ""), _TEXTS[code].format(pid=pid)
            self._position += 1
            line = f"NVRM: Xid (PCI:{address}): {code}, {text}"
            if event := find_xid(line, at_us + now.ts_us - now.at_us, self._position):
                event.device, event.uuid = card.facts.device, card.facts.uuid
                events.append(event)
        return events
