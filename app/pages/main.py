"""The script that Streamlit runs. It draws the menu, notices and time picker, and then the chosen page."""

from importlib.metadata import version

import streamlit as st

from rackpulse.app.auth.viewer import show_logout
from rackpulse.app.components.copy_link import show_copy_link
from rackpulse.app.components.notices import show_freshness
from rackpulse.app.components.period import show_picker, use_chosen_zone
from rackpulse.app.components.style import ICON, STYLE
from rackpulse.app.components.url import sync_url
from rackpulse.app.pages.routes import ROUTES, admit, default_range, may_open, warn_of_unknown_parameters
from rackpulse.app.pages.tab_title import set_tab_title, subject_of

# An About entry makes Streamlit show its menu, which also has the choice of light or dark theme.
ABOUT = f"rackpulse {version('rackpulse')}: telemetry for GPU and HPC clusters."


st.set_page_config(page_icon=ICON, layout="wide", menu_items={"About": ABOUT})
page = st.navigation(
    [
        st.Page(
            f"{route.path}/page.py",
            title=route.title,
            url_path=route.path,
            default=route is ROUTES[0],
            visibility="visible" if may_open(route) else "hidden",
        )
        for route in ROUTES
    ],
    position="top",
)
st.html(STYLE)
sync_url()
route = next(route for route in ROUTES if route.title == page.title)
admit(route)
set_tab_title(*subject_of(route), route.title)
if not use_chosen_zone():
    st.warning("The time zone is unknown, so times are in UTC. Zones have names such as Europe/Berlin.")
show_freshness()
warn_of_unknown_parameters(route)
with st.container(key="picker", width="content", horizontal=True, vertical_alignment="center"):
    show_picker(*default_range(route))
    show_copy_link()
    show_logout()
page.run()
