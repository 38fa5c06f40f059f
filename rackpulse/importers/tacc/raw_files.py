"""Imports the raw files of HPCPerfStats, formerly TACC Stats."""

import re
from collections import defaultdict
from decimal import Decimal
from itertools import pairwise

from rackpulse.importers.contents import Contents, ImportOptions, NodeLog, node_name
from rackpulse.importers.tacc.names import CORE, MEMORY_CONTROLLER, schema_of
from rackpulse.importers.tacc.snapshots import Schema, Snapshot
from rackpulse.importers.text import NOT_ROWS, TextFile, count_notes, line_notes, quoted
from rackpulse.importers.times import median_tick_ms
from rackpulse.model.units import MICRO
from rackpulse.system.errors import RackpulseError

NAME = "a raw file of HPCPerfStats"

_BANNER = re.compile(r'"?\$(tacc_stats|hpcperfstats)\w*\W+\d')
_START = re.compile(
    r"(?P<seconds>[1-4]\d{9}(?:\.\d{1,9})?)\s+(?P<jobs>[-\w.,+\[\]]{1,2000})(?:\s+(?P<host>\w[-\w.]{0,254}))?",
    re.ASCII,
)
_ROW = re.compile(r"\w+ \S+( @\w+)?( \d+)+", re.ASCII)
_VALUES = re.compile(r"(?:[0-9]{1,20} )*")
_JOB_ID = re.compile(r"(?!0$)\w[-\w.+\[\]]{0,79}", re.ASCII)
_MAX_DEVICES = {"cpu": 8192, CORE: 8192}
_USUAL_MAX_DEVICES = 512
_BY_SOCKET = (
    "The file does not say which socket a CPU or a memory controller is in, so all count as socket 0."
)
_MAY_WRAP = "Package power is NULL in intervals in which its counter may have wrapped unseen."
_CAVEATS = {
    CORE: _BY_SOCKET,
    MEMORY_CONTROLLER: _BY_SOCKET,
    "host_opa": "Omni-Path's bytes were skipped, since host_opa does not say in which unit it counts.",
    "rapl": _MAY_WRAP,
    "intel_rapl": _MAY_WRAP,
}


def recognises(file: TextFile) -> bool:
    starts = (line for line, after in pairwise(file.head) if _ROW.fullmatch(after.strip()))
    return any(map(_BANNER.match, file.head)) or any(_START.fullmatch(line.strip()) for line in starts)


def read(file: TextFile, options: ImportOptions) -> Contents:
    reader = _Reader(file)
    for number, line in enumerate(file.with_progress(file.lines), 1):
        try:
            reader.read_line(number, line)
        except ValueError as error:
            raise file.error(number, str(error)) from None
    notes = line_notes(NOT_ROWS, reader.other_lines)
    if reader.drop_incomplete_sample():
        notes.append("The file ends within its last sample, which was skipped.")
    logs = [_log(host, snapshots, options.node) for host, snapshots in reader.by_host.items() if snapshots]
    if not logs:
        raise RackpulseError(f"{file.path} has no samples")
    repeats = sum(map(len, reader.by_host.values())) - sum(len(log.snapshots) for log in logs)
    notes += count_notes({"Samples skipped because they repeat the time of another": repeats})
    types = {type for log in logs for snapshot in log.snapshots for type in snapshot.rows}
    notes += dict.fromkeys(note for type, note in _CAVEATS.items() if type in types)
    if reader.skipped_types:
        notes.append(f"Types skipped: {', '.join(sorted(name[:60] for name in reader.skipped_types))}.")
    return Contents(file.path, "sample", node_logs=logs, notes=notes)


def _log(host: str, snapshots: list[Snapshot], node: str | None) -> NodeLog:
    firsts = {snapshot.ts_us: snapshot for snapshot in reversed(snapshots)}
    snapshots = [firsts[ts_us] for ts_us in sorted(firsts)]
    tick_ms = median_tick_ms(sorted(firsts))
    for snapshot in snapshots:
        snapshot.tick_ms = tick_ms
    return NodeLog(node or node_name(host), host, snapshots)


class _Reader:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._schemas: dict[str, Schema | None] = {}
        self._properties: dict[str, str] = {}
        self._samples: list[Snapshot] = []
        """The samples so far of the host that is being read."""
        self._bad_row: RackpulseError | None = None
        """The error for a bad line. It is dropped at the end or before a header, where it may be a prompt."""
        self._devices: set[tuple[str, str]] = set()
        """The types and devices that the current sample has so far."""
        self._is_cut_off = False
        self.by_host: dict[str, list[Snapshot]] = defaultdict(list)
        self.skipped_types: set[str] = set()
        self.other_lines: list[int] = []

    def read_line(self, number: int, line: str) -> None:
        """Read one line. Raises ValueError if it is bad."""
        if not (words := line.lstrip("\ufeff").split()) or words[0][0] in "#@":
            return
        first, is_whole = words[0], line.endswith("\n")
        if first[0] == "$":
            self._properties[first[1:]] = "".join(words[1:2])
            self._samples, self._bad_row = [], None
        elif first[0] == "!":
            if not words[1:]:
                raise ValueError("no column follows the type; import the file as it was written")
            self._schemas[first[1:]] = schema_of(first[1:], words[1:])
        elif first[0] == "%" and self._samples:
            self._mark(self._samples[-1], first[1:], "".join(words[1:2]))
        elif start := _START.fullmatch(line.strip()):
            if self._bad_row:
                raise self._bad_row
            if is_whole:
                self._start(start)
            else:
                self.other_lines.append(number)
        elif first in self._schemas and self._samples:
            self._add_row(first, line)
        elif not is_whole:
            self._is_cut_off = first[0].isalpha() and any(type.startswith(first) for type in self._schemas)
            self.other_lines.append(number)
        elif _ROW.fullmatch(line.strip()):
            problem = f"no `!{first[:60]}` line names its columns" if self._samples else "it is in no sample"
            raise ValueError(f"this row cannot be read, since {problem}; import the whole file")
        else:
            self.other_lines.append(number)
            if self._schemas:
                problem = f"{quoted(line.strip())} is neither a row nor a sample's start; fix or delete it"
                self._bad_row = self._bad_row or self._file.error(number, problem)

    def drop_incomplete_sample(self) -> bool:
        """Drop the last sample if it is incomplete, as in a file copied while it grew. True if so."""
        if not self._samples:
            return False
        last, before = self._samples[-1].rows, self._samples[-2].rows if self._samples[1:] else {}
        counts = {type: len(rows) for type, (_, rows) in last.items()}
        has_fewer = any(counts.get(type, -1) < len(rows) for type, (_, rows) in before.items())
        is_incomplete = self._is_cut_off or has_fewer or not last
        if is_incomplete:
            self._samples.pop()
        return is_incomplete

    def _start(self, start: re.Match[str]) -> None:
        host = start["host"] or self._properties.get("hostname", "")  # The first releases name it only once.
        if not self._schemas or not re.fullmatch(r"\w[-\w.]{0,254}", host, re.ASCII):
            raise ValueError("the header of `$` and `!` lines is missing; import the whole file")
        uptime = self._properties.pop("uptime", "")
        jobs = list(dict.fromkeys(filter(_JOB_ID.fullmatch, start["jobs"].split(","))))
        snapshot = Snapshot(int(Decimal(start["seconds"]) * MICRO), jobs)
        snapshot.uptime_s = int(uptime) if re.fullmatch(r"[0-9]{1,12}", uptime) else None
        self._samples, self._devices = self.by_host[host], set()
        self._samples.append(snapshot)

    def _mark(self, snapshot: Snapshot, mark: str, job_id: str) -> None:
        if mark in ("begin", "end") and _JOB_ID.fullmatch(job_id):
            (snapshot.begun if mark == "begin" else snapshot.ended).append(job_id)
            snapshot.jobs += [job_id] * (job_id not in snapshot.jobs)

    def _add_row(self, type: str, line: str) -> None:
        if self._bad_row:
            raise self._bad_row
        if not (schema := self._schemas[type]):
            self.skipped_types.add(type)
            return
        device, columns, values = schema.split(line)
        known, lines = self._samples[-1].rows.setdefault(schema.type, (schema, []))
        if not line.endswith("\n"):  # Its last value may be cut short, too.
            self._is_cut_off = True
        elif len(values) != len(columns):
            problem = f"the {type} row has {len(values)} values for {len(columns)} columns"
            raise ValueError(f"{problem}; fix or delete it")
        elif not _VALUES.fullmatch(" ".join([*values, ""])):
            value = next(value for value in values if not _VALUES.fullmatch(f"{value} "))
            raise ValueError(f"{quoted(value)} is not a count; fix or delete the row")
        elif len(device.encode()) > 64 or len(lines) >= _MAX_DEVICES.get(schema.type, _USUAL_MAX_DEVICES):
            raise ValueError(f"the sample has too many {type} rows, or too long a device's name")
        elif (type, device) in self._devices:
            raise ValueError(f"the sample has {type} {device} twice; fix or delete the row")
        elif known is schema:  # Otherwise two types hold the same counters.
            lines.append(line)
            self._devices.add((type, device))
