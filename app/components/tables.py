"""Tables, lines and headline figures that escape their text. Streamlit's own would read it as Markdown."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any, Literal, NamedTuple, TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rackpulse.app.components.links import may_follow, node_link, with_period
from rackpulse.model.rows import Row
from rackpulse.presentation.layouts import Heading
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import printable

_UNBROKEN_CHARACTERS = 24
_LONG_WORD = re.compile(r"\S{30,}")
T = TypeVar("T")
Tone = Literal["plain", "faint", "strong", "good", "warn", "bad"]


class Span(NamedTuple):
    """A piece of text, with an optional emphasis, tooltip and link."""

    text: str
    tone: Tone = "plain"
    tip: str = ""
    link: str = ""


class CommaList(NamedTuple):
    """Spans that are shown with commas between them."""

    spans: list[Span]


Cell = str | Span | CommaList | None | list[str | Span]
"""None means not measured. The parts of a list are joined by spaces."""


def measured(value: float | None, shown: str | Callable[[float], str] = "{:,.0f}") -> str | Span:
    """Format a value with a format string or function, or return a dash if it was not measured."""
    if value is None:
        return Span("\N{EN DASH}", "faint", "not measured")
    return shown.format(value) if isinstance(shown, str) else shown(value)


def node_span(node: str) -> Span:
    return Span(node, link=node_link(node))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], ends_in_prose: bool = False) -> None:
    """Show a table. With `ends_in_prose`, a narrow window puts the last column below the rest of its row."""
    head = "".join(f"<th>{as_html(heading)}</th>" for heading in headings)
    body = "".join("<tr>" + "".join(f"<td>{as_html(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    classes, style = "rp-table rp-prose" if ends_in_prose else "rp-table", f"--columns: {len(headings) - 1}"
    st.html(f'<table class="{classes}" style="{style}"><tr>{head}</tr>{body}</table>')


def show_records(records: Iterable[Mapping[str, Cell]]) -> None:
    """Show a table of one or more rows, each of which has its cells under their headings."""
    rows = list(records)
    show_table(list(rows[0]), (list(row.values()) for row in rows))


def show_rows(
    headings: Sequence[Heading],
    rows: Iterable[Row],
    cell: Callable[[Heading, Row], Cell] = lambda heading, row: Span(heading.text(row) or ""),
) -> None:
    """Show a table whose layout is shared with the terminal."""
    cells = ([cell(heading, row) for heading in headings] for row in rows)
    show_table([heading.title for heading in headings], cells, headings[-1].column == "remarks")


def show_pairs(pairs: Iterable[tuple[str, Cell]]) -> None:
    show_table([], ([Span(title, "faint"), cell] for title, cell in pairs))


def show_title(text: str) -> None:
    st.html(f'<h1 style="margin: 0; padding: 0">{as_html(text)}</h1>')


def show_line(*parts: str | Span) -> None:
    st.html(f"<div>{as_html(list(parts))}</div>")


def show_links(*links: Span | None) -> None:
    """Show links on one line, leaving out any that is None or that the viewer cannot open."""
    st.html(f"<div>{' · '.join(as_html(one) for one in links if one and may_follow(one.link))}</div>")


@contextmanager
def stopping_on_error(headline: str, show: Callable[[str], object] = st.error) -> Iterator[None]:
    """End the page on an expected failure. Its message may quote a URL, so it is not shown as Markdown."""
    try:
        yield
    except RackpulseError as error:
        show(headline)
        st.text(str(error))
        st.stop()


def in_two_columns(items: Sequence[T], **column_options: Any) -> Iterator[tuple[DeltaGenerator, T]]:
    """Pair each item with its place in a grid of two columns."""
    for start in range(0, len(items), 2):
        yield from zip(st.columns(2, **column_options), items[start : start + 2], strict=False)


def anchor(link: str, html: str, attributes: str = "") -> str:
    """Wrap HTML in a link that keeps the chosen range, unless the viewer cannot open the link's page."""
    if not may_follow(link):
        return html
    return f'<a href="{escape(with_period(link))}" {attributes}>{html}</a>'


def as_html(cell: Cell) -> str:
    """Render a cell as HTML, with all of its text escaped."""
    match cell:
        case None:
            return as_html(measured(None))
        case list():
            return " ".join(map(as_html, cell))
        case CommaList(spans):
            return ", ".join(map(as_html, spans))
        case Span(text, tone, tip, link):
            content = anchor(link, as_html(text)) if link else as_html(text)
            classes = f"rp-{tone} rp-whole" if len(text) <= _UNBROKEN_CHARACTERS else f"rp-{tone}"
            return f'<span class="{classes}" title="{escape(tip)}">{content}</span>'
    # A hostlist has no space at which to wrap.
    return _LONG_WORD.sub(lambda word: word[0].replace(",", ",<wbr>"), escape(printable(cell)))


class Stat(NamedTuple):
    """A headline figure, shown in a box that may link to its details."""

    label: str
    value: str | None
    """None means not measured."""
    note: str = ""
    tone: Tone = "plain"
    link: str = ""


def show_stats(stats: Iterable[Stat]) -> None:
    st.html(f'<div class="rp-figures">{"".join(map(_stat_html, stats))}</div>')


def _stat_html(stat: Stat) -> str:
    content = f"{as_html(stat.label)}<b>{as_html(stat.value)}</b><small>{as_html(stat.note)}</small>"
    return f'<div class="rp-stat-{stat.tone}">{anchor(stat.link, content) if stat.link else content}</div>'
