"""Calls `perf_event_open`. Everything that asks the running kernel, rather than reads a file, is here."""

import ctypes
import errno
import fcntl
import os
import platform
import resource
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_SYSCALL_NUMBERS = {"x86_64": 298, "aarch64": 241}
# Type, size, config, period, sample type, read format, flags, wakeup, breakpoint type, config1.
_ATTRIBUTES = struct.Struct("=IIQQQQQIIQ")
_READ_TIMES_AND_GROUP = 1 | 2 | 8
_DISABLED = 1
_CLOSE_ON_EXEC = 8
_ENABLE = 0x2400
_ALL_PROCESSES = -1
_SPARE_DESCRIPTORS = 256
_SYSFS_MAGIC, _PROC_MAGIC = 0x62656572, 0x9FA0
_MAGIC_BY_PATH = {
    "proc/cpuinfo": _PROC_MAGIC,
    "sys/bus/event_source/devices": _SYSFS_MAGIC,
    "sys/devices/system/cpu": _SYSFS_MAGIC,
}

_libc = ctypes.CDLL(None, use_errno=True)


class EventConfig(NamedTuple):
    """An event in the form that `perf_event_open` takes."""

    type: int
    config: int
    config1: int = 0


class RawCounts(NamedTuple):
    enabled_ns: int
    running_ns: int  # The part of that time in which the group was on the hardware counters.
    values: tuple[int, ...]


class OpenGroup:
    """A group of open events, which the kernel schedules together or not at all."""

    def __init__(self, events: Sequence[EventConfig], cpu: int, pid: int = _ALL_PROCESSES) -> None:
        self._descriptors: list[int] = []
        try:
            for event in events:
                leader = self._descriptors[0] if self._descriptors else -1
                self._descriptors.append(_open_event(event, pid, cpu, leader))
            fcntl.ioctl(self._descriptors[0], _ENABLE, 0)
        except OSError:
            self.close()
            raise

    def read(self) -> RawCounts:
        layout = struct.Struct(f"={3 + len(self._descriptors)}Q")
        content = os.read(self._descriptors[0], layout.size)
        if len(content) != layout.size:  # The kernel breaks up the groups of a CPU that goes offline.
            raise OSError(errno.ENODEV, "the group has lost events")
        _, enabled_ns, running_ns, *values = layout.unpack(content)
        return RawCounts(enabled_ns, running_ns, tuple(values))

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


class Kernel:
    def is_mounted_at(self, root: Path) -> bool:
        """Whether the root has this kernel's /proc and /sys. A copy could describe a different CPU."""
        return all(_filesystem_magic(root / path) == magic for path, magic in _MAGIC_BY_PATH.items())

    def free_descriptors(self) -> int:
        """Return how many more files may be opened, after leaving some for the rest of the agent."""
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return limit - len(os.listdir("/proc/self/fd")) - _SPARE_DESCRIPTORS

    def open_group(self, events: Sequence[EventConfig], cpu: int) -> OpenGroup:
        return OpenGroup(events, cpu)


def _open_event(event: EventConfig, pid: int, cpu: int, leader: int) -> int:
    if (number := _SYSCALL_NUMBERS.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, "perf_event_open")
    flags = _DISABLED if leader < 0 else 0  # The leader is enabled once the whole group is open.
    attributes = _ATTRIBUTES.pack(
        event.type, _ATTRIBUTES.size, event.config, 0, 0, _READ_TIMES_AND_GROUP, flags, 0, 0, event.config1
    )
    arguments = map(ctypes.c_long, (pid, cpu, leader, _CLOSE_ON_EXEC))
    descriptor: int = _libc.syscall(
        ctypes.c_long(number), ctypes.create_string_buffer(attributes), *arguments
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "perf_event_open")
    return descriptor


def _filesystem_magic(path: Path) -> int | None:
    statfs = (ctypes.c_long * 32)()  # Larger than struct statfs, whose first member is the magic number.
    return None if _libc.statfs(os.fsencode(path), statfs) else int(statfs[0])
