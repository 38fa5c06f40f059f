import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from rackpulse.model import CpuReading
from rackpulse.producers.runtime import guard
from rackpulse.producers.runtime.read_queue import ReadQueue
from tests.support.programs import wait_until
from tests.support.trees import TickedCollector


class Devices:
    """Each device has ten calls. Those of `sick` block until `recovered` is set."""

    def __init__(self):
        self.recovered = threading.Event()
        self.blocked_calls = 0

    def block(self):
        self.blocked_calls += not self.recovered.is_set()
        return self.recovered.wait()

    def read(self, guard):
        for number, (device, call) in enumerate([("before", bool), ("sick", self.block), ("after", bool)]):
            answers = [guard.call(device, f"call {index}", call) for index in range(10)]
            yield device, CpuReading(number, cores=10 - answers.count(None))


def answers(source):
    return {reading.monotonic_us: reading.cores for reading in source.collect()}


def test_a_hanging_device_costs_its_own_values_and_two_threads_until_it_recovers():
    devices = Devices()
    source = TickedCollector(devices, interval_s=0.4)
    wait_until(lambda: answers(source) == {0: 10, 1: 0, 2: 10})
    for _ in range(5):
        source.collect()
    assert devices.blocked_calls == 2
    assert [str(error) for error in source.health.errors] == [f"call {n} of sick: no answer" for n in (0, 1)]
    devices.recovered.set()
    wait_until(lambda: answers(source) == {0: 10, 1: 10, 2: 10})
    assert source.health.state == "ok"


@pytest.mark.filterwarnings("error")
def test_a_failing_source_keeps_what_it_had_read_and_says_why():
    class Failing:
        def read(self, guard):
            yield "first", CpuReading(0, cores=1)
            raise ZeroDivisionError("a bug")

    source = TickedCollector(Failing(), interval_s=8)
    assert [answers(source), answers(source)] == [{0: 1}, {0: 1}]
    assert (source.health.state, str(*source.health.errors)) == ("failed", "the rest of its values: a bug")


def test_a_source_that_is_slower_than_its_deadline_delivers_on_a_later_tick():
    go_on = threading.Event()

    class Slow:
        def read(self, guard):
            yield "quick", CpuReading(0, cores=1)
            go_on.wait()
            yield "slow", CpuReading(1, cores=1)

    source = TickedCollector(Slow(), interval_s=0.1)
    assert wait_until(lambda: answers(source)) == {0: 1}
    go_on.set()
    wait_until(lambda: 1 in answers(source))


def test_calls_that_are_slow_every_time_do_not_starve_the_devices_behind_them():
    class SlowFirst:
        def read(self, guard):
            for number in range(6):
                guard.call(f"slow {number}", "call", time.sleep, 0.15)
            yield "healthy", CpuReading(0, cores=1)

    source = TickedCollector(SlowFirst(), interval_s=0.4)
    wait_until(lambda: all(answers(source) for _ in range(10)), timeout_s=30)


@pytest.mark.parametrize("is_second_slow", [False, True])
async def test_collectors_share_a_thread_until_one_of_them_is_slow(is_second_slow):
    last_has_run = threading.Event()

    class Telling:
        def __init__(self, then=bool):
            self.then = then

        def read(self, guard):
            yield "thread", threading.get_ident()
            self.then()

    endings = bool, last_has_run.wait if is_second_slow else bool, last_has_run.set
    readers = [TickedCollector(Telling(then), 8) for then in endings]
    with closing(ReadQueue(sharing_s=1 if is_second_slow else 60)) as queue:
        for reader in readers:
            queue.add(reader)
        await queue.run(time.monotonic() + 60)
    [first], [second], [last] = (reader.take() for reader in readers)
    assert (first == second, second == last) == (True, not is_second_slow)


def test_an_abandoned_read_that_fails_leaves_its_replacement_alone():
    fail, has_failed, finish = threading.Event(), threading.Event(), threading.Event()

    class FailingLate:
        def read(self, guard):
            for _ in guard.each("disk", ["file"]):
                if not fail.is_set():
                    try:
                        fail.wait()
                        raise ValueError("garbled")
                    finally:
                        has_failed.set()
                yield "file", CpuReading(1, cores=1)
            fail.set()
            finish.wait()
            yield "rest", CpuReading(0, cores=1)

    source = TickedCollector(FailingLate(), interval_s=0.4)
    wait_until(lambda: source.collect() or has_failed.is_set())
    assert source.take(0.3) == [] and source.is_reading
    assert "garbled" not in str(source.errors)
    finish.set()
    wait_until(lambda: answers(source) == {0: 1, 1: 1}, timeout_s=20)


def test_late_calls_about_processes_that_have_ended_are_forgotten(monkeypatch):
    clock = SimpleNamespace(ahead_s=0, monotonic_ns=time.monotonic_ns)
    clock.monotonic = lambda: time.monotonic() + clock.ahead_s
    monkeypatch.setattr(guard, "time", clock)
    has_ended = threading.Event()

    class OneProcess:
        def read(self, guard):
            if not has_ended.is_set():
                guard.call("process 7", "the status", has_ended.wait)
            yield "rest", CpuReading(0, cores=1)

    source = TickedCollector(OneProcess(), interval_s=0.4)
    wait_until(lambda: answers(source))
    has_ended.set()
    wait_until(lambda: answers(source) and not source.errors)
    clock.ahead_s = 3600
    source.collect()
    assert source.breaker.tripped == {}
