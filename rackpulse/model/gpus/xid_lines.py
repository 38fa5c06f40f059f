"""Finds NVIDIA's Xid errors in the kernel's log."""

import math
import re
from datetime import datetime

from rackpulse.model.events import FROM_KERNEL_LOG, Event
from rackpulse.model.gpus.xids import OFF_THE_BUS, SAME_XID_US
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.model.units import MICRO

_ADDRESS = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = re.compile(rf"(?:NVRM: |\b(?P<switch>S))Xid \((?:PCI:)?{_ADDRESS}[^)]{{0,40}}\): (?P<code>\d{{1,9}}),")
MULTILINE_PREFIX = "NVRM: The NVIDIA GPU "
"""How the driver starts those of its messages that span several lines."""
_OFF_THE_BUS = re.compile(
    rf"NVRM: (?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_ADDRESS}:? "
    r"(?:GPU |(?:\(PCI ID: [\w:]{1,20}\) )?installed in this system )?has fallen off the bus"
)
_LINE_BREAK = re.compile(r"(?:\\x0a|#012|\s){1,200}NVRM: +")
"""A line break, plain or as /dev/kmsg and rsyslog escape it, and the prefix of the driver's next line."""
_MAX_LINES = 3
_PROCESS = re.compile(r" pid=(\d{1,9})(?:, name=([^,]+))?")
_DMESG_TIME = re.compile(r"(?:19[7-9]|2[01]\d)\d-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)")


class LineJoiner:
    """Joins the lines of a driver's message, which dmesg, the journal and syslog may print one by one."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def joined(self, line: str) -> str:
        """Take the next line of one node's log, and return it joined to the earlier lines of its message."""
        _, driver, text = line.partition("NVRM: ")
        if MULTILINE_PREFIX in line:
            self._lines = [] if "off the bus" in line else [line.rstrip()]
        elif self._lines and driver and not find_xid(line, 0):
            lines = [*self._lines, driver + text.rstrip()]
            self._lines = lines if len(lines) < _MAX_LINES and "off the bus" not in text else []
            return "\n".join(lines)
        return line


def find_xid(line: str, ts_us: int, position: int | None = None) -> Event | None:
    """The Xid or SXid in a kernel log message, if any. Text before the driver's prefix is ignored."""
    before, opening, rest = line.partition(MULTILINE_PREFIX)
    line = before + opening + _LINE_BREAK.sub(" ", rest)
    match = _XID.search(line) or _OFF_THE_BUS.search(line)
    if not match:
        return None
    fields = match.groupdict()
    pid, name = process.groups() if (process := _PROCESS.search(line)) else (None, None)
    pci = short_pci_address(match["pci"])
    return Event(
        ts_us,
        "sxid" if fields.get("switch") else "xid",
        wire_text(line[match.start() :].strip(), LONG_TEXT_BYTES),
        int(fields.get("code", OFF_THE_BUS)),
        device=pci,
        pci=pci,
        pid=None if pid is None else int(pid),
        process=wire_text(name) if name and name != "<unknown>" else None,
        witness=FROM_KERNEL_LOG,
        position=position,
    )


def is_duplicate_report(event: Event, reported_at_us: dict[str, int]) -> bool:
    """Whether this event repeats a recent report that a GPU fell off the bus.

    The driver reports one such fault twice, as an Xid and as a sentence. Two Xids at different times are two
    events. `reported_at_us` holds one node's latest reports, and this function updates it.
    """
    if (event.kind, event.code) != ("xid", OFF_THE_BUS):
        return False
    as_xid, in_words = f"{event.pci}/as Xid", f"{event.pci}/in words"
    xid_ago_us, words_ago_us = (
        abs(event.ts_us - reported_at_us.get(form, -math.inf)) for form in (as_xid, in_words)
    )
    if _XID.match(event.message):
        reported_at_us[as_xid] = event.ts_us
        return xid_ago_us == 0 or words_ago_us <= SAME_XID_US < xid_ago_us
    if min(xid_ago_us, words_ago_us) <= SAME_XID_US:
        return True
    reported_at_us[in_words] = event.ts_us
    return False


def dmesg_time_us(line: str) -> int | None:
    """The time of a line from `dmesg --time-format iso` or `journalctl -k -o short-iso-precise`."""
    match = _DMESG_TIME.search(line, 0, 64)
    try:
        return max(round(datetime.fromisoformat(match[0]).timestamp() * MICRO), 0) if match else None
    except ValueError:
        return None


def short_pci_address(address: str) -> str:
    """Shorten `00000000:1A:00.0` to the form that the driver logs, `0000:1a:00`."""
    domain, bus, device = address.lower().partition(".")[0].split(":")
    return f"{int(domain, 16):04x}:{bus}:{device}"
