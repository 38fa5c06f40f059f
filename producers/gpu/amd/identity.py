"""Names the driver's cards: their indexes, their UUIDs, and what schedulers call them."""

import errno
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model.gpus.vendors import AMD_PREFIX, partition_uuid
from rackpulse.model.readings import wire_text
from rackpulse.producers.gpu.amd.kfd import KfdNode, Topology, read_topology
from rackpulse.producers.gpu.backend import DriverCards
from rackpulse.producers.gpu.drivers import AMD_CARDS, has_nvidia_cards
from rackpulse.producers.host.sysfs import list_names, read_text

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
_UNIQUE_ID = re.compile(r"(?:0x)?0*([1-9a-f][0-9a-f]{0,15})\b")
_WHOLE = "SPX"
_OF_OWN_MEMORY = ("mem_busy_percent", "mem_info_vram_vendor")
_UUID_BYTES = 200  # This leaves room for a partition's number.


class CardIdentity(NamedTuple):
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
    """Beside NVIDIA's cards, a CPU's integrated graphics is left out. It has no memory of its own."""
    addresses = list(filter(_ADDRESS.fullmatch, list_names(root / AMD_CARDS)))
    if has_nvidia_cards(root):
        return [
            pci
            for pci in addresses
            if any((root / AMD_CARDS / pci / name).exists() for name in _OF_OWN_MEMORY)
        ]
    return addresses


def identify_cards(settings: AgentSettings) -> list[CardIdentity]:
    """Cards are numbered by address. Beside NVIDIA's, whose numbers also start at 0, they get a prefix."""
    top, prefix = settings.root / AMD_CARDS, "amd" if has_nvidia_cards(settings.root) else ""
    ids = {pci: _unique_id(top / pci) for pci in list_addresses(settings.root)}
    counts = Counter(ids.values())

    def uuid(pci: str) -> str | None:
        if (unique_id := ids[pci]) is None:
            return None
        # Other nodes have cards at the same address, so that alone would not be unique.
        name = unique_id if unique_id and counts[unique_id] == 1 else f"{pci}-{settings.node}"
        return wire_text(AMD_PREFIX + name.replace("/", "-").replace(",", "-"), _UUID_BYTES)

    return [CardIdentity(pci, f"{prefix}{index}", uuid(pci), top / pci) for index, pci in enumerate(ids)]


def is_split(nodes: list[KfdNode], mode: str | None) -> bool:
    """`mode` is the text of `current_compute_partition`, which tells even if KFD's nodes are hidden."""
    return len(nodes) > 1 or (mode or _WHOLE) != _WHOLE


def list_driver_cards(settings: AgentSettings) -> DriverCards:
    minors: dict[str, int | None] = {}
    aliases: dict[str, str] = {}
    topology = Topology()
    with suppress(OSError, KeyError):  # KFD is rebuilding it.
        topology = read_topology(settings.root)
    drm_names = _names_by_minor(settings.root)
    cards = identify_cards(settings)
    if has_nvidia_cards(settings.root) and all(card.is_excluded(settings) for card in cards):
        cards = []  # Such as a card for the display, which the scheduler does not number.
    for card in cards:
        nodes = topology.nodes.get(card.pci, [])
        has_partitions = is_split(nodes, _compute_mode(card))
        own = _drm_names(card.folder)
        parts = {node.partition: node.properties.get("drm_render_minor") for node in nodes}
        for partition, minor in (parts or {0: next(iter(own), None)}).items():
            address = f"{card.pci[:-1]}{partition}" if partition else card.pci
            # Without all of the partitions and UUIDs, no index can be trusted.
            minors[address] = minor if card.uuid and (nodes or not has_partitions) else None
            if card.uuid:
                uuid = partition_uuid(card.uuid, partition) if has_partitions else card.uuid
                aliases |= dict.fromkeys([address, *(drm_names | own).get(minor or 0, [])], uuid)
    return DriverCards(minors, bool(minors), aliases)


def _unique_id(card: Path) -> str | None:
    """The id in 16 hexadecimal digits, an empty text if the card has none, or None if it cannot be read."""
    try:
        digits = _UNIQUE_ID.match(read_text(f"{card}/unique_id"))
    except OSError as error:
        return None if error.errno in (errno.EPERM, errno.EBUSY) else ""
    return digits[1].zfill(16) if digits else ""


def _compute_mode(card: CardIdentity) -> str | None:
    with suppress(OSError):
        return read_text(f"{card.folder}/current_compute_partition").strip()
    return None


def _names_by_minor(root: Path) -> dict[int, list[str]]:
    """The names of the platform devices, which stand for all partitions but each card's first."""
    top = root / "sys/devices/platform"
    return {
        minor: [device, *names]
        for device in list_names(top)
        if device.startswith("amdgpu_xcp")
        for minor, names in _drm_names(top / device).items()
    }


def _drm_names(device: Path) -> dict[int, list[str]]:
    """The name that AMD's DRA driver makes of a device's two files under /dev/dri, by its render minor."""
    files = " ".join(list_names(device / "drm"))
    cards = re.findall(r"\bcard(\d+)(?!\S)", files)
    return {
        int(minor): [f"gpu-{card}-{minor}" for card in cards]
        for minor in re.findall(r"\brenderD(\d+)", files)
    }
