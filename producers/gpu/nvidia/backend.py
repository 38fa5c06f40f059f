"""The agent's side of NVIDIA's back end. NVML runs in a child process, so it can crash or freeze alone."""

import asyncio
import math
import os
import re
import shutil
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import without_settings
from rackpulse.model import Event, GpuReading, Inventory, MigReading, Sample
from rackpulse.model.readings import wire_text
from rackpulse.model.xid_lines import LineJoiner, find_xid, short_pci_address
from rackpulse.producers.gpu.backend import HOST_FACTS_TIMEOUT_S, DriverCards, GpuBackend, GpuProcesses, Stamp
from rackpulse.producers.gpu.nvidia.report import LENGTH, NO_LIBRARY, SLOW_TICK, TICK, NvmlReport, no_cards
from rackpulse.producers.gpu.pause import GpuPause
from rackpulse.producers.host.sysfs import list_names, read_text
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError, Health
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.logs import log

SILENCE_LIMIT_S = 10
_WARM_UP_S = 3
WAIT_FOR_EVERY_CARD_S = 60
FIRST_RETRY_S = 1
# Each try starts an interpreter, which a node without GPUs should seldom pay for.
_LONGEST_RETRY_S = 300
_MINOR = re.compile(r"^Device Minor:\s+(\d+)", re.ASCII | re.MULTILINE)
_LOAD_LIBRARY = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1')"
_TRIED_AGAIN = "The agent will try again. Look for the cause in the kernel log."
_PAUSED = Health([CollectionError("GPUs", "paused", "an operator paused them", "Run `rackpulse resume`.")])
_SILENT = no_cards("failed", "stalled", "NVML does not answer", _TRIED_AGAIN)


class NvidiaBackend(GpuBackend):
    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        self._settings = settings
        self._pause = GpuPause(spool_folder) if spool_folder else None
        self._child: Process | None = None
        self._request: asyncio.Task[None] | None = None
        self._retry_s = FIRST_RETRY_S
        self._retry_at_s = 0.0
        self._listed_cards: set[str] | None = None
        self._first_slow_report_s = math.inf
        self._uuids: dict[str, str] = {}  # By index, since a lost card no longer gives its UUID.
        self.lost_devices: list[str] = []
        self._cards: list[GpuReading] = []
        self._mig: list[MigReading] = []
        self._events: list[Event] = []
        self._health: Health | None = None
        self._cards_folder = settings.root / "proc/driver/nvidia/gpus"
        self._minors: dict[str, int | None] = {}
        self._joiner = LineJoiner()
        self._has_slow_report = self.awaits_processes = False
        self.inventory, self.processes = Inventory(), GpuProcesses()

    async def start(self) -> None:
        """Give NVML a moment to start, so that the first sample has the GPUs."""
        await self._request_within(_WARM_UP_S, SLOW_TICK)

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        if is_slow_tick:
            self._restart_if_cards_changed()
            self.processes, self._has_slow_report = GpuProcesses(), False
        self._cards = []
        request = SLOW_TICK if is_slow_tick else TICK
        has_answered = await self._request_within(0.9 * self._settings.interval, request)
        if not has_answered and self._health and self._health.has_values:
            self._health, self.processes = Health(_SILENT.errors), GpuProcesses()
        self.awaits_processes = bool(self._cards) and not self._has_slow_report

    def add_to(self, sample: Sample) -> None:
        known = [index for index in self.lost_devices if index in self._uuids]
        lost = [GpuReading(monotonic_us(), self._uuids[index], index, state="lost") for index in known]
        sample.gpu += {card.uuid: card for card in [*lost, *self._cards]}.values()
        sample.mig += self._mig
        sample.events += self._events
        self._mig, self._events = [], []

    def health(self) -> Health | None:
        return self._health

    def list_cards(self) -> DriverCards:
        minors = {pci: self._minors.get(pci) for pci in list_names(self._cards_folder)}
        for pci in [pci for pci, minor in minors.items() if minor is None]:  # Reading the file asks the card.
            with suppress(FileNotFoundError, NotADirectoryError):
                line = _MINOR.search(read_text(f"{self._cards_folder}/{pci}/information"))
                minors[pci] = int(line[1]) if line else None
        self._minors = minors
        has_amd_cards = os.path.exists(self._settings.root / "sys/class/kfd")
        return DriverCards(minors, bool(minors) or has_amd_cards)

    def find_faults(self, kernel_log: Iterable[str], stamp: Stamp) -> Iterator[Event]:
        for message in map(self._joiner.joined, kernel_log):
            if ("Xid" in message or "off the bus" in message) and (xid := find_xid(message, *stamp(message))):
                for card in self.inventory.gpus:
                    if card.pci and short_pci_address(card.pci) == xid.pci:
                        xid.device, xid.uuid = card.device, card.uuid
                        break
                yield xid

    def add_host_facts(self, guard: Guard, inventory: Inventory) -> None:
        inventory.imex_state = guard.call("", "IMEX", _query_imex)
        inventory.imex_channels = len(
            list(self._settings.root.glob("dev/nvidia-caps-imex-channels/channel*"))
        )

    async def close(self) -> None:
        await self._release()

    async def _request_within(self, timeout_s: float, request: bytes) -> bool:
        """Send the request, unless one is still open. Return False if the answer does not come in time."""
        if self._is_paused():
            if self._health is not _PAUSED:
                self._health, self.processes, self.lost_devices = _PAUSED, GpuProcesses(), []
                self._release()
                log.info("The GPU source is paused, and has released NVML")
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
            report = _SILENT
        except (OSError, asyncio.IncompleteReadError, msgspec.DecodeError):
            report = no_cards("failed", "failed", "the NVML process ended", _TRIED_AGAIN)
        self._take(report)
        if report.state == "ready":
            self._retry_s = FIRST_RETRY_S
        elif report.state != "starting":
            # Only a new process can load the library again.
            self._retry_at_s = time.monotonic() + self._retry_s
            # A driver that is installed later also lists its cards, which brings on a try at once.
            has_no_driver = report.errors == NO_LIBRARY.errors and self._listed_cards == set()
            self._retry_s = min(self._retry_s * (_LONGEST_RETRY_S if has_no_driver else 4), _LONGEST_RETRY_S)
            await self._end_child()

    def _take(self, report: NvmlReport) -> None:
        self._health = Health(report.errors, bool(report.cards), report.duration_us)
        self._cards = report.cards
        self._events += report.events
        self._uuids |= {card.device: card.uuid for card in report.cards if card.device}
        if report.lost or report.state in ("ready", "absent"):
            self.lost_devices = report.lost
        if report.state != "ready":
            self.processes = GpuProcesses()
        elif slow := report.slow:
            self._mig, self.processes, self._has_slow_report = slow.mig, slow.processes, True
            # A partial inventory would make a slow card look new later, so it is used only after a wait.
            self._first_slow_report_s = min(self._first_slow_report_s, time.monotonic())
            is_overdue = time.monotonic() >= self._first_slow_report_s + WAIT_FOR_EVERY_CARD_S
            if slow.has_every_card or (is_overdue and not self.inventory.gpus):
                self.inventory = slow.inventory

    async def _exchange(self, request: bytes) -> NvmlReport:
        if self._child is None:
            if self._health and self._health.errors == NO_LIBRARY.errors and not await self._finds_library():
                return NO_LIBRARY
            with ExitStack() as stack:
                locks = [stack.enter_context(self._pause.hold()).fileno()] if self._pause else []
                # Check under the lock, or a pause could slip in before the child starts.
                if self._is_paused():
                    return NvmlReport("starting")
                self._child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "rackpulse.producers.gpu.nvidia.child"),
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
        return msgspec.msgpack.decode(await self._child.stdout.readexactly(length), type=NvmlReport)

    async def _finds_library(self) -> bool:
        """Try to load the library in a bare interpreter, which costs far less than the child's imports."""
        self._child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-c", _LOAD_LIBRARY),
            stdin=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
        status = await self._child.wait()
        self._child = None
        return status != 1  # Python exits with 1 on an exception. The child deals with other failures.

    def _restart_if_cards_changed(self) -> None:
        """NVML counts cards only when it starts, whereas the driver lists them as they come and go."""
        try:
            cards = set(list_names(self._cards_folder))
        except OSError:
            return
        if self._listed_cards not in (None, cards):
            self._release()
            self._retry_s, self._retry_at_s = FIRST_RETRY_S, 0
            self._health, self.lost_devices, self._uuids = None, [], {}  # Indexes may now mean other cards.
        self._listed_cards = cards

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


class _ImexAnswer(msgspec.Struct):
    status: str


def _query_imex() -> str:
    if not shutil.which("nvidia-imex-ctl"):
        return "not installed"
    try:
        answer = run_tool("nvidia-imex-ctl", "-N", "-j", timeout_s=HOST_FACTS_TIMEOUT_S)
        return wire_text(msgspec.json.decode(answer, type=_ImexAnswer).status.lower())
    except (OSError, msgspec.DecodeError):  # It is often installed but not set up, which is no fault.
        return "no answer"
