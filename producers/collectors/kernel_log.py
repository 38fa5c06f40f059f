"""GPU faults from the kernel log, which has their history and text, and works while the GPU driver hangs."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rackpulse.model import Event, LogLine, Sample
from rackpulse.model.gpus.xid_lines import LineJoiner, dmesg_time_us
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import MICRO
from rackpulse.producers.gpu.backend import GpuBackend
from rackpulse.producers.host.sysfs import read_text
from rackpulse.producers.runtime.collector import Collector
from rackpulse.producers.runtime.health import CollectionError, Health, explain_error
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.timer import Timer, monotonic_us
from rackpulse.system.text import to_text

READS_PER_TICK = 5_000
_READ_BYTES = 8192  # /dev/kmsg refuses a smaller read, and returns one record for each read.
_RETRY_S = 60
_RECORD = re.compile(r"\d+,(?P<position>\d{1,18}),(?P<since_boot_us>\d{1,15}),[^;]*;")
_WHAT = "GPU faults with their text and history"


class KernelLogCollector(Collector):
    """Its reads never block, so it needs no thread. It starts at the log's top; processors drop repeats."""

    name, measures = "kernel_log", "GPU faults, in events"
    needs_gpus = True  # Read after the GPUs, it has the log line of each fault that their driver announced.

    def __init__(self, root: Path, gpus: GpuBackend, words: Sequence[str] = ()) -> None:
        """New lines that hold one of the `words` are sent too, as the log `kernel`."""
        self._words, self._logs = words, list[LogLine]()
        self._root, self._path, self._gpus = root, root / "dev/kmsg", gpus
        self._descriptor: int | None = None
        self._retry_timer = Timer(_RETRY_S)
        self._unfinished, self._line_count, self._joiner = b"", 0, LineJoiner()
        self._boot_us: int | None = None
        self._caught_up_us: int | None = None  # When the log's end was last reached, by the monotonic clock.
        self._events: list[Event] = []
        self._health = Health()

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        try:
            if self._descriptor is None and self._retry_timer.take_turn():
                self._open()
            for message in map(self._joiner.joined, self._lines()):
                if fault := self._gpus.find_fault(message):
                    fault.ts_us, fault.position = self._stamp(message)
                    self._events.append(fault)
        except OSError as error:
            await self.close()
            self._health = Health([self._explain(error)])

    def add_to(self, sample: Sample) -> None:
        # The log's report goes first, since it has more detail and processors store only one of the two.
        sample.events, self._events = self._events + sample.events, []
        sample.logs, self._logs = sample.logs + self._logs, []

    @property
    def is_catching_up(self) -> bool:
        return self._descriptor is not None and self._caught_up_us is None

    def health(self) -> Health:
        return self._health

    async def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        self._line_count, self._caught_up_us, self._unfinished = 0, None, b""
        self._health = Health(has_values=True)
        if not stat.S_ISCHR(os.fstat(self._descriptor).st_mode):  # A copied log has its own boot time.
            with suppress(OSError, ValueError, IndexError):
                self._boot_us = int(read_text(self._root / "proc/stat").split("btime")[1].split()[0]) * MICRO

    def _lines(self) -> Iterator[str]:
        if self._descriptor is None:
            return
        started_us = monotonic_us()
        for _ in range(READS_PER_TICK):
            try:
                chunk = os.read(self._descriptor, _READ_BYTES)
            except BrokenPipeError:  # The kernel has overwritten records, and goes on with the oldest left.
                continue
            except BlockingIOError:
                chunk = b""
            if not chunk:
                self._caught_up_us = started_us
                return
            *lines, self._unfinished = (self._unfinished[-_READ_BYTES:] + chunk).split(b"\n")
            for line in lines:
                self._line_count += 1
                text = to_text(line)
                # A log line is dated when it is read, so older ones would seem new.
                if not self.is_catching_up and any(word in text for word in self._words):
                    message = wire_text(_RECORD.sub("", text, count=1), LONG_TEXT_BYTES)
                    self._logs.append(LogLine(wall_clock_us(), "kernel", message))
                yield text

    def _stamp(self, line: str) -> tuple[int, int]:
        """Return the line's time by the wall clock, and its position in the log."""
        uptime_us, now_us = monotonic_us(), wall_clock_us()
        if not (record := _RECORD.match(line)):  # A copy may be in dmesg's format.
            return dmesg_time_us(line) or now_us, self._line_count
        our_boot_us = now_us - uptime_us
        ts_us = (self._boot_us or our_boot_us) + int(record["since_boot_us"])
        # The log's clock drifts from ours over weeks, but a new record cannot be older than our last read.
        if self._caught_up_us is not None:
            ts_us = max(ts_us, our_boot_us + self._caught_up_us)
        return max(0, min(ts_us, now_us)), int(record["position"])

    def _explain(self, error: OSError) -> CollectionError:
        if isinstance(error, PermissionError):
            fix = "Give the agent CAP_SYSLOG, or set kernel.dmesg_restrict=0."
            return CollectionError(_WHAT, "denied", f"{self._path} is closed to this user", fix)
        return explain_error(error, _WHAT, if_absent=f"Make the host's /dev/kmsg available as {self._path}.")
