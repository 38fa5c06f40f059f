"""Finds the reports of `nvidia-smi -q`, and each card's values by the headings that they are under."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rackpulse.model.xid_lines import short_pci_address

BANNER = "NVSMI LOG"
CARD_HEADING = re.compile(r"\s*GPU\s+([0-9a-f]{4,8}(?::[0-9a-f]{2}){2}\.\d)\s*", re.IGNORECASE | re.ASCII)


class Entry(NamedTuple):
    line: int
    label: str
    text: str
    """Empty for a heading."""


@dataclass
class Block:
    """What one report says of one card."""

    address: str
    entries: dict[str, list[Entry]] = field(default_factory=dict)
    """By path in lower case, such as `clocks/sm`. Processes and MIG devices repeat theirs."""
    has_blank_end: bool = False
    is_closed: bool = False
    """XML marks the end that the text leaves to be guessed."""

    @property
    def is_whole(self) -> bool:
        """In a full report, all that is read comes before the processes. One of `-d` can end anywhere."""
        if self.is_closed:
            return True
        if "product name" in self.entries:
            return "processes" in self.entries
        return bool(self.entries) and self.has_blank_end

    def texts(self, path: str) -> list[str]:
        return [entry.text for entry in self.entries.get(path, ())]


@dataclass
class Report:
    line: int
    time: Entry | None = None
    attached: int | None = None
    blocks: list[Block] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return bool(self.time and self.blocks) and all(block.is_whole for block in self.blocks)

    @property
    def has_every_card(self) -> bool:
        return len(self.blocks) == self.attached


def find_reports(lines: Iterable[str]) -> Iterator[Report]:
    """Those that are cut off too. Prompts and whatever else lies between them are passed over."""
    report: Report | None = None
    headings: list[tuple[int, str]] = []  # The indent and path of each that is open, from the card's own on.
    for number, line in enumerate(lines, 1):
        indent = len(line) - len(line.lstrip())
        label, _, text = (" ".join(part.split()) for part in line.partition(":"))
        if report and headings and (not label or indent > headings[0][0]):
            block = report.blocks[-1]
            block.has_blank_end = not label
            if label:
                while headings[-1][0] >= indent:
                    headings.pop()
                path = headings[-1][1] + label.lower()
                block.entries.setdefault(path, []).append(Entry(number, label, text))
                headings.append((indent, f"{path}/"))
            continue
        headings = []
        is_time = label.lower() == "timestamp"
        if report and (BANNER in line or (is_time and (report.time or report.blocks))):
            yield report
            report = None
        if is_time:
            report = report or Report(number)
            report.time = Entry(number, label, text)
        elif heading := CARD_HEADING.fullmatch(line):
            report = report or Report(number)
            report.blocks.append(Block(short_pci_address(heading[1])))
            headings = [(indent, "")]
        elif report and label.lower() == "attached gpus" and re.fullmatch(r"\d{1,3}", text):
            report.attached = int(text)
    if report:
        yield report
