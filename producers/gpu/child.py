"""What every vendor's child process does: for each request byte on its input, it writes one report."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import load_section
from rackpulse.model import GpuReading
from rackpulse.producers.gpu.report import LENGTH, SLOW_TICK, GpuReport, SlowReport
from rackpulse.producers.runtime.guard import Guard, GuardedReader, Readings
from rackpulse.producers.runtime.timer import monotonic_us

MakeReport = Callable[[bool], GpuReport]  # Its argument is whether the tick is slow.
_SLOW_CALL_TIMEOUT_S = 2


class GpuReaders:
    """Reads the GPUs under the same guards as the agent's collectors."""

    def __init__(
        self,
        settings: AgentSettings,
        read: Callable[[Guard], Readings[GpuReading]],
        read_slow: Callable[[Guard], Readings[SlowReport]],
        list_lost: Callable[[], list[str]],
    ) -> None:
        self._budget_s = 0.7 * settings.interval
        self._readings = GuardedReader(read, settings.interval)
        self._slow = GuardedReader(read_slow, settings.slow_tick_ms / 1000, _SLOW_CALL_TIMEOUT_S)
        self._list_lost, self._is_new = list_lost, True

    def report(self, is_slow_tick: bool) -> GpuReport:
        started_us, deadline_s = monotonic_us(), time.monotonic() + self._budget_s
        self._readings.start()
        gpus = self._readings.take(self._budget_s)
        is_due, self._is_new = is_slow_tick or self._is_new, False
        if is_due:
            self._slow.start()
        slow_reports = self._slow.take(deadline_s - time.monotonic() if is_due else 0)
        return GpuReport(
            errors=self._readings.errors + self._slow.errors,
            gpus=gpus,
            lost=self._list_lost(),
            slow=slow_reports[0] if slow_reports else None,
            duration_us=monotonic_us() - started_us,
        )


def serve(open_gpus: Callable[[AgentSettings], MakeReport]) -> NoReturn:
    # The agent decides when this process ends, by closing its input.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Whatever a library prints must stay out of the reports.
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    make_report = open_gpus(load_section(AgentSettings))
    with suppress(BrokenPipeError):
        while request := os.read(0, 1):
            report = msgspec.msgpack.encode(make_report(request == SLOW_TICK))
            reports.write(LENGTH.pack(len(report)) + report)
            reports.flush()
    os._exit(0)  # A library's exit handlers could hang too.
