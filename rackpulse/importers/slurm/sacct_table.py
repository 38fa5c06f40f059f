"""Finds the rows of sacct's delimited output, skipping prompts, titles and other text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations_with_replacement, pairwise
from math import comb
from typing import NamedTuple

from rackpulse.importers.slurm.sacct_fields import FREE_TEXT, IMPORTED_COLUMNS, Values, column_name, parse
from rackpulse.importers.slurm.sacct_runs import STATES
from rackpulse.importers.text import TextFile, quoted

COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -a -D -P -S now-30days -o JobID,JobIDRaw,State,Submit,Start,End,Elapsed,User,"
    "Account,Partition,NodeList,AllocTRES,Timelimit,ExitCode,TotalCPU,TRESUsageInTot,JobName"
)

_FIXED_WIDTH = f"without -P, sacct cuts values short; save the output of: {COMMAND}"
_CSV_FIX = "save it with sacct -P"
_IDS = {"jobid", "jobidraw"}
_STATE = re.compile(rf"(?P<before>\W*)\b(?:{'|'.join(STATES)}|OUT_OF_ME)\b(?: by \d+)?(?P<after>\W*)")
_ID = re.compile(r"(?<![\w:.-])\d{1,10}(?![\d:-])")
_SPREADSHEET_DELIMITERS = (",", ";", "\t")
_UNQUOTED = "\x1f"
"""Replaces the delimiter once a spreadsheet's quotes are removed."""
_MAX_LINES_IN_A_ROW = 1000
_MAX_SPLITS = 2000
_LONGEST_HEADER = 10_000


class _Layout(NamedTuple):
    names: list[str]
    delimiter: str
    padding: str = ""
    """The character with which a spreadsheet that expected another delimiter padded the lines."""


def looks_like_sacct(file: TextFile) -> bool:
    return any(_header(line) or _looks_like_row(line) for line in file.head)


def read_rows(file: TextFile, columns: Sequence[str]) -> tuple[dict[int, Values], list[int]]:
    """The rows by line number, and the numbers of the lines that were skipped."""
    start, layout = _layout(file, columns)
    lines, layout = _unquoted(file, start, layout)
    rows: dict[int, Values] = {}
    skipped = [number for number, line in enumerate(file.lines[:start], 1) if line.strip()]
    bad_row = None  # A bad row is allowed last or before a header, where it may be a total or a prompt.
    next_row_at = 0
    for place, (number, line) in enumerate(file.with_progress(lines)):
        if place < next_row_at or not line.replace(layout.delimiter, "").strip():
            continue
        if header := _header(line):
            layout, bad_row = _validated(file, number, header), None
            continue
        texts = _lines_of_row(lines, place, layout)
        try:
            values = _values("\n".join(texts), layout)
        except ValueError as error:
            if _looks_like_row(line) or _has_id(line, layout):
                raise file.error(number, str(error)) from None
            skipped.append(number)
            # If the first or last column is free text, this line may be part of a multi-line value.
            if rows and not FREE_TEXT & {layout.names[0], layout.names[-1]}:
                bad_row = bad_row or file.error(number, str(error))
            continue
        if bad_row:
            raise bad_row
        rows[number] = values
        next_row_at = place + len(texts)
    return rows, skipped


def _looks_like_row(line: str) -> bool:
    if len(line) >= 100 * _LONGEST_HEADER or not any(state in line for state in STATES):
        return False
    state = _STATE.search(line)
    return bool(state and _ID.search(line) and "sacct " not in line[: state.start()])


def _has_id(line: str, layout: _Layout) -> bool:
    cells = dict(zip(layout.names, line.split(layout.delimiter), strict=False))
    return len(cells) > 1 and any(_ID.match(cells.get(name, "")) for name in _IDS)


def _header(line: str) -> _Layout | None:
    if len(line) > _LONGEST_HEADER or "jobid" not in line.lower():
        return None
    text = line.replace('"', "").strip("\ufeff\n ")
    parts = re.split(r"(\W+)", re.sub(r"^\W+|\W+$", "", text))
    names, gaps = [column_name(name) for name in parts[::2]], {gap.strip(" ") for gap in parts[1::2]}
    has_columns = _IDS.intersection(names) and len(IMPORTED_COLUMNS.intersection(names)) >= 2
    if len(gaps) != 1 or not has_columns or "sacct" in names:
        return None
    delimiter = gaps.pop() or " "
    padding = text[-1] if text[-1] in _SPREADSHEET_DELIMITERS and text[-1] not in delimiter else ""
    # With -p every line ends in the delimiter, and a sheet may have empty columns on either side.
    return _Layout(list(map(column_name, text.rstrip(padding).split(delimiter))), delimiter, padding)


def _layout(file: TextFile, columns: Sequence[str]) -> tuple[int, _Layout]:
    """The number of lines before the table, and its columns and delimiter."""
    for start, line in enumerate(file.head):
        if header := _header(line):
            return start, _validated(file, start + 1, header)
    rows = {number: line for number, line in enumerate(file.head, 1) if _looks_like_row(line)}
    names = [column_name(column) for column in columns]
    delimiters = dict.fromkeys(delimiter for row in rows.values() for delimiter in _possible_delimiters(row))
    if not delimiters:
        raise file.error(min(rows), _FIXED_WIDTH)
    for delimiter in delimiters if names else ():
        for row in rows.values():
            width = _width(row, delimiter)
            if width == len(names) or (width == len(names) + 1 and row.rstrip().endswith(delimiter)):
                layout = _Layout(names + [""] * (width - len(names)), delimiter)
                least = len(names) // 2
                start = next(at for at, line in enumerate(file.head) if line.count(delimiter) >= least)
                return start, _validated(file, start + 1, layout)
    if names:
        raise file.error(min(rows), f"--columns names {len(names)} columns, and no row has as many")
    fix = "name the columns of its --format, as in --columns JobID,State,-,Start"
    raise file.error(min(rows), f"sacct's header is missing; {fix}")


def _width(row: str, delimiter: str) -> int:
    unquoted = re.sub(r'"[^"]*"', "", row) if delimiter in _SPREADSHEET_DELIMITERS else row
    return unquoted.count(delimiter) + 1


def _possible_delimiters(row: str) -> list[str]:
    """The possible delimiters, longest first: the characters on either side of the row's state."""
    state = _STATE.search(row.replace('"', ""))
    before, after = (state["before"].strip(" +"), state["after"].strip(" +\n")) if state else ("", "")
    return [one for size in range(8, 0, -1) for one in (after[:size], before[-size:]) if len(one) == size]


def _validated(file: TextFile, number: int, layout: _Layout) -> _Layout:
    if not layout.delimiter.strip(" "):
        raise file.error(number, _FIXED_WIDTH)
    names = set(layout.names)
    has_start = "start" in names or ("end" in names and names & {"elapsed", "elapsedraw"})
    for name, is_there in {"JobID": names & _IDS, "State": "state" in names, "Start": has_start}.items():
        if not is_there:
            raise file.error(number, f"no column is named {name}; save the output of: {COMMAND}")
    return layout


def _unquoted(file: TextFile, start: int, layout: _Layout) -> tuple[list[tuple[int, str]], _Layout]:
    """The table's numbered lines with any spreadsheet quoting undone, and the layout to read them with."""
    lines, first = file.lines[start:], file.lines[start]
    has_quoted_cells = layout.delimiter in _SPREADSHEET_DELIMITERS or f'"{layout.delimiter}"' in first
    if has_quoted_cells and len(layout.delimiter) == 1:
        rows = file.csv_rows(layout.delimiter, _CSV_FIX, start)
        return [(at, _UNQUOTED.join(cells)) for at, cells in rows], layout._replace(delimiter=_UNQUOTED)
    if layout.padding or any(line.startswith('"') and line.endswith('"\n') for line in lines[:200]):
        # A spreadsheet has cut the lines at another delimiter, or not at all.
        mark = layout.padding or ","
        rows = file.csv_rows(mark, _CSV_FIX, start)
        return [(at, mark.join(cells).rstrip(mark)) for at, cells in rows], layout
    return [(number, line.removesuffix("\n")) for number, line in enumerate(lines, start + 1)], layout


def _lines_of_row(lines: Sequence[tuple[int, str]], place: int, layout: _Layout) -> list[str]:
    """The lines of one row, which are several if a value holds line feeds. A whole row is never joined."""
    texts, needed = [lines[place][1]], len(layout.names) - 1
    found = texts[0].count(layout.delimiter)
    for later in range(place + 1, min(place + _MAX_LINES_IN_A_ROW, len(lines))):
        if found >= needed or (more := lines[later][1].count(layout.delimiter)) >= needed:
            break
        texts.append(lines[later][1])
        found += more
    return texts if found >= needed else texts[:1]


def _values(text: str, layout: _Layout) -> Values:
    """A row's values, or ValueError. If free text holds the delimiter, those on which all splits agree."""
    candidates, errors = [], []
    for cells in _possible_splits(text.split(layout.delimiter), layout):
        try:
            candidates.append(_parsed(cells, layout.names))
        except ValueError as error:
            errors.append(error)
    if not candidates:
        raise errors[0]
    values = candidates[0]
    for name in [name for name in values if any(other[name] != values[name] for other in candidates[1:])]:
        if name in (*_IDS, "state", "start"):
            raise ValueError("a text holds the delimiter, so the row can be read in several ways; use --json")
        del values[name]
    return values


def _possible_splits(cells: list[str], layout: _Layout) -> Iterator[list[str]]:
    """Each way to get one cell for each column, by joining surplus cells within free text."""
    names, surplus = layout.names, len(cells) - len(layout.names)
    if surplus == 0 or (surplus > 0 and layout.delimiter == _UNQUOTED and not any(cells[len(names) :])):
        yield cells[: len(names)]
        return
    # Lists hold commas too, so in a spreadsheet's file only quotes can protect a delimiter.
    free = [] if layout.delimiter == _UNQUOTED else [at for at, name in enumerate(names) if name in FREE_TEXT]
    if surplus < 0 or not free or comb(len(free) + surplus - 1, surplus) > _MAX_SPLITS:
        raise ValueError(
            f"the row has {len(cells)} cells for {len(names)} columns; fix or delete it, "
            "or give sacct a --delimiter that no value holds"
        )
    for longer in combinations_with_replacement(free, surplus):
        edges = accumulate((1 + longer.count(at) for at in range(len(names))), initial=0)
        yield [layout.delimiter.join(cells[first:end]) for first, end in pairwise(edges)]


def _parsed(cells: list[str], names: list[str]) -> Values:
    values = {}
    for name, cell in zip(names, cells, strict=True):
        try:
            if ("\n" in cell and name not in FREE_TEXT and name != "-") or (cell.strip() and not name):
                raise ValueError("does not belong there")
            if name in IMPORTED_COLUMNS:
                values[name] = parse(name, cell)
        except ValueError as error:
            raise ValueError(f"{name} {quoted(cell)} {error}".lstrip()) from None
    return values
