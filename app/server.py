"""Starts Streamlit with safe settings."""

import ipaddress
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rackpulse.model.settings import Settings, without_settings
from rackpulse.system.errors import RackpulseError, describe

_PAGES_SETTINGS = [
    f"RACKPULSE_{name}" for name in ("DATA", "JOB_THRESHOLDS", "SQL_SECONDS", "SQL_MEMORY_MB", "SQL_ROWS")
]
_OPTIONS = {
    "browser.gatherUsageStats": "false",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": "false",
    "client.toolbarMode": "minimal",
    "global.developmentMode": "false",
    "logger.hideWelcomeMessage": "true",
    "logger.level": "warning",
    "server.fileWatcherType": "none",
    "server.headless": "true",
    # One colour for both themes would switch the dark one off.
    "theme.dark.primaryColor": "#56b4e9",
    "theme.light.primaryColor": "#0072b2",
}


def check_address(settings: Settings) -> None:
    """Refuse an address that is taken, or open to others by accident."""
    try:
        family, _, _, _, address = socket.getaddrinfo(
            settings.address, settings.port, type=socket.SOCK_STREAM
        )[0]
        if not ipaddress.ip_address(address[0]).is_loopback and not settings.no_login:
            raise RackpulseError(
                f"the dashboard has no login, so anyone who reaches {settings.address} could read the store; "
                "add --no-login to accept that"
            )
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise RackpulseError(
            f"the dashboard cannot listen on {settings.address} port {settings.port}: {describe(error)}"
        ) from None


def serve(settings: Settings) -> NoReturn:
    """Run the dashboard in this process until a signal comes or the duration is over."""
    check_address(settings)
    from streamlit import net_util
    from streamlit.web import cli

    # Streamlit would ask an outside service for our public address when a foreign page connects.
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]
    # The pages learn what they need, and nothing else that they would have to check again.
    for name in os.environ.keys() - without_settings(os.environ):
        del os.environ[name]
    os.environ |= {name: settings.as_environment()[name] for name in _PAGES_SETTINGS}
    # Naming the hosts keeps a web page from reading the dashboard through DNS rebinding.
    hosts = [
        "localhost",
        "127.0.0.1",
        "::1",
        settings.address,
        *settings.allowed_hosts.replace(",", " ").split(),
    ]
    options = _OPTIONS | {"server.address": settings.address, "server.port": str(settings.port)}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    arguments += [f"--server.allowedHosts={host}" for host in hosts]
    threading.Thread(target=_announce, args=[settings], daemon=True).start()
    cli.main(["run", str(Path(__file__).with_name("main.py")), *arguments], standalone_mode=False)
    # A page's thread may still be inside DuckDB, where the interpreter's own exit would abort it.
    sys.stdout.flush()
    os._exit(0)


def _announce(settings: Settings) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.address, settings.address)
    while not _accepts(host, settings.port):
        time.sleep(0.1)
    print(f"Dashboard: http://{f'[{host}]' if ':' in host else host}:{settings.port}", flush=True)
    if settings.duration is not None:
        time.sleep(settings.duration)
        os.kill(os.getpid(), signal.SIGTERM)


def _accepts(host: str, port: int) -> bool:
    """Whether a request gets an answer. Streamlit listens some time before it serves."""
    with suppress(OSError), socket.create_connection((host, port), timeout=30) as connection:
        connection.sendall(b"GET /_stcore/health HTTP/1.0\r\nHost: localhost\r\n\r\n")
        return b" 200 " in connection.recv(64)
    return False
