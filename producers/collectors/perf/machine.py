"""The processors, as the tree under the root describes them."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from rackpulse.producers.collectors.perf.pmus import parse_ranges
from rackpulse.system.text import file_text

_CPUS = "sys/devices/system/cpu"
_PMUS = "sys/bus/event_source/devices"
_MODEL_LINE = re.compile(r"^(vendor_id|cpu family|model|CPU implementer|CPU part)\s*: (\S+)", re.MULTILINE)


class Layout(NamedTuple):
    """What can change while the agent runs, as CPUs go offline and drivers are loaded."""

    cpus: list[int]
    pmus: list[Path]

    def pmus_named(self, pattern: str) -> list[Path]:
        return [pmu for pmu in self.pmus if re.fullmatch(pattern, pmu.name)]


def read_layout(root: Path) -> Layout:
    try:
        return Layout(parse_ranges(file_text(root / _CPUS / "online")), sorted((root / _PMUS).iterdir()))
    except FileNotFoundError:
        return Layout([], [])


def read_sockets(root: Path, cpus: list[int]) -> dict[int, frozenset[int]]:
    sockets = defaultdict(set)
    for cpu in cpus:
        sockets[int(file_text(root / _CPUS / f"cpu{cpu}/topology/physical_package_id"))].add(cpu)
    return {socket: frozenset(members) for socket, members in sockets.items()}


def read_model(root: Path) -> str:
    """Such as `GenuineIntel-06-8F` or `Arm-41-D4F`: the maker, and its numbers in hexadecimal."""
    models = set()
    for block in file_text(root / "proc/cpuinfo").split("\n\n"):
        match dict(_MODEL_LINE.findall(block)):
            case {"vendor_id": vendor, "cpu family": family, "model": model}:
                models.add(f"{vendor}-{int(family):02X}-{int(model):02X}")
            case {"CPU implementer": implementer, "CPU part": part}:
                models.add(f"Arm-{int(implementer, 16):02X}-{int(part, 16):03X}")
    return " and ".join(sorted(models)) or "unnamed"


def read_release(root: Path) -> tuple[int, ...]:
    """The kernel's major and minor version."""
    return tuple(map(int, re.findall(r"\d+", file_text(root / "proc/sys/kernel/osrelease"))[:2]))
