"""The browser tab's title. What tells a page apart comes first, since a narrow tab shows little."""

import streamlit as st

from rackpulse.app.pages.routes import Route, asked_node
from rackpulse.sql_sandbox.questions import question_of
from rackpulse.system.logs import printable

_MAX_CHARACTERS = 60
_FILTERS = "job user account partition rule state severity finding name on find"


def set_tab_title(*parts: str | None) -> None:
    """Empty parts are left out."""
    lines = filter(None, (printable(" ".join(part.split())) for part in parts if part))
    short = [one if len(one) <= _MAX_CHARACTERS else f"{one[: _MAX_CHARACTERS - 1]}…" for one in lines]
    st.set_page_config(page_title=" · ".join([*short, "rackpulse"]))


def subject_of(route: Route) -> list[str | None]:
    """Return what the URL is about, such as a node or a job, as parts of the title."""
    asked = st.query_params.get
    filters = [asked(name) for name in _FILTERS.split() if name in route.parameters.split()]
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
            return [question_of(query) or query.strip().removeprefix("--")]
    return filters
