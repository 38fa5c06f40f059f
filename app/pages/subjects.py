"""What a page's address is about, such as which node or job, for the title of its tab."""

import streamlit as st

from rackpulse.app.pages.routes import Route, asked_node
from rackpulse.sql_sandbox.questions import QUESTIONS

_FILTERS = (
    "job",
    "user",
    "account",
    "partition",
    "rule",
    "state",
    "severity",
    "finding",
    "name",
    "on",
    "find",
)


def subject_of(route: Route) -> list[str | None]:
    """Return the parts of the title that come before the page's name."""
    asked = st.query_params.get
    filters = [asked(name) for name in _FILTERS if name in route.parameters.split()]
    match route.path:
        case "node":
            return [asked_node(), asked("tab")]
        case "jobs" if job := asked("job"):
            return [f"Job {job}", asked("run") and f"run {asked('run')}"]
        case "alerts" if alert := asked("alert"):
            return [f"Alert {alert}"]
        case "fabric" if check := asked("check"):
            return [f"Check {check}"]
        case "fabric":
            return [asked("node"), *filters]
        case "explore":
            return [asked("metric"), *filters, asked("by") and f"by {asked('by')}"]
        case "efficiency" | "reliability":
            return [asked("by") and f"By {asked('by')}"]
        case "sql":
            query = asked("q", "")
            worked = (question for question, text in QUESTIONS.items() if text == query)
            return [next(worked, None) or query.strip().removeprefix("--")]
    return filters
