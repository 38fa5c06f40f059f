"""`top`, `doctor`, `pause` and `resume`, as an operator runs them."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from rackpulse.model import SAMPLES_TOPIC, encode
from rackpulse.stream.kafka.broker import create_missing_topics
from tests.support.programs import RACKPULSE, require, run, wait_until
from tests.support.samples import ingest, sample
from tests.support.trees import PORT, rdma_port, refuse, write


def sending(node, mbps):
    return [sample(n, node, nic={"tx_bytes": n * mbps * 125_000}) for n in range(3)]


def test_top_reads_this_machine_into_a_pipe_with_no_set_up_and_no_heavy_library(nvml, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "rackpulse", "top", "--once"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.count("632/700") == 2 and "\x1b" not in result.stdout
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"pyarrow", "duckdb", "streamlit"}
    assert not (tmp_path / "xdg").exists()


def test_top_in_a_real_terminal_redraws_in_place_and_quits_on_q(tmp_path):
    require("tmux")

    def tmux(*arguments):
        return subprocess.run(
            ["tmux", "-u", "-S", tmp_path / "tmux", *arguments], capture_output=True, text=True
        ).stdout

    root = rdma_port(tmp_path / "root", symbol_error=5, port_xmit_data=0)
    script = f"NO_COLOR=1 {RACKPULSE} top --root {root} --node here; echo status $?; cat"
    tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script)  # The user may have no shell.
    try:
        wait_until(lambda: "0 b/s" in tmux("capture-pane", "-p"))
        rdma_port(root, symbol_error=12)
        wait_until(lambda: "! mlx5_0: symbol_errors +7" in tmux("capture-pane", "-p"))
        screen = tmux("capture-pane", "-p", "-e")
        assert screen.count("here") == 1 and not re.search(
            r"\x1b\[3[0-8]", screen
        )  # One frame, and no colour.
        tmux("send-keys", "q")
        wait_until(lambda: tmux("capture-pane", "-p").split() == ["status", "0"])
    finally:
        tmux("kill-server")


def test_top_reads_another_node_from_the_store(run_here, store):
    ingest(store, *sending("n1", 100), *sending("n2", 200))
    frame = run_here("top", "n2", "--data", store.folder, "--once").stdout
    assert frame.startswith("n2 ") and "STALE" in frame and "200 Mb/s" in frame
    unknown = run_here("top", "n3", "--data", store.folder)
    assert (unknown.returncode, unknown.stderr) == (
        1,
        f"Error: the node n3 has no samples in the store in {store.folder}\n",
    )


@pytest.mark.parametrize("partitions_away", [0, 1], ids=["where its name hashes to", "elsewhere"])
def test_top_reads_another_node_from_kafka(broker, programs, partitions_away):
    async def send(samples):
        await create_missing_topics(broker.access, 3)
        partition = (DefaultPartitioner()(b"n2", [0, 1, 2], [0, 1, 2]) + partitions_away) % 3
        async with AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
            for one in samples:
                await producer.send_and_wait(SAMPLES_TOPIC, encode(one), one.node.encode(), partition)

    asyncio.run(send([*sending("n2", 200), *sending("n1", 100)]))
    top = programs.rackpulse("top", "n2", "--kafka", broker.address)
    top.wait_for("200 Mb/s")
    asyncio.run(send([sample(3, "n2", nic={"tx_bytes": 700 * 125_000})]))
    top.wait_for("300 Mb/s")
    top.interrupt()
    assert "100 Mb/s" not in top.output
    assert "has no samples in Kafka" in run("top", "n3", "--kafka", broker.address, "--once").stderr


def test_doctor_lists_what_is_measured_what_is_not_and_the_fix(nvml, tmp_path):
    nvml.set(1, busy="error 3")
    root = write(rdma_port(tmp_path / "root", port_xmit_data=1), {"proc/loadavg": "1 1 1"})
    refuse(root / PORT / "counters/symbol_error")
    result = run("doctor", "--root", root, "--format", "json")
    findings = {(one["source"], one["what"]): one for one in json.loads(result.stdout)}
    assert result.returncode == 0
    assert (
        findings["cpu", "cpu: load1, load5, load15"]["measured"]
        and findings["rdma", "nic: rate_gbps, tx_mbps"]["measured"]
    )
    assert findings["gpu", "busy of GPU 1"]["why"] == "the GPU does not offer it in this mode"
    assert "exclude_devices" in findings["rdma", "some counters of mlx5_0"]["fix"]

    nvml.set(init="error 18")
    result = run("doctor", "--root", root)
    assert (
        result.returncode == 1
        and "gpu: failed" in result.stdout
        and "fix: Reload the driver" in result.stdout
    )


def test_a_pause_returns_once_nvml_is_closed_and_resume_ends_it(nvml, programs, tmp_path):
    def holds_nvml():
        return any("libnvidia-ml" in one.path for child in agent.descendants() for one in child.memory_maps())

    spool = ["--spool", tmp_path / "spool"]
    assert "no agent is running" in run("pause", *spool).stderr
    agent = programs.rackpulse("agent", *spool, env=os.environ)
    agent.wait_for("Sampling")
    wait_until(holds_nvml)
    assert run("pause", *spool).returncode == 0
    assert not holds_nvml()
    assert run("resume", *spool).returncode == 0
    wait_until(holds_nvml)
    agent.interrupt()
