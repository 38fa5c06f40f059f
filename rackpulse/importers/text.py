"""Reads the files of an import as lines of text, within a size limit."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import webencodings

from rackpulse.importers.contents import Track, untracked
from rackpulse.system.errors import RackpulseError

T = TypeVar("T")

NOT_ROWS = "Lines skipped because they hold no whole row"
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
    """Each ends in a line feed, except possibly the last."""
    track: Track = untracked

    @property
    def head(self) -> list[str]:
        return self.lines[:_HEAD_LINES]

    @property
    def text(self) -> str:
        return "".join(self.lines)

    def with_progress(self, items: Sequence[T]) -> Iterable[T]:
        """Yield this file's lines or records while showing how far reading has come."""
        return self.track(items, len(items), f"Reading {self.path.name}")

    def csv_rows(self, delimiter: str, fix: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
        """The cells of each CSV row after the first `skipped` lines, with the number of its first line."""
        lines, number = self.with_progress(self.lines[skipped:]), skipped + 1
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield number, cells
                number = skipped + reader.line_num + 1
        except csv.Error as error:
            raise self.error(number, f"the row is not valid CSV ({error}); {fix}") from None

    def error(self, line: int, message: str) -> RackpulseError:
        return RackpulseError(f"{self.path}, line {line}: {message}")

    @contextmanager
    def locating_errors(self, column: str, cells: Sequence[str], lines: Sequence[int]) -> Iterator[None]:
        """Turn a `BadCellError` about these cells into an error that names the line and quotes the cell."""
        try:
            yield
        except BadCellError as error:
            raise self.error(lines[error.row], f"{column} {quoted(cells[error.row])} {error}") from None


def line_notes(label: str, numbers: Sequence[int]) -> list[str]:
    """A note for the import's summary that counts these lines and names the first, if there are any."""
    return [f"{label}: {len(numbers):,}, the first on line {numbers[0]}."] if numbers else []


def count_notes(counts: Mapping[str, int]) -> list[str]:
    """A note for the import's summary on each count that is not 0."""
    return [f"{label}: {count:,}." for label, count in counts.items() if count]


class BadCellError(ValueError):
    """A cell that cannot be read. The message continues a sentence that starts with the cell's text."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def plain_line(line: str) -> str:
    """The line without terminal colour codes, or the no-break spaces that mail and ticket systems add."""
    return _COLOUR.sub("", line).replace("\xa0", " ")


def quoted(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…")


def read_files(paths: Sequence[Path], track: Track) -> Iterator[TextFile]:
    """The size limit applies to all files together, since all are in memory before any is stored."""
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
        yield TextFile(path, _lines(path, contents.pop(0)), track)


def _read(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        if not file.peek(len(_GZIP)).startswith(_GZIP):
            return file.read(most_bytes)
        try:
            return gzip.GzipFile(fileobj=file).read(most_bytes)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise RackpulseError(f"{path} is a damaged gzip file ({error}); see what zcat can save") from None


def _lines(path: Path, content: bytes) -> list[str]:
    if content.startswith(_TAR, _TAR_AT) and b"\0" in content[:_TAR_AT]:
        raise RackpulseError(f"{path} is a tar archive; unpack it, and import its files")
    for signature, kind in _NOT_TEXT.items():
        if content.startswith(signature):
            raise RackpulseError(f"{path} is {kind}")
    # This is `system.text.to_text`, but it also reads the UTF-16 that PowerShell and Excel save.
    text, _ = webencodings.decode(content, "utf-8", "replace")
    lines = re.findall(r".*\n|.+", text.replace("\r\n", "\n").replace("\r", "\n"))
    if not any(map(str.strip, lines)):
        raise RackpulseError(f"{path} is empty")
    if "\0" in lines[0]:
        raise RackpulseError(f"{path} is not a text file")
    return lines
