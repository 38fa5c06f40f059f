"""Parses the text of `nvidia-smi -q` into reports, with each value under the path of its headings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rackpulse.model.gpus.xid_lines import short_pci_address

BANNER = "NVSMI LOG"
GPU_HEADING = re.compile(r"\s*GPU\s+([0-9a-f]{4,8}(?::[0-9a-f]{2}){2}\.\d)\s*", re.IGNORECASE | re.ASCII)


class ReportLine(NamedTuple):
    line: int
    label: str
    text: str
    """Empty for a heading."""


@dataclass
class GpuSection:
    """The part of a report that is about one GPU."""

    address: str
    entries: dict[str, list[ReportLine]] = field(default_factory=dict)
    """By lower-case path, such as `clocks/sm`. Processes and MIG devices have several lines at one path."""
    has_blank_end: bool = False
    is_closed: bool = False
    """True for XML, where a closing tag shows that the section is complete."""

    @property
    def is_whole(self) -> bool:
        """Whether nothing was cut off. A full report reaches its processes; `-d` ends in a blank line."""
        if self.is_closed:
            return True
        if "product name" in self.entries:
            return "processes" in self.entries
        return bool(self.entries) and self.has_blank_end

    def texts(self, path: str) -> list[str]:
        return [entry.text for entry in self.entries.get(path, ())]


@dataclass
class SmiReport:
    line: int
    time: ReportLine | None = None
    attached: int | None = None
    sections: list[GpuSection] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return bool(self.time and self.sections) and all(section.is_whole for section in self.sections)

    @property
    def has_every_gpu(self) -> bool:
        return len(self.sections) == self.attached


def find_reports(lines: Iterable[str]) -> Iterator[SmiReport]:
    """All reports, including truncated ones. Text between them, such as prompts, is skipped."""
    report: SmiReport | None = None
    headings: list[tuple[int, str]] = []  # The indent and path of each open heading, from the GPU's down.
    for number, line in enumerate(lines, 1):
        indent = len(line) - len(line.lstrip())
        label, _, text = (" ".join(part.split()) for part in line.partition(":"))
        if report and headings and (not label or indent > headings[0][0]):
            section = report.sections[-1]
            section.has_blank_end = not label
            if label:
                while headings[-1][0] >= indent:
                    headings.pop()
                path = headings[-1][1] + label.lower()
                section.entries.setdefault(path, []).append(ReportLine(number, label, text))
                headings.append((indent, f"{path}/"))
            continue
        headings = []
        is_time = label.lower() == "timestamp"
        if report and (BANNER in line or (is_time and (report.time or report.sections))):
            yield report
            report = None
        if is_time:
            report = report or SmiReport(number)
            report.time = ReportLine(number, label, text)
        elif heading := GPU_HEADING.fullmatch(line):
            report = report or SmiReport(number)
            report.sections.append(GpuSection(short_pci_address(heading[1])))
            headings = [(indent, "")]
        elif report and label.lower() == "attached gpus" and re.fullmatch(r"\d{1,3}", text):
            report.attached = int(text)
    if report:
        yield report
