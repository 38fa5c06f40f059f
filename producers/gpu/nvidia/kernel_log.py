"""Xids from the kernel's log, which has their history and their text, and works while NVML hangs."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rackpulse.model import Event
from rackpulse.model.readings import MICRO
from rackpulse.model.xid_lines import LineJoiner, dmesg_time_us, find_xid
from rackpulse.producers.runtime.guard import monotonic_us
from rackpulse.producers.runtime.health import Gap, Health, gap_from
from rackpulse.system.text import file_text, to_text

_RECORD = re.compile(r"\d+,(?P<position>\d{1,18}),(?P<since_boot_us>\d{1,15}),[^;]*;")
_READS_PER_TICK = 5_000
_READ_BYTES = 8192
"""The device refuses a smaller read, and gives one record for each."""
_RETRY_S = 60
_WHAT = "Xids with their text and history"


class KernelLog:
    """It never blocks. Each start reads the log from its beginning, and processors drop what they have."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._descriptor: int | None = None
        self._retry_at_s = 0.0
        self._unfinished = b""
        self._line_count = 0
        self._joiner = LineJoiner()
        self._boot_us: int | None = None
        self._caught_up_us: int | None = None
        """By the monotonic clock, since the wall clock may be set back."""
        self.health = Health()

    def read(self) -> list[Event]:
        started_us, events = monotonic_us(), []
        try:
            if self._descriptor is None and time.monotonic() >= self._retry_at_s:
                self._retry_at_s = time.monotonic() + _RETRY_S
                self._open()
            earliest_us = self._caught_up_us
            for line in self._lines(started_us):
                self._line_count += 1
                text = self._joiner.joined(line)
                if ("Xid" in text or "off the bus" in text) and (event := self._parse(text, earliest_us)):
                    events.append(event)
        except OSError as error:
            self.close()
            self.health = Health([self._gap(error)])
        return events

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _open(self) -> None:
        self._descriptor = os.open(self._root / "dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        self._line_count, self._caught_up_us, self._unfinished = 0, None, b""
        self._joiner = LineJoiner()
        self.health = Health(has_values=True)
        if not stat.S_ISCHR(os.fstat(self._descriptor).st_mode):  # A copy counts from its own machine's boot.
            with suppress(OSError, ValueError, IndexError):
                self._boot_us = int(file_text(self._root / "proc/stat").split("btime")[1].split()[0]) * MICRO

    def _lines(self, now_us: int) -> Iterator[str]:
        if self._descriptor is None:
            return
        for _ in range(_READS_PER_TICK):
            try:
                chunk = os.read(self._descriptor, _READ_BYTES)
            except BrokenPipeError:  # The kernel has overwritten records, and goes on with the oldest left.
                continue
            except BlockingIOError:
                chunk = b""
            if not chunk:
                self._caught_up_us = now_us
                return
            *lines, self._unfinished = (self._unfinished[-_READ_BYTES:] + chunk).split(b"\n")
            yield from (to_text(line) for line in lines)

    def _parse(self, line: str, earliest_us: int | None) -> Event | None:
        uptime_us, now_us = monotonic_us(), time.time_ns() // 1000
        if not (record := _RECORD.match(line)):  # A copy may be in dmesg's form.
            return find_xid(line, dmesg_time_us(line) or now_us, self._line_count)
        our_boot_us = now_us - uptime_us
        ts_us = (self._boot_us or our_boot_us) + int(record["since_boot_us"])
        # The log's clock drifts from ours over weeks, but a new record was written since we last looked.
        if earliest_us is not None:
            ts_us = max(ts_us, our_boot_us + earliest_us)
        return find_xid(line, max(0, min(ts_us, now_us)), int(record["position"]))

    def _gap(self, error: OSError) -> Gap:
        if isinstance(error, PermissionError):
            fix = "Give the agent CAP_SYSLOG, or set kernel.dmesg_restrict=0. NVML still reports new Xids."
            return Gap(_WHAT, "denied", f"{self._root / 'dev/kmsg'} is closed to this user", fix)
        return gap_from(
            error, _WHAT, if_absent=f"Make the host's /dev/kmsg available as {self._root / 'dev/kmsg'}."
        )
