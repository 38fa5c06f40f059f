"""Prints rows as a table, CSV or JSON, escaping text that comes from nodes."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, count, islice

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rackpulse.system.formats import plain, to_json, write_csv
from rackpulse.system.logs import printable

_Values = Sequence[object]

TABLE_ROWS = 1000


def print_rows(names: Sequence[str], rows: Iterable[_Values], format: str) -> None:
    # A query that fails at once should print nothing but its error.
    rest = iter(rows)
    rows = chain(list(islice(rest, 1)), rest)
    if format == "json":
        keys = _unique(names)
        print_objects(dict(zip(keys, row, strict=True)) for row in rows)
    elif format == "csv":
        write_csv(chain([names], rows), sys.stdout)
    else:
        _print_table(names, rows)


def print_records(names: Sequence[str], records: Iterable[Mapping[str, object]], format: str) -> None:
    print_rows(names, ([record[name] for name in names] for record in records), format)


def _print_table(names: Sequence[str], rows: Iterator[_Values]) -> None:
    shown = list(islice(rows, TABLE_ROWS))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(names):
        is_number = any(isinstance(row[index], int | float | Decimal) for row in shown)
        table.add_column(Text(printable(name)), justify="right" if is_number else "left", no_wrap=True)
    for row in shown:
        table.add_row(*map(_cell, row))
    # Render wider than any screen, because a truncated number would be misread.
    console, screen = Console(width=1_000_000), Console()
    if shown and screen.is_terminal and console.measure(table).maximum > screen.width:
        table = _one_column_a_line(names, shown)
    console.print(table)
    if next(rows, None) is not None:
        print(f"These are the first {TABLE_ROWS} rows; --format csv or json gives all.", file=sys.stderr)


def _one_column_a_line(names: Sequence[str], rows: Sequence[_Values]) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, show_header=False, pad_edge=False)
    for row in rows:
        for name, value in zip(names, row, strict=True):
            table.add_row(Text(printable(name), style="bold"), _cell(value))
        table.add_section()
    return table


def _cell(value: object) -> Text:
    if value is None:
        return Text("NULL", style="dim")
    if isinstance(value, float):
        return Text(f"{value:.3f}".rstrip("0").rstrip(".") if 1 <= abs(value) < 1e15 else f"{value:.4g}")
    return Text(printable(plain(value)))


def _unique(names: Sequence[str]) -> list[str]:
    """Number the names that repeat. A query may repeat a column's name; an object may not."""
    keys: list[str] = []
    for name in names:
        keys.append(next(key for n in count() if (key := f"{name}_{n}" if n else name) not in keys))
    return keys


def print_objects(objects: Iterable[Mapping[str, object]]) -> None:
    """Print objects as a JSON array. They need not have the same keys."""
    sys.stdout.write("[")
    for index, values in enumerate(objects):
        sys.stdout.write((",\n " if index else "") + to_json(values))
    sys.stdout.write("]\n")
