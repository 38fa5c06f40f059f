"""Where a device sits on PCIe, and how far apart two devices are."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rackpulse.system.text import file_text

PATHS = ("PIX", "PXB", "PHB", "NODE", "SYS")
"""Nearest first."""
_STEP = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")


class PciPlace(NamedTuple):
    steps: tuple[str, ...]
    """The host bridge, each bridge below it, and the device's own address."""
    numa_node: int | None


def locate(device_link: Path) -> PciPlace | None:
    folder = device_link.resolve()
    steps = tuple(part for part in folder.parts if _STEP.fullmatch(part))
    if len(steps) < 2 or not folder.exists():
        return None
    numa_file = folder / "numa_node"
    numa_node = int(file_text(numa_file)) if numa_file.exists() else -1
    return PciPlace(steps, numa_node if numa_node >= 0 else None)


def slot_lanes(device_link: Path) -> int | None:
    """The most lanes of the port that the device is plugged into, if the kernel knows."""
    try:
        return int(file_text(device_link.resolve().parent / "max_link_width")) or None
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=1024)
def path_between(one: PciPlace, other: PciPlace, numa_nodes: int | None) -> str:
    shared = len(set(one.steps) & set(other.steps))
    if shared >= 2:
        # Right under one switch, each device has only its own downstream port above it.
        return "PIX" if max(len(one.steps), len(other.steps)) - shared <= 2 else "PXB"
    if shared == 1:
        return "PHB"
    return (
        "NODE"
        if numa_nodes == 1 or (one.numa_node is not None and one.numa_node == other.numa_node)
        else "SYS"
    )
