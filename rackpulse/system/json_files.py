"""Small JSON files that are replaced whole, and that their readers can do without."""

from pathlib import Path
from typing import TypeVar

import msgspec

from rackpulse.system.files import replacing

T = TypeVar("T")


def read_json(path: Path, kind: type[T]) -> T | None:
    """None if it is missing or damaged. Any other error is raised, since the file may well be whole."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return None


def save_json(path: Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(content))
