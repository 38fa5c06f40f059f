"""Starts the worker processes and sends them requests. A worker that does not answer in time is lost."""

import asyncio
import os
import resource
import signal
from asyncio import FIRST_COMPLETED
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Self, TypeVar

import msgspec

from rackpulse.model.checks import CheckFinding
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.check_worker.orders import HEARTBEAT_S, MARK, Order, Reply, Request
from rackpulse.system.errors import without_bucket_keys
from rackpulse.system.text import to_text

T = TypeVar("T")

_LONGEST_LINE_BYTES = 16 * 2**20
_GRACE_S = 2


class WorkerLostError(Exception):
    """The worker has exited, hangs or cannot run the test, and takes no more requests."""


class RequestFailedError(Exception):
    """The worker could not carry out a request. The message says why."""


class Worker:
    def __init__(self, node: str, timeout_s: float) -> None:
        self.node = node
        self.loss: str | None = None
        """Why it was lost."""
        self.has_answered = self.has_timed_out = False
        self._timeout_s = timeout_s
        self._process: asyncio.subprocess.Process | None = None
        self._listening: asyncio.Task[None] | None = None
        self._numbers = count()
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        self._stderr_lines: deque[str] = deque(maxlen=2)

    async def start(self, command: Sequence[str]) -> None:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=without_bucket_keys(os.environ),  # srun would hand them to every node.
            limit=_LONGEST_LINE_BYTES,
            start_new_session=True,  # Ctrl-C reaches only us, and no password prompt can open.
        )
        self._listening = asyncio.create_task(self._listen(self._process))

    async def ask(self, order: Order, kind: type[T], work_s: float = 0) -> T:
        """Send a request and return its result. `work_s` is the longest that it takes on a healthy node."""
        if self.loss:
            raise WorkerLostError
        number, limit_s = next(self._numbers), work_s + self._timeout_s
        self._replies[number] = future = asyncio.get_running_loop().create_future()
        self.send_line(msgspec.json.encode(Request(number, order)))
        assert self._listening
        try:
            await asyncio.wait([future, self._listening], timeout=limit_s, return_when=FIRST_COMPLETED)
        finally:
            del self._replies[number]
        if not future.done():
            has_ended = self._listening.done()
            cause = f"its launcher {_ending(self._process)}" if has_ended else f"no answer in {limit_s:g} s"
            self.has_timed_out |= not self.loss
            self.lose("; ".join([cause, *self._stderr_lines]))
            raise WorkerLostError
        self.has_answered = True
        if (reply := future.result()).error is not None:
            raise RequestFailedError(wire_text(reply.error))
        try:
            return msgspec.json.decode(reply.result, type=kind)
        except msgspec.DecodeError:
            self.lose("its rackpulse is a different release")
            raise WorkerLostError from None

    async def ask_or_lose(self, order: Order, kind: type[T], problem: str, work_s: float = 0) -> T | None:
        """Send a request without which the node cannot be tested. None if the worker is lost."""
        try:
            return await self.ask(order, kind, work_s)
        except RequestFailedError as error:
            self.lose(f"{problem}: {error}")
        except WorkerLostError:
            pass
        return None

    def finding(self) -> CheckFinding:
        """The finding for a worker that was lost."""
        is_hung = self.has_answered and self.has_timed_out
        what = "hung or died during the check" if is_hung else "could not be tested"
        first_step = "Look at its console and kernel log" if is_hung else "Keep jobs off it, fix that"
        return CheckFinding(
            rule="check_unreachable",
            severity="critical" if is_hung else "warning",
            summary=f"{self.node} {what if self.has_answered else 'is unreachable'}: {self.loss}",
            action=f"{first_step}, and check it again.",
            node=self.node,
            nodes=(self.node,),
        )

    def send_line(self, line: bytes) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(line + b"\n")

    def lose(self, cause: str) -> None:
        """Give up on the worker. Its input is closed, so that it exits if it wakes and disturbs no test."""
        self.loss = self.loss or wire_text(cause, 500)
        self._close_input()

    async def stop(self) -> None:
        """Close the worker's input, which ends it. Signals follow if it or its launcher hangs."""
        self._close_input()
        if self._process and self._listening:
            for numbers in [(signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,), ()]:
                if (await asyncio.wait([self._listening], timeout=_GRACE_S))[0]:
                    break
                with suppress(ProcessLookupError, PermissionError):
                    for number in numbers:
                        os.killpg(self._process.pid, number)

    def _close_input(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    async def _listen(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout and process.stderr
        await asyncio.gather(self._read_replies(process.stdout), self._read_stderr(process.stderr))
        await process.wait()

    async def _read_replies(self, stream: asyncio.StreamReader) -> None:
        async for line in _lines(stream):
            with suppress(msgspec.DecodeError, KeyError, asyncio.InvalidStateError):
                reply = msgspec.json.decode(line.partition(MARK)[2], type=Reply)
                self._replies[reply.number].set_result(reply)

    async def _read_stderr(self, stream: asyncio.StreamReader) -> None:
        async for line in _lines(stream):
            if line.strip():
                self._stderr_lines.append(to_text(line).strip())


async def _lines(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while not stream.at_eof():
        with suppress(ValueError):  # A line past the limit is dropped.
            yield await stream.readline()


def _ending(process: asyncio.subprocess.Process | None) -> str:
    status = process.returncode if process else None
    return f"was killed by signal {-status}" if status and status < 0 else f"ended with status {status}"


class WorkerPool:
    """All workers of a check. As a context manager, it sends heartbeats and stops them all on exit."""

    def __init__(self, nodes: Sequence[str], timeout_s: float) -> None:
        self.workers = {node: Worker(node, timeout_s) for node in nodes}

    def is_alive(self, *nodes: str) -> bool:
        return not any(self.workers[node].loss for node in nodes)

    async def __aenter__(self) -> Self:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each worker needs three.
        self._heartbeats = asyncio.create_task(self._send_heartbeats())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._heartbeats.cancel()
        await asyncio.gather(*(worker.stop() for worker in self.workers.values()))

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            for worker in self.workers.values():
                worker.send_line(b"")
