"""Formats a query's result, or the position of its error, for the browser."""

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.system.logs import printable
from rackpulse.system.text import REPLACEMENT, to_text

_MAX_TEXT_CHARACTERS, _CONTEXT_CHARACTERS = 2000, 50
_EXACT_IN_JAVASCRIPT = 2**53
_TINY = 0.001


def to_display(rows: pa.Table) -> pa.Table:
    """The rows, with every column that a browser would round or distort turned into text."""
    return pa.table(
        [_display_column(column) for column in rows.columns], list(map(printable, rows.column_names))
    )


def with_tiny_numbers(rows: pa.Table) -> list[str]:
    """The columns with values so small that a few decimals would show them as zero."""
    return [name for name, column in zip(rows.column_names, rows.columns, strict=True) if _has_tiny(column)]


def _has_tiny(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(column.type):
        return False
    return bool(pc.any(pc.and_(pc.not_equal(column, 0), pc.less(pc.abs(column), _TINY))).as_py())


def _display_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_timestamp(kind):  # As text, so that the browser cannot shift them to its own time zone.
        wall = pc.local_timestamp(column).cast(pa.string())
        return pc.replace_substring_regex(wall, r"\.000000$", "")
    if pa.types.is_string(kind):
        needs_cleaning = pc.or_(
            pc.invert(pc.utf8_is_printable(column)), pc.greater(pc.utf8_length(column), _MAX_TEXT_CHARACTERS)
        )
        if pc.any(needs_cleaning).as_py():
            return pa.chunked_array([list(map(_clean_text, column.to_pylist()))], kind)
        return column
    if pa.types.is_floating(kind):
        is_exact = pc.all(pc.is_finite(column), min_count=0).as_py()
    elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        is_exact = all(abs(end or 0) < _EXACT_IN_JAVASCRIPT for end in pc.min_max(column).as_py().values())
    else:
        is_exact = False
    return column if is_exact else column.cast(pa.string())


def _clean_text(text: str | None) -> str | None:
    return text and printable(text[:_MAX_TEXT_CHARACTERS]) + "…" * (len(text) > _MAX_TEXT_CHARACTERS)


def pointing_at(query: str, position: int) -> str:
    """The query's line at this byte offset, with a caret under the position."""
    before = to_text(query.encode()[:position]).removesuffix(REPLACEMENT)
    start, end = before.rpartition("\n")[2], query[len(before) :].partition("\n")[0]
    start, end = start[-_CONTEXT_CHARACTERS:], end[:_CONTEXT_CHARACTERS].rstrip()
    lead = f"Line {before.count(chr(10)) + 1}: " + printable(start.expandtabs(1))
    return f"{lead}{printable(end.expandtabs(1))}\n{' ' * len(lead)}^"
