"""The child process that calls NVML."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import load_section
from rackpulse.producers.gpu.child import CardReaders, serve
from rackpulse.producers.gpu.nvidia.backend import NO_LIBRARY
from rackpulse.producers.gpu.nvidia.devices import NvmlDevices
from rackpulse.producers.gpu.nvidia.events import XidListener
from rackpulse.producers.gpu.nvidia.readings import read_cards
from rackpulse.producers.gpu.nvidia.slow_readings import SlowReader
from rackpulse.producers.gpu.report import GpuReport, no_cards

_START_WAIT_S = 2


class NvmlSession:
    """Initialises NVML, and reads the cards under the same guards as the agent's collectors."""

    def __init__(self, settings: AgentSettings) -> None:
        pynvml.nvmlInit()
        self._cards = NvmlDevices(settings)
        self._xids = XidListener()
        slow_reader = SlowReader(self._cards, self._xids, settings.root)
        self._readers = CardReaders(settings, partial(read_cards, self._cards), slow_reader.read)

    def report(self, is_slow_tick: bool) -> GpuReport:
        report = self._readers.report(is_slow_tick)
        report.state = "failed" if self._cards.need_restart() else "ready"
        report.lost, report.events = self._cards.lost(), self._xids.take()
        return report


def _start(started: Future[NvmlSession]) -> None:
    try:
        started.set_result(NvmlSession(load_section(AgentSettings)))
    except Exception as error:
        started.set_exception(error)


def _report(started: Future[NvmlSession], is_slow_tick: bool) -> GpuReport:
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


def _open() -> Callable[[bool], GpuReport]:
    started: Future[NvmlSession] = Future()
    threading.Thread(target=_start, args=[started], daemon=True).start()
    return partial(_report, started)


if __name__ == "__main__":
    serve(_open)
