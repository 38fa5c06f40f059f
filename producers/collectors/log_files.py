"""The lines of files that the settings name. A file is known by its inode, which rotation leaves alone."""

import glob
import os
import stat
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.model import LogLine
from rackpulse.model.readings.base import LONG_TEXT_BYTES
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import Gap
from rackpulse.producers.runtime.logs import Limiter
from rackpulse.system.text import to_text

MAX_FILES = 32
_READ_BYTES = 256 * 1024
"""A file that has grown by more since the last tick is read from this far before its end."""
_LINGER_S = 30
"""A program goes on writing to its renamed file until it reopens its log."""
_COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
Identity = tuple[int, int]


class _Tail:
    def __init__(self, path: str, offset: int) -> None:
        self.path = path
        self.listed_at_s = time.monotonic()
        self.lines: deque[LogLine] = deque()
        """They wait here, since the result of a read that comes back late is thrown away."""
        self._limiter = Limiter(path)
        self._descriptor: int | None = None
        self._offset = offset
        self._unfinished = b""

    def read(self) -> None:
        if self._descriptor is None:
            # A link could lead from a folder that users may write to a file that only the agent may read.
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
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
        return True


class LogFileSource:
    """Files that exist at the start are followed from their end, so that a restart repeats nothing."""

    def __init__(self, settings: AgentSettings) -> None:
        self._patterns = settings.log_files
        self._tails: dict[Identity, _Tail] = {}
        self._listed: dict[Path, set[Identity]] = {}
        """What each pattern matched when it last answered."""

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, list[LogLine]]]:
        for pattern in self._patterns:
            self._follow_matches(guard, pattern)
        listed = set().union(*self._listed.values())
        for identity, tail in list(self._tails.items()):
            guard.attempt("lines", tail.read, tail.path)
            yield object(), [tail.lines.popleft() for _ in range(len(tail.lines))]
            if identity in listed:
                tail.listed_at_s = time.monotonic()
            # Under the read's name, so that no file is closed while a read of it hangs.
            elif time.monotonic() - tail.listed_at_s > _LINGER_S and guard.attempt(
                "lines", tail.close, tail.path
            ):
                del self._tails[identity]

    def _follow_matches(self, guard: Guard, pattern: Path) -> None:
        if (files := guard.attempt("the list", partial(_matches, pattern), str(pattern))) is None:
            return
        if not files:
            guard.note(Gap("lines", "absent", "there is no such file yet", "Check log_files.", str(pattern)))
        for identity, (path, size_bytes) in files.items():
            if identity in self._tails:
                continue
            if len(self._tails) < MAX_FILES:
                is_new = pattern in self._listed and identity not in self._listed[pattern]
                self._tails[identity] = _Tail(path, 0 if is_new else size_bytes)
            else:
                why = f"only {MAX_FILES} files are followed"
                guard.note(Gap("some logs", "failed", why, "Narrow the patterns in log_files."))
        self._listed[pattern] = set(files)


def _matches(pattern: Path) -> dict[Identity, tuple[str, int]]:
    """Each file's path and size."""
    files = {}
    for path in [str(pattern)] if pattern.exists() else sorted(glob.glob(str(pattern))):
        with suppress(FileNotFoundError):
            if not path.endswith(_COMPRESSED):
                status = os.lstat(path)
                files[status.st_dev, status.st_ino] = path, status.st_size
    return files
