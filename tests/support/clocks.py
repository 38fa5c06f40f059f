"""Wrong wall clocks for child processes, from libfaketime."""

import os
import subprocess

from tests.support.programs import require

# libfaketime 0.9.10 shifts a deadline on the monotonic clock too, which makes time.sleep fail.
_TRUE_SLEEP = """
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
int clock_nanosleep(int id, int flags, const void *until, void *left) {
    return syscall(SYS_clock_nanosleep, id, flags, until, left) ? errno : 0;
}
"""


class WrongClock:
    """A process that is given `environment` follows each `set`. Its monotonic clock stays true."""

    def __init__(self, file, offset_s=0):
        require("faketime", "cc")
        self._file = file
        self.set(offset_s)
        true_sleep = file.with_suffix(".so")
        compiler = ["cc", "-shared", "-fPIC", "-o", true_sleep, "-xc", "-"]
        subprocess.run(compiler, input=_TRUE_SLEEP, text=True, check=True)
        command = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
        self.environment = os.environ | {
            "LD_PRELOAD": f"{true_sleep}:{subprocess.check_output(command, text=True).strip()}",
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # With it, threads spin in their timed waits.
            "NO_FAKE_STAT": "1",
        }

    def set(self, offset_s):
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{offset_s:+d}\n")
        draft.replace(self._file)
