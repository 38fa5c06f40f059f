"""The CPUs and their performance monitoring units (PMUs), as sysfs and /proc describe them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rackpulse.producers.collectors.perf.kernel import EventConfig
from rackpulse.producers.host.sysfs import parse_ranges, read_text

_CPUS = "sys/devices/system/cpu"
_PMUS = "sys/bus/event_source/devices"
_MODEL_LINE = re.compile(r"^(vendor_id|cpu family|model|CPU implementer|CPU part)\s*: (\S+)", re.MULTILINE)


class Topology(NamedTuple):
    """The online CPUs and the PMUs. They change as CPUs go offline and drivers are loaded."""

    cpus: list[int]
    pmus: list[Path]

    def pmus_named(self, pattern: str) -> list[Path]:
        return [pmu for pmu in self.pmus if re.fullmatch(pattern, pmu.name)]


def encode(pmu: Path, terms: Mapping[str, int]) -> EventConfig:
    """Put each term's bits, the lowest first, where the PMU's `format` folder says that they go."""
    words = {"config": 0, "config1": 0}
    for term, value in terms.items():
        word, _, ranges = read_text(pmu / "format" / term).partition(":")
        bits = parse_ranges(ranges)
        if word not in words or value >> len(bits) or max(bits, default=0) >= 64:
            raise ValueError(f"the kernel's format has no room for {term}={value:#x}")
        words[word] |= sum((value >> index & 1) << bit for index, bit in enumerate(bits))
    return EventConfig(int(read_text(pmu / "type")), **words)


def read_topology(root: Path) -> Topology:
    try:
        return Topology(parse_ranges(read_text(root / _CPUS / "online")), sorted((root / _PMUS).iterdir()))
    except FileNotFoundError:
        return Topology([], [])


def read_sockets(root: Path, cpus: list[int]) -> dict[int, frozenset[int]]:
    sockets = defaultdict(set)
    for cpu in cpus:
        sockets[int(read_text(root / _CPUS / f"cpu{cpu}/topology/physical_package_id"))].add(cpu)
    return {socket: frozenset(members) for socket, members in sockets.items()}


def read_model(root: Path) -> str:
    """Name the CPU by its vendor and hexadecimal numbers, as in `GenuineIntel-06-8F` or `Arm-41-D4F`."""
    models = set()
    for block in read_text(root / "proc/cpuinfo").split("\n\n"):
        match dict(_MODEL_LINE.findall(block)):
            case {"vendor_id": vendor, "cpu family": family, "model": model}:
                models.add(f"{vendor}-{int(family):02X}-{int(model):02X}")
            case {"CPU implementer": implementer, "CPU part": part}:
                models.add(f"Arm-{int(implementer, 16):02X}-{int(part, 16):03X}")
    return " and ".join(sorted(models)) or "unnamed"


def read_release(root: Path) -> tuple[int, ...]:
    """Return the kernel's major and minor version."""
    return tuple(map(int, re.findall(r"\d+", read_text(root / "proc/sys/kernel/osrelease"))[:2]))
