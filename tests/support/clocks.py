"""Wrong wall clocks for child processes, from libfaketime."""

import os
import subprocess
from pathlib import Path

from tests.support.programs import require
from tests.support.trees import write


class WrongClock:
    """A process with `variables` in its environment follows each `set`, at most `cache_s` later.

    Its monotonic clock and files' times stay right.
    """

    def __init__(self, file, offset_s=0, cache_s=0):
        require("faketime", "cc")
        self._file = file
        self.set(offset_s)
        source, true_sleep = Path(__file__).with_name("monotonic_sleep.c"), file.with_suffix(".so")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", true_sleep, source], check=True)
        # The program `faketime` knows the path, but fails if a killed process with its id left a semaphore.
        [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        self.variables = {
            "LD_PRELOAD": f"{true_sleep}:{library}",
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # With it, threads spin in their timed waits.
            "NO_FAKE_STAT": "1",
        } | ({"FAKETIME_CACHE_DURATION": str(cache_s)} if cache_s else {"FAKETIME_NO_CACHE": "1"})

    @property
    def environment(self):
        return os.environ | self.variables

    def set(self, offset_s):
        write(self._file.parent, {self._file.name: f"{offset_s:+}\n"})
