"""The script that Streamlit runs: the frame around the pages."""

from importlib.metadata import version

import streamlit as st

from rackpulse.app.auth.link import show_logout
from rackpulse.app.components.freshness import show_freshness
from rackpulse.app.components.period import ALL_TIME, NOW, keep_choice, show_picker, use_chosen_zone
from rackpulse.app.components.style import ICON, STYLE

# Each page's route, its title, and its range where none is chosen.
PAGES = [
    ("overview", "Overview", "24h"),
    ("alerts", "Alerts", "24h"),
    ("nodes", "Nodes", None),
    ("node", "Node", "15m"),
    ("fabric", "Fabric", None),
    ("efficiency", "Efficiency", NOW),
    ("jobs", "Jobs", ALL_TIME),
    ("explore", "Explore", "1h"),
    ("sql", "SQL", None),
]
# The menu that this brings also holds the choice of light or dark.
ABOUT = f"rackpulse {version('rackpulse')}: telemetry for GPU and HPC clusters."


def has_range(title: str) -> bool:
    """One alert or job has a time of its own, and of a node only the history has any."""
    if title == "Node":
        return st.query_params.get("tab") == "history"
    return {"Alerts": "alert", "Jobs": "job"}.get(title, "") not in st.query_params


st.set_page_config(page_icon=ICON, layout="wide", menu_items={"About": ABOUT})
page = st.navigation(
    [
        st.Page(f"{route}/page.py", title=title, url_path=route, default=route == "overview")
        for route, title, _ in PAGES
    ],
    position="top",
)
st.set_page_config(page_title=f"{page.title} · rackpulse")
st.html(STYLE)
keep_choice(page.title)
if not use_chosen_zone():
    st.warning("The time zone is unknown, so times are in UTC. Zones have names such as Europe/Berlin.")
show_freshness()
default_range = next(default for _, title, default in PAGES if title == page.title)
with st.container(key="picker", width="content", horizontal=True, vertical_alignment="center"):
    show_picker(default_range if has_range(page.title) else None)
    show_logout()
page.run()
