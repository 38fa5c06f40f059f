"""The SQL page: the editor, the list of views, the worked questions, and the result of the URL's `q`."""

import re

import streamlit as st

from rackpulse.app.components.save_form import show_save_form
from rackpulse.app.components.store import live
from rackpulse.app.components.tables import Cell, Span, show_table
from rackpulse.app.components.url import change_url, control_key
from rackpulse.app.pages.sql.draft import keep_draft
from rackpulse.app.pages.sql.result import forget_outcomes, outcome_of, show_failure, show_result
from rackpulse.app.settings import query_limits
from rackpulse.presentation.periods import reader_zone
from rackpulse.sinks.views.descriptions import column_types, described_views, find_columns
from rackpulse.sql_sandbox.charting import Choice
from rackpulse.sql_sandbox.protocol import QueryLimits
from rackpulse.sql_sandbox.questions import QUESTIONS, question_of
from rackpulse.system.errors import RackpulseError

_MAX_FOUND = 60
_STYLE = """<style>
.stForm textarea { font-family: "Source Code Pro", monospace; font-size: .8rem; line-height: 1.45 }
</style>"""
_EXAMPLE = "-- For example:\nselect node, max(temp_c_max) as peak_c\nfrom gpu_1h\ngroup by node"


@live(every_s=None)
def show_browser(query: str) -> None:
    """List each view's columns with their types, units and meanings, opened at the query's first view."""
    views = described_views()
    first = next((name for name in re.findall(r"\bfrom\s+(\w+)", query.lower()) if name in views), "gpu_1m")
    with st.container(horizontal=True, wrap=False):
        view = st.selectbox("View", views, list(views).index(first), label_visibility="collapsed")
        words = st.text_input("Find a column", placeholder="Find a column", label_visibility="collapsed")
    with st.container(height=290, gap="xxsmall"):
        if words.strip():
            _show_found(words)
        else:
            st.caption(f"One row for each {views[view].row}.")
            show_table([], ([_described(view, column)] for column in views[view].columns))


def _show_found(words: str) -> None:
    found = find_columns(words)
    if not found:
        st.caption("No view has a column with those words in its name or meaning.")
    elif len(found) > _MAX_FOUND:
        st.caption(f"The first {_MAX_FOUND} of {len(found)}.")
    listed = found[:_MAX_FOUND]
    show_table([], ([_described(views[0], column, f"In {', '.join(views)}")] for column, views in listed))


def _described(view: str, column: str, where: str = "") -> Cell:
    unit, meaning = described_views()[view].columns[column]
    kind = ", ".join(filter(None, [column_types(view)[column].lower(), unit]))
    meaning = meaning.replace("`", "")
    return [Span(column, "strong"), Span(f"({kind})", "faint"), meaning, Span(where, "faint")]


def show_editor(query: str, zone: str, limits: QueryLimits) -> None:
    questions, question = list(QUESTIONS), question_of(query)
    st.html(_STYLE)
    st.selectbox(
        "Worked questions",
        questions,
        questions.index(question) if question else None,
        key=control_key("question", question, _ask),
        placeholder="Start from a worked question",
        label_visibility="collapsed",
    )
    with st.form("sql", border=False):
        editor = control_key("q", query, lambda text: change_url(q=text))
        st.text_area(
            "Query", query, key=editor, height=230, placeholder=_EXAMPLE, label_visibility="collapsed"
        )
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.form_submit_button("Run", type="primary", on_click=forget_outcomes)
            st.caption(
                f"Ctrl+Enter runs it too. DuckDB's SQL, read-only, for up to {limits.seconds:g} s and "
                f"{limits.rows:,} rows. Times and dates are in {zone}."
            )
        keep_draft(editor, query)


def show_questions() -> None:
    st.subheader("Worked questions", anchor=False)
    questions = list(QUESTIONS)
    half = -(-len(questions) // 2)
    for column, listed in zip(st.columns(2, gap="medium"), [questions[:half], questions[half:]], strict=True):
        with column.container(gap=None):
            for question in listed:
                st.button(
                    question, type="tertiary", icon=":material/play_arrow:", on_click=_ask, args=[question]
                )


def _ask(question: str | None) -> None:
    if question:
        forget_outcomes()
        change_url(q=QUESTIONS[question], **dict.fromkeys(Choice._fields))


limits, zone, query = query_limits(), reader_zone().key, st.query_params.get("q", "")
st.title("SQL", anchor=False)
left, right = st.columns([3, 2], gap="medium")
with left:
    show_editor(query, zone, limits)
with right:
    show_browser(query)
if query.strip():
    show_save_form("sql", {"since": "", "until": ""})  # The range does not apply to a query.
    outcome, _ = outcome_of(query, limits, zone)
    if isinstance(outcome, RackpulseError):
        show_failure(outcome, query)
    else:
        show_result(outcome, limits)
else:
    show_questions()
