import asyncio
import os
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.model.gpus.xid_lines import dmesg_time_us
from rackpulse.producers.collectors import kernel_log
from rackpulse.producers.collectors.kernel_log import KernelLogCollector
from rackpulse.producers.gpu.nvidia.backend import NvidiaBackend
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.sampler import Sampler
from tests.conftest import captured
from tests.support.samples import ingest, query
from tests.support.trees import write

BOOT_S = 1_700_000_000
XID = "NVRM: Xid (PCI:0000:19:00): 31, pid=7, name=train, Ch 8"


class KernelLog:
    """Reads the log under a root, one tick at a time."""

    def __init__(self, root, gpus=None):
        self.collector = KernelLogCollector(root, gpus or NvidiaBackend(AgentSettings(root=root)))

    def read(self):
        sample = Sample(node="n", ts_us=0, tick_ms=1, boot_id="")
        asyncio.run(self.collector.collect(False, ReadQueue(0)))
        self.collector.add_to(sample)
        return sample.events


def as_device_records(dmesg):
    return "".join(
        f"4,{number},{dmesg_time_us(line) - BOOT_S * 10**6},-;{line.partition('+00:00 ')[2]}\n"
        for number, line in enumerate(dmesg.splitlines(), 500)
    )


async def run_agent_over(root):
    async with Sampler(AgentSettings(root=root, exclude_sources=("gpu",))) as sampler:
        return [await sampler.sample(time.time_ns() // 1000) for _ in range(3)]


@pytest.mark.parametrize("form", [as_device_records, str], ids=["kmsg", "dmesg"])
async def test_the_captured_logs_give_their_xids_once_however_often_the_agent_starts(store, tmp_path, form):
    logs = ["dmesg.0.log", "dmesg.decode.iso.log.0"]
    content = form("".join(captured(f"gpu/kernel-log/{name}").read_text().rstrip() + "\n" for name in logs))
    root = write(tmp_path / "root", {"dev/kmsg": content, "proc/stat": f"btime {BOOT_S}\n"})
    for _ in range(2):
        ingest(store, *await run_agent_over(root))
    assert Counter(query(store, "select device, code from events where kind = 'xid'")) == {
        ("0000:19:00", 48): 1,
        ("0000:19:00", 63): 1,
        ("0000:19:00", 94): 9,
        ("0000:38:00", 13): 629,
        ("0000:38:00", 43): 7,
    }
    cascade = "min(ts), max(ts) - min(ts), list(distinct pid) filter (pid > 0)"
    [(first, span, pids)] = query(store, f"select {cascade} from events where pci = '0000:19:00'")
    assert first == datetime(2024, 11, 15, 12, 2, 3, 470_068, UTC)
    assert span.total_seconds() < 0.17 and pids == [1248209]
    assert query(store, "select cause, action from events where code = 48") == [
        ("memory", "Drain the node and reset the GPU; call the vendor if the fault returns.")
    ]


def test_the_captured_device_records_hold_no_xid(tmp_path):
    log = KernelLog(write(tmp_path, {"dev/kmsg": captured("gpu/kernel-log/kmsg.2.peermem.log").read_text()}))
    assert (log.read(), log.collector.health().state) == ([], "ok")


def test_a_new_record_is_dated_now_however_far_the_logs_clock_has_drifted(tmp_path):
    log = KernelLog(write(tmp_path, {"dev/kmsg": ""}))
    before_us = time.time_ns() // 1000
    log.read()
    with (tmp_path / "dev/kmsg").open("a") as file:
        file.write(f"4,1,5,-;{XID}\n SUBSYSTEM=pci\n4,2,{10**14},-;{XID}\n4,3,9,-;{XID[:35]}")
    events = log.read()
    assert [(event.position, event.pid, event.process) for event in events] == [
        (1, 7, "train"),
        (2, 7, "train"),
    ]
    assert all(before_us <= event.ts_us <= time.time_ns() // 1000 for event in events)


@pytest.mark.parametrize("step_s", [-86_400, 86_400])
def test_a_record_after_a_step_of_the_clock_is_dated_by_the_new_clock(tmp_path, monkeypatch, step_s):
    log = KernelLog(write(tmp_path, {"dev/kmsg": ""}))
    log.read()
    now_us = time.time_ns() // 1000 + step_s * 10**6
    monkeypatch.setattr(time, "time_ns", lambda: now_us * 1000)
    with (tmp_path / "dev/kmsg").open("a") as file:
        file.write(f"4,1,5,-;{XID}\n")
    [event] = log.read()
    assert now_us - 60 * 10**6 < event.ts_us <= now_us


def test_this_kernels_own_device_gives_the_records_that_dmesg_shows(monkeypatch):
    shown = subprocess.run(["dmesg", "--raw"], capture_output=True, text=True, errors="replace")
    if shown.returncode or not os.access("/dev/kmsg", os.R_OK):
        pytest.skip("the kernel's log is closed to us")
    monkeypatch.setattr(kernel_log, "READS_PER_TICK", 10**6)
    records = []
    log = KernelLog(
        Path("/"), SimpleNamespace(find_fault=lambda line: records.append(line.partition(";")[2]))
    )
    log.read()
    asyncio.run(log.collector.close())
    plain = [
        line
        for line in shown.stdout.splitlines()
        if line.startswith("<") and line.isascii() and line.isprintable()
    ]
    assert any(record.startswith(plain[-1].partition("] ")[2]) for record in records)


@pytest.mark.parametrize(
    "line_break",
    [r"\x0a", "\n4,10,5000001,-;", "\n          "],
    ids=["one record", "a record each", "a copy"],
)
def test_a_fall_off_the_bus_that_spans_lines(tmp_path, line_break):
    log = KernelLog(write(tmp_path, {"dev/kmsg": "4,9,5000000,-;", "proc/stat": f"btime {BOOT_S}\n"}))
    events = log.read()
    for part in (
        f"NVRM: The NVIDIA GPU 0000:b3:00.0{line_break}",
        f"NVRM: (PCI ID: 10de:26b5) installed in this system has{line_break}",
        "NVRM: fallen off the bus and is not responding to commands.\n",
    ):
        with (tmp_path / "dev/kmsg").open("a") as file:
            file.write(part)
        events += log.read()
    assert [(event.code, event.pci, event.position) for event in events] == [(79, "0000:b3:00", 9)]
    assert "in this system has fallen off the bus" in events[0].message


def test_new_lines_with_a_chosen_word_are_sent_as_a_log(tmp_path):
    root = write(tmp_path, {"dev/kmsg": "3,1,1,-;LustreError: from before the agent\n"})
    collector = KernelLogCollector(root, NvidiaBackend(AgentSettings(root=root)), ["LustreError"])
    sample = Sample(node="n", ts_us=0, tick_ms=1, boot_id="")
    for lines in ("3,2,2,-;LustreError: 11-0: timed out\n6,3,3,-;usb 1-1: new device\n", ""):
        asyncio.run(collector.collect(False, ReadQueue(0)))
        collector.add_to(sample)
        with (root / "dev/kmsg").open("a") as log:
            log.write(lines)
    assert [line.line for line in sample.logs] == ["LustreError: 11-0: timed out"]
