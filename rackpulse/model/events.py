"""Events and log lines, which have times of their own instead of being read on a tick."""

from typing import Annotated

import msgspec

from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import LongText, Name, Str, TimestampUs

FROM_KERNEL_LOG = "kernel log"
FROM_NVML = "NVML"
NAME_CLASH, TOO_MANY_DEVICES = "name_clash", "too_many_devices"
"""The kinds of event that processors create, rather than agents."""
DUPLICATE_NAME_SEPARATOR = "~"
"""When two agents send under one node name, the second is stored as NODE~SPOOL_ID."""

_NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)] | None


class Event(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Something that happened on a node.

    An agent may send one Xid twice: from both NVML and the kernel log, or again after a restart.
    """

    ts_us: TimestampUs
    kind: Name
    """`xid`, `sxid`, `amdgpu_*`, `device_added` or `device_removed`. Later releases may add kinds."""
    message: LongText
    code: _NonNegativeInt = None
    device: Str = None
    """A GPU's index (or its PCI address if the index is unknown), or an adapter's name."""
    uuid: Str = None
    pci: Str = None
    """The PCI address without its function number, as the driver logs it: `0000:19:00`."""
    pid: _NonNegativeInt = None
    process: Str = None
    witness: Str = None
    """Where the agent saw it: `FROM_KERNEL_LOG` or `FROM_NVML`."""
    position: _NonNegativeInt = None
    """The record's number in the kernel log of this boot."""


class LogLine(msgspec.Struct, array_like=True, gc=False):
    ts_us: TimestampUs
    """When the agent read it."""
    log: Name
    """`agent`, or a file's path."""
    line: LongText
