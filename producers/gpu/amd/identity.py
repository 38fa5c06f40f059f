"""Names the driver's GPUs: their indexes, their UUIDs, and what schedulers call them."""

import errno
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model.gpus.vendors import AMD_PREFIX, partition_uuid
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.gpu.amd.kfd import KfdNode, Topology, read_topology
from rackpulse.producers.gpu.backend import DriverGpus
from rackpulse.producers.gpu.drivers import AMD_GPUS, has_nvidia_gpus
from rackpulse.producers.host.sysfs import list_names, read_optional, read_text

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
_UNIQUE_ID = re.compile(r"(?:0x)?0*([1-9a-f][0-9a-f]{0,15})\b")
_UNPARTITIONED = "SPX"
_VRAM_FILES = ("mem_busy_percent", "mem_info_vram_vendor")
_UUID_BYTES = 200  # This leaves room for a partition's number.


class GpuIdentity(NamedTuple):
    pci: str
    device: str
    uuid: str | None  # None while the driver withholds the id, as during a reset.
    folder: Path

    @property
    def label(self) -> str:
        return f"GPU {self.device}"

    def is_excluded(self, settings: AgentSettings) -> bool:
        name = f"gpu{self.device}" if self.device.isdecimal() else self.device
        return settings.excludes(name, self.pci, *filter(None, [self.uuid]))


def list_addresses(root: Path) -> list[str]:
    """On a node that also has NVIDIA's GPUs, leave out integrated graphics, which has no VRAM."""
    top = root / AMD_GPUS
    addresses = list(filter(_ADDRESS.fullmatch, list_names(top)))
    if has_nvidia_gpus(root):
        return [pci for pci in addresses if any((top / pci / name).exists() for name in _VRAM_FILES)]
    return addresses


def identify_gpus(settings: AgentSettings) -> list[GpuIdentity]:
    """Number the GPUs by address. On a node that also has NVIDIA's GPUs, add the prefix `amd`."""
    top, prefix = settings.root / AMD_GPUS, "amd" if has_nvidia_gpus(settings.root) else ""
    ids = {pci: _unique_id(top / pci) for pci in list_addresses(settings.root)}
    counts = Counter(ids.values())

    def uuid(pci: str) -> str | None:
        if (unique_id := ids[pci]) is None:
            return None
        # Other nodes have GPUs at the same address, so that alone would not be unique.
        name = unique_id if unique_id and counts[unique_id] == 1 else f"{pci}-{settings.node}"
        return wire_text(AMD_PREFIX + name.replace("/", "-").replace(",", "-"), _UUID_BYTES)

    return [GpuIdentity(pci, f"{prefix}{index}", uuid(pci), top / pci) for index, pci in enumerate(ids)]


def is_split(nodes: list[KfdNode], mode: str | None) -> bool:
    """`mode`, from `current_compute_partition`, shows partitions even while KFD's nodes are hidden."""
    return len(nodes) > 1 or (mode or _UNPARTITIONED) != _UNPARTITIONED


def list_driver_gpus(settings: AgentSettings) -> DriverGpus:
    minors: dict[str, int | None] = {}
    aliases: dict[str, str] = {}
    topology = Topology()
    with suppress(OSError, KeyError):  # KFD is rebuilding it.
        topology = read_topology(settings.root)
    partition_names = _partition_names(settings.root)
    gpus = identify_gpus(settings)
    if has_nvidia_gpus(settings.root) and all(gpu.is_excluded(settings) for gpu in gpus):
        gpus = []  # Such as a GPU for the display, which the scheduler does not number.
    for gpu in gpus:
        nodes = topology.nodes.get(gpu.pci, [])
        has_partitions = is_split(nodes, read_optional(gpu.folder / "current_compute_partition"))
        gpu_names = _drm_names(gpu.folder)
        render_minors = {node.partition: node.properties.get("drm_render_minor") for node in nodes}
        for partition, minor in (render_minors or {0: next(iter(gpu_names), None)}).items():
            address = f"{gpu.pci[:-1]}{partition}" if partition else gpu.pci
            # Without all of the partitions and UUIDs, no index can be trusted.
            minors[address] = minor if gpu.uuid and (nodes or not has_partitions) else None
            if gpu.uuid:
                uuid = partition_uuid(gpu.uuid, partition) if has_partitions else gpu.uuid
                aliases |= dict.fromkeys([address, *(partition_names | gpu_names).get(minor or 0, [])], uuid)
    return DriverGpus(minors, bool(minors), aliases)


def _unique_id(gpu: Path) -> str | None:
    """Return the id in 16 hexadecimal digits, '' if the GPU has none, or None if the driver withholds it."""
    try:
        digits = _UNIQUE_ID.match(read_text(f"{gpu}/unique_id"))
    except OSError as error:
        return None if error.errno in (errno.EPERM, errno.EBUSY) else ""
    return digits[1].zfill(16) if digits else ""


def _partition_names(root: Path) -> dict[int, list[str]]:
    """Return partitions' names by render minor. Each but a GPU's first partition is a platform device."""
    top = root / "sys/devices/platform"
    return {
        minor: [device, *names]
        for device in list_names(top)
        if device.startswith("amdgpu_xcp")
        for minor, names in _drm_names(top / device).items()
    }


def _drm_names(device: Path) -> dict[int, list[str]]:
    """Return what AMD's DRA driver for Kubernetes calls the device, `gpu-CARD-MINOR`, by render minor."""
    files = " ".join(list_names(device / "drm"))
    cards = re.findall(r"\bcard(\d+)(?!\S)", files)
    return {
        int(minor): [f"gpu-{card}-{minor}" for card in cards]
        for minor in re.findall(r"\brenderD(\d+)", files)
    }
