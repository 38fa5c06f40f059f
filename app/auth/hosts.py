"""Refuses host names that are not ours, so that no web page can read the dashboard by DNS rebinding."""

import ipaddress
from collections.abc import Collection
from fnmatch import fnmatchcase

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from rackpulse.app.auth import screens
from rackpulse.config.login import host_of


def is_health_check(scope: Scope) -> bool:
    """Whether this is the health route, which is open to all: probes have no login and use any host name."""
    return (scope["type"], scope["path"]) == ("http", "/_stcore/health")


class KnownHosts:
    """Middleware that checks the Host header. Streamlit's check covers only the websocket, and is silent."""

    def __init__(self, app: ASGIApp, names: Collection[str]) -> None:
        self._app = app
        self._names = [name.lower().rstrip(".") for name in names]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and not is_health_check(scope):
            connection = HTTPConnection(scope)
            host = host_of("//" + connection.headers.get("host", "")).rstrip(".")
            if not self._knows(host):
                app = screens.refusal(
                    connection,
                    "Unknown host name",
                    f"This dashboard does not answer to the name “{host}”. If that name is yours, "
                    "add it to the setting allowed_hosts (RACKPULSE_ALLOWED_HOSTS), or set public_url.",
                )
        await app(scope, receive, send)

    def _knows(self, host: str) -> bool:
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return any(fnmatchcase(host, name) for name in self._names)
        return True  # Any IP address is safe, since DNS rebinding needs a name.
