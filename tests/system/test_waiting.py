import asyncio
import time

from rackpulse.system.waiting import ticks


def test_ticks_fall_on_multiples_of_the_interval_and_follow_a_stepped_clock(monkeypatch):
    clock_ms = iter([1003, 1004, 1010, 1021, 1055, 502, 510])
    monkeypatch.setattr(time, "time_ns", lambda: next(clock_ms) * 1_000_000)

    async def take(count):
        source = ticks(10, asyncio.Event())
        return [await anext(source) // 1000 for _ in range(count)]

    assert asyncio.run(take(5)) == [1010, 1020, 1050, 500, 510]
