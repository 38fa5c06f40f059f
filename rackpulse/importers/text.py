"""Files as lines of text, within a size limit."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import webencodings

from rackpulse.system.errors import RackpulseError

LIMIT_BYTES = 256 * 2**20
LIMIT_LINES = 2_000_000
_HEAD_LINES = 200
_SHOWN_CHARACTERS = 60
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or zip archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed; unpack it with unzstd",
    b"\xfd7zXZ": "compressed; unpack it with unxz",
    b"BZh9": "compressed; unpack it with bunzip2",
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_GZIP = b"\x1f\x8b"
_TAR, _TAR_AT = b"ustar", 257


class TextFile(NamedTuple):
    path: Path
    lines: list[str]
    """Each with its line feed, which only the last one can lack."""

    @property
    def head(self) -> list[str]:
        return self.lines[:_HEAD_LINES]

    def error(self, line: int, message: str) -> RackpulseError:
        return RackpulseError(f"{self.path}, line {line}: {message}")


def passed_lines(numbers: Sequence[int]) -> list[str]:
    """The note on titles, prompts, totals and the like."""
    if not numbers:
        return []
    return [f"Lines that hold no whole row: {len(numbers):,}, the first being line {numbers[0]}."]


class BadCellError(ValueError):
    """A value that cannot be read. The text completes a sentence that starts with the value."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def uncoloured(line: str) -> str:
    """Without the codes that a program prints for a terminal."""
    return _COLOUR.sub("", line)


def quoted(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…")


def read_files(paths: Sequence[Path]) -> Iterator[TextFile]:
    """The limit holds for all files together, since all are in memory before any is stored."""
    bytes_left, lines_left = LIMIT_BYTES, LIMIT_LINES
    contents = []
    for path in paths:
        contents.append(content := _read(path, bytes_left + 1))
        bytes_left -= len(content)
        lines_left -= max(content.count(b"\n"), content.count(b"\r"))
        if bytes_left < 0 or lines_left < 0:
            raise RackpulseError(
                f"{path} takes this import past its limit of {LIMIT_BYTES // 2**20} MiB or {LIMIT_LINES:,} "
                "lines; import fewer files at a time, or cut the file up with split"
            )
    for path in paths:
        yield _decode(path, contents.pop(0))


def _read(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        if not file.peek(len(_GZIP)).startswith(_GZIP):
            return file.read(most_bytes)
        try:
            return gzip.GzipFile(fileobj=file).read(most_bytes)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise RackpulseError(f"{path} is a damaged gzip file ({error}); see what zcat can save") from None


def _decode(path: Path, content: bytes) -> TextFile:
    if content.startswith(_TAR, _TAR_AT) and b"\0" in content[:_TAR_AT]:
        raise RackpulseError(f"{path} is a tar archive; unpack it, and import its files")
    for signature, kind in _NOT_TEXT.items():
        if content.startswith(signature):
            raise RackpulseError(f"{path} is {kind}")
    # This is `system.text.to_text`, but it also reads the UTF-16 that PowerShell and Excel save.
    text, _ = webencodings.decode(content, "utf-8", "replace")
    lines = io.StringIO(text, newline=None).readlines()
    if not any(map(str.strip, lines)):
        raise RackpulseError(f"{path} is empty")
    if "\0" in lines[0]:
        raise RackpulseError(f"{path} is not a text file")
    return TextFile(path, lines)
