"""A clock that jumps, for Python and deltalake alike."""

import os
import shutil
import sys
import time

from rackpulse.sinks.tables.maintenance import retention_record


def restart_under_faketime() -> None:
    """deltalake's checkpoints leave out the files that were removed an hour ago by the C library's clock."""
    if "FAKETIME" in os.environ:
        os.environ.pop("LD_PRELOAD", None)  # The reader keeps the real clock.
        return
    if not shutil.which("faketime"):
        sys.exit("This benchmark needs the program faketime, from libfaketime")
    # Timed waits in the libraries would hang on a false monotonic clock.
    switches = dict.fromkeys(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"], "1")
    os.execvpe("faketime", ["faketime", "-m", "-f", "+0", *sys.orig_argv], os.environ | switches)


class Clock:
    def __init__(self) -> None:
        self._offset_s = 0.0
        # So maintenance takes a jump for time that has passed.
        time.monotonic = retention_record.read_uptime_s = time.time

    def jump_to(self, moment_s: float) -> None:
        self._offset_s += moment_s - time.time()
        os.environ["FAKETIME"] = f"{self._offset_s:+f}"
