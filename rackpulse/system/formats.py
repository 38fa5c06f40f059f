"""Writes values as JSON, and rows as CSV that a spreadsheet will not run as formulas."""

import re
from collections.abc import Iterable, Sequence
from typing import TextIO

import msgspec

from rackpulse.system.errors import RackpulseError

_JSON = msgspec.json.Encoder(decimal_format="number")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
# Python before 3.13 leaves a carriage return unquoted, and what follows it would start a row of its own.
# Some spreadsheets also split fields at semicolons or tabs.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(rows: Iterable[Sequence[object]], file: TextIO) -> None:
    # A row of one empty field is quoted, because CSV readers skip empty lines.
    file.writelines((",".join(map(_csv_field, row)) or '""') + "\n" for row in rows)


def _csv_field(value: object) -> str:
    text = "" if value is None else plain(value)
    if isinstance(value, str) and _FORMULA.match(value):
        text = f"'{text}"  # Otherwise a spreadsheet would run it as a formula.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def to_json(value: object) -> str:
    try:
        return _JSON.encode(value).decode()
    except TypeError as error:
        raise RackpulseError(f"a value has no JSON form, so cast it to VARCHAR: {error}") from None


def plain(value: object) -> str:
    """The value as the text of one cell. Lists, structs and booleans are written as JSON."""
    return to_json(value) if isinstance(value, list | tuple | dict | bool) else str(value)
