"""Reads a vendor's GPUs in a child process, so that its driver or library can crash or freeze alone."""

import asyncio
import math
import os
import sys
import time
from abc import abstractmethod
from asyncio.subprocess import PIPE, Process
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import without_settings
from rackpulse.model import Event, GpuReading, Inventory, MigReading, Sample
from rackpulse.model.gpus.xid_lines import short_pci_address
from rackpulse.producers.gpu.backend import GpuBackend, GpuProcesses
from rackpulse.producers.gpu.pause import GpuPause
from rackpulse.producers.gpu.report import (
    ALL_GPUS,
    LENGTH,
    RETRY_FIX,
    SLOW_TICK,
    TICK,
    GpuReport,
    no_answer,
    no_gpus,
)
from rackpulse.producers.runtime.health import CollectionError, Health
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.logs import log

SILENCE_LIMIT_S = 10
_WARM_UP_S = 3
WAIT_FOR_EVERY_GPU_S = 60
FIRST_RETRY_S = 1
# Each try starts an interpreter, which a node without GPUs should seldom pay for.
LONGEST_RETRY_S = 300
_PAUSED = Health([CollectionError(ALL_GPUS, "paused", "an operator paused them", "Run `rackpulse resume`.")])


class ChildBackend(GpuBackend):
    """Starts the child, gives each request a deadline, and starts it again after a failure or a pause."""

    interface: ClassVar[str]  # What the child reads the GPUs through, as messages name it.
    child_module: ClassVar[str]

    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        self._settings = settings
        self._pause = GpuPause(spool_folder) if spool_folder else None
        self._child: Process | None = None
        self._request: asyncio.Task[None] | None = None
        self._retry_s = FIRST_RETRY_S
        self._retry_at_s = 0.0
        self._listed_gpus: set[str] | None = None
        self._first_slow_report_s = math.inf
        self._uuids: dict[str, str] = {}  # By index, since a lost GPU no longer gives its UUID.
        self.lost_devices: list[str] = []
        self._gpus: list[GpuReading] = []
        self._mig: list[MigReading] = []
        self._events: list[Event] = []
        self._health: Health | None = None
        self._has_slow_report = self.awaits_processes = False
        self.inventory, self.processes = Inventory(), GpuProcesses()

    @abstractmethod
    def list_addresses(self) -> list[str]:
        """Return the PCI addresses of the driver's GPUs, without asking the GPUs."""

    @abstractmethod
    async def report_without_child(self) -> GpuReport | None:
        """Return the report that a new child would give, if that is known more cheaply."""

    def retry_factor(self, report: GpuReport) -> int:
        """The factor by which the backoff grows after this report of a failure."""
        return 4

    async def start(self) -> None:
        """Give the child a moment to start, so that the first sample has the GPUs."""
        await self._request_within(_WARM_UP_S, SLOW_TICK)

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        if is_slow_tick:
            self._restart_if_gpus_changed()
            self.processes, self._has_slow_report = GpuProcesses(), False
        self._gpus = []
        request = SLOW_TICK if is_slow_tick else TICK
        has_answered = await self._request_within(0.9 * self._settings.interval, request)
        if not has_answered and self._health and self._health.has_values:
            self._health, self.processes = Health(no_answer(self.interface).errors), GpuProcesses()
        self.awaits_processes = bool(self._gpus) and not self._has_slow_report

    def add_to(self, sample: Sample) -> None:
        known = [index for index in self.lost_devices if index in self._uuids]
        lost = [GpuReading(monotonic_us(), self._uuids[index], index, state="lost") for index in known]
        sample.gpu += {gpu.uuid: gpu for gpu in [*lost, *self._gpus]}.values()
        sample.mig += self._mig
        sample.events += self._events
        self._mig, self._events = [], []

    def health(self) -> Health | None:
        return self._health

    def name_gpu(self, fault: Event) -> Event:
        """Fill in the index and UUID of the GPU at the fault's address, if it is known."""
        for gpu in self.inventory.gpus:
            if gpu.pci and short_pci_address(gpu.pci) == fault.pci:
                fault.device, fault.uuid = gpu.device, gpu.uuid
                break
        return fault

    async def close(self) -> None:
        await self._release()

    async def _request_within(self, timeout_s: float, request: bytes) -> bool:
        """Send the request, unless one is still open. Return False if the answer does not come in time."""
        if self._is_paused():
            if self._health is not _PAUSED:
                self._health, self.processes, self.lost_devices = _PAUSED, GpuProcesses(), []
                self._release()
                log.info("The GPU source is paused, and has released %s", self.interface)
            return True
        if self._health is _PAUSED:
            log.info("The GPU source resumes")
            self._health, self._retry_s, self._retry_at_s = None, FIRST_RETRY_S, 0
        if self._request is None or self._request.done():
            if time.monotonic() < self._retry_at_s:
                return True
            self._request = asyncio.create_task(self._request_report(request))
        done, _ = await asyncio.wait([self._request], timeout=timeout_s)
        return bool(done)

    async def _request_report(self, request: bytes) -> None:
        try:
            async with asyncio.timeout(SILENCE_LIMIT_S + self._settings.interval):
                report = await self._exchange(request)
        except TimeoutError:
            report = no_answer(self.interface)
        except (OSError, asyncio.IncompleteReadError, msgspec.DecodeError):
            report = no_gpus("failed", "failed", f"the {self.interface} process ended", RETRY_FIX)
        self._take(report)
        if report.state == "ready":
            self._retry_s = FIRST_RETRY_S
        elif report.state != "starting":
            # Only a new process can load the library again.
            self._retry_at_s = time.monotonic() + self._retry_s
            self._retry_s = min(self._retry_s * self.retry_factor(report), LONGEST_RETRY_S)
            await self._end_child()

    def _take(self, report: GpuReport) -> None:
        self._health = Health(report.errors, bool(report.gpus), report.duration_us)
        self._gpus = report.gpus
        self._events += report.events
        self._uuids |= {gpu.device: gpu.uuid for gpu in report.gpus if gpu.device}
        if report.lost or report.state in ("ready", "absent"):
            self.lost_devices = report.lost
        if report.state != "ready":
            self.processes = GpuProcesses()
        elif slow := report.slow:
            self._mig, self.processes, self._has_slow_report = slow.mig, slow.processes, True
            # A partial inventory would make a slow GPU look new later, so it is used only after a wait.
            self._first_slow_report_s = min(self._first_slow_report_s, time.monotonic())
            is_overdue = time.monotonic() >= self._first_slow_report_s + WAIT_FOR_EVERY_GPU_S
            if slow.has_every_gpu or (is_overdue and not self.inventory.gpus):
                self.inventory = slow.inventory

    async def _exchange(self, request: bytes) -> GpuReport:
        if self._child is None:
            if report := await self.report_without_child():
                return report
            with ExitStack() as stack:
                locks = [stack.enter_context(self._pause.hold()).fileno()] if self._pause else []
                # Check under the lock, or a pause could slip in before the child starts.
                if self._is_paused():
                    return GpuReport("starting")
                self._child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", self.child_module),
                    env=without_settings(os.environ) | self._settings.as_environment(),
                    stdin=PIPE,
                    stdout=PIPE,
                    pass_fds=locks,
                    start_new_session=True,  # Or Ctrl-C during its imports would print a traceback.
                )
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(request)
        await self._child.stdin.drain()
        [length] = LENGTH.unpack(await self._child.stdout.readexactly(LENGTH.size))
        return msgspec.msgpack.decode(await self._child.stdout.readexactly(length), type=GpuReport)

    def _restart_if_gpus_changed(self) -> None:
        """The child counts GPUs only when it starts, whereas the driver lists them as they come and go."""
        try:
            gpus = set(self.list_addresses())
        except OSError:
            return
        if self._listed_gpus not in (None, gpus):
            self._release()
            self._retry_s, self._retry_at_s = FIRST_RETRY_S, 0
            self._health, self.lost_devices, self._uuids = None, [], {}  # Indexes may now mean other GPUs.
        self._listed_gpus = gpus

    def _release(self) -> asyncio.Task[None]:
        """End the child in the background, since that may take longer than a tick."""

        async def end(request: asyncio.Task[None] | None) -> None:
            if request:
                request.cancel()
                await asyncio.wait([request])
            await self._end_child()

        self._request = asyncio.create_task(end(self._request))
        return self._request

    def _is_paused(self) -> bool:
        return self._pause is not None and self._pause.is_requested()

    async def _end_child(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError, TimeoutError):
                child.kill()
                # A process that is stuck in the driver survives even SIGKILL.
                await asyncio.wait_for(child.wait(), 1)
