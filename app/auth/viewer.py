"""Who is looking at a page. The gate writes this into a request header, from which pages read it."""

import json
from dataclasses import asdict, dataclass

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.types import Scope
from streamlit.runtime.scriptrunner import get_script_run_ctx

_HEADER, _USER_KEY = "X-Rackpulse-Viewer", "rackpulse_viewer"
TRUSTED_HEADERS = {_HEADER: _USER_KEY}
"""Makes Streamlit copy the header into `st.user`. Only safe behind the gate, which overwrites the header."""


@dataclass(frozen=True)
class Viewer:
    """Somebody who was let into the dashboard."""

    subject: str | None = None
    """The OIDC provider's id of the account. None with a token, or where there is no login."""
    has_session: bool = False
    """Whether the viewer logged in with a browser, and so can log out."""


def with_viewer(scope: Scope, viewer: Viewer) -> Scope:
    """A copy of the request that names the viewer, in place of any that the client named itself."""
    scope = dict(scope)
    MutableHeaders(scope=scope)[_HEADER] = json.dumps(asdict(viewer))
    return scope


def current_viewer() -> Viewer:
    """The viewer of the page that this thread is drawing."""
    if get_script_run_ctx(suppress_warning=True) is None:
        raise RuntimeError("the viewer is known only in the thread that draws a page")
    return Viewer(**json.loads(str(st.user.get(_USER_KEY, "{}"))))
