"""Turns bytes from outside rackpulse into text, always in the same way."""

from pathlib import Path

REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
"""Stands in for bytes that are not UTF-8. Text that must be exact, such as a password, may not hold it."""


def to_text(content: bytes | bytearray) -> str:
    """Decode as UTF-8, whatever the locale, and drop a byte order mark. It never fails."""
    return content.decode("utf-8-sig", "replace")


def file_text(path: Path, max_bytes: int = -1) -> str:
    """A file's content as text, or only its first `max_bytes`."""
    with path.open("rb") as file:
        return to_text(file.read(max_bytes))
