"""The agent's side of the GPU source. NVML lives in a child process, which may crash or freeze alone."""

import asyncio
import math
import os
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import without_settings
from rackpulse.model import Event, GpuReading, Inventory, MigReading
from rackpulse.producers.gpu.nvidia.pause import GpuPause
from rackpulse.producers.gpu.nvidia.report import LENGTH, NO_LIBRARY, SLOW_TICK, TICK, Holders, Report
from rackpulse.producers.runtime.guard import monotonic_us
from rackpulse.producers.runtime.health import Gap, Health
from rackpulse.system.logs import log

_SILENCE_LIMIT_S = 10
_WARM_UP_S = 3
_WAIT_FOR_EVERY_CARD_S = 60
_FIRST_RETRY_S = 1
# Each try costs an interpreter's start, which a node without GPUs should seldom pay.
_LAST_RETRY_S = 300
_LOAD_LIBRARY = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1')"
_TRIED_AGAIN = "It is tried again. Look for the cause in the kernel log."
_PAUSED = Health([Gap("GPUs", "paused", "an operator has paused the source", "Run `rackpulse resume`.")])
_SILENT = Gap("GPUs", "stalled", "NVML does not answer", _TRIED_AGAIN)


class GpuSource:
    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        self._settings = settings
        self._pause = GpuPause(spool_folder) if spool_folder else None
        self._child: Process | None = None
        self._request: asyncio.Task[None] | None = None
        self._retry_s = _FIRST_RETRY_S
        self._retry_at_s = 0.0
        self._drivers_cards: set[str] | None = None
        self._first_survey_s = math.inf
        self._uuids: dict[str, str] = {}
        """By index, for cards that can no longer tell."""
        self._lost: list[str] = []
        self._cards: list[GpuReading] = []
        self._mig: list[MigReading] = []
        self._events: list[Event] = []
        self.health: Health | None = None
        self.inventory = Inventory()
        """The last known: cards do not come and go with their driver."""
        self.holders = Holders()
        self._has_survey = False

    @property
    def awaits_survey(self) -> bool:
        """Whether the cards answer, but have yet to say who holds them in this slow interval."""
        return bool(self._cards) and not self._has_survey

    async def warm_up(self) -> None:
        """Give NVML a moment to start, so that the first sample has the GPUs."""
        await self._ask_within(_WARM_UP_S, SLOW_TICK)

    async def collect(self, is_slow_tick: bool) -> list[GpuReading | MigReading | Event]:
        if is_slow_tick:
            self._notice_other_cards()
            self.holders, self._has_survey = Holders(), False
        self._cards = []
        has_answered = await self._ask_within(
            0.9 * self._settings.interval, SLOW_TICK if is_slow_tick else TICK
        )
        if not has_answered and self.health and self.health.has_values:
            self.health, self.holders = Health([_SILENT]), Holders()
        known = [index for index in self._lost if index in self._uuids]
        lost = [GpuReading(monotonic_us(), self._uuids[index], index, state="lost") for index in known]
        cards = {card.uuid: card for card in [*lost, *self._cards]}
        found: list[GpuReading | MigReading | Event] = [*cards.values(), *self._mig, *self._events]
        self._mig, self._events = [], []
        return found

    async def close(self) -> None:
        await self._let_go()

    async def _ask_within(self, deadline_s: float, request: bytes) -> bool:
        """Say whether no answer is outstanding."""
        if self._is_paused():
            if self.health is not _PAUSED:
                self.health, self.holders, self._lost = _PAUSED, Holders(), []
                self._let_go()
                log.info("The GPU source is paused, and has let go of NVML")
            return True
        if self.health is _PAUSED:
            log.info("The GPU source resumes")
            self.health, self._retry_s, self._retry_at_s = None, _FIRST_RETRY_S, 0
        if self._request is None or self._request.done():
            if time.monotonic() < self._retry_at_s:
                return True
            self._request = asyncio.create_task(self._ask(request))
        done, _ = await asyncio.wait([self._request], timeout=deadline_s)
        return bool(done)

    async def _ask(self, request: bytes) -> None:
        try:
            async with asyncio.timeout(_SILENCE_LIMIT_S + self._settings.interval):
                report = await self._exchange(request)
        except TimeoutError:
            report = Report("failed", [_SILENT])
        except (OSError, asyncio.IncompleteReadError, msgspec.DecodeError):
            report = Report("failed", [Gap("GPUs", "failed", "the NVML process ended", _TRIED_AGAIN)])
        self._take(report)
        if report.state == "ready":
            self._retry_s = _FIRST_RETRY_S
        elif report.state != "starting":
            # Only a new process loads the library anew.
            self._retry_at_s = time.monotonic() + self._retry_s
            self._retry_s = min(self._retry_s * 4, _LAST_RETRY_S)
            await self._end_child()

    def _take(self, report: Report) -> None:
        self.health = Health(report.gaps, bool(report.cards), report.duration_us)
        self._cards = report.cards
        self._events += report.events
        self._uuids |= {card.device: card.uuid for card in report.cards if card.device}
        if report.lost or report.state in ("ready", "absent"):
            self._lost = report.lost
        if report.state != "ready":
            self.holders = Holders()
        elif survey := report.survey:
            self._mig, self.holders, self._has_survey = survey.mig, survey.holders, True
            # A card that is slow to answer is neither gone nor new, but may not hide the rest for ever.
            self._first_survey_s = min(self._first_survey_s, time.monotonic())
            is_overdue = time.monotonic() >= self._first_survey_s + _WAIT_FOR_EVERY_CARD_S
            if survey.has_every_card or (is_overdue and not self.inventory.gpus):
                self.inventory = survey.inventory

    async def _exchange(self, request: bytes) -> Report:
        if self._child is None:
            if self.health and NO_LIBRARY in self.health.gaps and not await self._finds_library():
                return Report("absent", [NO_LIBRARY])
            with ExitStack() as stack:
                locks = [stack.enter_context(self._pause.hold()).fileno()] if self._pause else []
                # Asked under the lock, or a pause could slip in before the child starts.
                if self._is_paused():
                    return Report("starting")
                self._child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "rackpulse.producers.gpu.nvidia.child"),
                    env=without_settings(os.environ) | self._settings.as_environment(),
                    stdin=PIPE,
                    stdout=PIPE,
                    pass_fds=locks,
                    start_new_session=True,  # Ctrl-C would end it with a traceback while it still imports.
                )
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(request)
        await self._child.stdin.drain()
        [length] = LENGTH.unpack(await self._child.stdout.readexactly(LENGTH.size))
        return msgspec.msgpack.decode(await self._child.stdout.readexactly(length), type=Report)

    async def _finds_library(self) -> bool:
        """A bare interpreter can tell, at a small part of the cost of the child's imports."""
        self._child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-c", _LOAD_LIBRARY),
            stdin=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
        status = await self._child.wait()
        self._child = None
        return status != 1  # That is Python's for an exception. Any other failure is left to the child.

    def _notice_other_cards(self) -> None:
        """NVML counts cards only as it starts, but the driver lists them as they come and go."""
        try:
            cards = set(os.listdir(self._settings.root / "proc/driver/nvidia/gpus"))
        except FileNotFoundError:
            cards = set()
        except OSError:
            return
        if self._drivers_cards not in (None, cards):
            self._let_go()
            self._retry_s, self._retry_at_s = _FIRST_RETRY_S, 0
            self.health, self._lost, self._uuids = None, [], {}  # Indexes may now mean other cards.
        self._drivers_cards = cards

    def _let_go(self) -> asyncio.Task[None]:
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
                # A process that is stuck in the driver outlives even this signal.
                await asyncio.wait_for(child.wait(), 1)
