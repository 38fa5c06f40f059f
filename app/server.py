"""Starts Streamlit with safe settings, behind the login."""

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

from msgspec.structs import replace

from rackpulse.app.components.colours import BLUE, COLOURS, SKY
from rackpulse.config.loading import without_settings
from rackpulse.config.login import Login, host_of, public_origin, read_login
from rackpulse.config.settings import Settings
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log
from rackpulse.system.permissions import close_to_others

_PAGES_SETTINGS = [
    f"RACKPULSE_{name}"
    for name in ("DATA", "NO_LOGIN", "JOB_THRESHOLDS", "SQL_SECONDS", "SQL_MEMORY_MB", "SQL_ROWS")
]
_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "server.allowedHosts": ["*"],  # KnownHosts does this, for every route.
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.headless": True,
    # One colour for both themes would switch the dark one off.
    "theme.dark.primaryColor": SKY,
    "theme.light.primaryColor": BLUE,
    "theme.dark.chartCategoricalColors": COLOURS,
    "theme.light.chartCategoricalColors": COLOURS,
}


def check_dashboard(settings: Settings) -> Login | None:
    """Refuse an address that is taken, and a login or TLS that cannot work."""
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


def for_demo(settings: Settings) -> Settings:
    """The demo has nothing to hide from this machine's users, so on loopback it needs no token."""
    login = read_login(settings)
    with suppress(OSError, UnicodeError):  # check_dashboard tells what is wrong with the address.
        if login and login.is_generated and not settings.public_url and _is_loopback(settings):
            return replace(settings, no_login=True)
    return settings


def serve(settings: Settings) -> NoReturn:
    """Run the dashboard in this process until a signal comes or the duration is over."""
    login = check_dashboard(settings)
    # The server has these signals while it runs, and raises them again once it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: _exit())
    # The pages learn what they need: no secret, and nothing else that they would have to check again.
    for name in os.environ.keys() - without_settings(os.environ):
        del os.environ[name]
    os.environ |= {name: settings.as_environment()[name] for name in _PAGES_SETTINGS}
    if login and not _is_loopback(settings) and not _url(settings).startswith("https:"):
        log.warning("without TLS, the login and the pages cross the network in clear")
    _run_streamlit(settings, login)
    _exit()


def _run_streamlit(settings: Settings, login: Login | None) -> None:
    import streamlit as st
    from starlette.middleware import Middleware
    from streamlit import net_util

    from rackpulse.app.auth.gate import Gate
    from rackpulse.app.auth.hosts import KnownHosts
    from rackpulse.app.auth.oidc import streamlit_secrets
    from rackpulse.app.auth.sessions import Sessions, sessions_folder

    @asynccontextmanager
    async def announce(_: object) -> AsyncIterator[None]:
        query = f"/?token={login.token}" if login and login.is_generated else ""
        print(f"Dashboard: {_url(settings)}{query}", flush=True)
        if settings.duration is not None:
            asyncio.get_running_loop().call_later(settings.duration, signal.raise_signal, signal.SIGTERM)
        yield

    # Streamlit would ask an outside service for our public address when a foreign page connects.
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]
    # The server sets its own log level after Streamlit has applied ours.
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.levelno >= logging.WARNING)
    origin = public_origin(settings)
    middleware = [Middleware(KnownHosts, _host_names(settings))]
    if login:
        # A generated token ends with this process, and so do its logins.
        sessions = Sessions(None if login.is_generated else sessions_folder())
        middleware.append(Middleware(Gate, login, sessions, settings.port, origin))
    secrets = streamlit_secrets(login.provider) if login and login.provider else None
    # Inside `pages`, since Streamlit would run a folder of that name beside the script without our frame.
    script = Path(__file__).parent / "pages" / "main.py"
    sys.argv = [str(script)]  # Streamlit puts this file's folder first among the modules.
    st.App(script, secrets=secrets, lifespan=announce, middleware=middleware).run(
        config=_OPTIONS
        | {
            "server.address": settings.address,
            "server.port": settings.port,
            "server.corsAllowedOrigins": [origin] if origin else [],
            "server.sslCertFile": settings.tls_cert_file and str(settings.tls_cert_file),
            "server.sslKeyFile": settings.tls_key_file and str(settings.tls_key_file),
        }
    )


def _exit() -> NoReturn:
    """A page's thread may still be inside DuckDB, where the interpreter's own exit would abort it."""
    os._exit(0)


def _keep_output_private() -> None:
    """The link is printed there, and a shell or Slurm makes a log file that everybody can read."""
    output = Path("/proc/self/fd/1")
    try:
        if output.is_file():
            close_to_others(output)
    except OSError as error:
        raise RackpulseError(
            f"other users could read the dashboard's link in {output.resolve()}, which cannot be closed to "
            f"them: {describe(error)}; send the output elsewhere, or give --login-token-file"
        ) from None


def _check_tls(settings: Settings) -> None:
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


def _resolve(settings: Settings) -> tuple[socket.AddressFamily, tuple[object, ...]]:
    family, _, _, _, address = socket.getaddrinfo(settings.address, settings.port, type=socket.SOCK_STREAM)[0]
    return family, address


def _is_loopback(settings: Settings) -> bool:
    _, (host, *_) = _resolve(settings)
    return ipaddress.ip_address(str(host)).is_loopback


def _host_names(settings: Settings) -> list[str]:
    own = [socket.gethostname(), *([] if _is_loopback(settings) else [socket.getfqdn()])]
    return [
        "localhost",
        settings.address,
        *own,
        *(name.partition(".")[0] for name in own),
        *([host_of(settings.public_url)] if settings.public_url else []),
        *settings.allowed_hosts.replace(",", " ").split(),
    ]


def _url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.address, settings.address)
    scheme = "https" if settings.tls_cert_file else "http"
    return public_origin(settings) or f"{scheme}://{f'[{host}]' if ':' in host else host}:{settings.port}"
