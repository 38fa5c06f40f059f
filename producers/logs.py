"""Log lines: the agent's own, and those of files in the settings. No log can flood the stream."""

import glob
import logging
import os
import stat
import threading
import time
from collections.abc import Hashable, Iterator
from functools import partial
from pathlib import Path

from rackpulse.model import LogLine
from rackpulse.model.readings.base import PROSE_BYTES, wire_text
from rackpulse.model.settings import Settings
from rackpulse.producers.guard import Guard
from rackpulse.producers.health import Gap

LINES_PER_S = 5
BURST_LINES = 200
MAX_FILES = 32
_READ_BYTES = 256 * 1024
"""A file that has grown by more since the last tick is read from this far before its end."""


class _Limiter:
    """Lets a log's lines through at a bounded rate, and says how many it held back."""

    def __init__(self, log: str) -> None:
        self._log = wire_text(log)
        self._allowance = float(BURST_LINES)
        self._refilled_s = time.monotonic()
        self._last_us = 0

    def admit(self, lines: list[str], skipped_bytes: int = 0) -> list[LogLine]:
        """The newest lines win, since a failing program's last words matter most."""
        now_s = time.monotonic()
        self._allowance = min(self._allowance + (now_s - self._refilled_s) * LINES_PER_S, BURST_LINES)
        self._refilled_s = now_s
        dropped = max(len(lines) - int(self._allowance), 0)
        kept = lines[dropped:]
        self._allowance -= len(kept)
        if dropped or skipped_bytes:
            earlier = f", and {skipped_bytes} bytes before them" if skipped_bytes else ""
            kept.insert(0, f"[rackpulse left out {dropped} lines{earlier}: the log grows too fast]")
        # Distinct times keep the lines in order.
        first_us = max(time.time_ns() // 1000, self._last_us + 1)
        self._last_us = first_us + len(kept)
        return [LogLine(first_us + n, self._log, wire_text(line, PROSE_BYTES)) for n, line in enumerate(kept)]


class OwnLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        self._limiter = _Limiter("agent")
        self._lines: list[str] = []
        self._lines_lock = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        with self._lines_lock:
            self._lines.append(self.format(record))

    def take(self) -> list[LogLine]:
        with self._lines_lock:
            lines, self._lines = self._lines, []
        return self._limiter.admit(lines)


class _Tail:
    """Follows a path through rotation and truncation."""

    def __init__(self, path: str, *, from_its_end: bool) -> None:
        self._path = path
        self._from_its_end = from_its_end
        self._limiter = _Limiter(path)
        self._descriptor: int | None = None
        self._offset = 0
        self._unfinished = b""

    @property
    def identity(self) -> tuple[int, int] | None:
        return None if self._descriptor is None else _identity(os.fstat(self._descriptor))

    def read(self) -> list[LogLine]:
        lines = self._read_on()  # First what was written before a rotation.
        if os.path.exists(self._path) and _identity(os.stat(self._path)) != self.identity:
            self._open()
            lines += self._read_on()
        return lines

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _open(self) -> None:
        self.close()
        # A link could lead from a folder that users may write to a file that only the agent may read.
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise OSError("it is not a regular file")
        self._descriptor, self._unfinished = descriptor, b""
        self._offset, self._from_its_end = status.st_size if self._from_its_end else 0, False

    def _read_on(self) -> list[LogLine]:
        if self._descriptor is None:
            return []
        size = os.fstat(self._descriptor).st_size
        if size < self._offset:
            self._offset, self._unfinished = 0, b""
        skipped_bytes = max(size - self._offset - _READ_BYTES, 0)
        chunk = os.pread(self._descriptor, _READ_BYTES, self._offset + skipped_bytes)
        self._offset += skipped_bytes + len(chunk)
        chunk = chunk.partition(b"\n")[2] if skipped_bytes else self._unfinished + chunk
        *lines, unfinished = chunk.split(b"\n")
        self._unfinished = unfinished[: 4 * PROSE_BYTES]
        return self._limiter.admit(
            [line.decode(errors="replace").rstrip("\r") for line in lines], skipped_bytes
        )


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


class LogFileSource:
    """Files that exist at the start are followed from their end, so that a restart repeats nothing."""

    def __init__(self, settings: Settings) -> None:
        self._patterns = settings.log_files
        self._tails: dict[str, _Tail] = {}
        self._has_started = False

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, list[LogLine]]]:
        paths = list(dict.fromkeys(path for pattern in self._patterns for path in self._find(guard, pattern)))
        if len(paths) > MAX_FILES:
            why = f"{len(paths)} files match, and only {MAX_FILES} are followed"
            guard.note(Gap("some logs", "failed", why, "Narrow the patterns in log_files."))
        followed = {tail.identity for tail in self._tails.values()}
        for path in paths:
            if path not in self._tails and len(self._tails) < MAX_FILES:
                status = guard.attempt("lines", partial(os.stat, path), path)
                was_renamed = status is not None and _identity(status) in followed
                self._tails[path] = _Tail(path, from_its_end=was_renamed or not self._has_started)
        self._has_started = True
        for path, tail in list(self._tails.items()):
            lines = guard.attempt("lines", tail.read, path)
            yield object(), lines or []
            if lines is not None and path not in paths:
                self._tails.pop(path).close()

    def _find(self, guard: Guard, pattern: Path) -> list[str]:
        def search() -> list[str]:
            return [str(pattern)] if pattern.exists() else sorted(glob.glob(str(pattern)))

        paths = guard.attempt("the list", search, str(pattern))
        if paths == []:
            guard.note(Gap("lines", "absent", "there is no such file yet", "Check log_files.", str(pattern)))
        return list(self._tails) if paths is None else paths
