import getpass
import os
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuProcessReading, ProcessReading
from rackpulse.producers.collectors.processes import BUSIEST_GROUPS, LARGEST_GROUPS, ProcessCollector
from rackpulse.producers.gpu.backend import GpuProcesses
from tests.support.programs import wait_until
from tests.support.trees import TickedCollector, errors, write

PAGE = os.sysconf("SC_PAGE_SIZE")


def source_of(root, holders=(), is_complete=False):
    gpus = SimpleNamespace(processes=GpuProcesses(list(holders), is_complete))
    return TickedCollector(ProcessCollector(AgentSettings(root=root), gpus), interval_s=8)


def readings_of(source):
    sample = source.sample()
    return sample.gpu_process + sample.process


def process(root, pid, name="idle", *, pgid=None, ticks=0, pages=1, flags=0, started=5, uid=1000):
    stat = f"{pid} ({name}) S 1 {pgid or pid} 1 0 -1 {flags} 0 0 0 0 {ticks} 0 0 0"
    stat += f" 20 0 1 0 {started} 0 {pages} 0\n"
    write(
        root,
        {f"proc/{pid}/stat": stat, f"proc/{pid}/status": f"Name:\tx\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n"},
    )


def groups_of(readings):
    return {one.pgid: one for one in readings if isinstance(one, ProcessReading)}


def test_a_real_group_has_the_kernels_cpu_time_and_none_of_its_secrets(programs):
    spinner = programs.start("sh", "-c", f"{sys.executable} -c 'while True: pass' --token=s3cret & wait")
    [child] = wait_until(spinner.descendants)
    wait_until(lambda: child.cpu_times().user > 0.1)
    source = source_of(AgentSettings().root)
    first = max(one.monotonic_us for one in readings_of(source))
    before_s = sum(child.cpu_times()[:2])
    time.sleep(2)
    spent_s = sum(child.cpu_times()[:2]) - before_s
    readings = readings_of(source)
    group = groups_of(readings)[spinner.pid]
    assert (group.name, group.user, group.processes, group.gpus) == (child.name(), getpass.getuser(), 2, None)
    assert group.busy_millicores * (group.monotonic_us - first) / 1e9 == pytest.approx(spent_s, abs=0.3)
    resident_bytes = child.memory_info().rss + psutil.Process(spinner.pid).memory_info().rss
    assert group.resident_bytes == pytest.approx(resident_bytes, rel=0.2)
    assert "s3cret" not in repr(readings)


def test_the_busiest_the_largest_and_every_group_on_a_gpu_are_listed(tmp_path):
    def advance(step):
        for pid in range(1, 31):
            process(tmp_path, pid, ticks=step * pid, pages=100 - pid)
        process(tmp_path, 40, "kworker", ticks=step * 999, flags=0x200000)

    advance(0)
    process(tmp_path, 50, "launcher", ticks=1, uid=7)
    process(tmp_path, 51, "a) b (c", pgid=50, ticks=9)
    write(tmp_path, {"etc/passwd": "user01:x:1000:1000::/:/bin/sh\n"})
    holders = [
        GpuProcessReading(0, f"GPU-{gpu}", pid, device=str(gpu), gpu_mem_bytes=size)
        for gpu, pid, size in [(10, 51, 100), (2, 51, 20), (0, 999, 5), (1, 5, None)]
    ]
    source = source_of(tmp_path, holders, is_complete=True)
    assert {one.busy_millicores for one in groups_of(readings_of(source)).values()} == {None}
    advance(1)
    readings = readings_of(source)
    groups = groups_of(readings)
    assert groups.keys() == {*range(31 - BUSIEST_GROUPS, 31), *range(1, 1 + LARGEST_GROUPS), 5, 50}
    held = groups[50]
    assert (held.name, held.user, held.gpus, held.gpu_mem_bytes, held.resident_bytes) == (
        "a) b (c",
        "user01",
        "2,10",
        120,
        2 * PAGE,
    )
    assert (groups[5].gpu_mem_bytes, groups[30].gpus, groups[30].gpu_mem_bytes) == (None, "", 0)
    names = {one.pid: (one.name, one.pgid) for one in readings if isinstance(one, GpuProcessReading)}
    assert names == {51: ("a) b (c", 50), 999: (None, None), 5: ("idle", 5)}


def test_an_old_process_that_is_seen_late_is_not_charged_its_whole_life(tmp_path):
    process(tmp_path, 1)
    source = source_of(tmp_path)
    readings_of(source)
    process(tmp_path, 2, ticks=10**6, uid=77)
    group = groups_of(readings_of(source))[2]
    assert (group.busy_millicores, group.user) == (0, "77")


def test_hidden_processes_are_reported_as_hidden(tmp_path):
    process(tmp_path, 70)
    source = source_of(tmp_path)
    assert groups_of(readings_of(source)).keys() == {70}
    assert errors(source) == [f"other users' processes: {tmp_path}/proc hides them"]
