"""A visitor's own query, and its result."""

import streamlit as st

from rackpulse.app.pages.sql.browser import show_browser
from rackpulse.app.pages.sql.editor import show_editor, show_questions
from rackpulse.app.pages.sql.result import show_outcome
from rackpulse.app.pages.sql.running import outcome_of
from rackpulse.config.loading import load_settings
from rackpulse.presentation.periods import reader_zone
from rackpulse.sql_sandbox.protocol import Limits

settings, zone, query = load_settings(), reader_zone().key, st.query_params.get("q", "")
limits = Limits(settings.sql.seconds, settings.sql.memory_mb, settings.sql.rows)
st.title("SQL", anchor=False)
left, right = st.columns([3, 2], gap="medium")
with left:
    show_editor(query, zone, limits)
with right:
    show_browser(query)
if query.strip():
    show_outcome(outcome_of(query, limits, zone), query, limits)
else:
    show_questions()
