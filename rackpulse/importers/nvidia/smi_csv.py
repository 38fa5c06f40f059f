"""Imports logs of `nvidia-smi --query-gpu=... --format=csv`, skipping titles, totals and other text."""

import csv
import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from sys import intern

from rackpulse.importers.contents import Contents, GpuId, GpuLog, ImportOptions
from rackpulse.importers.nvidia.smi_fields import (
    HOST,
    KNOWN,
    MEASURES,
    PARSERS,
    TIME,
    SmiHeading,
    parse_heading,
    skipped_columns,
    to_metrics,
)
from rackpulse.importers.nvidia.smi_log import (
    add_inventory,
    distinct_rows,
    first_rows,
    gpu_log,
    named_gpus,
    range_notes,
    turns,
)
from rackpulse.importers.text import NOT_ROWS, BadCellError, TextFile, count_notes, line_notes, quoted
from rackpulse.importers.times import looks_like_time, to_utc_us, zone_note
from rackpulse.system.errors import RackpulseError

NAME = "a CSV log of nvidia-smi --query-gpu"

_NAMES_SHOWN = 20
_DELIMITERS = "\t;|,"  # Commas come last, since they may be decimal marks between the others.
_HAS_DIGIT = re.compile(r"\d")


class _Table:
    """The rows under one header, kept as a list of cells for each imported column."""

    def __init__(self, headings: list[SmiHeading]) -> None:
        self.headings = headings
        self.names = [heading.name for heading in headings]
        self.places = {name: self.names.index(name) for name in self.names if name in KNOWN}
        self.cells: dict[str, list[str]] = {name: [] for name in self.places}
        self.lines: list[int] = []
        self._named_width = max(place for place, name in enumerate(self.names, 1) if name)

    def time_of(self, cells: list[str]) -> str:
        return cells[self.places[TIME]].strip() if self.places[TIME] < len(cells) else ""

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._named_width and not any(map(str.strip, cells[len(self.names) :]))

    def append(self, line: int, cells: list[str]) -> None:
        self.lines.append(line)
        for name, place in self.places.items():
            self.cells[name].append(intern(cells[place].strip()))


def recognises(file: TextFile) -> bool:
    rows = [cells for _, _, cells in _splits(file) if len(cells) > 1]
    return any(looks_like_time(cell) or parse_heading(cell).name in KNOWN for row in rows for cell in row)


def read(file: TextFile, options: ImportOptions, *, in_whole_seconds: bool = False) -> Contents:
    """With `in_whole_seconds`, as for dmon, a GPU may have several rows at one time. The first is kept."""
    notes: list[str] = []
    tables, other_lines = _find_tables(file, options.columns, notes)
    logs = [_read_table(file, table, options, notes, in_whole_seconds) for table in tables]
    skipped = dict.fromkeys(name for table in tables for name in skipped_columns(table.names))
    if names := [name for name in skipped if name not in ("", "-")]:
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        notes.append(f"Columns skipped: {', '.join(name[:60] for name in names[:_NAMES_SHOWN])}{more}.")
    notes += line_notes(NOT_ROWS, other_lines)
    return Contents(file.path, "GPU reading", gpu_logs=logs, notes=list(dict.fromkeys(notes)))


def _read_table(
    file: TextFile, table: _Table, options: ImportOptions, notes: list[str], in_whole_seconds: bool
) -> GpuLog:
    @contextmanager
    def blaming(name: str) -> Iterator[None]:
        try:
            yield
        except BadCellError as error:
            cell = quoted(table.cells[name][error.row])
            raise file.error(table.lines[error.row], f"{name} {cell} {error}") from None

    columns = {}
    for name, parse in PARSERS.items():
        if name in table.cells:
            with blaming(name):
                columns[name] = parse(table.cells[name], table.headings[table.places[name]].unit)
    with blaming(HOST):
        _refuse_other_hosts(columns.get(HOST, ()))
    values = to_metrics(columns)
    named = named_gpus(columns, len(table.lines))
    with blaming(TIME):
        times_us, is_local = to_utc_us(table.cells[TIME], named, options.zone, options.date_order)
        if any(named):
            gpu_ids = {row: gpu for row, gpu in enumerate(named) if gpu}
        else:
            numbered = [GpuId(f"index-{place}", str(place)) for place in range(options.gpus or 1)]
            gpu_ids = {row: numbered[place] for row, place in turns(times_us, options.gpus).items()}
            several = f"{len(numbered)} GPUs in turn, numbered from 0"
            taken = several if numbered[1:] else "one GPU, as device 0"
            notes.append(f"No column names the GPU, so the rows were taken to be {taken}.")
        if in_whole_seconds:
            rows, why = first_rows(gpu_ids, times_us), "their GPU has another in that second"
        else:
            rows, why = distinct_rows(gpu_ids, times_us, list(values.values())), "they repeat another"
    if is_local:
        notes.append(zone_note(options.zone))
    counts = {
        "Rows skipped because their GPU is unknown": len(table.lines) - len(gpu_ids),
        f"Rows skipped because {why}": len(gpu_ids) - len(rows),
    }
    log = gpu_log(rows, gpu_ids, times_us, values)
    notes += count_notes(counts) + range_notes(values) + add_inventory(log, columns)
    return log


def _refuse_other_hosts(hosts: Sequence[str | None]) -> None:
    first = next(filter(None, hosts), None)
    for row, host in enumerate(hosts):
        if host and host != first:
            raise BadCellError(row, "is a second node; import one file for each, with its --node")


def _find_tables(file: TextFile, columns: Sequence[str], notes: list[str]) -> tuple[list[_Table], list[int]]:
    """The tables, and the numbers of skipped lines: titles, totals, errors and truncated rows."""
    start_line, delimiter, headings = _layout(file, columns)
    table, other_lines = _Table(headings), []
    tables = {tuple(headings): table}
    bad_row = None  # A bad row is allowed only where nvidia-smi was stopped: before a header, or last.
    for line, cells in file.csv_rows(delimiter, "check its quotes"):
        cells = _unwrapped(cells, delimiter)
        time = table.time_of(cells)
        if TIME in "".join(cells).lower() and (headings := _header(cells, table)):
            if headings != table.headings:
                table = tables.setdefault(tuple(headings), _Table(headings))
            if time[:1].isdigit():  # The header was appended to a line that was cut off.
                other_lines.append(line)
            bad_row = None
        elif _HAS_DIGIT.search(time) and table.fits(cells) and _is_data(time, cells):
            if bad_row:
                raise bad_row
            table.append(line, cells)
        elif any(map(str.strip, cells)):
            other_lines.append(line)
            if line >= start_line and looks_like_time(time) and not table.fits(cells):
                if bad_row:
                    raise bad_row
                bad_row = file.error(
                    line,
                    f"the row has {len(cells)} cells for {len(table.names)} columns; fix or delete it, "
                    "and quote any number that holds a comma",
                )
    if table.lines[-1:] == [len(file.lines)] and not file.lines[-1].endswith("\n"):
        notes += _distrust_last_cell(table)
    filled = [table for table in tables.values() if table.lines and table.places.keys() & MEASURES]
    if not filled:
        raise bad_row or RackpulseError(f"{file.path} has no rows of readings")
    return filled, other_lines


def _is_data(time: str, cells: list[str]) -> bool:
    """Whether a row of full width is data, perhaps with a damaged time, and not a padded title or total."""
    return (time[0].isdigit() or looks_like_time(time)) and sum(map(bool, cells)) > 1


def _layout(file: TextFile, columns: Sequence[str]) -> tuple[int, str, list[SmiHeading]]:
    """The line at which the table starts, its delimiter and its headings."""
    untimed = None
    for line, delimiter, cells in _splits(file):
        headings = [parse_heading(cell) for cell in cells]
        names = {heading.name for heading in headings}
        if names & MEASURES.keys() and not any("--" in cell for cell in cells):  # Not a pasted command.
            if TIME in names:
                return line, delimiter, headings
            untimed = untimed or line
    timed = [(line, delimiter, cells) for line, delimiter, cells in _splits(file) if _has_time(cells)]
    if columns:
        table = _Table(_named(columns))
        for line, delimiter, cells in timed:
            if table.fits(cells) and _HAS_DIGIT.search(table.time_of(cells)):
                return line, delimiter, table.headings
    if untimed:
        raise file.error(untimed, f"no column is named {TIME}; add that field to --query-gpu")
    line, _, cells = max(timed, key=lambda split: len(split[2]), default=(1, ",", []))
    if columns:
        problem = f"--columns names {len(columns)} columns, which do not fit this row's {len(cells)}"
        raise file.error(line, problem)
    raise file.error(
        line,
        "no header names a field that can be imported; name the columns as they were queried, as in "
        "--columns timestamp,index,utilization.gpu,-,power.draw",
    )


def _has_time(cells: list[str]) -> bool:
    return len(cells) > 1 and any(looks_like_time(cell) or cell[:5].isdigit() for cell in cells)


def _named(columns: Sequence[str]) -> list[SmiHeading]:
    headings = [parse_heading(column) for column in columns]
    names = [heading.name for heading in headings]
    for name in names:
        # Real fields differ by whole words, as memory.free and memory.used do.
        if name not in KNOWN and (nearest := difflib.get_close_matches(name, KNOWN, n=1, cutoff=0.93)):
            raise RackpulseError(f"--columns has {quoted(name)}; write {nearest[0]}, or - to skip the column")
        if name in KNOWN and names.count(name) > 1:
            raise RackpulseError(f"--columns has {name} twice")
    if TIME not in names or not MEASURES.keys() & names:
        raise RackpulseError(f"--columns must name {TIME} and a reading, such as utilization.gpu")
    return headings


def _header(cells: list[str], table: _Table) -> list[SmiHeading]:
    headings = [parse_heading(cell) for cell in cells]
    if [heading.name for heading in headings[1 - len(table.names) :]] == table.names[1:]:
        return headings if len(headings) == len(table.names) and headings[0].name in KNOWN else table.headings
    names = {heading.name for heading in headings}
    return headings if TIME in names and len(names & KNOWN) > 1 else []


def _distrust_last_cell(table: _Table) -> list[str]:
    """Drop the last cell if the file may end inside it, as 11 for 118. The cell above gives its length."""
    name = table.names[-1]
    if len(table.lines) < 2 or name not in table.cells:
        return []
    above, last = table.cells[name][-2:]
    has_unit = not last[-1:].isdigit() and last.split()[1:] == above.split()[1:] != []
    is_whole = has_unit or (len(last) >= len(above) and (last[-1].isdigit() or last[-1] in above[-1] + "]"))
    if not last or is_whole:
        return []
    if name in MEASURES:
        table.cells[name][-1] = ""
        return [f"The file may end within {quoted(last)}, so that value is NULL."]
    table.lines.pop()
    for column in table.cells.values():
        column.pop()
    return [f"The file may end within {quoted(last)}, so its last row was skipped."]


def _splits(file: TextFile) -> Iterator[tuple[int, str, list[str]]]:
    """The file's first lines, split at each possible delimiter."""
    for delimiter in _DELIMITERS:
        for number, line in enumerate(file.head, 1):
            if delimiter in line and len(line) < csv.field_size_limit():
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                yield number, delimiter, [cell.strip() for cell in _unwrapped(cells, delimiter)]


def _unwrapped(cells: list[str], delimiter: str) -> list[str]:
    """A spreadsheet that expected another delimiter saves each row as one quoted cell. Split that again."""
    return cells[0].split(delimiter) if len(cells) == 1 else cells
