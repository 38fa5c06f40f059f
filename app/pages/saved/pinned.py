"""The pinned charts and queries. Each has its own range and zone, and its failure affects no other."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.explore.answer import Answer, explore, views_for
from rackpulse.analysis.explore.question import Question, parse_question
from rackpulse.app.components.cluster import known_nodes
from rackpulse.app.components.controls import warn_of_unknown_nodes
from rackpulse.app.components.period import parse_range, range_label, use_chosen_zone, use_zone
from rackpulse.app.components.saved_questions import SavedQuestion, SavedQuestions
from rackpulse.app.components.store import current_access, live
from rackpulse.app.components.tables import Span, in_two_columns, show_line
from rackpulse.app.pages.explore.controls import DisplayOptions, parse_display
from rackpulse.app.pages.explore.drawing import chart_limits, show_charts
from rackpulse.app.pages.routes import ROUTES
from rackpulse.app.pages.saved.entries import change, show_name, summary
from rackpulse.app.pages.sql.chart import choice_in, show_result_chart
from rackpulse.app.pages.sql.result import (
    forget_outcomes,
    outcome_of,
    show_failure,
    show_result_table,
    warn_of_cut,
)
from rackpulse.app.settings import query_limits
from rackpulse.presentation.formatting import counted
from rackpulse.presentation.layouts import SIMULATED
from rackpulse.presentation.periods import format_time, reader_zone
from rackpulse.sql_sandbox.charting import suggest
from rackpulse.system.errors import RackpulseError, describe, repeated_after_damage
from rackpulse.system.logs import log

_DEFAULT_RANGE = next(route.default_range or "" for route in ROUTES if route.path == "explore")
_REFRESH_KEY, _OUTCOMES = "pinned refresh", "pinned outcome"


def show_pinned(questions: Sequence[SavedQuestion]) -> None:
    # Streamlit forgets a button that is not on the page, so its key is missing when the page is opened.
    is_just_opened = _REFRESH_KEY not in st.session_state
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        if st.button("Refresh", _REFRESH_KEY, icon=":material/refresh:") or is_just_opened:
            forget_outcomes(_OUTCOMES)
        st.caption("Charts refresh each minute. Queries run when you open this page or press Refresh.")
    bodies = []
    for column, question in in_two_columns(questions):
        with column.container(border=True, gap="xsmall", key=f"pinned-{question.id}"):
            with st.container(horizontal=True, wrap=False):
                show_name(question, summary(question))
                arguments = ["pinned", SavedQuestions.unpin, question.id]
                st.button("Unpin", f"unpin {question.id}", type="tertiary", on_click=change, args=arguments)
            bodies.append((question, st.container()))
    # Queries come last, since one may be slow, and one at a time, to leave the sandbox a slot for others.
    for question, body in sorted(bodies, key=lambda pair: pair[0].route == "sql"):
        with body:
            (_show_query if question.route == "sql" else _show_exploration)(question)


@contextmanager
def _isolated(saved: SavedQuestion) -> Iterator[None]:
    """Use the question's zone, and keep any failure inside its frame."""
    try:
        if not use_zone(saved.choices.get("tz", "")):
            show_line(Span("Its time zone is unknown, so times are in UTC.", "warn"))
        yield
    except Exception as error:
        if not isinstance(error, RackpulseError):
            log.exception("A pinned question failed")
        st.error("This cannot be shown.")
        st.text(describe(error))
    finally:
        use_chosen_zone()


@live(every_s=60)
def _show_exploration(saved: SavedQuestion) -> None:
    with _isolated(saved):
        choices = saved.choices
        question, display = parse_question(choices), parse_display(choices)
        period = choices.get("since", ""), choices.get("until", ""), _DEFAULT_RANGE
        now = datetime.now(UTC)
        since, until = parse_range(*period, now)
        assert since
        answer = _answer(question, display, since, until or now, now)
        show_line(Span(f"{range_label(*period, now)} · {reader_zone().key}", "faint"))
        if answer.is_simulated:
            st.caption(SIMULATED)
        if answer.absence:
            show_line("There is nothing to draw.", answer.absence.reason)
            return
        if question.on:
            warn_of_unknown_nodes(question.on, known_nodes())
        show_charts(answer, display, is_zoomable=False)


@repeated_after_damage
def _answer(
    question: Question, display: DisplayOptions, since: datetime, until: datetime, now: datetime
) -> Answer:
    with current_access().connect(views_for(question, since, until)) as connection:
        return explore(connection, question, since, until, now, chart_limits(question, display))


def _show_query(saved: SavedQuestion) -> None:
    with _isolated(saved):
        query, limits = saved.choices.get("q", ""), query_limits()
        outcome, ended_at = outcome_of(query, limits, reader_zone().key, f"{_OUTCOMES} {saved.id}")
        if isinstance(outcome, RackpulseError):
            show_failure(outcome, query)
            return
        rows = outcome.rows
        show_line(Span(f"{counted(len(rows), 'row')} at {format_time(ended_at)}", "faint"))
        warn_of_cut(outcome, limits)
        if len(rows) > 1 and (suggested := suggest(rows)):
            chosen = choice_in(saved.parameters, rows)
            if not chosen and "kind" in saved.parameters:
                show_line(Span("The saved chart does not fit this result, so another is drawn.", "warn"))
            show_result_chart(rows, chosen or suggested)
            with st.expander("Rows"):
                show_result_table(rows)
        else:
            show_result_table(rows)
