"""The address that a server listens on, as users write it: `[HOST:]PORT`."""

import re

_PORT = r"[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]"  # 1 to 65535.
LISTEN_ADDRESS = rf"(?a)\A(?:(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>[\w.-]+)):)?(?P<port>{_PORT})\Z"


def parse_listen_address(text: str) -> tuple[str, int]:
    """Return the host and the port. A port alone is on the loopback interface."""
    if not (match := re.match(LISTEN_ADDRESS, text)):
        raise ValueError(f"it must be PORT or HOST:PORT, not {text!r}")
    return match["v6"] or match["host"] or "127.0.0.1", int(match["port"])


def format_listen_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
