"""Programs that run for the whole rehearsal, and the clocks that they see."""

import signal
import subprocess
import threading
from pathlib import Path

from tests.support.clocks import WrongClock


class Service:
    """Its log holds the output of all its starts."""

    def __init__(self, log, command, greeting="", environment=None, clock=None):
        self.name, self.log, self.clock = log.stem, log, clock
        self.greeting = greeting
        """What it logs once it works."""
        log.touch()
        self._command, self._environment = list(map(str, command)), environment
        self._process = None
        self._lock = threading.RLock()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def start(self):
        with self._lock, self.log.open("a") as log:
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, timeout_s, number=signal.SIGTERM):
        """Gives the exit status. Like systemd, it kills a program that does not end in time."""
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return 0
        process.send_signal(number)
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            process.kill()
        return _reap(process)

    def revive(self):
        """If it has ended unasked, starts it again and gives its exit status."""
        with self._lock:
            if self._process is None or self._process.poll() is None:
                return None
            status = _reap(self._process)
            self.start()
            return status


def _reap(process):
    """A killed process leaves libfaketime's shared memory behind."""
    status = process.wait()
    for name in ("faketime_shm", "sem.faketime_sem"):
        Path(f"/dev/shm/{name}_{process.pid}").unlink(missing_ok=True)
    return status


class Clock(WrongClock):
    def __init__(self, folder):
        super().__init__(folder / "clock", cache_s=1)
        self.lock = threading.Lock()
        """Held while it is wrong."""
