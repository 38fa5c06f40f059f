"""The real system call, with the events that need no hardware counter."""

import os
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.collectors.perf import collector
from rackpulse.producers.collectors.perf.collector import PerfCollector
from rackpulse.producers.collectors.perf.encodings import TSC_TICKS, EventGroup, PerfEvent
from rackpulse.producers.collectors.perf.groups import GroupMeter
from rackpulse.producers.collectors.perf.kernel import EventConfig, Kernel, OpenGroup
from tests.support.trees import TickedCollector

CPU_CLOCK, TASK_CLOCK = EventConfig(1, 0), EventConfig(1, 1)
THIS_THREAD = 0


@pytest.fixture
def cpus():
    allowed = os.sched_getaffinity(THIS_THREAD)
    try:
        OpenGroup([CPU_CLOCK], min(allowed)).close()
    except OSError as error:
        pytest.skip(f"perf_event_open is closed to this user: {error}")
    yield sorted(allowed)
    os.sched_setaffinity(THIS_THREAD, allowed)


def burn(cpu, duration_ns):
    os.sched_setaffinity(THIS_THREAD, {cpu})
    until_ns = time.thread_time_ns() + duration_ns
    while time.thread_time_ns() < until_ns:
        pass


def descriptors():
    links = (Path("/proc/self/fd", name) for name in os.listdir("/proc/self/fd"))
    return sum(link.is_symlink() and "perf_event" in str(link.readlink()) for link in links)


def test_a_group_that_runs_part_of_the_time_is_scaled_to_all_of_it(cpus):
    """Bound to a thread and a CPU, it is off the counters while the thread runs elsewhere."""
    if len(cpus) < 2:
        pytest.skip("it takes two CPUs")
    with closing(OpenGroup([TASK_CLOCK, TASK_CLOCK], cpus[0], THIS_THREAD)) as group:
        started_ns = time.monotonic_ns()
        before = group.read()
        burn(cpus[0], 100_000_000)
        burn(cpus[1], 200_000_000)
        after = group.read()
        elapsed_ns = time.monotonic_ns() - started_ns
    replay = type("Replay", (), {"read": iter([before, after]).__next__})()
    meter = GroupMeter(replay, [PerfEvent({}, {"once": 1}), PerfEvent({}, {"twice": 2})])
    meter.increases()
    scaled = meter.increases()
    assert after.values[0] - before.values[0] < scaled["once"] - 150_000_000
    # The kernel's task clock includes what a hypervisor steals, so only the wall clock bounds it.
    assert 0.9 * 300_000_000 < scaled["once"] < 1.1 * elapsed_ns
    assert 0.9 * 600_000_000 < scaled["twice"] < 2.2 * elapsed_ns


async def test_the_collector_on_this_kernel_with_the_tsc_for_every_clock(cpus, monkeypatch):
    if not Path("/sys/bus/event_source/devices/msr/events/tsc").exists():
        pytest.skip("there is no TSC")
    events = [PerfEvent({"event": 0}, {field: 1}) for field in ("clock_cycles", "unhalted_ns", TSC_TICKS)]
    monkeypatch.setattr(collector, "CORE_PMU", "msr")
    monkeypatch.setattr(collector, "encoding_for", lambda model: [EventGroup("clock rate", "msr", events)])
    perf = PerfCollector(AgentSettings(), lambda: {("7", 70): frozenset(cpus[:1])})
    async with AsyncExitStack() as stack:
        stack.push_async_callback(perf.close)
        ticked = TickedCollector(perf, interval_s=8)
        started_ns = time.monotonic_ns()
        ticked.collect()
        time.sleep(0.2)
        [(sockets, [job])] = ticked.collect()
        elapsed_ns = time.monotonic_ns() - started_ns
        assert descriptors() == 3 * os.cpu_count()
    assert descriptors() == 0
    assert 0.9 * 200_000_000 < job.unhalted_ns < 1.1 * elapsed_ns
    assert 0.9 * 200_000_000 < sum(one.unhalted_ns for one in sockets) / os.cpu_count() < 1.1 * elapsed_ns
    assert 0.5 < job.clock_cycles / job.unhalted_ns < 6  # GHz


def test_a_refused_event_leaves_nothing_open(cpus):
    with pytest.raises(FileNotFoundError):
        OpenGroup([CPU_CLOCK, EventConfig(1, 9999)], cpus[0])
    assert descriptors() == 0


def test_the_host_under_another_root_is_the_running_kernel(tmp_path):
    if not Path("/sys/bus/event_source/devices").exists():
        pytest.skip("the kernel has no perf events")
    (tmp_path / "sys").symlink_to("/sys")
    assert not Kernel().is_mounted_at(tmp_path)
    (tmp_path / "proc").symlink_to("/proc")
    assert Kernel().is_mounted_at(tmp_path)
