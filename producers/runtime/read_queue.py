"""Runs a tick's blocking reads in as few threads as possible."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from rackpulse.producers.runtime.guard import GuardedReader, run_in_background

_MAX_READERS = 64


class ReadQueue:
    """Readers take turns in one thread for `sharing_s`. Those that still wait then get a thread each.

    Threads that run side by side cost far more CPU, since they hand over the interpreter at each system call.
    """

    def __init__(self, sharing_s: float) -> None:
        self._sharing_s = sharing_s
        self._readers: list[GuardedReader[Any]] = []
        # Not asyncio's default executor, whose threads a slow disk under the spool could use up.
        self._waiters = ThreadPoolExecutor(_MAX_READERS, thread_name_prefix="collect")

    def add(self, reader: GuardedReader[Any]) -> None:
        self._readers.append(reader)

    async def run(self, deadline_s: float) -> None:
        """Run the readers that were added, and wait until they finish or the monotonic deadline passes."""
        # The quickest go first, so that a slow one keeps the fewest waiting.
        readers, self._readers = sorted(self._readers, key=lambda one: (one.interval_s, one.duration_us)), []
        if not readers:
            return
        loop, sharing_ended = asyncio.get_running_loop(), asyncio.Event()
        waiting = deque(reader for reader in readers if not reader.is_reading)

        def take_waiting() -> Iterator[GuardedReader[Any]]:
            with suppress(IndexError):  # Two threads may be taking from it.
                while True:
                    yield waiting.popleft()

        def run_in_turn() -> None:
            for reader in take_waiting():
                reader.run()
            with suppress(RuntimeError):  # A read may return after the loop has closed.
                loop.call_soon_threadsafe(sharing_ended.set)

        for reader in waiting:
            reader.prepare()
        with suppress(RuntimeError):  # No thread was left. `run_in_thread` tries again, and reports it.
            run_in_background(run_in_turn)
        timeout = loop.call_later(self._sharing_s, sharing_ended.set)
        await sharing_ended.wait()
        timeout.cancel()
        for reader in take_waiting():
            reader.run_in_thread()
        left_s = deadline_s - time.monotonic()
        if late := [reader for reader in readers if reader.is_reading]:
            await asyncio.gather(*(loop.run_in_executor(self._waiters, one.wait, left_s) for one in late))

    def close(self) -> None:
        self._waiters.shutdown()
