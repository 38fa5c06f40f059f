"""A performance monitoring unit (PMU), as sysfs describes it."""

from collections.abc import Mapping
from pathlib import Path

from rackpulse.producers.collectors.perf.kernel import Encoded
from rackpulse.system.text import file_text


def parse_ranges(text: str) -> list[int]:
    """The numbers in a list such as `0-3,8`, in its order."""
    ranges = (part.partition("-") for part in text.strip().split(",") if part)
    return [number for first, _, last in ranges for number in range(int(first), int(last or first) + 1)]


def encode(pmu: Path, terms: Mapping[str, int]) -> Encoded:
    """Lays each term's bits, lowest first, where the PMU's `format` says."""
    words = {"config": 0, "config1": 0}
    for term, value in terms.items():
        word, _, ranges = file_text(pmu / "format" / term).partition(":")
        bits = parse_ranges(ranges)
        if word not in words or value >> len(bits) or max(bits, default=0) >= 64:
            raise ValueError(f"the kernel's format has no room for {term}={value:#x}")
        words[word] |= sum((value >> index & 1) << bit for index, bit in enumerate(bits))
    return Encoded(int(file_text(pmu / "type")), **words)


def reading_cpus(pmu: Path) -> list[int]:
    """An uncore PMU is read on one CPU for each socket, or die, that has such a unit."""
    return parse_ranges(file_text(pmu / "cpumask"))
