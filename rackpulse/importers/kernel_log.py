"""Saved kernel logs, for their Xid errors."""

import math
import re

from rackpulse.importers.contents import Contents, Hints, Track
from rackpulse.importers.text import TextFile
from rackpulse.model.xid_lines import dmesg_time_us, find_xid
from rackpulse.model.xids import OFF_THE_BUS, SAME_XID_US

NAME = "a kernel log"

_RECORD = re.compile(
    r"""
    (\w+\ *:\w+\ *:\ |<\d+>)?                    # The level, from --decode or --raw
    ( \d{4}-\d\d-\d\dT[\d:.,]+[+-][\d:]+\ +[^\W\d]  # dmesg --time-format iso
    | \[\ *\d+\.\d{6}\]                          # dmesg
    | \[\w+\ \w+\ [\d :]+\]                      # dmesg -T
    | \d+,\d+,\d+,[-+c][^;]*;                    # /dev/kmsg
    | .{15,100}\ kernel:\                        # syslog and the journal
    )""",
    re.VERBOSE,
)


def recognises(file: TextFile) -> bool:
    return any(_RECORD.match(line) or find_xid(line, 0) for line in file.head)


def read(file: TextFile, hints: Hints, track: Track) -> Contents:
    contents = Contents(file.path, "Xid event")
    fell_at_us: dict[str | None, int] = {}
    for number, line in enumerate(track(file.lines, len(file.lines), f"Reading {file.path.name}"), 1):
        if not (event := find_xid(line, 0, number)):
            continue
        if (ts_us := dmesg_time_us(line)) is None:
            raise file.error(
                number,
                "this Xid has no date with a time zone; save the log with `dmesg --time-format iso` or "
                "`journalctl -k -o short-iso-precise`",
            )
        event.ts_us = ts_us
        if event.kind == "xid" and event.code == OFF_THE_BUS:  # The driver says so twice, in two ways.
            if abs(ts_us - fell_at_us.get(event.pci, -math.inf)) <= SAME_XID_US:
                continue
            fell_at_us[event.pci] = ts_us
        contents.events.append(event)
    if not contents.events:
        contents.notes.append("This kernel log has no Xid.")
    return contents
