"""One value that another tool gives, and how such a tool is asked."""

import os
from typing import NamedTuple

from rackpulse.model.catalogue import Family
from rackpulse.producers.host.tools import run_tool

MIB = 2**20
_TIMEOUT_S = 20


class ToolValue(NamedTuple):
    family: Family
    device: str
    field: str
    value: float | str
    tolerance: float = 0  # Allows for rounding, and for change between two reads.


def ask_tool(*command: str) -> str:
    return run_tool(*command, timeout_s=_TIMEOUT_S, environment=os.environ | {"LC_ALL": "C"})
