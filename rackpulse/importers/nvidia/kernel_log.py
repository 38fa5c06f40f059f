"""Imports the Xid errors in saved kernel logs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from time import tzname
from typing import NamedTuple

from rackpulse.importers.contents import Contents, EventLog, ImportOptions, node_name
from rackpulse.importers.nvidia.kernel_lines import Timestamp, host_of, stamp_of
from rackpulse.importers.text import BadCellError, TextFile, plain_line, quoted
from rackpulse.importers.times import TIME_FORMAT_FIX, to_utc_us, zone_note
from rackpulse.model import Event
from rackpulse.model.xid_lines import MULTILINE_PREFIX, LineJoiner, find_xid, is_duplicate_report

NAME = "a kernel log"

_RECORD = re.compile(
    r"""
    ([-\w.]+:\ )?                                # The host, from pdsh
    (\w+\ *:\w+\ *:\ |<\d+>)?                    # The level, from --decode or --raw
    ( \d{4}-\d\d-\d\dT[\d:.,]+[+-][\d:]+\ +[^\W\d]  # dmesg --time-format iso
    | \[\ *\d+\.\d{6}\]                          # dmesg
    | \[\w+\ \w+\ [\d :]+\]                      # dmesg -T
    | \d+,\d+,\d+,[-+c][^;]*;                    # /dev/kmsg
    | .{15,100}\ kernel:\                        # syslog and the journal
    )""",
    re.VERBOSE,
)
_FIX = "save the log with `dmesg --time-format iso` or `journalctl -k -o short-iso-precise`"


class _FoundXid(NamedTuple):
    line: int
    host: str | None
    stamp: Timestamp
    event: Event


def recognises(file: TextFile) -> bool:
    return any(
        _RECORD.match(line) or MULTILINE_PREFIX in line or find_xid(line, 0)
        for line in map(plain_line, file.head)
    )


def read(file: TextFile, options: ImportOptions) -> Contents:
    found, hosts = _find(file, file.with_progress(file.lines))
    if not found:
        return Contents(file.path, "Xid event", notes=["This kernel log has no Xid."])
    notes = [zone_note(options.zone)] * _date(file, found, options)
    is_of_one_node = len({node_name(host) for host in hosts}) <= 1
    if options.node and not is_of_one_node:
        notes.append("The file names several nodes, so --node holds only for lines that name none.")
    events: dict[str | None, list[Event]] = defaultdict(list)
    for one in sorted(found, key=lambda one: one.event.ts_us):
        # A node may log as `localhost` until it has learnt its name.
        events[one.host or (max(hosts, key=len, default=None) if is_of_one_node else None)].append(one.event)
    logs = [
        EventLog(
            host and ((is_of_one_node and options.node) or node_name(host)), host, _without_repeats(some)
        )
        for host, some in events.items()
    ]
    return Contents(file.path, "Xid event", event_logs=logs, notes=notes)


def _find(file: TextFile, lines: Iterable[str]) -> tuple[list[_FoundXid], set[str]]:
    """The Xids, with their times still as text, and all hosts that have a kernel line in the file."""
    found: list[_FoundXid] = []
    joiners: dict[str | None, LineJoiner] = defaultdict(LineJoiner)
    host = None
    for number, line in enumerate(map(plain_line, lines), 1):
        if not line.lstrip().startswith("NVRM: "):  # A message's later lines have no prefix.
            host = host_of(line)
        text = joiners[host].joined(line)
        if event := find_xid(text, 0, number):
            if not (stamp := stamp_of(text)):
                raise file.error(number, f"this Xid has no date with a year; {_FIX}")
            found.append(_FoundXid(number, host, stamp, event))
    return found, set(filter(None, joiners))


def _date(file: TextFile, found: Sequence[_FoundXid], options: ImportOptions) -> bool:
    """Set the events' times, and return whether any depends on the time zone."""
    for one in found:
        if one.stamp.zone_name and not options.zone and one.stamp.zone_name not in tzname:
            raise file.error(one.line, f"{one.stamp.zone_name} is not this machine's zone; give --timezone")
    cells = [one.stamp.time for one in found]
    try:
        times_us, is_local = to_utc_us(cells, [one.host for one in found], options.zone, options.date_order)
    except BadCellError as error:
        reason = str(error).replace(TIME_FORMAT_FIX, _FIX)
        raise file.error(found[error.row].line, f"{quoted(cells[error.row])} {reason}") from None
    for one, ts_us in zip(found, times_us, strict=True):
        one.event.ts_us = ts_us
    return is_local


def _without_repeats(events: Sequence[Event]) -> list[Event]:
    told_at_us: dict[str, int] = {}
    return [event for event in events if not is_duplicate_report(event, told_at_us)]
