"""Reading devices' small files, which are kept open because `pread` costs a tenth of `open`."""

import errno
import math
import os
import resource
import time
from pathlib import Path

from rackpulse.producers.guard import Guard

_RETRY_MISSING_S = 5
_RETRY_REFUSED_S = 3600
_SPARE_DESCRIPTORS = 128


def parse_count(text: str | None) -> int | None:
    """A whole number that the wire can carry. Anything else, such as `N/A (no PMA)` or -1, is None."""
    if text and text.isascii() and text.isdigit() and len(text) <= 20 and (count := int(text)) < 2**64:
        return count
    return None


def list_folder(guard: Guard, folder: Path) -> dict[str, int] | None:
    """The inode of each subfolder by name. None means that the folder does not answer."""

    def scan() -> dict[str, int]:
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry.inode() for entry in entries if entry.is_dir()}
        except OSError:
            return {}

    return guard.call(str(folder), "listing", scan)


class Device:
    """The files under one device's folder."""

    def __init__(self, folder: Path, inode: int, on_sysfs: bool) -> None:
        self.folder = folder
        self.inode = inode
        # Linux allows names that are not UTF-8; the wire does not.
        self.name = os.fsencode(folder.name).decode(errors="backslashreplace")
        self._label = str(folder)
        self._on_sysfs = on_sysfs
        self._descriptors: dict[str, int] = {}
        self._retry_at_s: dict[str, float] = {}
        self._fixed_counts: dict[str, int | None] = {}
        self._existence: dict[str, tuple[bool, float]] = {}
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS

    def text(self, guard: Guard, file: str, *, asks_firmware: bool = False) -> str | None:
        """The file's content. Each refusal by firmware makes a kernel log line, so we seldom ask again."""
        if file in self._retry_at_s and time.monotonic() < self._retry_at_s[file]:
            return None
        try:
            return guard.call(self._label, file, self._read, file)
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                self._retry_at_s[file] = time.monotonic() + _RETRY_MISSING_S
            elif asks_firmware and error.errno in (errno.EINVAL, errno.EOPNOTSUPP):
                self._retry_at_s[file] = time.monotonic() + _RETRY_REFUSED_S
            return None

    def count(self, guard: Guard, file: str, *, asks_firmware: bool = False) -> int | None:
        return parse_count(self.text(guard, file, asks_firmware=asks_firmware))

    def fixed_count(self, guard: Guard, file: str) -> int | None:
        """A number that lasts as long as the device, so that no later failure can take it away."""
        if self._fixed_counts.get(file) is None:
            self._fixed_counts[file] = self.count(guard, file)
        return self._fixed_counts[file]

    def has(self, guard: Guard, file: str) -> bool:
        exists, checked_s = self._existence.get(file, (False, -math.inf))
        if not exists and time.monotonic() - checked_s > _RETRY_MISSING_S:
            exists = bool(guard.call(self._label, file, os.path.exists, self.folder / file))
            self._existence[file] = exists, time.monotonic()
        return exists

    def close(self) -> None:
        self._descriptor_limit = 0
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _read(self, file: str) -> str:
        # Taken out while in use, so that nobody closes it under a read that hangs.
        descriptor = self._descriptors.pop(file, None)
        # On sysfs a removed file fails to read. In a copied tree it would go on giving its old content.
        if descriptor is not None and not self._on_sysfs and os.fstat(descriptor).st_nlink == 0:
            os.close(descriptor)
            descriptor = None
        if descriptor is None:
            descriptor = os.open(self.folder / file, os.O_RDONLY)
        try:
            content = os.pread(descriptor, 256, 0)
        except OSError:
            os.close(descriptor)
            raise
        if descriptor < self._descriptor_limit:
            self._descriptors[file] = descriptor
        else:
            os.close(descriptor)
        return content.decode(errors="replace").strip()


class DeviceClass:
    """The devices in `sys/class/<name>`, as they come and go."""

    def __init__(self, root: Path, name: str) -> None:
        self._folder = root / "sys" / "class" / name
        self._on_sysfs = os.path.ismount(root / "sys")
        self._devices: dict[str, Device] = {}

    def scan(self, guard: Guard) -> list[Device]:
        inodes = list_folder(guard, self._folder)
        if inodes is not None:
            for name in [name for name, device in self._devices.items() if inodes.get(name) != device.inode]:
                self._devices.pop(name).close()
            for name in sorted(inodes.keys() - self._devices.keys()):
                self._devices[name] = Device(self._folder / name, inodes[name], self._on_sysfs)
        return list(self._devices.values())
