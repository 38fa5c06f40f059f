"""The agent's side of the GPU source. NVML lives in a child process, which may crash or freeze alone."""

import asyncio
import struct
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import Literal

import msgspec

from rackpulse.model import GpuReading
from rackpulse.system.logs import Warnings

LENGTH = struct.Struct("!I")
_SILENCE_LIMIT_S = 10
_FIRST_RETRY_S = 1
# Each try costs an interpreter's start, which a node without GPUs should seldom pay.
_LAST_RETRY_S = 300


class Report(msgspec.Struct):
    readings: list[GpuReading] = []
    state: Literal["ready", "starting", "absent", "failed"] = "ready"
    reason: str = ""


class GpuSource:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._child: Process | None = None
        self._request: asyncio.Task[list[GpuReading]] | None = None
        self._retry_s = _FIRST_RETRY_S
        self._retry_at_s = 0.0
        self._warnings = Warnings()

    async def warm_up(self) -> None:
        """Give NVML a moment to start, so that the first sample has the GPUs."""
        await self._collect_within(3)

    async def collect(self) -> list[GpuReading]:
        return await self._collect_within(0.9 * self._interval_s)

    async def close(self) -> None:
        if self._request:
            self._request.cancel()
            await asyncio.wait([self._request])
        await self._end_child()

    async def _collect_within(self, deadline_s: float) -> list[GpuReading]:
        if self._request is None or self._request.done():
            if time.monotonic() < self._retry_at_s:
                return []
            self._request = asyncio.create_task(self._ask())
        done, _ = await asyncio.wait([self._request], timeout=deadline_s)
        return self._request.result() if done else []

    async def _ask(self) -> list[GpuReading]:
        try:
            async with asyncio.timeout(_SILENCE_LIMIT_S + self._interval_s):
                report = await self._exchange()
        except TimeoutError:
            report = Report(state="failed", reason="its process stopped answering")
        except (OSError, asyncio.IncompleteReadError, msgspec.DecodeError):
            report = Report(state="failed", reason="its process ended")
        match report.state:
            case "ready":
                self._retry_s = _FIRST_RETRY_S
            case "starting":
                self._warnings.warn("starting", "No GPU values yet: NVML is slow to start")
            case "failed":
                self._warnings.warn("failed", f"No GPU values, NVML will be tried again: {report.reason}")
        if report.state in ("absent", "failed"):
            # Only a new process loads the library anew.
            self._retry_at_s = time.monotonic() + self._retry_s
            self._retry_s = min(self._retry_s * 4, _LAST_RETRY_S)
            await self._end_child()
        return report.readings

    async def _exchange(self) -> Report:
        if self._child is None:
            command = [sys.executable, "-P", "-m", "rackpulse.producers.gpu_child", str(self._interval_s)]
            self._child = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(b"?")
        await self._child.stdin.drain()
        [length] = LENGTH.unpack(await self._child.stdout.readexactly(LENGTH.size))
        return msgspec.msgpack.decode(await self._child.stdout.readexactly(length), type=Report)

    async def _end_child(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError, TimeoutError):
                child.kill()
                # A process that is stuck in the driver outlives even this signal.
                await asyncio.wait_for(child.wait(), 1)
