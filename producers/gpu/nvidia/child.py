"""The child process that calls NVML. For each request byte on its input, it writes one report."""

import os
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NoReturn

import msgspec
import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import load_section
from rackpulse.producers.gpu.nvidia.devices import NvmlDevices
from rackpulse.producers.gpu.nvidia.events import XidListener
from rackpulse.producers.gpu.nvidia.readings import read_cards
from rackpulse.producers.gpu.nvidia.report import LENGTH, NO_LIBRARY, SLOW_TICK, NvmlReport, no_cards
from rackpulse.producers.gpu.nvidia.slow_readings import SlowReader
from rackpulse.producers.runtime.guard import GuardedReader
from rackpulse.producers.runtime.timer import monotonic_us

_START_WAIT_S = 2
_SLOW_CALL_TIMEOUT_S = 2


class NvmlSession:
    """Initialises NVML, and reads the cards under the same guards as the agent's collectors."""

    def __init__(self, settings: AgentSettings) -> None:
        pynvml.nvmlInit()
        self._budget_s = 0.7 * settings.interval
        self._cards = NvmlDevices(settings)
        self._xids = XidListener()
        self._readings = GuardedReader(partial(read_cards, self._cards), settings.interval)
        slow_reader = SlowReader(self._cards, self._xids, settings.root)
        self._slow = GuardedReader(slow_reader.read, settings.slow_tick_ms / 1000, _SLOW_CALL_TIMEOUT_S)
        self._is_new = True

    def report(self, is_slow_tick: bool) -> NvmlReport:
        started_us, deadline_s = monotonic_us(), time.monotonic() + self._budget_s
        self._readings.start()
        cards = self._readings.take(self._budget_s)
        is_due, self._is_new = is_slow_tick or self._is_new, False
        if is_due:
            self._slow.start()
        slow_reports = self._slow.take(deadline_s - time.monotonic() if is_due else 0)
        return NvmlReport(
            "failed" if self._cards.need_restart() else "ready",
            self._readings.errors + self._slow.errors,
            cards,
            self._cards.lost(),
            self._xids.take(),
            slow_reports[0] if slow_reports else None,
            monotonic_us() - started_us,
        )


def _start(started: Future[NvmlSession]) -> None:
    try:
        started.set_result(NvmlSession(load_section(AgentSettings)))
    except Exception as error:
        started.set_exception(error)


def _report(started: Future[NvmlSession], is_slow_tick: bool) -> NvmlReport:
    try:
        return started.result(_START_WAIT_S).report(is_slow_tick)
    except TimeoutError:
        fix = "Turn on persistence mode, or look for the cause in the kernel log."
        return no_cards("starting", "stalled", "NVML is slow to start", fix)
    except pynvml.NVMLError_LibraryNotFound:
        return NO_LIBRARY
    except pynvml.NVMLError_DriverNotLoaded:
        return no_cards("absent", "absent", "the driver is not loaded", "Load it; the agent will notice.")
    except pynvml.NVMLError_NoPermission:
        fix = "Give the agent's user access to /dev/nvidia*."
        return no_cards("failed", "denied", "NVML refuses this user", fix)
    except pynvml.NVMLError_LibRmVersionMismatch:
        why = "the library's version differs from the loaded driver's"
        return no_cards("failed", "failed", why, "Reload the driver, or reboot.")
    except pynvml.NVMLError as error:
        fix = "The agent will try again. See whether nvidia-smi works."
        return no_cards("failed", "failed", f"NVML does not start: {error}", fix)


def main() -> NoReturn:
    # The agent decides when this process ends, by closing its input.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Whatever the library prints must stay out of the reports.
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    started: Future[NvmlSession] = Future()
    threading.Thread(target=_start, args=[started], daemon=True).start()
    with suppress(BrokenPipeError):
        while request := os.read(0, 1):
            report = msgspec.msgpack.encode(_report(started, request == SLOW_TICK))
            reports.write(LENGTH.pack(len(report)) + report)
            reports.flush()
    os._exit(0)  # The library's exit handlers could hang too.


if __name__ == "__main__":
    main()
