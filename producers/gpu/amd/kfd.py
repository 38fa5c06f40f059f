"""Reads partitions, XGMI links and processes from KFD, the driver's compute interface. It wakes no GPU."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rackpulse.producers.host.sysfs import list_names, parse_count, read_text

_KFD = "sys/class/kfd/kfd"
_PROPERTY = re.compile(r"^(\w+) (\d{1,20})$", re.ASCII | re.MULTILINE)
_MEMORY_FILE = re.compile(r"vram_(\d+)")
_XGMI = 11  # A link's type.
XgmiRates = dict[str, dict[str, int]]  # In MB/s or else 0, by the PCI addresses of a GPU and of its peer.
ProcessMemory = list[tuple[int, int, int]]  # A process id, a node's `gpu_id`, and the bytes held there.


class KfdNode(NamedTuple):
    """A whole GPU, or one of its partitions."""

    folder: str
    number: int
    partition: int
    properties: dict[str, int]

    def gpu_id(self) -> int | None:
        """The number by which processes' files name the node."""
        return _optional_count(f"{self.folder}/gpu_id")

    def memory_bytes(self) -> int | None:
        with suppress(FileNotFoundError):
            return _properties(f"{self.folder}/mem_banks/0").get("size_in_bytes")
        return None

    def gpu_used_bytes(self) -> int | None:
        """The memory in use on the whole GPU, even if the node is only a partition."""
        return _optional_count(f"{self.folder}/mem_banks/0/used_memory")

    def xgmi_peers(self) -> dict[int, int]:
        """The link's rate in MB/s, or 0 if that is unknown, by the number of the node that it leads to."""
        folder = f"{self.folder}/io_links"
        links = (_properties(f"{folder}/{name}") for name in list_names(folder))
        return {link["node_to"]: link.get("max_bandwidth", 0) for link in links if link.get("type") == _XGMI}

    @property
    def compute_units(self) -> int | None:
        simds_per_unit = self.properties.get("simd_per_cu")
        return self.properties["simd_count"] // simds_per_unit if simds_per_unit else None

    @property
    def target(self) -> str | None:
        """The instruction set, as compilers name it: 90010 is `gfx90a`."""
        version = self.properties.get("gfx_target_version")
        return f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}" if version else None


class Topology(NamedTuple):
    nodes: dict[str, list[KfdNode]] = {}  # noqa: RUF012
    """By their GPU's PCI address, in the order of the partitions."""
    is_denied: bool = False
    """Whether the device cgroup hides any node. `nodes` is then empty, since a partial list would mislead."""


def read_topology(root: Path) -> Topology:
    nodes, top = defaultdict(list), f"{root}/{_KFD}/topology/nodes"
    try:
        for name in filter(str.isdecimal, list_names(top)):
            properties = _properties(f"{top}/{name}")
            if properties.get("simd_count"):  # The others are CPUs.
                location = properties["location_id"]
                pci = f"{properties.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}.0"
                nodes[pci].append(KfdNode(f"{top}/{name}", int(name), location & 7, properties))
    except PermissionError:
        return Topology(is_denied=True)
    return Topology({pci: sorted(its, key=lambda node: node.partition) for pci, its in nodes.items()})


def read_xgmi_rates(topology: Topology) -> XgmiRates:
    """Two GPUs in one XGMI hive need not be linked, so the links themselves are read."""
    gpus = {node.number: pci for pci, nodes in topology.nodes.items() for node in nodes}
    rates = {}
    for pci, nodes in topology.nodes.items():
        # Links also lead to the GPU's own partitions, and on an APU to its CPU.
        peers = nodes[0].xgmi_peers()
        rates[pci] = {gpus[peer]: rate for peer, rate in peers.items() if gpus.get(peer, pci) != pci}
    return rates


def read_process_memory(root: Path) -> ProcessMemory | None:
    """Return None if the node has no KFD."""
    top, found = root / _KFD / "proc", []
    if not top.is_dir():
        return None
    for pid in filter(str.isdecimal, list_names(top)):
        # A process has a file for every GPU that it can see, whether or not it uses that GPU.
        for file in filter(None, map(_MEMORY_FILE.fullmatch, list_names(top / pid))):
            if held_bytes := _optional_count(f"{top}/{pid}/{file[0]}"):
                found.append((int(pid), int(file[1]), held_bytes))
    return found


def _properties(folder: str) -> dict[str, int]:
    return {name: int(value) for name, value in _PROPERTY.findall(read_text(f"{folder}/properties"))}


def _optional_count(path: str) -> int | None:
    try:
        return parse_count(read_text(path).strip())
    except PermissionError:
        raise
    except OSError:  # The kernel is too old to have the file, or its process has just ended.
        return None
