"""Reads and atomically writes small JSON files whose loss the reader can tolerate."""

from pathlib import Path
from typing import TypeVar

import msgspec

from rackpulse.system.files import replacing

T = TypeVar("T")


def read_json(path: Path, kind: type[T]) -> T | None:
    """The file's content, or None if it is missing or damaged.

    Any other error is raised, because the file may be intact and must not be overwritten.
    """
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return None


def save_json(path: Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(content))
