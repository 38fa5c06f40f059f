"""What the node is made of: the host, its adapters, and how near each is to each GPU."""

import math
import shutil
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace
from natsort import natsorted

from rackpulse.config.agent import AgentSettings
from rackpulse.model import AdapterInventory, Event, GpuInventory, Inventory, Link
from rackpulse.model.readings import wire_text
from rackpulse.producers.host.pci import PATHS, PciPlace, locate, path_between
from rackpulse.producers.host.sysfs import Device, DeviceClass, parse_count
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.guard import Guard
from rackpulse.system.text import file_text, to_text

IMEX_TIMEOUT_S = 10
_IMEX_EVERY_S = 60
_HOST_FILES = {
    "vendor": "sys/class/dmi/id/sys_vendor",
    "product": "sys/class/dmi/id/product_name",
    "bios": "sys/class/dmi/id/bios_version",
    "kernel": "proc/sys/kernel/osrelease",
}


class _ImexAnswer(msgspec.Struct):
    status: str


class InventorySource:
    def __init__(self, settings: AgentSettings, from_nvml: Callable[[], Inventory]) -> None:
        self._root = settings.root
        self._from_nvml = from_nvml
        self._adapters = DeviceClass(settings, "infiniband")
        self._places: dict[Device | str, PciPlace] = {}
        """Of adapters, and of cards by address. They do not move, and following their links is slow."""
        self._imex_state: str | None = None
        self._imex_due_s = -math.inf

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, Inventory]]:
        inventory = replace(self._from_nvml(), **guard.attempt("the host", partial(_host, self._root)) or {})
        places = {}
        inventory.adapters = []
        adapters = natsorted(self._adapters.scan(guard), key=lambda adapter: adapter.name)
        present = {*adapters, *(card.pci for card in inventory.gpus)}
        self._places = {key: place for key, place in self._places.items() if key in present}
        for adapter in adapters:
            place = self._place(guard, adapter, f"{adapter.folder}/device", adapter.name)
            inventory.adapters.append(_describe(guard, adapter, place))
            # A virtual function is where its adapter is, and there may be hundreds.
            if place and not adapter.has(guard, "device/physfn"):
                places[adapter.name] = place
        inventory.gpus, inventory.links = [replace(card) for card in inventory.gpus], list(inventory.links)
        for card in inventory.gpus:
            inventory.links += self._join(guard, card, places, inventory.numa_nodes)
        if inventory.gpus:
            inventory.imex_channels = len(list(self._root.glob("dev/nvidia-caps-imex-channels/channel*")))
            inventory.imex_state = self._imex(guard)
        yield "inventory", inventory

    def _place(self, guard: Guard, key: Device | str, link: str, label: str) -> PciPlace | None:
        if key not in self._places and (
            place := guard.attempt("the place", partial(locate, Path(link)), label)
        ):
            self._places[key] = place
        return self._places.get(key)

    def _join(
        self, guard: Guard, card: GpuInventory, adapters: dict[str, PciPlace], numa_nodes: int | None
    ) -> list[Link]:
        """Fill in the card's place, and give its way to each adapter."""
        link = f"{self._root}/sys/bus/pci/devices/{card.pci}"
        if not (place := card.pci and self._place(guard, card.pci, link, f"GPU {card.device}")):
            return []
        if place.numa_node is not None:
            card.numa_node = place.numa_node
        paths = {name: path_between(place, other, numa_nodes) for name, other in adapters.items()}
        card.nearest_path = min(paths.values(), key=PATHS.index, default=None)
        card.nearest_adapters = [name for name, path in paths.items() if path == card.nearest_path]
        return [Link(card.device, "adapter", name, path) for name, path in paths.items()]

    def _imex(self, guard: Guard) -> str | None:
        if time.monotonic() >= self._imex_due_s:
            self._imex_due_s, self._imex_state = time.monotonic() + _IMEX_EVERY_S, None
            self._imex_state = guard.call("", "IMEX", _ask_imex)
        return self._imex_state


def _ask_imex() -> str:
    if not shutil.which("nvidia-imex-ctl"):
        return "not installed"
    try:
        answer = run_tool("nvidia-imex-ctl", "-N", "-j", timeout_s=IMEX_TIMEOUT_S)
        return wire_text(msgspec.json.decode(answer, type=_ImexAnswer).status.lower())
    except (OSError, msgspec.DecodeError):  # It is often installed and not set up, which is no fault.
        return "no answer"


@cache
def _host(root: Path) -> dict[str, str | int | None]:
    """None of this changes before the next boot, and /proc/cpuinfo is slow on a large machine."""
    facts: dict[str, str | int | None] = {"agent_version": version("rackpulse")}
    for field, file in _HOST_FILES.items():
        with suppress(OSError):
            facts[field] = wire_text(file_text(root / file).strip()) or None
    with suppress(OSError, StopIteration), (root / "proc/cpuinfo").open("rb") as lines:
        model = next(line for line in map(to_text, lines) if line.startswith("model name"))
        facts["cpu_model"] = wire_text(model.partition(":")[2].strip())
    return facts | {"numa_nodes": len(list(root.glob("sys/devices/system/node/node[0-9]*"))) or None}


def _describe(guard: Guard, adapter: Device, place: PciPlace | None) -> AdapterInventory:
    fact = partial(adapter.fact, guard)
    width = parse_count(fact("device/current_link_width"))
    return AdapterInventory(
        adapter.name,
        driver=adapter.driver(guard),
        model=fact("hca_type"),
        board=fact("board_id"),
        firmware=fact("fw_ver"),
        guid=fact("node_guid"),
        pci=place.steps[-1] if place else None,
        numa_node=place.numa_node if place else None,
        pcie_speed=fact("device/current_link_speed"),
        pcie_width=width if width and width <= 64 else None,  # Virtual functions say 0, or 255.
    )


def changes(before: Inventory, after: Inventory, ts_us: int) -> Iterator[Event]:
    """An event for each card or adapter that has come or gone. A driver that starts late adds no card."""
    if not before.gpus and not before.gpu_driver:
        before = replace(before, gpus=after.gpus)
    for kind, verb, having, lacking in [
        ("device_removed", "is gone", before, after),
        ("device_added", "has appeared", after, before),
    ]:
        for card in having.gpus:
            if card.uuid not in {one.uuid for one in lacking.gpus}:
                yield Event(ts_us, kind, f"GPU {card.device} {verb}", device=card.device, uuid=card.uuid)
        for adapter in having.adapters:
            if adapter.device not in {one.device for one in lacking.adapters}:
                yield Event(ts_us, kind, f"The adapter {adapter.device} {verb}", device=adapter.device)
