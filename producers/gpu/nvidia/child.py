"""The child process that calls NVML."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.gpu.child import GpuReaders, MakeReport, serve
from rackpulse.producers.gpu.nvidia.backend import NO_LIBRARY
from rackpulse.producers.gpu.nvidia.devices import NvmlDevices
from rackpulse.producers.gpu.nvidia.events import XidListener
from rackpulse.producers.gpu.nvidia.readings import read_gpus
from rackpulse.producers.gpu.nvidia.slow_readings import SlowReader
from rackpulse.producers.gpu.report import GpuReport, no_gpus

_START_WAIT_S = 2


def _open_gpus(settings: AgentSettings) -> MakeReport:
    pynvml.nvmlInit()
    gpus, xids = NvmlDevices(settings), XidListener()
    slow_reader = SlowReader(gpus, xids, settings.root)
    readers = GpuReaders(settings, partial(read_gpus, gpus), slow_reader.read, gpus.lost)

    def make_report(is_slow_tick: bool) -> GpuReport:
        report = readers.report(is_slow_tick)
        report.state, report.events = "failed" if gpus.need_restart() else "ready", xids.take()
        return report

    return make_report


def _open_in_background(settings: AgentSettings) -> MakeReport:
    """NVML may take long to start, and the agent needs answers meanwhile."""
    return partial(_report, ThreadPoolExecutor().submit(_open_gpus, settings))


def _report(opened: Future[MakeReport], is_slow_tick: bool) -> GpuReport:
    try:
        return opened.result(_START_WAIT_S)(is_slow_tick)
    except TimeoutError:
        fix = "Turn on persistence mode, or look for the cause in the kernel log."
        return no_gpus("starting", "stalled", "NVML is slow to start", fix)
    except pynvml.NVMLError_LibraryNotFound:
        return NO_LIBRARY
    except pynvml.NVMLError_DriverNotLoaded:
        return no_gpus("absent", "absent", "the driver is not loaded", "Load it; the agent will notice.")
    except pynvml.NVMLError_NoPermission:
        fix = "Give the agent's user access to /dev/nvidia*."
        return no_gpus("failed", "denied", "NVML refuses this user", fix)
    except pynvml.NVMLError_LibRmVersionMismatch:
        why = "the library's version differs from the loaded driver's"
        return no_gpus("failed", "failed", why, "Reload the driver, or reboot.")
    except pynvml.NVMLError as error:
        fix = "The agent will try again. See whether nvidia-smi works."
        return no_gpus("failed", "failed", f"NVML does not start: {error}", fix)


if __name__ == "__main__":
    serve(_open_in_background)
