"""Keeps a bucket's Parquet files on the local disk, up to a size. They never change, so none goes stale.

All of a user's processes share the folder. A file that is evicted while it is open stays readable.
"""

import hashlib
import os
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rackpulse.system.files import LOW_DISK_BYTES, free_bytes, make_writable_folder
from rackpulse.system.logs import Warnings

_EVICT_TO_SHARE, _CHECK_AFTER_SHARE = 0.8, 0.02
"""Listing the folder is slow, so eviction leaves room for what ten processes add between their checks."""
_BLOCK_BYTES = 4096
_ABANDONED_AFTER_S = 3600
_TOUCH_AFTER_S, _IN_USE_FOR_S = 60, 300
_SCRATCH = ".tmp"


class FileCache:
    """A thread-safe cache that evicts the least recently opened files."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes
        self._lock = threading.Lock()
        self._bytes_until_check = 0.0
        self._warnings = Warnings(period_s=3600)

    def open(self, address: str, download: Callable[[BinaryIO], None]) -> BinaryIO:
        with suppress(FileNotFoundError):
            cached = self._path(address).open("rb", buffering=0)
            status = os.fstat(cached.fileno())
            if status.st_size:  # Copies are not synced, so a power cut can empty one.
                if abs(time.time() - status.st_mtime) > _TOUCH_AFTER_S:
                    os.utime(cached.fileno())
                return cached
            cached.close()
        scratch = self.new_file()
        try:
            with scratch.open("w+b") as target:
                download(target)
            opened = scratch.open("rb", buffering=0)
            self.keep(address, scratch)
            return opened
        finally:
            scratch.unlink(missing_ok=True)

    def new_file(self) -> Path:
        if not self._folder.is_dir():  # People delete their caches at any time.
            make_writable_folder(self._folder, "cache (see XDG_CACHE_HOME)")
        path = self._folder / f"{uuid.uuid4().hex}{_SCRATCH}"
        path.touch(0o600)
        return path

    def keep(self, address: str, scratch: Path) -> None:
        """Move a file from `new_file` into the cache."""
        size_bytes = max(scratch.stat().st_size, _BLOCK_BYTES)
        scratch.replace(self._path(address))
        with self._lock:
            self._bytes_until_check -= size_bytes
            if self._bytes_until_check < 0:
                self._evict()

    def has(self, address: str) -> bool:
        return self._path(address).exists()

    def has_room(self) -> bool:
        """Whether the cache's disk has room. This evicts first, since other programs may have filled it."""
        with self._lock, suppress(FileNotFoundError):
            self._evict()
        return not self._folder.exists() or free_bytes(self._folder) >= LOW_DISK_BYTES

    def discard(self, address: str) -> None:
        self._path(address).unlink(missing_ok=True)

    def _evict(self) -> None:
        files = []
        for entry in list(os.scandir(self._folder)):
            with suppress(FileNotFoundError):
                status = entry.stat()
                if not entry.name.endswith(_SCRATCH):
                    files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), entry.path))
                elif time.time() - status.st_mtime > _ABANDONED_AFTER_S:
                    os.unlink(entry.path)
        used_bytes = sum(size_bytes for _, size_bytes, _ in files)
        # On a small disk, leave half of the room to other programs.
        limit_bytes = min(self._limit_bytes, (used_bytes + free_bytes(self._folder)) / 2)
        self._bytes_until_check = _CHECK_AFTER_SHARE * limit_bytes
        for used_at_s, size_bytes, path in sorted(files):
            if used_bytes <= _EVICT_TO_SHARE * limit_bytes:
                break
            if time.time() - used_at_s < _IN_USE_FOR_S:
                self._warnings.warn(
                    "small",
                    f"The cache in {self._folder} is too small to keep the files in use, so reading is slow: "
                    f"it may hold {limit_bytes / 1e6:,.0f} MB; see cache_mb",
                )
            Path(path).unlink(missing_ok=True)
            used_bytes -= size_bytes

    def _path(self, address: str) -> Path:
        return self._folder / hashlib.sha256(address.encode()).hexdigest()[:32]
