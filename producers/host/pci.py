"""Where a device sits on PCIe, how fast its link is, and how far apart two devices are."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rackpulse.producers.host.sysfs import parse_count, read_optional, read_text

PATHS = ("PIX", "PXB", "PHB", "NODE", "SYS")  # As in `nvidia-smi topo`, the nearest first.
GENERATIONS = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}  # By their speed in GT/s.
SPEED = re.compile(r"(\d{1,3}\.?\d?) ?GT/s", re.ASCII)
_STEP = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")


class PciLocation(NamedTuple):
    steps: tuple[str, ...]  # The host bridge, each bridge below it, and the device's own address.
    numa_node: int | None


def locate(device_link: Path) -> PciLocation | None:
    folder = device_link.resolve()
    steps = tuple(part for part in folder.parts if _STEP.fullmatch(part))
    if len(steps) < 2 or not folder.exists():
        return None
    numa_file = folder / "numa_node"
    numa_node = int(read_text(numa_file).rstrip("\0")) if numa_file.exists() else -1
    return PciLocation(steps, numa_node if numa_node >= 0 else None)


def lanes(width: int | None) -> int | None:
    """Virtual functions report 0 or 255."""
    return width if width and width <= 32 else None


def parse_speed(text: str | None) -> float:
    """The speed in GT/s, or 0 if the text gives none."""
    return float(speed[1]) if (speed := SPEED.match(text or "")) else 0


def slot_lanes(device_link: Path) -> int | None:
    """Return the maximum width of the port that the device is plugged into, if the kernel knows it."""
    return parse_count(read_optional(device_link / "../max_link_width")) or None


def count_numa_nodes(root: Path) -> int | None:
    return len(list(root.glob("sys/devices/system/node/node[0-9]*"))) or None


def nvml_address(pci: str) -> str:
    """Spell an address from sysfs as NVML and nvidia-smi do."""
    return pci.upper().zfill(len("00000000:00:00.0"))


@lru_cache(maxsize=1024)
def path_between(one: PciLocation, other: PciLocation, numa_nodes: int | None) -> str:
    shared = len(set(one.steps) & set(other.steps))
    if shared >= 2:
        # Two devices directly under one switch each have only their own downstream port above them.
        return "PIX" if max(len(one.steps), len(other.steps)) - shared <= 2 else "PXB"
    if shared == 1:
        return "PHB"
    is_one_node = numa_nodes == 1 or (one.numa_node is not None and one.numa_node == other.numa_node)
    return "NODE" if is_one_node else "SYS"
