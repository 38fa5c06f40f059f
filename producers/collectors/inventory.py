"""The node's hardware: the host, its GPUs and adapters, and how near each adapter is to each GPU."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace
from natsort import natsorted

from rackpulse.config.agent import AgentSettings
from rackpulse.model import AdapterInventory, Event, GpuInventory, Inventory, Link, Sample
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.gpu.backend import HOST_FACTS_TIMEOUT_S, GpuBackend, GpuDependentCollector
from rackpulse.producers.host.pci import PATHS, PciLocation, count_numa_nodes, lanes, locate, path_between
from rackpulse.producers.host.sysfs import Device, DeviceClass, parse_count, read_optional
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import SettlingTimer, Timer
from rackpulse.system.text import to_text

_REREAD_EVERY_S = 60
_RESEND_EVERY_S = 3600
_HOST_FILES = {
    "vendor": "sys/class/dmi/id/sys_vendor",
    "product": "sys/class/dmi/id/product_name",
    "bios": "sys/class/dmi/id/bios_version",
    "kernel": "proc/sys/kernel/osrelease",
}


class InventoryCollector(GpuDependentCollector[Inventory]):
    name, measures, timeout_s = "inventory", "models, firmware and topology", HOST_FACTS_TIMEOUT_S

    def __init__(self, settings: AgentSettings, gpus: GpuBackend) -> None:
        super().__init__(settings, gpus)
        self._adapters = DeviceClass(settings, "infiniband")
        self._devices: tuple[Inventory, list[Device]] | None = None  # As they were at the last read.
        self._reread_timer = SettlingTimer(_REREAD_EVERY_S)
        self._inventory = Inventory()
        self._sent: Inventory | None = None
        self._resend_timer = Timer(_RESEND_EVERY_S)

    def read(self, guard: Guard) -> Readings[Inventory]:
        devices = self.gpus.inventory, self._adapters.scan(guard)
        if devices != self._devices or self._reread_timer.is_due:
            self._devices, self._inventory = devices, self._read_inventory(guard, *devices)
            self._reread_timer.record(None if guard.errors else self._inventory)
        yield "inventory", self._inventory

    def _read_inventory(self, guard: Guard, gpu_inventory: Inventory, adapters: list[Device]) -> Inventory:
        host = guard.attempt("the host", partial(_host, self.settings.root)) or {}
        inventory = replace(gpu_inventory, **host)
        inventory.adapters, physical = [], {}
        adapters = natsorted(adapters, key=lambda adapter: adapter.name)
        for adapter in adapters:
            location = guard.attempt("the PCIe location", partial(_locate_adapter, adapter), adapter.name)
            inventory.adapters.append(_describe(guard, adapter, location))
            # Virtual functions are left out of the links: there may be hundreds, all where their adapter is.
            if location and not adapter.has(guard, "device/physfn"):
                physical[adapter.name] = location
        inventory.gpus, inventory.links = [replace(gpu) for gpu in inventory.gpus], list(inventory.links)
        for gpu in inventory.gpus:
            inventory.links += self._link_to_adapters(guard, gpu, physical, inventory.numa_nodes)
        if inventory.gpus:
            self.gpus.add_host_facts(guard, inventory)
        return inventory

    def add(self, sample: Sample, readings: list[Inventory]) -> None:
        for inventory in readings:
            if self._resend_timer.take_turn() or inventory != self._sent:
                sample.events += _changes(self._sent or inventory, inventory, sample.ts_us)
                sample.inventory = self._sent = inventory

    def _link_to_adapters(
        self, guard: Guard, gpu: GpuInventory, adapters: dict[str, PciLocation], numa_nodes: int | None
    ) -> list[Link]:
        """Return the GPU's PCIe path to each adapter, and fill in its NUMA node and nearest adapters."""
        read = partial(locate, self.settings.root / f"sys/bus/pci/devices/{gpu.pci}")
        if not (location := gpu.pci and guard.attempt("the PCIe location", read, f"GPU {gpu.device}")):
            return []
        if location.numa_node is not None:
            gpu.numa_node = location.numa_node
        paths = {name: path_between(location, other, numa_nodes) for name, other in adapters.items()}
        gpu.nearest_path = min(paths.values(), key=PATHS.index, default=None)
        gpu.nearest_adapters = [name for name, path in paths.items() if path == gpu.nearest_path]
        return [Link(gpu.device, "adapter", name, path) for name, path in paths.items()]


@lru_cache  # Adapters do not move, and following their links is slow.
def _locate_adapter(adapter: Device) -> PciLocation | None:
    return locate(Path(adapter.folder, "device"))


@cache
def _host(root: Path) -> dict[str, str | int | None]:
    """Cached, since none of it changes before the next boot, and /proc/cpuinfo is slow with many CPUs."""
    facts: dict[str, str | int | None] = {"agent_version": version("rackpulse")}
    for field, file in _HOST_FILES.items():
        facts[field] = wire_text(read_optional(root / file)) or None
    with suppress(OSError, StopIteration), (root / "proc/cpuinfo").open("rb") as lines:
        model = next(line for line in map(to_text, lines) if line.startswith("model name"))
        facts["cpu_model"] = wire_text(model.partition(":")[2].strip())
    return facts | {"numa_nodes": count_numa_nodes(root)}


def _describe(guard: Guard, adapter: Device, location: PciLocation | None) -> AdapterInventory:
    fact = partial(adapter.fact, guard)
    return AdapterInventory(
        adapter.name,
        driver=adapter.driver(guard),
        model=fact("hca_type"),
        board=fact("board_id"),
        firmware=fact("fw_ver"),
        guid=fact("node_guid"),
        pci=location.steps[-1] if location else None,
        numa_node=location.numa_node if location else None,
        pcie_speed=fact("device/current_link_speed"),
        pcie_width=lanes(parse_count(fact("device/current_link_width"))),
    )


def _changes(before: Inventory, after: Inventory, ts_us: int) -> Iterator[Event]:
    """Yield an event for each device that has come or gone. A GPU driver that starts late causes none."""
    if not before.gpus and not before.gpu_driver:
        before = replace(before, gpus=after.gpus)
    for kind, verb, having, lacking in [
        ("device_removed", "is gone", before, after),
        ("device_added", "has appeared", after, before),
    ]:
        for gpu in having.gpus:
            if gpu.uuid not in {one.uuid for one in lacking.gpus}:
                yield Event(ts_us, kind, f"GPU {gpu.device} {verb}", device=gpu.device, uuid=gpu.uuid)
        for adapter in having.adapters:
            if adapter.device not in {one.device for one in lacking.adapters}:
                yield Event(ts_us, kind, f"The adapter {adapter.device} {verb}", device=adapter.device)
