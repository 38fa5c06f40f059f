"""The process that holds NVML. For each byte on its input it writes one report."""

import os
import signal
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import NoReturn

import msgspec
import pynvml

from rackpulse.model import GpuReading
from rackpulse.producers.gpu import LENGTH, Report
from rackpulse.producers.guard import GuardedSource
from rackpulse.producers.nvml import NvmlSource
from rackpulse.system.logs import configure_logging

_START_WAIT_S = 2


def _start(interval_s: float, started: Future[GuardedSource[GpuReading]]) -> None:
    try:
        pynvml.nvmlInit()
        started.set_result(GuardedSource("GPU", NvmlSource(), interval_s))
    except Exception as error:
        started.set_exception(error)


def _report(started: Future[GuardedSource[GpuReading]]) -> Report:
    try:
        return Report(started.result(_START_WAIT_S).collect())
    except TimeoutError:
        return Report(state="starting")
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return Report(state="absent")
    except pynvml.NVMLError as error:
        return Report(state="failed", reason=str(error))


def main() -> NoReturn:
    # The agent decides when we end, by closing our input.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    configure_logging()
    # Whatever the library prints must stay out of the reports.
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    started: Future[GuardedSource[GpuReading]] = Future()
    threading.Thread(target=_start, args=[float(sys.argv[1]), started], daemon=True).start()
    with suppress(BrokenPipeError):
        while os.read(0, 1):
            report = msgspec.msgpack.encode(_report(started))
            reports.write(LENGTH.pack(len(report)) + report)
            reports.flush()
    os._exit(0)  # The library's exit handlers could hang too.


if __name__ == "__main__":
    main()
