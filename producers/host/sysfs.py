"""Reads the kernel's small files, above all those of devices in sysfs."""

import errno
import math
import os
import re
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from rackpulse.config.agent import AgentSettings
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError, explain_error
from rackpulse.system.text import to_text

T = TypeVar("T")
_Failure = tuple[float, CollectionError | None]  # When to try a file again, and what to report until then.

UINT64_MAX = 2**64 - 1
_RETRY_MISSING_S = 5
_RETRY_DENIED_S = 60
RETRY_REFUSED_S = 3600
_SPARE_DESCRIPTORS = 128  # These are left for the rest of the agent.
SETTLED_NS = 10**9
_VALUE_BYTES = 256
_TABLE_BYTES = 8192
_CHUNK_BYTES = 65536
_RANGE = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)


def parse_count(text: str | bytes | None) -> int | None:
    """Parse an unsigned 64-bit number. Return None for anything else, such as `N/A (no PMA)` or -1."""
    if text and text.isascii() and text.isdigit() and len(text) <= 20 and (count := int(text)) <= UINT64_MAX:
        return count
    return None


def parse_ranges(text: str) -> list[int]:
    """Expand a list of CPUs or bits such as `0-3,8`, keeping its order."""
    ranges = _RANGE.findall(text)
    return [number for first, last in ranges for number in range(int(first), int(last or first) + 1)]


def sum_counts(counts: Sequence[int | None]) -> int | None:
    """Return None if any count is missing, since a partial sum would pass for the whole."""
    return None if None in counts else min(sum(filter(None, counts)), UINT64_MAX)


def read_bytes(path: Path | str, limit_bytes: int = 2**30) -> bytes:
    """Read a file without a file object, which would treble the system calls."""
    descriptor, content = os.open(path, os.O_RDONLY), bytearray()
    try:
        while len(content) < limit_bytes and (part := os.read(descriptor, min(_CHUNK_BYTES, limit_bytes))):
            content += part
    finally:
        os.close(descriptor)
    return bytes(content)


def read_text(path: Path | str, limit_bytes: int = 2**30) -> str:
    return to_text(read_bytes(path, limit_bytes))


def read_optional(path: Path | str) -> str:
    """Return the file's stripped text, or an empty string if it cannot be read."""
    with suppress(OSError):
        return read_text(path).strip()
    return ""


def list_names(folder: Path | str) -> list[str]:
    """Return the sorted names in a folder. A missing folder has none."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


@lru_cache(maxsize=256)
def _text(content: bytes) -> str:
    return to_text(content).strip()


@lru_cache(maxsize=1024)  # Most counters do not change, and most of those are 0.
def _count(content: bytes) -> int | None:
    return parse_count(content.strip())


class OpenFiles:
    """Keeps open the files that are read on every tick, because `pread` costs a tenth of `open`."""

    def __init__(self, limit_bytes: int = _TABLE_BYTES) -> None:
        self._limit_bytes = limit_bytes
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
        self._descriptors: dict[str, int] = {}
        self._folders: set[str] = set()  # Those in which a file has been opened.
        self._changed_ns: int | None = None

    def read(self, folder: str, file: str) -> bytes:
        """Return the start of the file. Files in different folders must have different names."""
        # The descriptor is taken out while in use, so that nobody closes it under a read that hangs.
        descriptor = self._descriptors.pop(file, None)
        if descriptor is None:
            descriptor = os.open(path := f"{folder}/{file}", os.O_RDONLY)
            self._folders.add(os.path.dirname(path))
        try:
            content = os.pread(descriptor, self._limit_bytes, 0)
        except OSError:
            os.close(descriptor)
            raise
        if descriptor < self._descriptor_limit:
            self._descriptors[file] = descriptor
        else:
            os.close(descriptor)
        return content

    def forget_replaced(self) -> None:
        """Reopen replaced files. In a copied tree, unlike sysfs, they would go on giving old content."""
        try:
            changed_ns = max([os.stat(folder).st_ctime_ns for folder in self._folders.copy()], default=0)
        except OSError:
            changed_ns = time.time_ns()
            self._folders.clear()
        if changed_ns != self._changed_ns:
            self._close_all()
            # File times are coarse, so a very recent change may hide a second one.
            self._changed_ns = changed_ns if time.time_ns() - changed_ns > SETTLED_NS else None

    def close(self) -> None:
        self._descriptor_limit = 0
        self._close_all()

    def _close_all(self) -> None:
        for file in list(self._descriptors):
            if (descriptor := self._descriptors.pop(file, None)) is not None:
                os.close(descriptor)


class Device:
    """Reads the files in one device's folder. A file that fails is left alone for a while."""

    def __init__(self, folder: Path, inode: int) -> None:
        self.folder = str(folder)
        self.inode = inode
        # Linux allows names that are not UTF-8, and messages do not.
        self.name = wire_text(to_text(os.fsencode(folder.name)))
        self.files = OpenFiles(_VALUE_BYTES)
        self._failures: dict[str, _Failure] = {}
        self._answered: set[str] = set()
        self._fixed_counts: dict[str, int | None] = {}
        self._existence: dict[str, tuple[bool, float]] = {}

    def text(self, guard: Guard, file: str) -> str | None:
        content = self._contents(guard, [file]).get(file)
        return None if content is None else _text(content)

    def fact(self, guard: Guard, file: str) -> str | None:
        """Read text that is seldom needed, without keeping its file open. Many devices lack such files."""
        text = self._optional(guard, file, partial(read_text, f"{self.folder}/{file}", _VALUE_BYTES))
        return wire_text((text or "").strip()) or None

    def names(self, guard: Guard, folder: str) -> list[str] | None:
        """List a subfolder, or return None if it does not answer."""
        return guard.attempt(folder, partial(list_names, f"{self.folder}/{folder}"), self.name)

    def target(self, guard: Guard, link: str) -> Path | None:
        return self._optional(guard, link, lambda: Path(self.folder, link).resolve(strict=True))

    def driver(self, guard: Guard) -> str | None:
        link = self._optional(guard, "driver", partial(os.readlink, f"{self.folder}/device/driver"))
        return wire_text(os.path.basename(link)) if link else None

    def count(self, guard: Guard, file: str) -> int | None:
        content = self._contents(guard, [file]).get(file)
        return None if content is None else _count(content)

    def counts(
        self, guard: Guard, files: Sequence[str], *, asks_firmware: bool = False
    ) -> dict[str, int | None]:
        """Read a number from each file. Files that cannot be read are left out."""
        contents = self._contents(guard, files, asks_firmware)
        return dict(zip(contents, map(_count, contents.values()), strict=True))

    def fixed_count(self, guard: Guard, file: str) -> int | None:
        """Read a number that never changes. It is remembered, so a later failure cannot lose it."""
        if self._fixed_counts.get(file) is None:
            self._fixed_counts[file] = self.count(guard, file)
        return self._fixed_counts[file]

    def has(self, guard: Guard, file: str) -> bool:
        exists, checked_s = self._existence.get(file, (False, -math.inf))
        if not exists and time.monotonic() - checked_s > _RETRY_MISSING_S:
            exists = bool(guard.call(self.name, file, os.path.exists, f"{self.folder}/{file}"))
            self._existence[file] = exists, time.monotonic()
        return exists

    def _contents(self, guard: Guard, files: Sequence[str], asks_firmware: bool = False) -> dict[str, bytes]:
        contents, read = {}, self.files.read
        for file in guard.each(self.name, self._due(guard, files) if self._failures else files):
            try:
                contents[file] = read(self.folder, file)
            except OSError as error:
                _, to_report = self._failures[file] = self._classify(error, file, asks_firmware)
                if to_report:
                    guard.errors.append(to_report)
        if asks_firmware:
            self._answered.update(contents)
        return contents

    def _due(self, guard: Guard, files: Sequence[str]) -> Iterator[str]:
        """Skip the files that have recently failed, and report their errors again."""
        for file in files:
            retry_at_s, error = self._failures.get(file, (0, None))
            if time.monotonic() >= retry_at_s:
                yield file
            elif error:
                guard.errors.append(error)

    def _optional(self, guard: Guard, name: str, read: Callable[[], T]) -> T | None:
        try:
            return guard.call(self.name, name, read)
        except OSError:
            return None

    def _classify(self, error: OSError, file: str, asks_firmware: bool) -> _Failure:
        now_s = time.monotonic()
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENODEV):
            return now_s + _RETRY_MISSING_S, None
        what = "counters" if asks_firmware else file
        if error.errno in (errno.EACCES, errno.EPERM):
            return now_s + _RETRY_DENIED_S, explain_error(error, what, self.name)
        if asks_firmware and error.errno in (errno.EINVAL, errno.EOPNOTSUPP):
            # Each refusal writes to the kernel log, so only a counter that once answered is tried again.
            fix = "If the adapter only manages a switch, add it to exclude_devices."
            refusal = CollectionError("some counters", "absent", "the firmware refuses them", fix, self.name)
            return now_s + RETRY_REFUSED_S if file in self._answered else math.inf, refusal
        # Drivers use many different errors to say that a link has no speed, or a sensor no value.
        is_fault = asks_firmware or error.errno in (errno.EMFILE, errno.ENFILE)
        return now_s, explain_error(error, what, self.name) if is_fault else None


class DeviceClass:
    """Tracks the devices in `sys/class/<name>` as they come and go. Excluded ones are never read."""

    def __init__(self, settings: AgentSettings, name: str) -> None:
        self._folder = settings.root / "sys" / "class" / name
        self._on_sysfs = os.path.ismount(settings.root / "sys")
        self._excludes = settings.excludes
        self._inodes: dict[str, int] = {}
        self._devices: dict[str, Device] = {}

    def scan(self, guard: Guard) -> list[Device]:
        inodes = guard.attempt("the list", self._list_inodes, str(self._folder))
        if inodes is not None and inodes != self._inodes:
            self._inodes = inodes
            for name in [name for name, device in self._devices.items() if inodes.get(name) != device.inode]:
                self._devices.pop(name).files.close()
            for name in sorted(inodes.keys() - self._devices.keys()):
                if not self._excludes(name):
                    self._devices[name] = Device(self._folder / name, inodes[name])
        if not self._on_sysfs:
            for device in self._devices.values():
                guard.call(device.name, "the folders", device.files.forget_replaced)
        return list(self._devices.values())

    def _list_inodes(self) -> dict[str, int]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._folder) as entries:
            # In sysfs every link is a device. Following them would cost a system call each.
            return {
                entry.name: entry.inode()
                for entry in entries
                if (self._on_sysfs and entry.is_symlink()) or entry.is_dir()
            }
        return {}
