"""The logout link at the top of every page."""

import streamlit as st

from rackpulse.app.auth.screens import LOGIN_PATH, LOGOUT_PATH
from rackpulse.app.auth.viewer import current_viewer

# Streamlit leaves a page's data on the screen when its websocket closes, so the page polls for a logout.
# It also checks when its tab comes to the front, since browsers slow the timers of hidden tabs.
# A request that fails means that the dashboard is down, and leaves the page as it is.
_RELOAD_AFTER_LOGOUT = f"""<script>
if (!window.checkLogin) {{
  window.checkLogin = () => fetch("{LOGIN_PATH}", {{redirect: "manual"}})
    .then(answer => [401, 403].includes(answer.status) && location.reload(), () => {{}});
  setInterval(checkLogin, 2000);
  document.addEventListener("visibilitychange", checkLogin);
}}
</script>"""


def show_logout() -> None:
    """Show the link to a viewer who logged in, and clear the page when their session ends."""
    if current_viewer().has_session:
        link = f'<a href="{LOGOUT_PATH}">Log out</a>'
        st.html(link + _RELOAD_AFTER_LOGOUT, width="content", unsafe_allow_javascript=True)
