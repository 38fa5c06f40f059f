"""Headline figures, as cards that wrap on a narrow screen and lead on to their details."""

from collections.abc import Iterable
from typing import NamedTuple

import streamlit as st

from rackpulse.app.components.tables import Tone, anchor, as_html


class Figure(NamedTuple):
    label: str
    value: str | None
    """None was not measured."""
    note: str = ""
    tone: Tone = "plain"
    link: str = ""


def show_figures(figures: Iterable[Figure]) -> None:
    st.html(f'<div class="rp-figures">{"".join(map(_card, figures))}</div>')


def _card(figure: Figure) -> str:
    content = f"{as_html(figure.label)}<b>{as_html(figure.value)}</b><small>{as_html(figure.note)}</small>"
    return (
        f'<div class="rp-card-{figure.tone}">{anchor(figure.link, content) if figure.link else content}</div>'
    )
