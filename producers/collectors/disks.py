"""Traffic on disks, and space in local file systems."""

import os
import re
from functools import partial
from pathlib import Path

from rackpulse.model import DiskReading, FilesystemReading
from rackpulse.model.disks import whole_disks
from rackpulse.model.readings.base import wire_text
from rackpulse.model.units import MILLI
from rackpulse.producers.host.sysfs import UINT64_MAX, parse_count, read_text, sum_counts
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us

_SECTOR_BYTES = 512
# Each field's column in /proc/diskstats, and the factor to its unit.
_DISK_COLUMNS = {
    "reads": (3, 1),
    "read_bytes": (5, _SECTOR_BYTES),
    "writes": (7, 1),
    "written_bytes": (9, _SECTOR_BYTES),
    "busy_us": (12, MILLI),
}
_WATCHED_IN_MEMORY = ("/", "/tmp", "/dev/shm")
_ALWAYS_FULL = ("squashfs", "iso9660", "erofs")
_SHARED_ON_A_DEVICE = ("gpfs", "gfs2", "ocfs2")
_MAX_FILESYSTEMS = 64


class DiskCollector(ThreadedCollector[DiskReading]):
    name, sample_field, is_slow = "disk", "disk", True

    def read(self, guard: Guard) -> Readings[DiskReading]:
        table = guard.attempt("disk traffic", partial(read_text, self.settings.root / "proc/diskstats"))
        read_at_us = monotonic_us()
        lines = map(str.split, (table or "").splitlines())
        devices = {columns[2]: columns for columns in lines if len(columns) >= 14}
        for name, rows in whole_disks(devices, lambda columns: columns[3] == columns[7] == "0").items():
            if self.settings.excludes(name):
                continue
            reading = DiskReading(read_at_us, wire_text(name))
            for field, (column, factor) in _DISK_COLUMNS.items():
                total = sum_counts([parse_count(row[column]) for row in rows])
                is_addable = field != "busy_us" or len(rows) == 1  # Paths' busy times overlap.
                if total is not None and is_addable:
                    setattr(reading, field, min(total * factor, UINT64_MAX))
            yield reading.device, reading


class FilesystemCollector(ThreadedCollector[FilesystemReading]):
    """Network file systems are left out, since every node would ask their servers the same question."""

    name, sample_field, is_slow = "filesystem", "filesystem", True

    def read(self, guard: Guard) -> Readings[FilesystemReading]:
        mounts = guard.attempt("mounts", self._local_mounts) or []
        if len(mounts) > _MAX_FILESYSTEMS:
            why = f"only the {_MAX_FILESYSTEMS} with the shortest paths are read"
            guard.report("some file systems", "absent", why, "Leave others out with exclude_devices.")
        for mount, device, kind in mounts[:_MAX_FILESYSTEMS]:
            read = partial(self._read_space, guard, mount, device, kind)
            if reading := guard.attempt("space", read, mount):
                yield reading.mount, reading

    def _local_mounts(self) -> list[tuple[str, str, str]]:
        """Return each file system's shortest mount point, its device number and its type."""
        root = self.settings.root
        table = root / ("proc/self/mountinfo" if root == Path("/") else "proc/1/mountinfo")
        by_mount = {}  # A later mount hides an earlier one.
        for line in os.fsdecode(table.read_bytes()).split("\n")[:-1]:
            head, _, tail = line.partition(" - ")
            _, _, device, _, escaped, *_ = head.split(" ")
            kind, source, *_ = tail.split(" ")
            mount = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped)
            by_mount[mount] = device, kind, source
        by_device: dict[str, tuple[str, str, str]] = {}
        for mount, (device, kind, source) in sorted(by_mount.items(), key=lambda item: len(item[0])):
            is_local = kind == "zfs" or (source.startswith("/dev/") and kind not in _SHARED_ON_A_DEVICE)
            is_in_memory = mount in _WATCHED_IN_MEMORY and kind in ("tmpfs", "overlay")
            if (is_local or is_in_memory) and kind not in _ALWAYS_FULL:
                by_device.setdefault(device, (mount, device, kind))
        return [entry for entry in by_device.values() if not self.settings.excludes(entry[0])]

    def _read_space(self, guard: Guard, mount: str, device: str, kind: str) -> FilesystemReading | None:
        root = self.settings.root
        path = root / mount.lstrip("/")
        if root != Path("/") and not _is_on_device(path, device, kind):
            fix = f"Mount the host's / at {root}, with its submounts."
            guard.report("space", "absent", f"it is not mounted under {root}", fix, mount)
            return None
        space = os.statvfs(path)
        return FilesystemReading(
            monotonic_us(),
            wire_text(mount),
            wire_text(kind),
            total_bytes=space.f_blocks * space.f_frsize,
            used_bytes=(space.f_blocks - space.f_bfree) * space.f_frsize,
            free_bytes=space.f_bavail * space.f_frsize,
            total_inodes=space.f_files or None,
            used_inodes=space.f_files - space.f_ffree if space.f_files else None,
            # A container sees the host's file systems as read-only, whatever they are to the host.
            read_only=int(bool(space.f_flag & os.ST_RDONLY)) if root == Path("/") else None,
        )


def _is_on_device(path: Path, device: str, kind: str) -> bool:
    if not path.exists():
        return False
    if kind == "btrfs":  # Each subvolume has a device number of its own.
        return path.is_mount()
    number = path.stat().st_dev
    return f"{os.major(number)}:{os.minor(number)}" == device
