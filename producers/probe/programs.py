"""The programs that a worker runs. None outlives it, even if it is killed."""

import asyncio
import os
import signal
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Self

from rackpulse.system.children import end_with_parent


class Program:
    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        self._name, self._process = name, process
        self._streams = asyncio.ensure_future(process.communicate())

    @classmethod
    async def start(cls, command: Sequence[str], cpus: Collection[int] = ()) -> Self:
        def prepare() -> None:
            end_with_parent(signal.SIGKILL)
            if allowed := os.sched_getaffinity(0).intersection(cpus):
                os.sched_setaffinity(0, allowed)

        pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *command, stdin=null, stdout=pipe, stderr=pipe, preexec_fn=prepare
        )
        return cls(command[0], process)

    @property
    def has_ended(self) -> bool:
        return self._streams.done()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def output(self, timeout_s: float) -> str:
        """Once it has succeeded. Raises OSError with its complaint."""
        await asyncio.wait([self._streams], timeout=timeout_s)
        if not self.has_ended:
            self.kill()
            raise TimeoutError(f"{self._name} did not end in {timeout_s:g} s")
        printed, complaints = (stream.decode(errors="replace") for stream in self._streams.result())
        if status := self._process.returncode:
            lines = [line.strip() for line in complaints.splitlines() if line.strip()]
            raise OSError(f"{self._name}: {'; '.join(lines[-3:]) or f'it ended with status {status}'}")
        return printed
