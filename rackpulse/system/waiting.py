"""Waits that end early on a stop request."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

_WAITED_STEP_US = 10_000_000


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> bool:
    """Wait until the event is set or the time is over, and say whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


async def ticks(interval_ms: int, stop: asyncio.Event, duration_s: float | None = None) -> AsyncIterator[int]:
    """Each multiple of the interval as the wall clock passes it, in microseconds since 1970.

    A tick that was missed is not made up for. A clock that is stepped a little way back is waited for, so
    that no tick comes twice; any other step is followed. After `duration_s`, `stop` is set.
    """
    if duration_s is not None:
        asyncio.get_running_loop().call_later(duration_s, stop.set)
    interval_us = interval_ms * 1000
    previous = time.time_ns() // 1000 // interval_us
    while not stop.is_set():
        number, into_us = divmod(time.time_ns() // 1000, interval_us)
        if 0 <= (previous - number) * interval_us <= _WAITED_STEP_US:
            await wait_for_event(stop, (interval_us - into_us) / 1e6)
        else:
            previous = number
            yield number * interval_us
