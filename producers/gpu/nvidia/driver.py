"""What NVIDIA's driver tells without NVML: its list of cards, the Xids that it logs, and IMEX's state."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from rackpulse.model import Event, GpuInventory, Inventory
from rackpulse.model.readings import wire_text
from rackpulse.model.xid_lines import LineJoiner, find_xid, short_pci_address
from rackpulse.producers.gpu.backend import HOST_FACTS_TIMEOUT_S, DriverCards, Stamp
from rackpulse.producers.host.sysfs import list_names, read_text
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.timer import Timer

_MINOR = re.compile(r"^Device Minor:\s+(\d+)", re.ASCII | re.MULTILINE)
_IMEX_EVERY_S = 60


class _ImexAnswer(msgspec.Struct):
    status: str


class NvidiaDriver:
    def __init__(self, root: Path) -> None:
        self._root, self.cards_folder = root, root / "proc/driver/nvidia/gpus"
        self._minors: dict[str, int | None] = {}
        self._joiner = LineJoiner()
        self._imex_timer = Timer(_IMEX_EVERY_S)
        self._imex_state: str | None = None

    def list_cards(self) -> DriverCards:
        minors = {pci: self._minors.get(pci) for pci in list_names(self.cards_folder)}
        for pci in [pci for pci, minor in minors.items() if minor is None]:  # Reading the file asks the card.
            with suppress(FileNotFoundError, NotADirectoryError):
                line = _MINOR.search(read_text(f"{self.cards_folder}/{pci}/information"))
                minors[pci] = int(line[1]) if line else None
        self._minors = minors
        return DriverCards(minors, bool(minors) or os.path.exists(self._root / "sys/class/kfd"))  # AMD's.

    def find_xids(self, lines: Iterable[str], stamp: Stamp, cards: list[GpuInventory]) -> Iterator[Event]:
        for message in map(self._joiner.joined, lines):
            if ("Xid" in message or "off the bus" in message) and (xid := find_xid(message, *stamp(message))):
                for card in cards:
                    if card.pci and short_pci_address(card.pci) == xid.pci:
                        xid.device, xid.uuid = card.device, card.uuid
                        break
                yield xid

    def add_imex(self, guard: Guard, inventory: Inventory) -> None:
        if self._imex_timer.take_turn():
            self._imex_state = None  # If the query hangs, the old state must not be repeated.
            self._imex_state = guard.call("", "IMEX", _query_imex)
        inventory.imex_state = self._imex_state
        inventory.imex_channels = len(list(self._root.glob("dev/nvidia-caps-imex-channels/channel*")))


def _query_imex() -> str:
    if not shutil.which("nvidia-imex-ctl"):
        return "not installed"
    try:
        answer = run_tool("nvidia-imex-ctl", "-N", "-j", timeout_s=HOST_FACTS_TIMEOUT_S)
        return wire_text(msgspec.json.decode(answer, type=_ImexAnswer).status.lower())
    except (OSError, msgspec.DecodeError):  # It is often installed but not set up, which is no fault.
        return "no answer"
