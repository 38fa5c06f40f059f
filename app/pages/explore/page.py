"""The history of any metric, without writing SQL."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.explore.answer import explore, views_for
from rackpulse.analysis.explore.metrics import DEFAULT_VIEWS, default_metric
from rackpulse.analysis.explore.question import Question, parse_question
from rackpulse.analysis.jobs.layouts import SIMULATED
from rackpulse.app.components.controls import tell_of_unknown_nodes
from rackpulse.app.components.known_nodes import known_nodes
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.pages.explore.controls import Look, parse_look, show_controls
from rackpulse.app.pages.explore.result import canvas_for, show_answer
from rackpulse.app.pages.explore.zoom import follow_zoom
from rackpulse.system.errors import RackpulseError

_REFRESH_S = 30


def first_metric() -> str:
    with opened(DEFAULT_VIEWS) as connection:
        return default_metric(connection)


@live(_REFRESH_S)
def show_history(question: Question, look: Look) -> None:
    follow_zoom()
    now = datetime.now(UTC)
    since, until = chosen_bounds(now)
    with opened(views := views_for(question, since, until)) as connection:
        answer = explore(connection, question, since, until, now, canvas_for(question, look))
    if answer.is_simulated:
        st.info(SIMULATED)
    if question.on and not answer.absence:
        tell_of_unknown_nodes(question.on, known_nodes())
    show_answer(answer, look, views)


st.title("Explore", anchor=False)
metric = st.query_params.get("metric") or first_metric()
show_controls(metric)
parameters = st.query_params.to_dict() | {"metric": metric}
try:
    asked = parse_question(parameters), parse_look(parameters)
except RackpulseError as error:
    st.error("This choice cannot be drawn.")
    st.text(str(error))
else:
    show_history(*asked)
