"""Joins the back ends of the node's GPU vendors into the one `gpu` source."""

import asyncio
import os
from pathlib import Path

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Event, Inventory, Sample
from rackpulse.producers.gpu.backend import DriverGpus, GpuBackend, GpuProcesses
from rackpulse.producers.gpu.drivers import has_amd_driver, has_nvidia_gpus
from rackpulse.producers.gpu.nvidia.backend import NvidiaBackend
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import Health
from rackpulse.producers.runtime.read_queue import ReadQueue


class AllVendors(GpuBackend):
    """AMD's back end runs once its driver is loaded. NVIDIA's runs unless the node has only AMD's GPUs."""

    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        self._settings, self._spool_folder = settings, spool_folder
        self._nvidia = NvidiaBackend(settings, spool_folder)
        self._backends: list[GpuBackend] = [self._nvidia]
        self._has_amd = False
        self.processes = GpuProcesses()
        self._choose_backends()
        self._join()

    async def start(self) -> None:
        await asyncio.gather(*(one.start() for one in self._backends))
        self._join()

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        if is_slow_tick:
            for dropped in self._choose_backends():
                await dropped.close()
        await asyncio.gather(*(one.collect(is_slow_tick, queue) for one in self._backends))
        self._join()

    def add_to(self, sample: Sample) -> None:
        for backend in self._backends:
            backend.add_to(sample)

    def health(self) -> Health | None:
        healths = [health for one in self._backends if (health := one.health())]
        if len(healths) < len(self._backends):
            return None
        return Health(
            [error for one in healths for error in one.errors],
            any(one.has_values for one in healths),
            max((one.duration_us for one in healths if one.duration_us is not None), default=None),
        )

    async def close(self) -> None:
        await asyncio.gather(*(one.close() for one in self._backends))

    def list_gpus(self) -> DriverGpus:
        lists = [one.list_gpus() for one in self._backends]
        # If the source is off, nothing notices an AMD driver that loads late.
        has_unlisted = not self._has_amd and os.path.exists(self._settings.root / "sys/class/kfd")
        return DriverGpus(
            {pci: minor for one in lists for pci, minor in one.minors.items()},
            has_unlisted or any(one.node_has_gpus for one in lists),
            {name: uuid for one in lists for name, uuid in one.aliases.items()},
        )

    def add_host_facts(self, guard: Guard, inventory: Inventory) -> None:
        for backend in self._backends:
            if backend.inventory.gpus:
                backend.add_host_facts(guard, inventory)

    def find_fault(self, message: str) -> Event | None:
        return next(filter(None, (one.find_fault(message) for one in self._backends)), None)

    def _choose_backends(self) -> list[GpuBackend]:
        """Adapt to drivers that load late, and return the back ends that are no longer used."""
        root, before = self._settings.root, self._backends
        if not self._has_amd and not has_amd_driver(root):
            return []
        others = [self._nvidia] if has_nvidia_gpus(root) else []
        # AMD's GPUs are renamed when NVIDIA's come or go, which needs a new back end for them.
        if not self._has_amd or others != before[:-1]:
            from rackpulse.producers.gpu.amd.backend import AmdBackend

            self._backends, self._has_amd = [*others, AmdBackend(self._settings, self._spool_folder)], True
        return [one for one in before if one not in self._backends]

    def _join(self) -> None:
        self.awaits_processes = any(one.awaits_processes for one in self._backends)
        self.lost_devices = [device for one in self._backends for device in one.lost_devices]
        self.inventory = _join_inventories([one.inventory for one in self._backends])
        # A vendor that has no GPUs lists no processes, which must not make the other's list incomplete.
        lists = [one.processes for one in self._backends if one.inventory.gpus or one.processes.readings]
        processes = _join_processes(lists or [self._backends[0].processes])
        if processes != self.processes:  # The job collector looks up their cgroups for each new list.
            self.processes = processes


def _join_inventories(inventories: list[Inventory]) -> Inventory:
    if len(inventories) == 1:
        return inventories[0]
    return replace(
        inventories[0],
        gpu_driver=", ".join(one.gpu_driver for one in inventories if one.gpu_driver) or None,
        gpus=[gpu for one in inventories for gpu in one.gpus],
        links=[link for one in inventories for link in one.links],
    )


def _join_processes(lists: list[GpuProcesses]) -> GpuProcesses:
    if len(lists) == 1:
        return lists[0]
    return GpuProcesses(
        [reading for one in lists for reading in one.readings],
        all(one.is_complete for one in lists),
        next((one.why_hidden for one in lists if one.why_hidden), None),
    )
