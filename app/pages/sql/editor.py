"""The editor and the worked questions. The query that was run is the address's `q`."""

import streamlit as st

from rackpulse.app.pages.sql.chart import forget_choice
from rackpulse.app.pages.sql.running import forget_outcome
from rackpulse.sql_sandbox.protocol import Limits
from rackpulse.sql_sandbox.questions import QUESTIONS

_TEXT, _LAST_RUN, _QUESTION = "sql-text", "sql last run", "sql question"
_STYLE = """<style>
.st-key-sql-text textarea { font-family: "Source Code Pro", monospace; font-size: .8rem; line-height: 1.45 }
</style>"""
_EXAMPLE = "-- For example:\nselect node, max(temp_c_max) as peak_c\nfrom gpu_1h\ngroup by node"


def show_editor(query: str, zone: str, limits: Limits) -> None:
    state = st.session_state
    if query and query != state.get(_LAST_RUN):
        state[_TEXT] = state[_LAST_RUN] = query
    state.setdefault(_TEXT, state.get(_LAST_RUN, ""))  # It is still there after a visit to another page.
    state[_QUESTION] = next((question for question, text in QUESTIONS.items() if text == query), None)
    st.html(_STYLE)
    st.selectbox(
        "Worked questions",
        QUESTIONS,
        None,
        key=_QUESTION,
        placeholder="Start from a worked question",
        label_visibility="collapsed",
        on_change=lambda: _ask(state[_QUESTION]),
    )
    with st.form("sql", border=False):
        st.text_area("Query", key=_TEXT, height=230, placeholder=_EXAMPLE, label_visibility="collapsed")
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.form_submit_button("Run", type="primary", on_click=lambda: _run(state[_TEXT]))
            about = (
                f"Ctrl+Enter runs it too. DuckDB's SQL, read-only, for up to {limits.seconds:g} s and "
                f"{limits.rows:,} rows. Times and dates are in {zone}."
            )
            st.caption(about)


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
        forget_choice()
        st.session_state[_TEXT] = QUESTIONS[question]
        _run(QUESTIONS[question])


def _run(query: str) -> None:
    forget_outcome()
    st.query_params["q"] = query
