"""Finds NVIDIA's Xid errors in the kernel's log."""

import re
from datetime import datetime

from rackpulse.model.events import FROM_KERNEL_LOG, Event
from rackpulse.model.readings.base import MICRO, PROSE_BYTES, wire_text
from rackpulse.model.xids import OFF_THE_BUS

_ADDRESS = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = re.compile(rf"(?:NVRM: |\b(?P<switch>S))Xid \((?:PCI:)?{_ADDRESS}[^)]{{0,40}}\): (?P<code>\d{{1,9}}),")
_OFF_THE_BUS = re.compile(rf"NVRM: GPU (?:at )?{_ADDRESS}:? (?:GPU )?has fallen off the bus")
_PROCESS = re.compile(r" pid=(\d{1,9})(?:, name=([^,]+))?")
_DMESG_TIME = re.compile(r"(?:19[7-9]|2[01]\d)\d-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)")


def find_xid(line: str, ts_us: int, position: int | None = None) -> Event | None:
    """The Xid or SXid in a line of the kernel's log, whatever comes before the driver's message."""
    match = _XID.search(line) or _OFF_THE_BUS.search(line)
    if not match:
        return None
    fields = match.groupdict()
    pid, name = process.groups() if (process := _PROCESS.search(line)) else (None, None)
    pci = short_pci_address(match["pci"])
    return Event(
        ts_us,
        "sxid" if fields.get("switch") else "xid",
        wire_text(line[match.start() :].strip(), PROSE_BYTES),
        int(fields.get("code", OFF_THE_BUS)),
        device=pci,
        pci=pci,
        pid=None if pid is None else int(pid),
        process=wire_text(name) if name and name != "<unknown>" else None,
        witness=FROM_KERNEL_LOG,
        position=position,
    )


def dmesg_time_us(line: str) -> int | None:
    """The time of a line from `dmesg --time-format iso` or `journalctl -k -o short-iso-precise`."""
    match = _DMESG_TIME.search(line, 0, 64)
    try:
        return max(round(datetime.fromisoformat(match[0]).timestamp() * MICRO), 0) if match else None
    except ValueError:
        return None


def short_pci_address(address: str) -> str:
    """`00000000:1A:00.0` as the driver logs it: `0000:1a:00`."""
    domain, bus, device = address.lower().partition(".")[0].split(":")
    return f"{int(domain, 16):04x}:{bus}:{device}"
