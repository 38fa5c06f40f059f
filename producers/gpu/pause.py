"""Makes a running agent release the GPUs, since its handles would block a GPU reset or a change of MIG mode.

It works through two files in the spool's folder. One is the request, and its modification time is when the
pause ends. The other is locked by the process that holds the GPUs, so it is free once that process is gone.
"""

import fcntl
import os
import time
from pathlib import Path
from typing import IO

from rackpulse.system.files import is_locked, replacing


class GpuPause:
    def __init__(self, spool_folder: Path) -> None:
        self._request = spool_folder / "gpu.paused"
        self._lock = spool_folder / "gpu.lock"

    def request(self, until_s: float) -> None:
        with replacing(self._request) as scratch:
            scratch.touch()
            os.utime(scratch, (until_s, until_s))

    def withdraw(self) -> None:
        self._request.unlink(missing_ok=True)

    def is_requested(self) -> bool:
        try:
            return self._request.stat().st_mtime > time.time()
        except OSError:
            return False

    def hold(self) -> IO[str]:
        """Take the lock, for the process that will hold the GPUs to inherit."""
        file = self._lock.open("a")
        fcntl.flock(file, fcntl.LOCK_SH)
        return file

    def is_held(self) -> bool:
        return is_locked(self._lock)
