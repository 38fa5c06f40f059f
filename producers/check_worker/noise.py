"""Measures OS noise by timing a fixed piece of work. It runs as a program, since it forks for each CPU."""

import hashlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from statistics import fmean

from rackpulse.system.children import end_with_parent

_PIECE = bytes(128 * 1024)
_MIN_PIECES = 20
_START_AFTER_S = 0.05
_FORK_S = 0.002


def efficiency(times: Sequence[float]) -> float:
    """Divide the 10th percentile by the mean. The very fastest time may come from a boosted clock."""
    return min(1.0, sorted(times)[len(times) // 10] / fmean(times))


def _work_on(cpu: int, start_s: float, seconds: float) -> float:
    os.sched_setaffinity(0, {cpu})
    time.sleep(max(0, start_s - time.monotonic()))
    times_ns: list[int] = []
    last_ns = time.perf_counter_ns()
    end_ns = last_ns + round(seconds * 1e9)
    while last_ns < end_ns or len(times_ns) < _MIN_PIECES:
        hashlib.sha256(_PIECE)
        now_ns = time.perf_counter_ns()
        times_ns.append(now_ns - last_ns)
        last_ns = now_ns
    return efficiency(times_ns)


def main(seconds: float) -> None:
    """Print each CPU's efficiency on a line. All CPUs work at once, as they would in a job."""
    cpus = os.sched_getaffinity(0)
    start_s = time.monotonic() + _START_AFTER_S + _FORK_S * len(cpus)
    for cpu in cpus:
        if os.fork() == 0:
            end_with_parent(signal.SIGKILL)
            os.write(sys.stdout.fileno(), f"{_work_on(cpu, start_s, seconds)}\n".encode())
            os._exit(0)
    sys.exit(any(os.wait()[1] for _ in cpus))


if __name__ == "__main__":
    main(float(sys.argv[1]))
