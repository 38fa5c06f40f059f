"""Reads cgroups' files. A cgroup may vanish at any moment, and then reads as empty."""

import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

from rackpulse.producers.host.sysfs import OpenFiles, parse_count, read_text
from rackpulse.producers.runtime.timer import Timer
from rackpulse.system.text import to_text

_LIMIT_BYTES = 4 * 2**20
SETUP_S = 30  # For this long, a new job is searched on every tick for what it has not shown yet.
RECHECK_S = 10  # After that, it is searched this often.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ESRCH)


class JobCgroup(NamedTuple):
    mount: str
    controller: str  # Under cgroup v1, the controller that lists the job's processes. Empty under v2.
    path: str
    inode: int
    job_id: str | None  # If the path tells it.
    uid: int | None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.under(self.controller)

    def under(self, controller: str) -> str:
        return f"{self.mount}/{controller}/{self.path}" if controller else f"{self.mount}/{self.path}"


def subfolders(folder: str) -> dict[str, int]:
    """Return the inode of each subfolder, by its name."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
    except OSError as error:
        _raise_unless_gone(error)
        return {}


def walk(folder: str) -> Iterator[str]:
    """Yield the folder and all folders below it, breadth first."""
    waiting = [folder]
    for one in waiting:
        yield one
        waiting += (f"{one}/{name}" for name in sorted(subfolders(one)))


def read(path: str, limit_bytes: int = _LIMIT_BYTES) -> str:
    try:
        return read_text(path, limit_bytes)
    except OSError as error:
        _raise_unless_gone(error)
        return ""


def reread(files: OpenFiles, folder: str, file: str) -> str:
    """Like `read`, for a file that is read on every tick."""
    try:
        return to_text(files.read(folder, file))
    except OSError as error:
        _raise_unless_gone(error)
        return ""


def has_process(cgroup: str) -> bool:
    """The file is opened each time, since cgroup v1 repeats its last list to a file that stays open."""
    return read(f"{cgroup}/cgroup.procs", limit_bytes=1).isdigit()


def pids(cgroup: str) -> list[int]:
    return [int(pid) for pid in read(f"{cgroup}/cgroup.procs").split()]


def entry(table: str, name: str) -> int | None:
    """Return the number on one line of a table such as `memory.stat`."""
    return number(f"\n{table}".partition(f"\n{name} ")[2].partition("\n")[0])


def number(text: str) -> int | None:
    count = parse_count(text.strip())
    return count if count is not None and count < 2**63 else None


class ProcessFinder:
    """Tells a running job's cgroup from an empty one that the scheduler has left behind."""

    def __init__(self, cgroup: JobCgroup) -> None:
        self._folder = cgroup.folder
        self._last_seen_in: str | None = None
        self._timer = Timer(RECHECK_S)

    def finds_any(self) -> bool:
        if self._last_seen_in and has_process(self._last_seen_in):
            return True
        if self._last_seen_in or self._timer.age_s < SETUP_S or self._timer.take_turn():
            self._last_seen_in = next(filter(has_process, walk(self._folder)), None)
        return self._last_seen_in is not None


def _raise_unless_gone(error: OSError) -> None:
    if error.errno not in _GONE:
        raise error
