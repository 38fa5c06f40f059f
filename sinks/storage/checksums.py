"""The checksum in a Parquet file's name. Parquet's own checksums omit the footer, and DuckDB ignores them."""

import os
import re
import zlib
from typing import BinaryIO

WRONG_CHECKSUM = "its content does not match the checksum in its name"
_IN_NAME = re.compile(r"\.crc32-([0-9a-f]{8})\.")
_CHUNK_BYTES = 2**20


class ChecksumError(OSError):
    """A file has changed since it was written."""


def with_checksum(name: str, file: BinaryIO) -> str:
    return name.replace(".", f".crc32-{_crc32(file):08x}.", 1)


def has_checksum(key: str) -> bool:
    """Files written in store format 1, or by other programs, have no checksum."""
    return bool(_IN_NAME.search(key))


def verify(key: str, file: BinaryIO) -> None:
    if (expected := _IN_NAME.search(key)) and _crc32(file) != int(expected[1], 16):
        raise ChecksumError(WRONG_CHECKSUM)


def _crc32(file: BinaryIO) -> int:
    checksum = position = 0
    while chunk := os.pread(file.fileno(), _CHUNK_BYTES, position):
        checksum, position = zlib.crc32(chunk, checksum), position + len(chunk)
    return checksum
