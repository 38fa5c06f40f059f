"""Imports logs of `nvidia-smi dmon -o DT`, by rewriting them as the equivalent CSV log."""

import re
from collections.abc import Iterator, Sequence

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.nvidia import smi_csv
from rackpulse.importers.nvidia.smi_fields import INDEX, TIME
from rackpulse.importers.text import TextFile, plain_line

NAME = "a log of nvidia-smi dmon"

_FIELDS = {
    "gpu": INDEX,
    "pwr": "power.draw",
    "gtemp": "temperature.gpu",
    "temp": "temperature.gpu",
    "mtemp": "temperature.memory",
    "sm": "utilization.gpu",
    "mem": "utilization.memory",
    "mclk": "clocks.current.memory",
    "pclk": "clocks.current.sm",
    "fb": "memory.used",
    "sbecc": "ecc.errors.corrected.aggregate.total",
    "dbecc": "ecc.errors.uncorrected.aggregate.total",
    "pci": "pcie.replays",
}
_CELL = re.compile(r'[^\s,;|"]+')
_ROW = re.compile(r"\s*\d{8}\s+\d\d:\d\d:\d\d\s+\d\d?\s")
_FIX = "save the output of `nvidia-smi dmon -o DT`"


def recognises(file: TextFile) -> bool:
    return any(_header(line) or _ROW.match(line) for line in file.head)


def read(file: TextFile, options: ImportOptions) -> Contents:
    headers = ((number, names) for number, line in enumerate(file.lines, 1) if (names := _header(line)))
    number, names = next(headers, (1, [column.strip().lower() for column in options.columns]))
    if not names:
        fix = "name its columns, as in --columns date,time,gpu,pwr,-,sm"
        raise file.error(1, f"dmon's header is missing; {fix}")
    columns = tuple(_fields(file, number, names))
    as_csv = file._replace(lines=list(_csv_lines(file, names)))
    return smi_csv.read(as_csv, options._replace(columns=columns), in_whole_seconds=True)


def _header(line: str) -> list[str]:
    """The column names if this is a header. After a restart, a header may follow a truncated row."""
    names = _CELL.findall(plain_line(line).partition("#")[2].lower())
    starts_right = "gpu" in names[:3] and {*names[: names.index("gpu")]} <= {"date", "time"}
    return names if starts_right and len(_FIELDS.keys() & names) > 1 else []


def _fields(file: TextFile, number: int, names: Sequence[str]) -> list[str]:
    if "pid" in names:
        raise file.error(number, f"this is pmon, which lists processes and not GPUs; {_FIX}")
    if {*names[:2]} != {"date", "time"}:
        raise file.error(number, f"the rows have no date and time; {_FIX}")
    return [TIME, *(_FIELDS.get(name, name) for name in names[2:])]


def _csv_lines(file: TextFile, names: Sequence[str]) -> Iterator[str]:
    """The log as CSV, line for line, so that errors give the right line number."""
    for number, line in enumerate(file.lines, 1):
        cells = _CELL.findall(plain_line(line))
        if header := _header(line):
            names, cells = header, _fields(file, number, header)
        elif len(cells) > 1 and cells[0][0].isdigit():
            day, clock = cells[:2] if names[0] == "date" else cells[1::-1]
            cells[:2] = [f"{day[:4]}-{day[4:6]}-{day[6:]} {clock}" if day.isdigit() else f"{day} {clock}"]
        else:  # Drop the line of units, which never vary. Mark other text so that it is counted as skipped.
            cells = ["?"] if cells and "Idx" not in line else []
        yield ",".join(cells) + "\n" * line.endswith("\n")
