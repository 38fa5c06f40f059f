"""The node's GPUs as the kernel lists them, which includes those that the settings exclude."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from rackpulse.producers.jobs.cgroups.files import read, subfolders

_MINOR = re.compile(r"^Device Minor:\s+(\d+)", re.ASCII | re.MULTILINE)


class Driver(NamedTuple):
    minors: dict[str, int | None]
    """The N of `/dev/nvidiaN`, by PCI address."""
    has_gpus: bool


def read_driver(root: Path, before: Driver | None) -> Driver:
    folder = f"{root}/proc/driver/nvidia/gpus"
    minors = {}
    for pci in subfolders(folder):
        # The file asks the card, so it is read only once.
        minor = before.minors.get(pci) if before else None
        if minor is None and (line := _MINOR.search(read(f"{folder}/{pci}/information"))):
            minor = int(line[1])
        minors[pci] = minor
    return Driver(minors, bool(minors) or os.path.exists(root / "sys/class/kfd"))  # That is AMD's.
