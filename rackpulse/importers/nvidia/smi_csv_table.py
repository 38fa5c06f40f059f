"""Finds the tables in a CSV log of nvidia-smi, skipping titles, totals and other text."""

import csv
import difflib
import re
from collections.abc import Iterator, Sequence
from sys import intern

from rackpulse.importers.nvidia.smi_fields import KNOWN, MEASUREMENTS, TIME, SmiHeading, parse_heading
from rackpulse.importers.text import TextFile, quoted
from rackpulse.importers.times import looks_like_time
from rackpulse.system.errors import RackpulseError

_DELIMITERS = "\t;|,"  # Commas come last, since they may be decimal marks between the others.
_HAS_DIGIT = re.compile(r"\d")


class Table:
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


def looks_like_smi_csv(file: TextFile) -> bool:
    rows = [cells for _, _, cells in _split_head(file) if len(cells) > 1]
    return any(looks_like_time(cell) or parse_heading(cell).name in KNOWN for row in rows for cell in row)


def find_tables(file: TextFile, columns: Sequence[str], notes: list[str]) -> tuple[list[Table], list[int]]:
    """The tables, and the numbers of skipped lines: titles, totals, errors and truncated rows."""
    start_line, delimiter, headings = _layout(file, columns)
    table, other_lines = Table(headings), []
    tables = {tuple(headings): table}
    bad_row = None  # A bad row is allowed only where nvidia-smi was stopped: before a header, or last.
    for line, cells in file.csv_rows(delimiter, "check its quotes"):
        cells = _unwrapped(cells, delimiter)
        time = table.time_of(cells)
        if TIME in "".join(cells).lower() and (headings := _header(cells, table)):
            if headings != table.headings:
                table = tables.setdefault(tuple(headings), Table(headings))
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
        notes += _drop_truncated_cell(table)
    filled = [table for table in tables.values() if table.lines and table.places.keys() & MEASUREMENTS]
    if not filled:
        raise bad_row or RackpulseError(f"{file.path} has no rows of readings")
    return filled, other_lines


def _is_data(time: str, cells: list[str]) -> bool:
    """Whether a row of full width is data, perhaps with a damaged time, and not a padded title or total."""
    return (time[0].isdigit() or looks_like_time(time)) and sum(map(bool, cells)) > 1


def _layout(file: TextFile, columns: Sequence[str]) -> tuple[int, str, list[SmiHeading]]:
    """The line at which the table starts, its delimiter and its headings."""
    untimed = None
    for line, delimiter, cells in _split_head(file):
        headings = [parse_heading(cell) for cell in cells]
        names = {heading.name for heading in headings}
        if names & MEASUREMENTS.keys() and not any("--" in cell for cell in cells):  # Not a pasted command.
            if TIME in names:
                return line, delimiter, headings
            untimed = untimed or line
    timed = [(line, delimiter, cells) for line, delimiter, cells in _split_head(file) if _has_time(cells)]
    if columns:
        table = Table(_given_headings(columns))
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


def _given_headings(columns: Sequence[str]) -> list[SmiHeading]:
    headings = [parse_heading(column) for column in columns]
    names = [heading.name for heading in headings]
    for name in names:
        # Real fields differ by whole words, as memory.free and memory.used do.
        if name not in KNOWN and (nearest := difflib.get_close_matches(name, KNOWN, n=1, cutoff=0.93)):
            raise RackpulseError(f"--columns has {quoted(name)}; write {nearest[0]}, or - to skip the column")
        if name in KNOWN and names.count(name) > 1:
            raise RackpulseError(f"--columns has {name} twice")
    if TIME not in names or not MEASUREMENTS.keys() & names:
        raise RackpulseError(f"--columns must name {TIME} and a reading, such as utilization.gpu")
    return headings


def _header(cells: list[str], table: Table) -> list[SmiHeading]:
    """The headings if the row is a header, and otherwise none. Its first cell may hold a truncated row."""
    headings = [parse_heading(cell) for cell in cells]
    if [heading.name for heading in headings[1 - len(table.names) :]] == table.names[1:]:
        return headings if len(headings) == len(table.names) and headings[0].name in KNOWN else table.headings
    names = {heading.name for heading in headings}
    return headings if TIME in names and len(names & KNOWN) > 1 else []


def _drop_truncated_cell(table: Table) -> list[str]:
    """Drop the last cell if the file may end inside it, as in 11 for 118. The cell above is the guide."""
    name = table.names[-1]
    if len(table.lines) < 2 or name not in table.cells:
        return []
    above, last = table.cells[name][-2:]
    has_unit = not last[-1:].isdigit() and last.split()[1:] == above.split()[1:] != []
    is_whole = has_unit or (len(last) >= len(above) and (last[-1].isdigit() or last[-1] in above[-1] + "]"))
    if not last or is_whole:
        return []
    if name in MEASUREMENTS:
        table.cells[name][-1] = ""
        return [f"The file may end within {quoted(last)}, so that value is NULL."]
    table.lines.pop()
    for column in table.cells.values():
        column.pop()
    return [f"The file may end within {quoted(last)}, so its last row was skipped."]


def _split_head(file: TextFile) -> Iterator[tuple[int, str, list[str]]]:
    """The file's first lines, split at each possible delimiter."""
    for delimiter in _DELIMITERS:
        for number, line in enumerate(file.head, 1):
            if delimiter in line and len(line) < csv.field_size_limit():
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                yield number, delimiter, [cell.strip() for cell in _unwrapped(cells, delimiter)]


def _unwrapped(cells: list[str], delimiter: str) -> list[str]:
    """A spreadsheet that expected another delimiter saves each row as one quoted cell. Split that again."""
    return cells[0].split(delimiter) if len(cells) == 1 else cells
