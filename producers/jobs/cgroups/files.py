"""Reading cgroups, which may vanish at any moment. That gives nothing; any other failure is raised."""

import errno
import os
import resource
import threading
from collections.abc import Iterator

from rackpulse.system.text import to_text

LIMIT_BYTES = 4 * 2**20

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ESRCH)
_SPARE_DESCRIPTORS = 128
_TABLE_BYTES = 8192


def subfolders(folder: str) -> dict[str, int]:
    """The inode of each, by name."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
    except OSError as error:
        _raise_unless_gone(error)
        return {}


def walk(folder: str) -> Iterator[str]:
    """The folder and all below it, the nearest first."""
    waiting = [folder]
    for one in waiting:
        yield one
        waiting += (f"{one}/{name}" for name in sorted(subfolders(one)))


def read(path: str, limit_bytes: int = LIMIT_BYTES) -> str:
    """Without a file object, which would treble the system calls."""
    content = bytearray()
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while len(content) < limit_bytes and (
                part := os.read(descriptor, min(_TABLE_BYTES, limit_bytes))
            ):
                content += part
        finally:
            os.close(descriptor)
    except OSError as error:
        _raise_unless_gone(error)
        return ""
    return to_text(content)


def has_process(cgroup: str) -> bool:
    """The file is opened anew each time: version 1 would repeat its last list to an open one."""
    return read(f"{cgroup}/cgroup.procs", limit_bytes=1).isdigit()


def pids(cgroup: str) -> list[int]:
    return [int(pid) for pid in read(f"{cgroup}/cgroup.procs").split()]


def entry(table: str, name: str) -> int | None:
    """The number on one line of a table such as `memory.stat`."""
    value = f"\n{table}".partition(f"\n{name} ")[2].partition("\n")[0]
    return number(value)


def number(text: str) -> int | None:
    text = text.strip()
    return count if text.isascii() and text.isdigit() and (count := int(text[:20])) < 2**63 else None


class OpenFiles:
    """Files that are read on every tick, and kept open because `pread` costs a tenth of `open`."""

    def __init__(self, keeps_open: bool) -> None:
        """In a copied tree, a file that was replaced would go on giving its old content."""
        self._descriptors: dict[str, int] = {}
        self._lock = threading.Lock()
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS if keeps_open else 0

    def read(self, path: str) -> str:
        # Taken out while in use, so that nobody closes it under a read that hangs.
        with self._lock:
            descriptor = self._descriptors.pop(path, None)
        try:
            if descriptor is None:
                descriptor = os.open(path, os.O_RDONLY)
            content = os.pread(descriptor, _TABLE_BYTES, 0)
            with self._lock:
                if descriptor < self._limit:
                    self._descriptors[path], descriptor = descriptor, None
            return to_text(content)
        except OSError as error:
            _raise_unless_gone(error)
            return ""
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def close(self) -> None:
        with self._lock:
            self._limit = 0
            while self._descriptors:
                os.close(self._descriptors.popitem()[1])


def _raise_unless_gone(error: OSError) -> None:
    if error.errno not in _GONE:
        raise error
