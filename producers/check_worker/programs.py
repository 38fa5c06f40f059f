"""Runs a worker's child programs. They end when the worker does, even if it is killed."""

import asyncio
import os
import resource
import signal
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Self

from rackpulse.system.children import end_with_parent
from rackpulse.system.text import to_text

_KILL_WAIT_S = 0.5


class Program:
    def __init__(self, name: str, process: asyncio.subprocess.Process, hints: Mapping[str, str]) -> None:
        self._name, self._process, self._hints = name, process, hints
        self._streams = asyncio.ensure_future(process.communicate())

    @classmethod
    async def start(
        cls, command: Sequence[str], cpus: Collection[int] = (), hints: Mapping[str, str] = {}
    ) -> Self:
        """`hints` maps a line of error output to the advice that is added to the error."""

        def prepare() -> None:
            end_with_parent(signal.SIGKILL)
            _, most_bytes = resource.getrlimit(resource.RLIMIT_MEMLOCK)
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (most_bytes, most_bytes))  # RDMA locks its buffers.
            if allowed := os.sched_getaffinity(0).intersection(cpus):
                os.sched_setaffinity(0, allowed)

        pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *command, stdin=null, stdout=pipe, stderr=pipe, preexec_fn=prepare
        )
        return cls(command[0], process, hints)

    @property
    def has_ended(self) -> bool:
        return self._streams.done()

    async def output(self, timeout_s: float) -> str:
        """Wait for the program and return its output. If it fails, raise OSError with the cause."""
        await asyncio.wait([self._streams], timeout=timeout_s)
        if not self.has_ended:
            with suppress(ProcessLookupError):
                self._process.kill()
            await asyncio.wait([self._streams], timeout=_KILL_WAIT_S)  # The next program may need its port.
            raise TimeoutError(f"{self._name} did not end in {timeout_s:g} s")
        printed, errors = (to_text(stream) for stream in self._streams.result())
        if status := self._process.returncode:
            raise OSError(f"{self._name}: {self._cause(status, errors)}")
        return printed

    def _cause(self, status: int, errors: str) -> str:
        """Quote the first lines and the last: perftest prints the cause first, and Python last."""
        lines = [line.strip() for line in errors.splitlines() if line.strip()]
        quoted = [*lines[:2], *lines[2:][-1:], *(hint for line, hint in self._hints.items() if line in lines)]
        if status < 0:
            quoted.append(f"it was killed by signal {-status}")
        return "; ".join(quoted) or f"it ended with status {status}"
