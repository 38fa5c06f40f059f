"""The login's part of every page."""

import streamlit as st
from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME

from rackpulse.app.auth.screens import LOGIN_PATH, LOGOUT_PATH
from rackpulse.app.auth.shared_token import cookie_prefix
from rackpulse.config.loading import load_settings

# Streamlit keeps a page's data on the screen when its websocket is closed, so the page has to ask.
# Browsers slow the timers of a hidden tab, hence the second trigger. A dashboard that is away is no logout.
_RELOAD_AFTER_LOGOUT = f"""<script>
if (!window.checkLogin) {{
  window.checkLogin = () => fetch("{LOGIN_PATH}", {{redirect: "manual"}})
    .then(answer => [401, 403].includes(answer.status) && location.reload(), () => {{}});
  setInterval(checkLogin, 2000);
  document.addEventListener("visibilitychange", checkLogin);
}}
</script>"""


def show_logout() -> None:
    """The link to log out, for a visitor who logged in. When that login ends, the page is cleared."""
    prefix = cookie_prefix(st.get_option("server.port"))
    has_cookie = any(name == USER_COOKIE_NAME or name.startswith(prefix) for name in st.context.cookies)
    # Without a login, the cookie is left from another dashboard on this port.
    if has_cookie and not load_settings().no_login:
        link = f'<a href="{LOGOUT_PATH}">Log out</a>'
        st.html(link + _RELOAD_AFTER_LOGOUT, width="content", unsafe_allow_javascript=True)
