"""Addresses within the fabric page."""

from urllib.parse import urlencode


def fabric_link(**selection: str | None) -> str:
    return "fabric?" + urlencode({key: value for key, value in selection.items() if value})
