"""Parses the time and the host that dmesg, the journal, syslog and pdsh put before a kernel message."""

import re
from typing import NamedTuple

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
_LABEL = re.compile(rf"(?!\d+:|kernel:|NVRM:|nvidia-nvswitch\d*:)({_HOST}):\s", re.ASCII)
_STAMP = re.compile(r"\s*(?:\w+ *:\w+ *: |<\d+>)?(?:\[[\w .:]+\]|\d{4}-\d\d-\d\dT\S+) +\S")
"""A timestamp followed by a message. It tells a host label from a title such as `Date: ...`."""
_PREFIX_CHARACTERS = 400


class Timestamp(NamedTuple):
    time: str
    """In a form that `to_utc_us` reads."""
    zone_name: str | None = None
    """An abbreviation such as CEST, which does not give an offset."""


def stamp_of(line: str) -> Timestamp | None:
    """The line's time. None without a full date, as for syslog's `Sep  1` or seconds since boot."""
    if not (match := _TIME.search(_prefix(line))):
        return None
    if match["day"]:
        return Timestamp(f"{match['day']} {match['year']} {match['clock']}")
    if zone := match["zone"]:
        is_offset = zone in ("UTC", "GMT") or not zone.isalpha()
        return Timestamp(f"{match['full']} {zone}") if is_offset else Timestamp(match["full"], zone)
    return Timestamp(match["iso"] or match["unix"])


def host_of(line: str) -> str | None:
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
