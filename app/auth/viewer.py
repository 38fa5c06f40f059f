"""Who is looking at a page, and their logout link. The gate names them in a header, which pages read."""

import json
from dataclasses import asdict, dataclass
from typing import Literal, get_args

import msgspec
import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.types import Scope
from streamlit.runtime.scriptrunner import get_script_run_ctx

from rackpulse.app.auth.screens import LOGIN_PATH, LOGOUT_PATH, TOKENS_PATH
from rackpulse.sinks.views import scope as scopes

Role = Literal["user", "lead", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)
"""From the lowest to the highest. Each includes the rights of those before it."""
_SCOPE_KEY = "rackpulse.viewer"

_HEADER, _USER_KEY = "X-Rackpulse-Viewer", "rackpulse_viewer"
TRUSTED_HEADERS = {_HEADER: _USER_KEY}
"""Makes Streamlit copy the header into `st.user`. Only safe behind the gate, which overwrites the header."""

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


@dataclass(frozen=True)
class Viewer:
    """Somebody who was let into the dashboard."""

    subject: str | None = None
    """The OIDC provider's id of the account. None with a token, or where there is no login."""
    has_session: bool = False
    """Whether the viewer logged in with a browser, and so can log out."""
    name: str | None = None
    """The name that their actions are recorded under. None if they have not logged in, and so cannot act."""
    role: Role = "operator"
    user: str | None = None
    """Their name on the cluster, unless they are an operator."""
    accounts: tuple[str, ...] = ()
    """The accounts that they lead."""

    @property
    def scope(self) -> scopes.Scope | None:
        """Whose jobs they may see. None for an operator, who sees everything."""
        return None if self.role == "operator" else scopes.Scope(self.user, self.accounts)

    def has_role(self, least: Role | None) -> bool:
        """Whether they have at least this role. None stands for the highest, so a missing role fails safe."""
        return ROLES.index(self.role) >= ROLES.index(least or "operator")


def with_viewer(scope: Scope, viewer: Viewer) -> Scope:
    """A copy of the request that names the viewer, in place of any that the client named itself."""
    scope = {**scope, _SCOPE_KEY: viewer}
    MutableHeaders(scope=scope)[_HEADER] = json.dumps(asdict(viewer))
    return scope


def named_viewer(scope: Scope) -> Viewer | None:
    """The viewer of a request that has passed the gate."""
    viewer: Viewer | None = scope.get(_SCOPE_KEY)
    return viewer


def current_viewer() -> Viewer:
    """The viewer of the page that this thread is drawing."""
    if get_script_run_ctx(suppress_warning=True) is None:
        raise RuntimeError("the viewer is known only in the thread that draws a page")
    return msgspec.json.decode(str(st.user.get(_USER_KEY, "{}")), type=Viewer)


def show_logout() -> None:
    """Show the link to a viewer who logged in, and clear the page when their session ends."""
    if current_viewer().has_session:
        link = f'<a href="{TOKENS_PATH}">Tokens</a> · <a href="{LOGOUT_PATH}">Log out</a>'
        st.html(link + _RELOAD_AFTER_LOGOUT, width="content", unsafe_allow_javascript=True)
