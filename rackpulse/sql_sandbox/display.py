"""A result as a browser can show it truly, and an error's place in its query."""

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.system.logs import printable

_LONGEST_TEXT, _AROUND_A_PLACE = 2000, 50
_EXACT_IN_JAVASCRIPT = 2**53
_TINY = 0.001


def to_display(rows: pa.Table) -> pa.Table:
    return pa.table([_shown(column) for column in rows.columns], list(map(printable, rows.column_names)))


def with_tiny_numbers(rows: pa.Table) -> list[str]:
    """The columns that a few decimals would not do justice to."""
    return [name for name, column in zip(rows.column_names, rows.columns, strict=True) if _has_tiny(column)]


def _has_tiny(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(column.type):
        return False
    return bool(pc.any(pc.and_(pc.not_equal(column, 0), pc.less(pc.abs(column), _TINY))).as_py())


def _shown(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_timestamp(kind):  # As text, they cannot end up in the browser's own zone.
        wall = pc.local_timestamp(column).cast(pa.string())
        return pc.replace_substring_regex(wall, r"\.000000$", "")
    if pa.types.is_string(kind):
        is_odd = pc.or_(
            pc.invert(pc.utf8_is_printable(column)), pc.greater(pc.utf8_length(column), _LONGEST_TEXT)
        )
        return (
            pa.chunked_array([list(map(_text, column.to_pylist()))], kind)
            if pc.any(is_odd).as_py()
            else column
        )
    if pa.types.is_floating(kind):
        is_exact = pc.all(pc.is_finite(column), min_count=0).as_py()
    elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        is_exact = all(abs(end or 0) < _EXACT_IN_JAVASCRIPT for end in pc.min_max(column).as_py().values())
    else:
        is_exact = False
    return column if is_exact else column.cast(pa.string())


def _text(text: str | None) -> str | None:
    return text and printable(text[:_LONGEST_TEXT]) + "…" * (len(text) > _LONGEST_TEXT)


def pointing_at(query: str, position: int) -> str:
    """The line that holds this byte, over a caret."""
    before = query.encode()[:position].decode(errors="ignore")
    start, end = before.rpartition("\n")[2], query[len(before) :].partition("\n")[0]
    start, end = start[-_AROUND_A_PLACE:], end[:_AROUND_A_PLACE].rstrip()
    lead = f"Line {before.count(chr(10)) + 1}: " + printable(start.expandtabs(1))
    return f"{lead}{printable(end.expandtabs(1))}\n{' ' * len(lead)}^"
