"""For the pages."""

import streamlit as st
from streamlit.web.server.starlette.starlette_server_config import USER_COOKIE_NAME

from rackpulse.app.login.screens import LOGOUT_PATH
from rackpulse.app.login.shared_token import COOKIE_PREFIX


def logout_url() -> str | None:
    """Where this visitor logs out, by a full page load. None for one who never logged in."""
    cookies = {USER_COOKIE_NAME, f"{COOKIE_PREFIX}{st.get_option('server.port')}"}
    return LOGOUT_PATH if cookies.intersection(st.context.cookies) else None
