"""When one collector fails or hangs, the others stay on time, and the sample says what happened."""

import json
import os
import re
import resource
import shutil
import socket
import time
from itertools import pairwise

import pytest

from rackpulse.config.agent import AgentSettings, InferenceServer
from rackpulse.model import JobRecord, decode_sample, encode
from rackpulse.producers.jobs.slurm.controller import SqueueCollector
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log
from tests.support.programs import RACKPULSE, REPOSITORY, require
from tests.support.samples import ingest, query
from tests.support.trees import PORT, collector_names, rdma_port, refuse, write

HOST = {
    "proc/loadavg": "0.5 0.25 0.1 1/80 7",
    "proc/diskstats": f"8 0 sda{' 1' * 11}\n",
    "sys/class/net/eth0/statistics/tx_bytes": 5,
}


@pytest.fixture
def root(tmp_path):
    return rdma_port(write(tmp_path / "root", HOST), link_downed=1)


class Agent:
    def __init__(self, root, **settings):
        self.sampler = Sampler(
            AgentSettings(**{"root": root, "interval": 2, "exclude_sources": ("gpu",)} | settings)
        )
        self.samples = []

    async def __aenter__(self):
        await self.sampler.__aenter__()
        return self

    async def __aexit__(self, *_):
        await self.sampler.__aexit__()

    async def tick(self, count=1):
        for _ in range(count):
            self.samples.append(
                decode_sample(encode(await self.sampler.sample(len(self.samples) * 2 * 10**6)))
            )
        return self.samples[-1]


def assert_kept_pace(samples):
    assert samples
    for sample in samples:
        assert sample.cpu[0].load1_milli == 500
        assert [one.tx_bytes for one in sample.nic if one.device == "eth0"] == [5]


def health(samples):
    return {one.source: one for sample in samples for one in sample.source}


def adapters(sample):
    return [one.device for one in sample.nic if one.kind == "rdma"]


async def test_slow_sources_are_read_at_the_start_and_then_once_in_their_interval(root):
    async with Agent(root) as agent:
        await agent.tick(11)
    assert [n for n, sample in enumerate(agent.samples) if sample.disk] == [0, 1, 5, 10]
    assert [n for n, sample in enumerate(agent.samples) if sample.inventory] == [0]
    assert [one.source for one in agent.samples[10].source] == list(collector_names())
    assert_kept_pace(agent.samples)


async def test_an_adapter_that_appears_and_vanishes(root):
    async with Agent(root, slow_interval=2) as agent:
        await agent.tick()
        rdma_port(root, "mlx5_1", link_downed=0)
        came = await agent.tick()
        shutil.rmtree(root / "sys/class/infiniband/mlx5_0")
        went = await agent.tick()
    assert (adapters(came), adapters(went)) == (["mlx5_0", "mlx5_1"], ["mlx5_1"])
    events = [(event.kind, event.device) for sample in agent.samples for event in sample.events]
    assert events == [("device_added", "mlx5_1"), ("device_removed", "mlx5_0")]
    assert [adapter.device for adapter in went.inventory.adapters] == ["mlx5_1"]
    assert_kept_pace(agent.samples)


async def test_a_counter_that_answers_einval(root):
    refuse(root / PORT / "counters/symbol_error")
    async with Agent(root) as agent:
        await agent.tick(3)
    assert {
        (one.symbol_errors, one.link_downed) for sample in agent.samples for one in sample.nic if one.port
    } == {(None, 1)}
    assert_kept_pace(agent.samples)


async def test_what_the_settings_exclude_is_never_touched(root):
    rdma_port(root, "mlx5_1")
    for file in ("ports/1/state", "fw_ver"):  # A read would hang, and show as a stall.
        (root / "sys/class/infiniband/mlx5_1" / file).unlink(missing_ok=True)
        os.mkfifo(root / "sys/class/infiniband/mlx5_1" / file)
    async with Agent(root, exclude_devices=("mlx5_[1-9]",), exclude_sources=("gpu", "disk")) as agent:
        sample = await agent.tick(2)
    assert (adapters(sample), sample.disk) == (["mlx5_0"], [])
    assert [health([sample])[name].state for name in ("rdma", "inventory", "disk")] == ["ok", "ok", "off"]
    assert_kept_pace(agent.samples)


def test_a_misspelt_source_is_refused_with_the_right_names(root):
    expected = "exclude_sources must be a list of names among cpu, gpu, .*, not 'gpus'"
    with pytest.raises(RackpulseError, match=expected):
        Agent(root, exclude_sources=("disk", "gpus"))


def test_the_manual_lists_each_source_once():
    manual = (REPOSITORY / "docs/reference/sources.md").read_text().partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE)) == sorted(
        [*collector_names(), "kubernetes"]
    )


async def test_a_hanging_sensor_and_a_silent_server(root, caplog):
    os.mkfifo(write(root, {"sys/class/hwmon/hwmon0/name": "nvme"}) / "sys/class/hwmon/hwmon0/temp1_input")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = {"chat": InferenceServer(f"http://127.0.0.1:{silent.getsockname()[1]}")}
        async with Agent(root, inference_servers=servers) as agent:
            while not health(agent.samples).keys() >= {"sensor", "inference"}:
                await agent.tick()
                time.sleep(0.1)
            await agent.tick()
    states = health(agent.samples)
    assert (states["sensor"].state, states["sensor"].reason) == (
        "stalled",
        "temp1_input of hwmon0: no answer",
    )
    assert (states["inference"].state, states["inference"].reason) == (
        "failed",
        "requests of chat: timed out",
    )
    own_log = [line.line for sample in agent.samples for line in sample.logs]
    assert own_log.count("WARNING The inference source lacks requests of chat: timed out") == 1
    assert_kept_pace(agent.samples)


async def test_a_storm_of_xids_and_log_lines_is_spread_over_messages_that_fit(root):
    lines = (f"4,{n},{n},-;NVRM: Xid (PCI:0000:19:00): 13, {'é' * 900}\n" for n in range(1000))
    async with Agent(write(root, {"dev/kmsg": "".join(lines)})) as agent:
        for _ in range(200):
            log.warning("é" * 2000)
        await agent.tick(7)
    assert [event.position for sample in agent.samples for event in sample.events] == list(range(1000))
    assert sum("é" in line.line for sample in agent.samples for line in sample.logs) > 190
    assert_kept_pace(agent.samples)


def run_agent(programs, root, *wrapper, duration_s=3, **options):
    spool = root.parent / "spool"
    arguments = ["agent", "--root", root, "--spool", spool, "--duration", duration_s]
    programs.start(*wrapper, RACKPULSE, *arguments, **options).finish()
    with Spool(spool, "reader") as opened:
        return [decode_sample(record.payload) for _, record in opened.read(0, 10**8)]


@pytest.mark.parametrize("nvml_hangs_in", ["init", "all", "0.power"])
def test_a_real_agent_misses_no_tick_while_everything_that_can_hang_does(root, programs, nvml, nvml_hangs_in):
    nvml.set(**{nvml_hangs_in: "hang"})
    for file in (f"{PORT}/counters/symbol_error", "sys/class/hwmon/hwmon0/temp1_input", "proc/meminfo"):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(root / file)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = json.dumps({"chat": {"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}})
        samples = run_agent(
            programs, root, duration_s=6, env=os.environ | {"RACKPULSE_INFERENCE_SERVERS": servers}
        )
    assert [later.ts_us - earlier.ts_us for earlier, later in pairwise(samples)] == [10**6] * (
        len(samples) - 1
    )
    assert len(samples) >= 5
    assert {name for name, one in health(samples).items() if one.state == "stalled"} >= {
        "gpu",
        "rdma",
        "sensor",
        "cpu",
    }
    assert_kept_pace(samples[1:])


def test_a_low_descriptor_limit(root, programs, nvml):
    for number in range(1, 18):
        rdma_port(root, f"mlx5_{number}", symbol_error=0, link_downed=1, port_xmit_data=3)
    samples = run_agent(
        programs, root, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    )
    assert [one.link_downed for one in samples[-1].nic if one.port] == [1] * 18
    assert len(samples[-1].gpu) == 2
    assert_kept_pace(samples)


def test_without_root(root, programs):
    require("setpriv")
    zone = "sys/class/powercap/intel-rapl:0"
    closed = {f"{zone}/energy_uj": 5, "dev/kmsg": "", "dev/ipmi0": ""}
    write(root, closed | {f"{zone}/name": "package-0", f"{zone}/max_energy_range_uj": 1000})
    for name in closed:
        (root / name).chmod(0)
    without_capabilities = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    samples = run_agent(programs, root, *without_capabilities)
    denied = {name: one for name, one in health(samples).items() if one.state == "denied"}
    assert denied.keys() == {"cpu", "kernel_log", "bmc"} and all(one.fix for one in denied.values())
    assert {sample.cpu[0].pkg_energy_uj for sample in samples} == {None}
    assert not any("WARNING" in line.line for sample in samples for line in sample.logs)
    assert_kept_pace(samples)


async def test_the_first_poll_of_a_large_cluster_is_spread_over_messages_that_fit(root, monkeypatch):
    records = [JobRecord(str(number), 10**15, "RUNNING", name="n" * 40) for number in range(100_000)]
    polls = iter([enumerate(records)])
    monkeypatch.setattr(SqueueCollector, "read", lambda *_: next(polls, ()))
    others = collector_names(without=["slurm"])
    async with Agent(root, slurm=True, interval=20, exclude_sources=others) as agent:
        while (await agent.tick()).job_records:
            pass
        assert agent.sampler.health["slurm"].state == "ok"
    assert [record for sample in agent.samples for record in sample.job_records] == records


async def test_a_number_too_large_for_the_wire_costs_only_itself(root, store):
    async with Agent(write(root, {"proc/loadavg": f"0.5 {'9' * 30} 0.1 1/80 7"})) as agent:
        await agent.tick()
    ingest(store, *agent.samples)
    assert query(store, "select load1, load5, invalid_values from cpu") == [(0.5, None, 1)]


async def test_endless_names_in_proc_do_not_cost_the_sample(tmp_path):
    tables = {
        "proc/diskstats": f"8 0 nvme{'9' * 300}n1{' 1' * 11}\n",
        "proc/net/dev": f"\n\n{'x' * 300}:{' 1' * 16}\n",
    }
    async with Agent(write(tmp_path, tables)) as agent:
        await agent.tick()
    [sample] = agent.samples
    assert [one.device[-2:] for one in (*sample.disk, *sample.nic)] == ["9…", "x…"]
