"""Tables and lines in which outside text stays text. Streamlit's own would read it as Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Literal, NamedTuple

import streamlit as st

from rackpulse.app.components.links import node_link, with_period
from rackpulse.system.logs import printable

_UNBROKEN_CHARACTERS = 24
_LONG_WORD = re.compile(r"\S{30,}")
Tone = Literal["plain", "faint", "strong", "good", "warn", "bad"]


class Span(NamedTuple):
    text: str
    tone: Tone = "plain"
    tip: str = ""
    link: str = ""


class Items(NamedTuple):
    """Joined by commas."""

    spans: list[Span]


Cell = str | Span | Items | None | list[str | Span]
"""None was not measured. The parts of a list are joined by spaces."""


def measured(value: float | None, shown: str | Callable[[float], str] = "{:,.0f}") -> str | Span:
    if value is None:
        return Span("\N{EN DASH}", "faint", "not measured")
    return shown.format(value) if isinstance(shown, str) else shown(value)


def node_span(node: str) -> Span:
    return Span(node, link=node_link(node))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], ends_in_prose: bool = False) -> None:
    """In a narrow window, prose goes below the rest of its row."""
    head = "".join(f"<th>{as_html(heading)}</th>" for heading in headings)
    body = "".join("<tr>" + "".join(f"<td>{as_html(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    classes, style = "rp-table" + " rp-prose" * ends_in_prose, f"--columns: {len(headings) - 1}"
    st.html(f'<table class="{classes}" style="{style}"><tr>{head}</tr>{body}</table>')


def show_pairs(pairs: Iterable[tuple[str, Cell]]) -> None:
    show_table([], ([Span(title, "faint"), cell] for title, cell in pairs))


def show_title(text: str) -> None:
    st.html(f'<h1 style="margin: 0; padding: 0">{as_html(text)}</h1>')


def show_line(*parts: str | Span) -> None:
    st.html(f"<div>{as_html(list(parts))}</div>")


def anchor(link: str, html: str, attributes: str = "") -> str:
    return f'<a href="{escape(with_period(link))}" {attributes}>{html}</a>'


def as_html(cell: Cell) -> str:
    match cell:
        case None:
            return as_html(measured(None))
        case list():
            return " ".join(map(as_html, cell))
        case Items(spans):
            return ", ".join(map(as_html, spans))
        case Span(text, tone, tip, link):
            content = anchor(link, as_html(text)) if link else as_html(text)
            classes = f"rp-{tone} rp-whole" if len(text) <= _UNBROKEN_CHARACTERS else f"rp-{tone}"
            return f'<span class="{classes}" title="{escape(tip)}">{content}</span>'
    # A hostlist has no space at which to wrap.
    return _LONG_WORD.sub(lambda word: word[0].replace(",", ",<wbr>"), escape(printable(cell)))
