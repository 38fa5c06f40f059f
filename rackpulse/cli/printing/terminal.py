"""Prints lines and tables that fit the terminal, escaping text that comes from nodes."""

import sys
from collections.abc import Iterable, Sequence
from typing import Literal

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rackpulse.cli.options import TABLE_LIMIT
from rackpulse.model.rows import Row
from rackpulse.presentation.layouts import Heading
from rackpulse.system.logs import printable

_UNLIMITED_WIDTH, _MIN_REMARKS_WIDTH = 1_000_000, 18
_PIPE_WIDTH = 1000
"""The width in a pipe, where each sentence should stay on one line for grep."""


def print_table(
    headings: Sequence[Heading], rows: Sequence[Row], min_remarks_width: int = _MIN_REMARKS_WIDTH
) -> None:
    """Print a table. A narrow terminal gets fewer columns and wrapped `remarks`, but no truncated number.

    A row's optional `styles` maps column names to rich styles.
    """
    width = Console().width if sys.stdout.isatty() else _UNLIMITED_WIDTH
    remarks_width = max((len(printable(row.get("remarks", ""))) for row in rows), default=0)
    for max_drop_rank in sorted({heading.drop_rank for heading in headings}, reverse=True):
        table = _table([heading for heading in headings if heading.drop_rank <= max_drop_rank], rows)
        others_width = Console(width=_UNLIMITED_WIDTH).measure(table).maximum - remarks_width
        if others_width + min(remarks_width, min_remarks_width) <= width:
            break
    show(table, width=max(width, others_width + min(remarks_width, _MIN_REMARKS_WIDTH)))


def print_first_rows(headings: Sequence[Heading], rows: Sequence[Row], limit: int | None) -> None:
    """Print as many rows as --limit allows, and say if there are more."""
    print_table(headings, shown := rows[: limit or TABLE_LIMIT])
    if len(shown) < len(rows):
        say(f"These are the first {len(shown):,} of {len(rows):,}; --limit gives more.")


def _table(headings: Sequence[Heading], rows: Sequence[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        title = heading.title.replace(" ", "\n", 1) if heading.is_number else heading.title
        justify: Literal["left", "right"] = "right" if heading.is_number else "left"
        table.add_column(title, justify=justify, no_wrap=heading.column != "remarks", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(heading, row) for heading in headings))
    return table


def _cell(heading: Heading, row: Row) -> Text:
    if (text := heading.text(row)) is None:
        return Text("-", "dim")
    return Text(printable(text), row.get("styles", {}).get(heading.column, ""))


def print_pairs(pairs: Iterable[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="dim")
    table.add_column(overflow="fold")
    for title, text in pairs:
        table.add_row(Text(printable(title)), Text(printable(text)))
    show(table, indent=2)


def say(line: str, style: str = "", indent: int = 0) -> None:
    """Print a line of text, wrapped to the terminal. It may start with a newline, for a blank line."""
    if line.startswith("\n"):
        print()
    show(Text(printable(line.removeprefix("\n")), style), indent)


def show(content: RenderableType, indent: int = 0, width: int | None = None) -> None:
    console = Console(highlight=False, width=width or (None if sys.stdout.isatty() else _PIPE_WIDTH))
    for segments in console.render_lines(Padding(content, (0, 0, 0, indent), expand=False), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()  # Padding would wrap a line that fits.
        console.print(line, soft_wrap=True)
