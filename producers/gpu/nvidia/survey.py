"""What is read once in each slow interval, in a thread of its own so that no tick waits for it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import pynvml
from msgspec.structs import replace

from rackpulse.model import GpuProcessReading, Inventory, Link, MigReading
from rackpulse.model.pcie import PCIE_FIELDS, is_placeholder
from rackpulse.model.readings import wire_text
from rackpulse.producers.gpu.nvidia.calls import Asker, Field, newest
from rackpulse.producers.gpu.nvidia.cards import Card, Cards
from rackpulse.producers.gpu.nvidia.events import XidListener
from rackpulse.producers.gpu.nvidia.mig import MigInstances
from rackpulse.producers.gpu.nvidia.report import HIDDEN_PROCESSES, Holders, Survey
from rackpulse.producers.gpu.nvidia.topology import active_links, find_links, read_domain
from rackpulse.producers.gpu.nvidia.wear import LinkErrors, read_memory_wear
from rackpulse.producers.host.pci import slot_lanes
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap
from rackpulse.system.text import to_text

_NO_INSTANCE = 0xFFFFFFFF
_ADA = (8, 9)
_MAX_LINKS = 64
_SCRAMBLES_PIDS = re.compile(r"535\.\d\d\.")
"""These releases have another layout for the list of processes than the binding expects."""
_TEXTS = {
    "name": ("the name", pynvml.nvmlDeviceGetName),
    "serial": ("the serial number", pynvml.nvmlDeviceGetSerial),
    "vbios": ("the VBIOS version", pynvml.nvmlDeviceGetVbiosVersion),
    "firmware": ("the firmware version", pynvml.nvmlDeviceGetGspFirmwareVersion),
}


class SurveySource:
    def __init__(self, cards: Cards, xids: XidListener, root: Path, *, is_in_container: bool) -> None:
        self._cards, self._xids, self._root = cards, xids, root
        self._is_in_container = is_in_container
        self._mig: dict[str, MigInstances] = defaultdict(MigInstances)
        self._link_errors: dict[str, LinkErrors] = defaultdict(LinkErrors)
        self._active_links: dict[str, list[int] | None] = {}
        self._links: list[Link] = []
        self._links_are_of: object = None

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, Survey]]:
        ask = Asker(guard, "")
        driver = ask("the driver's version", pynvml.nvmlSystemGetDriverVersion)
        cuda = ask("the CUDA version", pynvml.nvmlSystemGetCudaDriverVersion)
        mig: list[MigReading] = []
        holders: list[GpuProcessReading] = []
        has_every_card = self._cards.are_all_found()
        cards, has_every_holder = self._cards.answering(), has_every_card
        if are_hidden := self._is_in_container and bool(cards):
            guard.note(HIDDEN_PROCESSES)
        for card in cards:
            ask = Asker(guard, card.label)
            _read_facts(ask, card)
            ask("Xids", self._xids.watch, card)
            instances = self._mig[card.facts.uuid].read(ask, card)
            its_holders = None if are_hidden else _read_holders(ask, card, driver)
            card.slow_values = {
                **read_memory_wear(ask, card.handle),
                **_read_pcie(ask, card, self._root),
                "sm_clock_top_mhz": ask(
                    "top SM clock", pynvml.nvmlDeviceGetMaxClockInfo, card.handle, pynvml.NVML_CLOCK_SM
                ),
                "nvlink_fabric": read_domain(ask, card.handle, card.facts),
                **self._read_nvlinks(ask, card),
                "mig_instances": None if instances is None else len(instances),
                "processes": None if its_holders is None else len({holder.pid for holder in its_holders}),
            }
            mig += instances or ()
            holders += its_holders or ()
            has_every_holder &= its_holders is not None
        self._find_links(guard, cards)
        inventory = Inventory(
            gpu_driver=driver,
            cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            gpus=[replace(card.facts) for card in self._cards.known()],
            links=self._links,
        )
        yield "survey", Survey(inventory, has_every_card, mig, Holders(holders, has_every_holder, are_hidden))

    def _read_nvlinks(self, ask: Asker, card: Card) -> dict[str, int | None]:
        [count] = ask.fields("NVLinks", card.handle, [pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT])
        if count is not None and 0 <= count <= _MAX_LINKS:
            card.facts.nvlinks = count
        if not (count := card.facts.nvlinks):
            return {}
        active = self._active_links[card.facts.uuid] = ask("NVLinks", active_links, card.handle, count)
        if active and card.facts.nvlink_mbps is None:
            fields: list[Field] = [
                (pynvml.NVML_FI_DEV_NVLINK_GET_SPEED, active[0]),
                pynvml.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON,
            ]
            speeds_mb_per_s = ask.fields("NVLink speed", card.handle, fields)
            card.facts.nvlink_mbps = next(
                (8 * speed for speed in speeds_mb_per_s if speed and 0 < speed < 2**32), None
            )
        errors = self._link_errors[card.facts.uuid].read(ask, card.handle, count)
        return {"nvlinks_up": None if active is None else len(active), **errors}

    def _find_links(self, guard: Guard, cards: list[Card]) -> None:
        """It takes hundreds of calls, so it is done again only after a change or a failure."""
        situation = [
            (card.facts.uuid, card.facts.nvlink_domain_state, self._active_links.get(card.facts.uuid))
            for card in cards
        ]
        if situation != self._links_are_of:
            self._links = list(find_links(guard, cards))
            self._links_are_of = situation if len(self._links) == len(cards) * (len(cards) - 1) else None


def _read_facts(ask: Asker, card: Card) -> None:
    facts, handle = card.facts, card.handle
    for name, (what, function) in _TEXTS.items():
        if getattr(facts, name) is None and (text := ask(what, function, handle)):
            setattr(facts, name, wire_text(to_text(text) if isinstance(text, bytes) else text))
    if capability := ask("compute capability", pynvml.nvmlDeviceGetCudaComputeCapability, handle):
        facts.compute_capability = "{}.{}".format(*capability)
        if capability < _ADA and facts.slowdown_temp_c is None:  # Later cards give a margin instead.
            slowdown = pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
            facts.slowdown_temp_c = ask(
                "temperature margin", pynvml.nvmlDeviceGetTemperatureThreshold, handle, slowdown
            )
    if facts.numa_node is None:
        scope = pynvml.NVML_AFFINITY_SCOPE_NODE
        [nodes] = ask("the NUMA node", pynvml.nvmlDeviceGetMemoryAffinity, handle, 1, scope) or [0]
        facts.numa_node = nodes.bit_length() - 1 if nodes.bit_count() == 1 else None


def _read_pcie(ask: Asker, card: Card, root: Path) -> dict[str, int | None]:
    generation = ask("top PCIe generation", pynvml.nvmlDeviceGetMaxPcieLinkGeneration, card.handle)
    if is_placeholder(card.facts.name, generation):
        ask.note(Gap("the PCIe link", "absent", "the card reports only a placeholder", device=ask.device))
        return dict.fromkeys(PCIE_FIELDS)
    top = ask("top PCIe width", pynvml.nvmlDeviceGetMaxPcieLinkWidth, card.handle)
    slot = ask("the slot's width", slot_lanes, root / f"sys/bus/pci/devices/{card.facts.pci}")
    # NVML's figure may be the card's alone. A virtual machine's port may claim fewer lanes than are in use.
    if top and slot and slot < top:
        lanes = ask("PCIe width", pynvml.nvmlDeviceGetCurrPcieLinkWidth, card.handle)
        top = slot if lanes and lanes <= slot else top
    return {"pcie_gen_top": generation, "pcie_width_top": top}


def _read_holders(ask: Asker, card: Card, driver: str | None) -> list[GpuProcessReading] | None:
    if _SCRAMBLES_PIDS.match(driver or ""):
        ask.note(Gap("processes", "absent", f"driver {driver} garbles their list", "Upgrade the driver."))
        return None
    computing = ask("processes", _running, "Compute", card.handle)
    if computing is None:
        return None
    holders = {}
    # One that both computes and draws is in both lists, with all its memory in each.
    for process in [*(ask("graphics processes", _running, "Graphics", card.handle) or ()), *computing]:
        instance = None if process.gpuInstanceId == _NO_INSTANCE else process.gpuInstanceId
        holders[process.pid, instance] = GpuProcessReading(
            monotonic_us(),
            card.facts.uuid,
            process.pid,
            instance,
            card.facts.device,
            gpu_mem_bytes=process.usedGpuMemory,
        )
    return list(holders.values())


def _running(kind: str, handle: object) -> Any:
    function = f"nvmlDeviceGet{kind}RunningProcesses"
    return newest(
        lambda: getattr(pynvml, f"{function}_v3")(handle), lambda: getattr(pynvml, f"{function}_v2")(handle)
    )
