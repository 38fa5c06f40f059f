"""The process that holds NVML. For each byte on its input it writes one report."""

import os
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import NoReturn

import msgspec
import pynvml

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import load_section
from rackpulse.producers.gpu.nvidia.cards import Cards
from rackpulse.producers.gpu.nvidia.events import XidListener
from rackpulse.producers.gpu.nvidia.readings import ReadingSource
from rackpulse.producers.gpu.nvidia.report import LENGTH, NO_LIBRARY, SLOW_TICK, Report
from rackpulse.producers.gpu.nvidia.survey import SurveySource
from rackpulse.producers.host.namespaces import is_in_container
from rackpulse.producers.runtime.guard import GuardedSource, monotonic_us
from rackpulse.producers.runtime.health import Gap

_START_WAIT_S = 2
_SURVEY_PATIENCE_S = 2


class Session:
    """NVML, from its start on."""

    def __init__(self, settings: AgentSettings) -> None:
        pynvml.nvmlInit()
        self._budget_s = 0.7 * settings.interval
        self._cards = Cards(settings)
        self._xids = XidListener()
        self._readings = GuardedSource(ReadingSource(self._cards), settings.interval)
        survey = SurveySource(
            self._cards, self._xids, settings.root, is_in_container=is_in_container(settings.root)
        )
        self._survey = GuardedSource(survey, settings.slow_tick_ms / 1000, _SURVEY_PATIENCE_S)
        self._is_new = True

    def report(self, is_slow_tick: bool) -> Report:
        started_us, deadline_s = monotonic_us(), time.monotonic() + self._budget_s
        self._readings.start()
        cards = self._readings.harvest(self._budget_s)
        is_due, self._is_new = is_slow_tick or self._is_new, False
        if is_due:
            self._survey.start()
        surveys = self._survey.harvest(deadline_s - time.monotonic() if is_due else 0)
        return Report(
            "failed" if self._cards.need_a_new_start() else "ready",
            self._readings.gaps + self._survey.gaps,
            cards,
            self._cards.lost(),
            self._xids.take(),
            surveys[0] if surveys else None,
            monotonic_us() - started_us,
        )


def _start(started: Future[Session]) -> None:
    try:
        started.set_result(Session(load_section(AgentSettings)))
    except Exception as error:
        started.set_exception(error)


def _report(started: Future[Session], is_slow_tick: bool) -> Report:
    try:
        return started.result(_START_WAIT_S).report(is_slow_tick)
    except TimeoutError:
        fix = "Turn on persistence mode, or look for the cause in the kernel log."
        return Report("starting", [Gap("GPUs", "stalled", "NVML is slow to start", fix)])
    except pynvml.NVMLError_LibraryNotFound:
        return Report("absent", [NO_LIBRARY])
    except pynvml.NVMLError_DriverNotLoaded:
        return Report(
            "absent", [Gap("GPUs", "absent", "the driver is not loaded", "Load it; the agent will notice.")]
        )
    except pynvml.NVMLError_NoPermission:
        fix = "Give the agent's user access to /dev/nvidia*."
        return Report("failed", [Gap("GPUs", "denied", "NVML refuses this user", fix)])
    except pynvml.NVMLError_LibRmVersionMismatch:
        why = "the library's version is not the loaded driver's"
        return Report("failed", [Gap("GPUs", "failed", why, "Reload the driver, or reboot.")])
    except pynvml.NVMLError as error:
        fix = "It is tried again. See whether nvidia-smi works."
        return Report("failed", [Gap("GPUs", "failed", f"NVML does not start: {error}", fix)])


def main() -> NoReturn:
    # The agent decides when we end, by closing our input.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Whatever the library prints must stay out of the reports.
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    started: Future[Session] = Future()
    threading.Thread(target=_start, args=[started], daemon=True).start()
    with suppress(BrokenPipeError):
        while request := os.read(0, 1):
            report = msgspec.msgpack.encode(_report(started, request == SLOW_TICK))
            reports.write(LENGTH.pack(len(report)) + report)
            reports.flush()
    os._exit(0)  # The library's exit handlers could hang too.


if __name__ == "__main__":
    main()
