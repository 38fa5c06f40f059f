import asyncio
import time

from rackpulse.system.waiting import ticks


def test_ticks_fall_on_multiples_of_the_interval_and_follow_only_a_long_step_back(monkeypatch):
    clock_ms = iter([20_003, 20_004, 20_010, 20_021, 20_055, 20_022, 20_051, 20_060, 502, 510])
    monkeypatch.setattr(time, "time_ns", lambda: next(clock_ms) * 1_000_000)

    async def take(count):
        source = ticks(10, asyncio.Event())
        return [await anext(source) // 1000 for _ in range(count)]

    assert asyncio.run(take(6)) == [20_010, 20_020, 20_050, 20_060, 500, 510]
