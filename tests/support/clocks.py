"""Wrong wall clocks for child processes, from libfaketime."""

import os
import subprocess

from tests.support.programs import require


class WrongClock:
    """A process that is given `environment` follows each `set`. Its monotonic clock stays true."""

    def __init__(self, file, offset_s=0):
        require("faketime")
        self._file = file
        self.set(offset_s)
        command = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
        self.environment = os.environ | {
            "LD_PRELOAD": subprocess.check_output(command, text=True).strip(),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set(self, offset_s):
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{offset_s:+d}\n")
        draft.replace(self._file)
