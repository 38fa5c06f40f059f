"""A clock that jumps, for Python and deltalake alike."""

import os
import shutil
import sys
import time
from pathlib import Path


def restart_under_faketime() -> None:
    """deltalake's vacuum and log clean-up ask the C library for the time, out of Python's reach."""
    if "FAKETIME" in os.environ:
        os.environ.pop("LD_PRELOAD", None)  # The reader keeps the real clock.
        return
    if not shutil.which("faketime"):
        sys.exit("This benchmark needs the program faketime, from libfaketime")
    # Timed waits in the libraries would hang on a false monotonic clock.
    switches = dict.fromkeys(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"], "1")
    os.execvpe("faketime", ["faketime", "-m", "-f", "+0", *sys.orig_argv], os.environ | switches)


class Clock:
    """It must stay in the past: files that the kernel has dated later than it are the new ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started_s = time.time()
        self._offset_s = 0.0
        time.monotonic = time.time  # For the upkeep's timers.

    def jump_to(self, moment_s: float) -> None:
        now_s = time.time()
        for path in self._folder.rglob("*"):
            if path.stat().st_mtime > self._started_s:
                os.utime(path, (now_s, now_s))
        self._offset_s += moment_s - now_s
        os.environ["FAKETIME"] = f"{self._offset_s:+f}"
