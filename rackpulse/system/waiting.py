"""Waits that end early on a stop request."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

_MAX_STEP_BACK_US = 10_000_000


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> bool:
    """Wait until the event is set or the timeout passes, and return whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


def stop_after(stop: asyncio.Event, duration_s: float | None) -> None:
    """Set the event after this long, or never if the duration is None."""
    if duration_s is not None:
        asyncio.get_running_loop().call_later(duration_s, stop.set)


async def ticks(interval_ms: int, stop: asyncio.Event, duration_s: float | None = None) -> AsyncIterator[int]:
    """Yield each multiple of the interval as the wall clock passes it, in microseconds since 1970.

    Missed ticks are skipped. If the clock steps back by a few seconds, this waits for it to catch up, so that
    no tick repeats; after any other step, ticks follow the new time. `stop` is set after `duration_s`.
    """
    stop_after(stop, duration_s)
    interval_us = interval_ms * 1000
    previous = time.time_ns() // 1000 // interval_us
    while not stop.is_set():
        number, into_us = divmod(time.time_ns() // 1000, interval_us)
        if 0 <= (previous - number) * interval_us <= _MAX_STEP_BACK_US:
            await wait_for_event(stop, (interval_us - into_us) / 1e6)
        else:
            previous = number
            yield number * interval_us
