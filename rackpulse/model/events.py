"""Things that happen at a moment, rather than being read on a tick."""

from typing import Annotated

import msgspec

from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import Moment, Name, Prose, Str

FROM_KERNEL_LOG = "kernel log"
FROM_NVML = "NVML"
NAME_CLASH, TOO_MANY_DEVICES = "name_clash", "too_many_devices"
"""Kinds that processors add."""
NAMESAKE_MARK = "~"
"""Joins a node's name and a spool's id, for the second agent that sends under the name."""

_Number = Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)] | None


class Event(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """An agent may send one Xid twice: from two witnesses, or again after a restart."""

    ts_us: Moment
    kind: Name
    """`xid`, `sxid`, `device_added` or `device_removed`. Later releases may add kinds."""
    message: Prose
    code: _Number = None
    device: Str = None
    """A card's index, or its PCI address where that is unknown; an adapter's name."""
    uuid: Str = None
    pci: Str = None
    """Without the function, as the driver logs it: `0000:19:00`."""
    pid: _Number = None
    process: Str = None
    witness: Str = None
    position: _Number = None
    """The record's number in the kernel log of this boot."""


class LogLine(msgspec.Struct, array_like=True, gc=False):
    ts_us: Moment
    """When the agent read it."""
    log: Name
    """`agent`, or a file's path."""
    line: Prose
