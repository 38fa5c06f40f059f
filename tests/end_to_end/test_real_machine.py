"""The whole pipeline against this machine's kernel."""

import asyncio
import json
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC
from rackpulse.model.gpus import remedies
from rackpulse.stream.spool.queue import Spool
from tests.support.programs import is_running, sql, wait_until
from tests.support.samples import query
from tests.support.trees import rdma_port, write
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def busy_core():
    """Keeps one core busy, and gives the kernel's mean of busy cores between two whole seconds."""
    # It yields to other tests. That needs it in their session, as the kernel shares out CPU time by session.
    burner = subprocess.Popen(["nice", "-n", "19", sys.executable, "-c", "while True: pass"])
    busy_s, done = {}, threading.Event()

    def watch():
        while not done.wait(math.ceil(time.time()) - time.time()):
            _, user, nice, system, _, _, irq, softirq, *_ = Path("/proc/stat").read_text().split()
            ticks = sum(map(int, (user, nice, system, irq, softirq)))
            busy_s[round(time.time())] = ticks / os.sysconf("SC_CLK_TCK")

    threading.Thread(target=watch).start()
    yield lambda first, last: (busy_s[last] - busy_s[first]) / (last - first)
    done.set()
    burner.kill()
    burner.wait()


def wait_for_sample_after(data, node, moment_s):
    wait_until(lambda: query(data, f"from nodes where node = '{node}' and epoch(last_seen) > {moment_s}"))


def assert_matches_the_kernel(data, node, busy_core, tx_bytes):
    span = (
        "epoch(min(ts))::int as first, epoch(max(ts))::int as last, count(*) - count(distinct ts) as doubled"
    )
    [cpu] = sql(data, f"select avg(busy_cores) as busy, {span} from cpu where node = '{node}'")
    assert cpu["doubled"] == 0 and cpu["busy"] > 0.5
    assert cpu["busy"] == pytest.approx(busy_core(cpu["first"], cpu["last"]), rel=0.05)
    for view in ("nic", "nic_1m", "nic_1h"):
        assert query(data, f"select sum(tx_bytes) from {view} where device = 'probe0'") == [(tx_bytes,)]


def test_up_agrees_with_the_kernel(programs, network, busy_core, tmp_path):
    data = tmp_path / "store"
    network.send(3)
    before = network.tx_bytes()
    up = programs.rackpulse("up", "--no-dashboard", "--data", data, "--root", network.root, "--node", "here")
    wait_until(lambda: query(data, "from nic where device = 'probe0'"))
    network.send(2000)
    wait_for_sample_after(data, "here", time.time() + 3)
    up.interrupt()
    assert_matches_the_kernel(data, "here", busy_core, network.tx_bytes() - before)
    assert "WARNING" not in up.output


def test_an_agent_and_two_processors_on_kafka_agree_with_the_kernel(
    broker, programs, network, busy_core, tmp_path
):
    data, kafka = tmp_path / "store", ["--kafka", broker.address]
    processors = [programs.rackpulse("process", "--data", data, *kafka) for _ in range(2)]
    for processor in processors:
        wait_until(lambda one=processor: one.output and one.output.splitlines()[-1].count(",") == 5)

    network.send(3)
    before = network.tx_bytes()
    tree = rdma_port(tmp_path / "tree", symbol_error=40)
    agents = [
        programs.rackpulse("agent", *kafka, "--spool", tmp_path / node, "--node", node, "--root", root)
        for node, root in [("here", network.root), ("cabled", tree)]
    ]
    for node in ("here", "cabled"):
        wait_for_sample_after(data, node, 0)
    network.send(2000)
    rdma_port(tree, symbol_error=47)
    asyncio.run(broker.send([b"not a sample"]))
    processors[0].kill()
    network.send(1000)
    wait_for_sample_after(data, "here", time.time() + 2)
    for program in (*agents, processors[1]):
        program.interrupt()

    assert_matches_the_kernel(data, "here", busy_core, network.tx_bytes() - before)
    with Spool(tmp_path / "here", "follower") as spool:
        assert query(data, "select count(*) from cpu where node = 'here'") == [(spool.end_offset(),)]
    # This machine may have a fault of its own, such as a full disk.
    [alert] = (one for one in map(json.loads, set(broker.kcat(ALERTS_TOPIC))) if one["node"] == "cabled")
    assert alert["summary"] == "cabled mlx5_0: symbol_errors grew by 7"
    assert sql(data, "from alerts where node = 'cabled'") == [alert]
    [letter] = map(json.loads, set(broker.kcat(DEAD_LETTERS_TOPIC)))
    assert "malformed" in letter["reason"]


def test_samples_wait_in_the_spool_while_the_broker_is_away(broker, programs, tmp_path):
    data, kafka = tmp_path / "store", ["--kafka", broker.address]
    processor = programs.rackpulse("process", "--data", data, *kafka)
    agent = programs.rackpulse("agent", *kafka, "--spool", tmp_path / "spool", "--node", "here")
    wait_for_sample_after(data, "here", 0)
    broker.kill()
    agent.wait_for("Samples wait in the spool")
    broker.start()
    wait_for_sample_after(data, "here", time.time())
    for program in (agent, processor):
        program.interrupt()
        assert len(program.output.splitlines()) < 10
    with Spool(tmp_path / "spool", "reader") as spool:
        assert query(data, "select count(*), count(distinct ts) from cpu") == [(spool.end_offset(),) * 2]


def test_gpus_reach_sql_in_display_units(nvml, programs, tmp_path):
    nvml.set(1, reasons=0x88, busy=2**32 - 1)
    programs.rackpulse("up", "--no-dashboard", "--data", tmp_path / "store", "--duration", 3).finish()
    columns = "device, util_pct, power_w, power_limit_w, held_back, pcie_replays_total, job_id"
    assert query(tmp_path / "store", f"select distinct {columns} from gpu order by 1") == [
        ("0", 100, 631.95, 700, "", 67, None),
        ("1", None, 631.95, 700, "hardware slowdown, power brake", 67, None),
    ]


def test_an_xid_that_both_witnesses_report_is_stored_once_on_its_gpu(nvml, programs, tmp_path):
    data, root = tmp_path / "store", write(tmp_path / "root", {"proc/loadavg": "1 1 1", "dev/kmsg": ""})
    up = programs.rackpulse("up", "--no-dashboard", "--data", data, "--root", root)
    wait_until(lambda: query(data, "from gpu_inventory"))
    with (root / "dev/kmsg").open("a") as log:
        log.write("4,7,1000,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=5, name=train, MMU Fault\n")
    nvml.xid(1, 31)
    nvml.xid(0, 119)
    wait_until(lambda: query(data, "from events where code = 119"))
    up.interrupt()
    assert query(data, "select device, uuid, code, witness, process, action from events order by code") == [
        ("1", "GPU-1", 31, "kernel log", "train", "Restart the application."),
        ("0", "GPU-0", 119, "NVML", None, remedies.RESET),
    ]


def test_a_saturated_capture_reaches_sql(capture, programs, tmp_path):
    root = capture("fabric/sysfs-h100-ndr.tar.gz")
    programs.rackpulse(
        "up", "--no-dashboard", "--data", tmp_path / "s", "--root", root, "--duration", 3
    ).finish()
    columns = "rate_gbps, tx_mbps, symbol_errors, link_downed, link_downed_total, 'link_downed' in saturated"
    assert query(tmp_path / "s", f"select {columns} from nic_1h where device = 'mlx5_1' order by ts")[-1] == (
        (400, 0, 0, None, 255, True)
    )
    assert query(tmp_path / "s", "select rdma_ports from nodes") == [(9,)]
    # Counters that were full before we came are history: worth a note, and no alarm.
    noted = "select distinct rule, severity from alerts where rule like 'port%'"
    assert query(tmp_path / "s", noted) == [("port_counter_saturated", "info")]


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill -9"])
def test_up_leaves_no_process_behind(nvml, programs, tmp_path, ending):
    up = programs.rackpulse("up", "--data", tmp_path / "store", "--port", free_port(), "--interval", 0.2)
    up.wait_for("Dashboard: http://127.0.0.1:")
    up.wait_for("Sampling")
    family = up.descendants()
    assert len(family) == 3  # The agent, its NVML process and the dashboard.
    if ending == "kill -9":
        up.kill()
        wait_until(lambda: not any(map(is_running, family)))
        return
    up.interrupt()
    assert not any(map(is_running, family))
    with Spool(tmp_path / "store" / "spool", "reader") as spool:
        assert query(tmp_path / "store", "select count(*) from cpu") == [(spool.end_offset(),)]
