"""Tables and lines in which outside text stays text. Streamlit's own would read it as Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Literal, NamedTuple

import streamlit as st

from rackpulse.system.logs import printable

# Translucent colours suit both the light and the dark theme.
STYLE = """<style>
.stElementContainer:has(.rp-table) { overflow-x: auto } /* It outlives a refresh, and so does its scroll. */
.rp-table { border-collapse: collapse; width: 100%; font-size: .875rem; font-variant-numeric: tabular-nums }
.rp-table th { font-weight: 600; opacity: .7; white-space: nowrap }
.rp-table th, .rp-table td { text-align: left; vertical-align: top; padding: .3rem .9rem .3rem 0;
    border-bottom: 1px solid #80808033 }
.stHtml a { color: #2b8ccc }
.rp-bad, .rp-warn, .rp-good { border-radius: .25rem; padding: 0 .3rem; box-decoration-break: clone }
.rp-bad { background: #d55e0055; font-weight: 600 }
.rp-warn { background: #e69f0044 }
.rp-good { background: #0072b233 }
.stHtml .rp-bad a, .stHtml .rp-warn a { color: inherit }
.rp-whole { white-space: nowrap }
.rp-faint { opacity: .6 }
.rp-strong { font-weight: 600 }
.rp-key { display: flex; flex-direction: column; gap: .3rem; font-size: .875rem }
.rp-key i { display: inline-block; width: 1rem; height: 1rem; margin-right: .35rem; vertical-align: -.2rem;
    border: 1px solid #80808066; color: white; font: normal .9rem/.8rem sans-serif; text-align: center;
    overflow: hidden }
</style>"""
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


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    head = "".join(f"<th>{_html(heading)}</th>" for heading in headings)
    body = "".join("<tr>" + "".join(f"<td>{_html(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    st.html(f'<table class="rp-table"><tr>{head}</tr>{body}</table>')


def show_pairs(pairs: Iterable[tuple[str, Cell]]) -> None:
    show_table([], ([Span(title, "faint"), cell] for title, cell in pairs))


def show_title(text: str) -> None:
    st.html(f'<h1 style="margin: 0">{_html(text)}</h1>')


def show_line(*parts: str | Span) -> None:
    st.html(f"<div>{_html(list(parts))}</div>")


def _html(cell: Cell) -> str:
    match cell:
        case None:
            return _html(measured(None))
        case list():
            return " ".join(map(_html, cell))
        case Items(spans):
            return ", ".join(map(_html, spans))
        case Span(text, tone, tip, link):
            content = f'<a href="{escape(link)}">{_html(text)}</a>' if link else _html(text)
            classes = f"rp-{tone} rp-whole" if len(text) <= _UNBROKEN_CHARACTERS else f"rp-{tone}"
            return f'<span class="{classes}" title="{escape(tip)}">{content}</span>'
    # A hostlist has no space at which to wrap.
    return _LONG_WORD.sub(lambda word: word[0].replace(",", ",<wbr>"), escape(printable(cell)))
