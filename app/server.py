"""Runs the dashboard: Streamlit with safe options, behind the host check and the login."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NoReturn

from rackpulse.app.components.style import BLUE, COLOURS, SKY
from rackpulse.app.settings import VARIABLES
from rackpulse.config.dashboard import DashboardSettings
from rackpulse.config.loading import without_settings
from rackpulse.config.login import Login, dashboard_url, host_of, public_origin, read_login
from rackpulse.config.settings import Settings
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log
from rackpulse.system.permissions import close_to_others

_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "server.allowedHosts": ["*"],  # KnownHosts checks the host instead, on every route.
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.headless": True,
    # Each theme gets its own colours, since a plain theme.primaryColor would disable the dark theme.
    "theme.dark.primaryColor": SKY,
    "theme.light.primaryColor": BLUE,
    "theme.dark.chartCategoricalColors": COLOURS,
    "theme.light.chartCategoricalColors": COLOURS,
}


def check_dashboard(settings: DashboardSettings) -> Login | None:
    """Return the login, after checking that the login, TLS and the address to listen on can all work."""
    login = read_login(settings)
    _check_tls(settings)
    try:
        family, address = _resolve(settings)
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise RackpulseError(
            f"the dashboard cannot listen on {settings.address} port {settings.port}: {describe(error)}"
        ) from None
    if login and login.is_generated:
        _keep_output_private()
    return login


def for_demo(settings: DashboardSettings) -> DashboardSettings:
    """Make the login optional on loopback, where the demo has nothing to hide. Acting still needs it."""
    login = read_login(settings)
    with suppress(OSError, UnicodeError):  # check_dashboard reports a bad address.
        if login and login.is_generated and not settings.public_url and _is_loopback(settings):
            return settings.with_keys(login_optional=True)
    return settings


def serve(all_settings: Settings) -> NoReturn:
    """Run the dashboard in this process until a signal comes or the duration is over."""
    settings = all_settings.dashboard
    login = check_dashboard(settings)
    # Uvicorn handles these signals while it runs, and raises them again once it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: _exit())
    # Pages load their settings from the environment. Remove all others, including the secrets.
    for name in os.environ.keys() - without_settings(os.environ):
        del os.environ[name]
    os.environ |= {name: all_settings.as_environment()[name] for name in VARIABLES}
    if login and not _is_loopback(settings) and not dashboard_url(settings).startswith("https:"):
        log.warning("without TLS, the login and the pages cross the network in clear")
    _run_streamlit(settings, login, all_settings.duration)
    _exit()


def _run_streamlit(settings: DashboardSettings, login: Login | None, duration_s: float | None) -> None:
    import streamlit as st
    from starlette.middleware import Middleware
    from streamlit import net_util

    from rackpulse.app.api.serving import Api
    from rackpulse.app.auth.gate import Gate
    from rackpulse.app.auth.hosts import KnownHosts
    from rackpulse.app.auth.sessions import Sessions, sessions_folder
    from rackpulse.app.auth.tokens import ApiTokens
    from rackpulse.app.auth.viewer import TRUSTED_HEADERS

    @asynccontextmanager
    async def announce(_: object) -> AsyncIterator[None]:
        query = f"/?token={login.token}" if login and login.is_generated else ""
        print(f"Dashboard: {dashboard_url(settings)}{query}", flush=True)
        if duration_s is not None:
            asyncio.get_running_loop().call_later(duration_s, signal.raise_signal, signal.SIGTERM)
        yield

    # Streamlit would ask an outside service for our public address when a foreign page connects.
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]
    # A filter, because Uvicorn resets its log level after Streamlit has applied ours.
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.levelno >= logging.WARNING)
    origin = public_origin(settings)
    middleware = [Middleware(KnownHosts, _host_names(settings))]
    if login:
        # A generated token is valid only for this process, so its sessions need no files.
        folder = None if login.is_generated else sessions_folder()
        sessions = Sessions(login, folder, settings.port, origin)
        tokens = ApiTokens(login, folder and folder.with_name("api-tokens"))
        middleware.append(Middleware(Gate, login, sessions, tokens, origin))
    middleware.append(Middleware(Api, has_login=bool(login)))
    # The script is inside `pages`: Streamlit would serve a folder of that name beside it as bare pages.
    script = Path(__file__).parent / "pages" / "main.py"
    sys.argv = [str(script)]  # Streamlit puts the folder of argv[0] first on sys.path.
    st.App(script, lifespan=announce, middleware=middleware).run(
        config=_OPTIONS
        | {
            "server.address": settings.address,
            "server.port": settings.port,
            "server.corsAllowedOrigins": [origin] if origin else [],
            "server.trustedUserHeaders": TRUSTED_HEADERS if login else {},
            "server.sslCertFile": settings.tls_cert_file and str(settings.tls_cert_file),
            "server.sslKeyFile": settings.tls_key_file and str(settings.tls_key_file),
        }
    )


def _exit() -> NoReturn:
    """Exit at once. A normal exit would abort the process if a page's thread is still inside DuckDB."""
    os._exit(0)


def _keep_output_private() -> None:
    """If stdout is a file, hide it from other users: it gets the token, and logs are often readable."""
    output = Path("/proc/self/fd/1")
    try:
        if output.is_file():
            close_to_others(output)
    except OSError as error:
        raise RackpulseError(
            f"other users could read the dashboard's link in {output.resolve()}, which cannot be closed to "
            f"them: {describe(error)}; send the output elsewhere, or give --login-token-file"
        ) from None


def _check_tls(settings: DashboardSettings) -> None:
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    if not certificate and not key:
        return
    if not certificate or not key:
        raise RackpulseError("TLS needs both tls_cert_file and tls_key_file")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        is_content = isinstance(error, ssl.SSLError)
        cause = (
            "they must be a certificate and its unencrypted key, in PEM" if is_content else describe(error)
        )
        raise RackpulseError(f"cannot use {certificate} and {key} for TLS: {cause}") from None


def _resolve(settings: DashboardSettings) -> tuple[socket.AddressFamily, tuple[object, ...]]:
    family, _, _, _, address = socket.getaddrinfo(settings.address, settings.port, type=socket.SOCK_STREAM)[0]
    return family, address


def _is_loopback(settings: DashboardSettings) -> bool:
    _, (host, *_) = _resolve(settings)
    return ipaddress.ip_address(str(host)).is_loopback


def _host_names(settings: DashboardSettings) -> list[str]:
    own = [socket.gethostname(), *([] if _is_loopback(settings) else [socket.getfqdn()])]
    return [
        "localhost",
        settings.address,
        *own,
        *(name.partition(".")[0] for name in own),
        *([host_of(settings.public_url)] if settings.public_url else []),
        *settings.allowed_hosts.replace(",", " ").split(),
    ]
