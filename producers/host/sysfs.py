"""Reading devices' small files, which are kept open because `pread` costs a tenth of `open`."""

import errno
import math
import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from rackpulse.config.agent import AgentSettings
from rackpulse.model.readings import wire_text
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import Gap, gap_from
from rackpulse.system.text import to_text

T = TypeVar("T")

_RETRY_MISSING_S = 5
_RETRY_DENIED_S = 60
_RETRY_REFUSED_S = 3600
_SPARE_DESCRIPTORS = 128
_SETTLED_NS = 10**9
_VALUE_BYTES = 256
_CHUNK_BYTES = 65536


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
        except (FileNotFoundError, NotADirectoryError):
            return {}

    return guard.attempt("the list", scan, str(folder))


class _Failure(NamedTuple):
    retry_at_s: float
    gap: Gap | None


def read_text(path: str) -> str:
    """Without a file object, which would treble the system calls."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return to_text(b"".join(iter(partial(os.read, descriptor, _CHUNK_BYTES), b"")))
    finally:
        os.close(descriptor)


def _read_once(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return _text(os.read(descriptor, _VALUE_BYTES))
    finally:
        os.close(descriptor)


def _text(content: bytes) -> str:
    return to_text(content).strip()


@lru_cache(maxsize=1024)  # Most counters stand still, and most of those at 0.
def _count(content: bytes) -> int | None:
    return parse_count(_text(content))


class Device:
    """The files under one device's folder."""

    def __init__(self, folder: Path, inode: int) -> None:
        self.folder = str(folder)
        self.inode = inode
        # Linux allows names that are not UTF-8; the wire does not.
        self.name = wire_text(to_text(os.fsencode(folder.name)))
        self._descriptors: dict[str, int] = {}
        self._failures: dict[str, _Failure] = {}
        self._answered: set[str] = set()
        self._subfolders: set[str] = set()
        """Those in which a file has been opened."""
        self._changed_ns: int | None = None
        self._fixed_counts: dict[str, int | None] = {}
        self._existence: dict[str, tuple[bool, float]] = {}
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS

    def text(self, guard: Guard, file: str) -> str | None:
        content = self._contents(guard, [file], asks_firmware=False).get(file)
        return None if content is None else _text(content)

    def fact(self, guard: Guard, file: str) -> str | None:
        """Text that is seldom read, so its file is not kept open. Many devices lack it."""
        return self._optional(guard, file, lambda: wire_text(_read_once(f"{self.folder}/{file}"))) or None

    def names(self, guard: Guard, folder: str) -> list[str] | None:
        """What a subfolder holds. None means that it does not answer."""

        def listing() -> list[str]:
            try:
                return sorted(os.listdir(f"{self.folder}/{folder}"))
            except (FileNotFoundError, NotADirectoryError):
                return []

        return guard.attempt(folder, listing, self.name)

    def target(self, guard: Guard, link: str) -> Path | None:
        return self._optional(guard, link, lambda: Path(self.folder, link).resolve(strict=True))

    def driver(self, guard: Guard) -> str | None:
        link = self._optional(guard, "driver", partial(os.readlink, f"{self.folder}/device/driver"))
        return wire_text(os.path.basename(link)) if link else None

    def count(self, guard: Guard, file: str) -> int | None:
        return self.counts(guard, [file]).get(file)

    def counts(
        self, guard: Guard, files: Sequence[str], *, asks_firmware: bool = False
    ) -> dict[str, int | None]:
        """Those that cannot be read are left out."""
        contents = self._contents(guard, files, asks_firmware)
        return dict(zip(contents, map(_count, contents.values()), strict=True))

    def fixed_count(self, guard: Guard, file: str) -> int | None:
        """A number that lasts as long as the device, so that no later failure can take it away."""
        if self._fixed_counts.get(file) is None:
            self._fixed_counts[file] = self.count(guard, file)
        return self._fixed_counts[file]

    def has(self, guard: Guard, file: str) -> bool:
        exists, checked_s = self._existence.get(file, (False, -math.inf))
        if not exists and time.monotonic() - checked_s > _RETRY_MISSING_S:
            exists = bool(guard.call(self.name, file, os.path.exists, f"{self.folder}/{file}"))
            self._existence[file] = exists, time.monotonic()
        return exists

    def forget_replaced_files(self) -> None:
        """On sysfs a removed file fails to read. In a copied tree it would go on giving its old content."""
        try:
            changed_ns = max([os.stat(folder).st_ctime_ns for folder in self._subfolders.copy()], default=0)
        except OSError:
            changed_ns = time.time_ns()
            self._subfolders.clear()
        if changed_ns != self._changed_ns:
            self._close_files()
        # File times are coarse, so a second change may hide behind one that is very new.
        self._changed_ns = changed_ns if time.time_ns() - changed_ns > _SETTLED_NS else None

    def close(self) -> None:
        self._descriptor_limit = 0
        self._close_files()

    def _close_files(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _contents(self, guard: Guard, files: Sequence[str], asks_firmware: bool) -> dict[str, bytes]:
        contents, descriptors = {}, self._descriptors
        for file in guard.each(self.name, self._due(guard, files) if self._failures else files):
            # Taken out while in use, so that nobody closes it under a read that hangs.
            descriptor = descriptors.pop(file, None)
            try:
                if descriptor is None:
                    descriptor = self._open(file)
                contents[file] = os.pread(descriptor, _VALUE_BYTES, 0)
                if descriptor < self._descriptor_limit:
                    descriptors[file] = descriptor
                    continue
            except OSError as error:
                _, gap = self._failures[file] = self._judge(error, file, asks_firmware)
                if gap:
                    guard.note(gap)
            if descriptor is not None:
                os.close(descriptor)
        self._answered.update(contents)
        return contents

    def _due(self, guard: Guard, files: Sequence[str]) -> Iterator[str]:
        """Leaves out those that have lately failed, whose gaps still stand."""
        for file in files:
            if (failure := self._failures.get(file)) is None or time.monotonic() >= failure.retry_at_s:
                yield file
            elif failure.gap:
                guard.note(failure.gap)

    def _open(self, file: str) -> int:
        path = f"{self.folder}/{file}"
        descriptor = os.open(path, os.O_RDONLY)
        self._subfolders.add(os.path.dirname(path))
        return descriptor

    def _optional(self, guard: Guard, name: str, read: Callable[[], T]) -> T | None:
        try:
            return guard.call(self.name, name, read)
        except OSError:
            return None

    def _judge(self, error: OSError, file: str, asks_firmware: bool) -> _Failure:
        now_s = time.monotonic()
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENODEV):
            return _Failure(now_s + _RETRY_MISSING_S, None)
        what = "counters" if asks_firmware else file
        if error.errno in (errno.EACCES, errno.EPERM):
            return _Failure(now_s + _RETRY_DENIED_S, gap_from(error, what, self.name))
        if asks_firmware and error.errno in (errno.EINVAL, errno.EOPNOTSUPP):
            # Each refusal makes a kernel log line. Only a counter that has answered before may do so again.
            fix = "If the adapter only manages a switch, add it to exclude_devices."
            gap = Gap("some counters", "absent", "the firmware refuses them", fix, self.name)
            return _Failure(now_s + _RETRY_REFUSED_S if file in self._answered else math.inf, gap)
        # Drivers use all manner of errors to say that a link has no speed, or a sensor no value.
        is_fault = asks_firmware or error.errno in (errno.EMFILE, errno.ENFILE)
        return _Failure(now_s, gap_from(error, what, self.name) if is_fault else None)


class DeviceClass:
    """The devices in `sys/class/<name>`, as they come and go. Excluded ones are never read."""

    def __init__(self, settings: AgentSettings, name: str) -> None:
        self._folder = settings.root / "sys" / "class" / name
        self._on_sysfs = os.path.ismount(settings.root / "sys")
        self._excludes = settings.excludes
        self._devices: dict[str, Device] = {}

    def scan(self, guard: Guard) -> list[Device]:
        inodes = list_folder(guard, self._folder)
        if inodes is not None:
            for name in [name for name, device in self._devices.items() if inodes.get(name) != device.inode]:
                self._devices.pop(name).close()
            for name in sorted(inodes.keys() - self._devices.keys()):
                if not self._excludes(name):
                    self._devices[name] = Device(self._folder / name, inodes[name])
        if not self._on_sysfs:
            for device in self._devices.values():
                guard.call(device.name, "the folders", device.forget_replaced_files)
        return list(self._devices.values())
