"""The values that are read once in each slow interval, in their own thread so that no tick waits for them."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from rackpulse.model import GpuProcessReading, Inventory, Link, MigReading
from rackpulse.model.gpus.vendors import partition_uuid
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.gpu.amd import kfd
from rackpulse.producers.gpu.amd.devices import AmdDevice, AmdDevices
from rackpulse.producers.gpu.amd.files import GpuFiles
from rackpulse.producers.gpu.amd.identity import is_split
from rackpulse.producers.gpu.amd.ras import read_errors
from rackpulse.producers.gpu.backend import GpuProcesses
from rackpulse.producers.gpu.report import SlowReport
from rackpulse.producers.host.pci import (
    GENERATIONS,
    SPEED,
    count_numa_nodes,
    lanes,
    locate,
    parse_speed,
    path_between,
    slot_lanes,
)
from rackpulse.producers.host.sysfs import read_optional, sum_counts
from rackpulse.producers.host.system import is_in_container
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import monotonic_us

_CLOCK_LEVEL = re.compile(r"(\d{1,5})Mhz", re.ASCII | re.IGNORECASE)
_LINK_LEVEL = re.compile(rf"{SPEED.pattern}, x(\d{{1,2}})", re.ASCII)
_PCI_ID = re.compile(r"PCI_ID=(\w{4}:\w{4})")
_TEXTS = {"serial": "serial_number", "vbios": "vbios_version", "firmware": "fw_version/smc_fw_version"}
# These are "absent", since "denied" would mean that GPUs are hidden.
_IN_CONTAINER = CollectionError(
    "the GPUs' processes", "absent", "KFD lists them by the host's ids", "Share the host's PID namespace."
)
_NO_TOPOLOGY = CollectionError(
    "the GPUs' processes, partitions and XGMI topology",
    "absent",
    "KFD hides them from an agent that may not open the GPUs",
    "Allow the agent /dev/dri/renderD*, or run its container privileged.",
)


class SlowReader:
    def __init__(self, gpus: AmdDevices, root: Path) -> None:
        self._gpus, self._root = gpus, root
        self._is_in_container = is_in_container(root)
        self._links: list[Link] = []
        self._rates: kfd.XgmiRates = {}
        self._mapped_state: object = None
        self._modes: dict[str, list[str | None]] = {}  # Each GPU's compute and memory partitioning.

    def read(self, guard: Guard) -> Readings[SlowReport]:
        has_every_gpu, gpus = self._gpus.are_all_found, self._gpus.known()
        topology = guard.attempt("KFD's topology", partial(kfd.read_topology, self._root)) or kfd.Topology()
        self._find_links(guard, gpus, topology)
        why_hidden = _NO_TOPOLOGY if topology.is_denied else _IN_CONTAINER if self._is_in_container else None
        memory = None
        if not why_hidden:
            memory = guard.attempt("the GPUs' processes", partial(kfd.read_process_memory, self._root))
        elif gpus:
            guard.errors.append(why_hidden)
        mig: list[MigReading] = []
        processes: list[GpuProcessReading] = []
        has_every_process = has_every_gpu
        for gpu in gpus:
            nodes, label = topology.nodes.get(gpu.identity.pci, []), gpu.identity.label
            values = self._read_gpu(guard, gpu, nodes) if gpu.state == "ok" else {}
            modes = self._modes.get(gpu.identity.pci, [None])
            has_partitions = is_split(nodes, modes[0])
            held = guard.attempt("processes", partial(_processes, gpu, nodes, memory, has_partitions), label)
            values["processes"] = None if held is None else len({one.pid for one in held})
            if nodes and has_partitions:
                values["mig_instances"] = len(nodes)
                read = partial(_partitions, gpu, nodes, modes, held)
                mig += guard.attempt("partitions", read, label) or ()
            gpu.slow_values = values
            processes += held or ()
            has_every_process &= held is not None
        version = read_optional(self._root / "sys/module/amdgpu/version")  # Only AMD's own build has one.
        driver = wire_text(f"amdgpu {version}".strip())
        inventory = Inventory(gpu_driver=driver, gpus=[replace(gpu.facts) for gpu in gpus], links=self._links)
        on_gpus = GpuProcesses(processes, has_every_process, why_hidden if gpus else None)
        yield "report", SlowReport(inventory, has_every_gpu, mig, on_gpus)

    def _read_gpu(self, guard: Guard, gpu: AmdDevice, nodes: list[kfd.KfdNode]) -> dict[str, int | None]:
        files, identity = GpuFiles(guard, gpu.identity), gpu.identity
        self._read_facts(files, gpu, nodes)
        self._modes[identity.pci] = [
            files.fact(f"current_{part}_partition") for part in ("compute", "memory")
        ]
        clocks_mhz = map(int, _CLOCK_LEVEL.findall(files.text("pp_dpm_sclk") or ""))
        slot = guard.call(identity.label, "the slot's width", slot_lanes, identity.folder)
        return {
            **read_errors(files, gpu.error_files),
            **_top_link(files, slot),
            **(guard.attempt("KFD's memory", partial(_memory, nodes), identity.label) or {}),
            "sm_clock_top_mhz": max(clocks_mhz, default=0) or None,
        }

    def _read_facts(self, files: GpuFiles, gpu: AmdDevice, nodes: list[kfd.KfdNode]) -> None:
        facts = gpu.facts
        for name, file in _TEXTS.items():
            setattr(facts, name, getattr(facts, name) or files.fact(file))
        facts.name = files.fact("product_name") or facts.name
        if not facts.name and (pci_id := _PCI_ID.search(files.text("uevent") or "")):
            facts.name = f"AMD GPU {pci_id[1].lower()}"
        facts.numa_node = files.count("numa_node")
        facts.compute_capability = nodes[0].target if nodes else facts.compute_capability
        rates = self._rates.get(gpu.identity.pci, {})
        facts.nvlinks = len(gpu.table.per_unit("xgmi_is_up")) or facts.nvlinks or len(rates) or None
        facts.nvlink_mbps = 8 * min(rates.values(), default=0) or None

    def _find_links(self, guard: Guard, gpus: list[AmdDevice], topology: kfd.Topology) -> None:
        """Map the links between GPUs. Only a change or a failure repeats these hundreds of reads."""

        def read() -> tuple[kfd.XgmiRates, list[Link]]:
            rates = kfd.read_xgmi_rates(topology)
            return rates, list(_links(gpus, rates, count_numa_nodes(self._root)))

        state = len(gpus), topology
        if state != self._mapped_state and (found := guard.attempt("XGMI links", read)):
            (self._rates, self._links), self._mapped_state = found, state


def _links(gpus: list[AmdDevice], rates: kfd.XgmiRates, numa_nodes: int | None) -> Iterator[Link]:
    """Yield the path between each ordered pair of GPUs. A pair whose links are unknown is left out."""
    places = {gpu.identity.pci: locate(gpu.identity.folder) for gpu in gpus}
    for one, other in permutations((gpu.identity for gpu in gpus if gpu.identity.pci in rates), 2):
        if other.pci in rates[one.pci]:
            yield Link(one.device, "gpu", other.device, "XGMI")
        elif (ours := places[one.pci]) and (theirs := places[other.pci]):
            yield Link(one.device, "gpu", other.device, path_between(ours, theirs, numa_nodes))


def _top_link(files: GpuFiles, slot: int | None) -> dict[str, int | None]:
    """The driver's power levels allow for the slot, so they are preferred to the GPU's own maximum."""
    if levels := _LINK_LEVEL.findall(files.text("pp_dpm_pcie") or ""):
        gt_per_s = max(float(speed) for speed, _ in levels)
        width = lanes(max(int(width) for _, width in levels))
    else:
        gt_per_s, width = parse_speed(files.text("max_link_speed")), lanes(files.count("max_link_width"))
    return {"pcie_gen_top": GENERATIONS.get(gt_per_s), "pcie_width_top": width and min(width, slot or width)}


def _memory(nodes: list[kfd.KfdNode]) -> dict[str, int | None]:
    """KFD's figures, for a GPU whose own files give none."""
    sizes = [node.memory_bytes() for node in nodes]
    if not sizes or not all(sizes):
        return {}
    return {"mem_total_bytes": sum_counts(sizes), "mem_used_bytes": nodes[0].gpu_used_bytes()}


def _processes(
    gpu: AmdDevice, nodes: list[kfd.KfdNode], memory: kfd.ProcessMemory | None, has_partitions: bool
) -> list[GpuProcessReading] | None:
    instances = {node.gpu_id(): node.partition if has_partitions else None for node in nodes}
    if memory is None or not instances or None in instances:
        return None
    uuid, device = gpu.facts.uuid, gpu.facts.device
    return [
        GpuProcessReading(monotonic_us(), uuid, pid, instances[gpu_id], device, gpu_mem_bytes=held_bytes)
        for pid, gpu_id, held_bytes in memory
        if gpu_id in instances
    ]


def _partitions(
    gpu: AmdDevice, nodes: list[kfd.KfdNode], modes: list[str | None], held: list[GpuProcessReading] | None
) -> list[MigReading]:
    """KFD knows only the whole GPU's memory in use, so a partition's is the sum over its processes."""
    readings = []
    for node, busy_bp in zip(nodes, _busy_bp(gpu, nodes), strict=True):
        sizes = (one.gpu_mem_bytes or 0 for one in held or () if one.gpu_instance == node.partition)
        readings.append(
            MigReading(
                monotonic_us(),
                gpu.facts.uuid,
                node.partition,
                gpu.facts.device,
                profile=wire_text("/".join(filter(None, modes))) or None,
                mig_uuids=partition_uuid(gpu.facts.uuid, node.partition),
                sms=node.compute_units,
                mem_used_bytes=None if held is None else sum(sizes),
                mem_total_bytes=node.memory_bytes(),
                sm_active_bp=busy_bp,
            )
        )
    return readings


def _busy_bp(gpu: AmdDevice, nodes: list[kfd.KfdNode]) -> Iterator[int | None]:
    """Yield the mean load of each partition's chiplets, or None if the table's count differs from KFD's."""
    loads_pct = gpu.table.per_unit("chiplet_busy_pct") if gpu.state == "ok" else []
    for node in nodes:
        count = node.properties.get("num_xcc", 0)
        own_pct = loads_pct[node.partition * count :][:count]
        yield round(100 * fmean(own_pct)) if own_pct and len(loads_pct) == count * len(nodes) else None
