"""Follows the files in `log_files`. Each is identified by its inode, which survives rotation."""

import glob
import os
import stat
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.model import LogLine, Sample
from rackpulse.model.readings.base import LONG_TEXT_BYTES
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.logs import LogRateLimiter
from rackpulse.system.text import to_text

MAX_FILES = 32
_READ_BYTES = 256 * 1024  # If a file has grown by more since the last tick, only its end is read.
_LINGER_S = 30  # A program goes on writing to its renamed file until it reopens its log.
_COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
_FileId = tuple[int, int]  # The device and the inode.


class _Tail:
    def __init__(self, path: str, offset: int) -> None:
        self.path = path
        self.listed_at_s = time.monotonic()
        self.lines: deque[LogLine] = deque()  # Kept here, since a late call's return value is discarded.
        self._limiter = LogRateLimiter(path)
        self._descriptor: int | None = None
        self._offset = offset
        self._unfinished = b""

    def read(self) -> None:
        if self._descriptor is None:
            # Symbolic links are refused: a user could point one at a file that only the agent may read.
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        if status.st_size < self._offset:
            self._offset, self._unfinished = 0, b""
        skipped_bytes = max(status.st_size - self._offset - _READ_BYTES, 0)
        chunk = os.pread(self._descriptor, _READ_BYTES, self._offset + skipped_bytes)
        self._offset += skipped_bytes + len(chunk)
        chunk = chunk.partition(b"\n")[2] if skipped_bytes else self._unfinished + chunk
        *lines, unfinished = chunk.split(b"\n")
        self._unfinished = unfinished[: 4 * LONG_TEXT_BYTES]
        texts = [to_text(line).rstrip("\r") for line in lines]
        self.lines += self._limiter.admit(texts, skipped_bytes)

    def close(self) -> bool:
        """Return True, so that the caller can tell this from a call that the guard has skipped."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
        return True


class LogFileCollector(ThreadedCollector[list[LogLine]]):
    """Files that exist at the start are followed from their end, so that a restart repeats nothing."""

    name, measures = "log_files", "lines, in logs"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if not settings.log_files:
            self.why_off = CollectionError("logs", "off", "the settings name no file", "Add it to log_files.")
        self._tails: dict[_FileId, _Tail] = {}
        self._listed: dict[Path, set[_FileId]] = {}  # What each pattern last matched.

    def read(self, guard: Guard) -> Readings[list[LogLine]]:
        for pattern in self.settings.log_files:
            self._follow_matches(guard, pattern)
        listed = set().union(*self._listed.values())
        for file_id, tail in list(self._tails.items()):
            guard.attempt("lines", tail.read, tail.path)
            yield object(), [tail.lines.popleft() for _ in range(len(tail.lines))]
            if file_id in listed:
                tail.listed_at_s = time.monotonic()
            is_stale = time.monotonic() - tail.listed_at_s > _LINGER_S
            # The call has the same name as the read, so that no file is closed while a read of it hangs.
            if is_stale and guard.attempt("lines", tail.close, tail.path):
                del self._tails[file_id]

    def add(self, sample: Sample, readings: list[list[LogLine]]) -> None:
        sample.logs += (line for lines in readings for line in lines)

    def _follow_matches(self, guard: Guard, pattern: Path) -> None:
        if (files := guard.attempt("the list", partial(_matches, pattern), str(pattern))) is None:
            return
        if not files:
            guard.report("lines", "absent", "there is no such file yet", "Check log_files.", str(pattern))
        for file_id, (path, size_bytes) in files.items():
            if file_id in self._tails:
                continue
            if len(self._tails) < MAX_FILES:
                is_new = pattern in self._listed and file_id not in self._listed[pattern]
                self._tails[file_id] = _Tail(path, 0 if is_new else size_bytes)
            else:
                why = f"only {MAX_FILES} files are followed"
                guard.report("some logs", "failed", why, "Narrow the patterns in log_files.")
        self._listed[pattern] = set(files)


def _matches(pattern: Path) -> dict[_FileId, tuple[str, int]]:
    """Return the path and size of each file that matches."""
    files = {}
    for path in [str(pattern)] if pattern.exists() else sorted(glob.glob(str(pattern))):
        with suppress(FileNotFoundError):
            if not path.endswith(_COMPRESSED):
                status = os.lstat(path)
                files[status.st_dev, status.st_ino] = path, status.st_size
    return files
