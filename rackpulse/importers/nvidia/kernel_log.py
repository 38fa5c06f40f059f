"""Imports the Xids and amdgpu's faults in kernel logs, as dmesg, the journal, syslog and pdsh save them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import tzinfo
from time import tzname
from typing import NamedTuple

from rackpulse.importers.contents import Contents, EventLog, ImportOptions, node_name
from rackpulse.importers.text import BadCellError, TextFile, plain_line, quoted
from rackpulse.importers.times import TIME_FORMAT_FIX, to_utc_us, zone_note
from rackpulse.model import Event
from rackpulse.model.gpus import amdgpu_lines
from rackpulse.model.gpus.xid_lines import MULTILINE_PREFIX, LineJoiner, find_xid, is_duplicate_report

NAME = "a kernel log"
NOUN = "GPU fault"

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
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_HOST = r"\w[-\w.]{0,254}"
_TIME = re.compile(
    rf"""
      [A-Za-z]{{3}}\ (?P<full>\d{{4}}-\d\d-\d\d\ {_CLOCK})
      \ (?P<zone>[A-Z]{{2,5}}|[-+]\d{{2,4}})\b  # journalctl -o short-full
    | (?P<iso>\d{{4}}-\d\d-\d\d[T\ ]{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?)
    | \[\w+\.?\ (?P<day>\w+\.?\ +\d\d?)\ (?P<clock>{_CLOCK})\ (?P<year>\d{{4}})\]  # dmesg -T
    | (?<![\[\d])(?P<unix>\d{{10}}\.\d{{6}})(?=\ )  # journalctl -o short-unix
    """,
    re.VERBOSE,
)
_SENDER = re.compile(
    rf"(?:{_CLOCK}\S*|\d\.\d{{6}}\]?) (?:\S+ )??(?P<host>{_HOST}) kernel(?::|\[\d+\]:| - )", re.ASCII
)
_LABEL = re.compile(rf"(?!\d+:|kernel:|NVRM:|amdgpu:|nvidia-nvswitch\d*:)({_HOST}):\s", re.ASCII)
_STAMP = re.compile(r"\s*(?:\w+ *:\w+ *: |<\d+>)?(?:\[[\w .:]+\]|\d{4}-\d\d-\d\dT\S+) +\S")
"""A timestamp followed by a message. It tells a host label from a title such as `Date: ...`."""
_PREFIX_CHARACTERS = 400


class _FoundFault(NamedTuple):
    line: int
    host: str | None
    time: str
    event: Event


def recognises(file: TextFile) -> bool:
    return any(
        _RECORD.match(line)
        or MULTILINE_PREFIX in line
        or find_xid(line, 0)
        or amdgpu_lines.PREFIX.match(line)
        for line in map(plain_line, file.head)
    )


def read(file: TextFile, options: ImportOptions) -> Contents:
    found, hosts = _find_faults(file, options.zone)
    if not found:
        return Contents(file.path, NOUN, notes=["This kernel log has no Xid and no amdgpu fault."])
    is_local = _set_times(file, found, options)
    notes = [zone_note(options.zone)] if is_local else []
    is_of_one_node = len({node_name(host) for host in hosts}) <= 1
    if options.node and not is_of_one_node:
        notes.append("The file names several nodes, so --node holds only for lines that name none.")
    events: dict[str | None, list[Event]] = defaultdict(list)
    for one in sorted(found, key=lambda one: one.event.ts_us):
        # A node may log as `localhost` until it has learnt its name.
        events[one.host or (max(hosts, key=len, default=None) if is_of_one_node else None)].append(one.event)
    given_node = options.node if is_of_one_node else None
    logs = [
        EventLog(host and (given_node or node_name(host)), host, _without_repeats(some))
        for host, some in events.items()
    ]
    return Contents(file.path, NOUN, event_logs=logs, notes=notes)


def _find_faults(file: TextFile, zone: tzinfo | None) -> tuple[list[_FoundFault], set[str]]:
    """The faults, with their times still as text, and all hosts that have a kernel line in the file."""
    found: list[_FoundFault] = []
    joiners: dict[str | None, LineJoiner] = defaultdict(LineJoiner)
    amdgpu_logs: dict[str | None, amdgpu_lines.AmdgpuLog] = defaultdict(amdgpu_lines.AmdgpuLog)
    host = None
    for number, line in enumerate(map(plain_line, file.with_progress(file.lines)), 1):
        if not line.lstrip().startswith("NVRM: "):  # A message's later lines have no prefix.
            host = _host_of(line)
        text = joiners[host].joined(line)
        if event := find_xid(text, 0) or amdgpu_logs[host].find_fault(text):
            event.position = number
            try:
                found.append(_FoundFault(number, host, _time_of(text, zone), event))
            except ValueError as error:
                raise file.error(number, str(error)) from None
    return found, set(filter(None, joiners))


def _set_times(file: TextFile, found: Sequence[_FoundFault], options: ImportOptions) -> bool:
    """Set the events' times, and return whether any depends on the time zone."""
    cells = [one.time for one in found]
    try:
        times_us, is_local = to_utc_us(cells, [one.host for one in found], options.zone, options.date_order)
    except BadCellError as error:
        reason = str(error).replace(TIME_FORMAT_FIX, _FIX)
        raise file.error(found[error.row].line, f"{quoted(cells[error.row])} {reason}") from None
    for one, ts_us in zip(found, times_us, strict=True):
        one.event.ts_us = ts_us
    return is_local


def _without_repeats(events: Sequence[Event]) -> list[Event]:
    reported_at_us: dict[str, int] = {}
    return [event for event in events if not is_duplicate_report(event, reported_at_us)]


def _time_of(line: str, zone: tzinfo | None) -> str:
    """The line's time, in a form that `to_utc_us` reads. Raises ValueError if it cannot be known."""
    if not (match := _TIME.search(_prefix(line))):  # As with syslog's `Sep  1`, or seconds since boot.
        raise ValueError(f"this fault has no date with a year; {_FIX}")
    if match["day"]:
        return f"{match['day']} {match['year']} {match['clock']}"
    if not (stated := match["zone"]):
        return match["iso"] or match["unix"]
    if stated in ("UTC", "GMT") or not stated.isalpha():
        return f"{match['full']} {stated}"
    if not zone and stated not in tzname:  # An abbreviation such as CEST does not give an offset.
        raise ValueError(f"{stated} is not this machine's zone; give --timezone")
    return match["full"]


def _host_of(line: str) -> str | None:
    """The host that syslog or the journal names, or else the label that pdsh or clush added."""
    prefix = _prefix(line)
    sender = _SENDER.search(prefix) if " kernel" in prefix else None
    # Under --no-hostname, the zone's name is the last word before `kernel`.
    if sender and not ((time := _TIME.search(prefix)) and time.end() >= sender.end("host")):
        return None if sender["host"].partition(".")[0] == "localhost" else sender["host"]
    label = _LABEL.match(prefix)
    if not label:
        return None
    is_continuation = line[label.end() :].lstrip().startswith("NVRM: ")
    return label[1] if is_continuation or _STAMP.match(line, label.end()) else None


def _prefix(line: str) -> str:
    return line[:_PREFIX_CHARACTERS].partition("NVRM: ")[0].partition("SXid (")[0]
