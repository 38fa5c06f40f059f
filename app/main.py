"""The script that Streamlit runs: the frame around the pages."""

import streamlit as st

from rackpulse.app.freshness import show_freshness
from rackpulse.app.period import ALL_TIME, NOW, show_picker
from rackpulse.app.style import STYLE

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
# One alert or job has a time of its own.
DETAILS = {"Alerts": "alert", "Jobs": "job"}

st.set_page_config(page_icon=":material/monitor_heart:", layout="wide")
page = st.navigation(
    [
        st.Page(f"{route}_page.py", title=title, url_path=route, default=route == "overview")
        for route, title, _ in PAGES
    ],
    position="top",
)
st.set_page_config(page_title=f"{page.title} · rackpulse")
st.html(STYLE)
show_freshness()
default_range = next(default for _, title, default in PAGES if title == page.title)
show_picker(None if DETAILS.get(page.title, "") in st.query_params else default_range)
page.run()
