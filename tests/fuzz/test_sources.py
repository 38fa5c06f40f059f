"""A garbled file or answer costs its own values: never the rest of its source's, nor the sample."""

import os

import pytest

from rackpulse.config.agent import InferenceServer
from rackpulse.producers.collectors import inference, sensors
from rackpulse.producers.jobs.slurm import commands, controller
from tests.producers.collectors import test_lustre as lustre
from tests.producers.collectors.test_cpu import package
from tests.producers.collectors.test_inference import page
from tests.producers.collectors.test_kernel_log import XID
from tests.producers.collectors.test_processes import process
from tests.producers.collectors.test_sensors import SDR
from tests.producers.jobs.conftest import Agent, Tree
from tests.producers.jobs.slurm.test_controller import ROW
from tests.support.trees import PORT, rdma_port, write

TREES = {
    "cpu": {
        "proc/stat": "cpu  10 1 5 90 2 0 1 3 0 0\ncpu0 10 1 5 90 2 0 1 3 0 0\nbtime 1700000000\n",
        "proc/meminfo": "MemTotal: 900 kB\nMemFree: 100 kB\nMemAvailable: 500 kB\n"
        "Buffers: 1 kB\nCached: 9 kB\n",
        "proc/loadavg": "0.50 1.25 2.00 1/200 999\n",
        "proc/vmstat": "pgfault 7\noom_kill 2\n",
        "proc/pressure/io": "some avg10=0.00 total=12\nfull avg10=0.00 total=7\n",
        "sys/devices/system/cpu/cpu0/topology/thread_siblings": "00000001,00000001\n",
        **package(0, 600),
    },
    "disk": {
        "proc/diskstats": "259 0 nvme0n1 0 0 0 0 0 0 0 0 0 0 0\n259 1 nvme0c0n1 1 0 8 1 2 0 16 1 0 5 2\n"
    },
    "filesystem": {
        "proc/1/mountinfo": "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n21 20 8:2 / /a\\040b rw - xfs /dev/sdb rw\n"
    },
    "netdev": {
        "proc/net/dev": f"Inter-|\n face |\n  eth0:{' 12' * 16}\n    lo:{' 3' * 16}\n",
        **{
            f"sys/class/net/eth0/{name}": value
            for name, value in {"operstate": "up", "speed": 100, "type": 1}.items()
        },
    },
    "rdma": {
        f"{PORT}/link_layer": "InfiniBand\n",
        f"{PORT}/sm_lid": "0x14e\n",
        f"{PORT}/gids/0": "fe80:0000:" * 3 + "0000:0001\n",
    },
    "sensor": {
        f"sys/class/hwmon/hwmon0/{name}": value
        for name, value in {"name": "coretemp", "temp1_input": 45000, "temp1_label": "Core 0"}.items()
    },
    "lustre": {
        f"{lustre.PROC}/{lustre.LLITE}": "read_bytes 2 samples [bytes] 1 9 10\nopen 3 samples [regs]\n",
        f"{lustre.PROC}/{lustre.MDC}": lustre.waits(3, 40),
    },
    "kernel_log": {
        "proc/stat": "btime 1700000000\n",
        "dev/kmsg": f"4,500,9000000,-;{XID}\n2026-03-14T12:00:00,5+00:00 {XID}\n"
        "4,501,9500000,-;NVRM: GPU 0000:19:00.0: GPU has fallen off the bus.\n",
    },
    "process": {"etc/passwd": "ada:x:1000:1000\n"},
    "job": {},
}
BUILDERS = {
    "rdma": lambda root: rdma_port(root, port_xmit_data=25, symbol_error=1),
    "process": lambda root: process(root, 7, "train", ticks=50),
    "job": lambda root: Tree(root).job(
        7, "0-3", SLURM_RESTART_COUNT=1, SLURM_JOB_GPUS="0,1", SLURM_MEM_PER_NODE=100
    ),
}


def sample_twice(root, source, **settings):
    """The agent of these tests sends each sample over the wire."""
    with Agent(root, [source], **settings) as agent:
        for _ in range(2):
            agent.tick()
            health = agent.sampler.health[source]
            assert not [error for error in health.errors if error.subject.endswith("its values")]
    return health


@pytest.mark.parametrize("source", TREES)
def test_damaged_trees(fuzz, tmp_path, source):
    root = write(tmp_path / "root", TREES[source])
    BUILDERS.get(source, str)(root)
    files = {
        str(path.relative_to(root)): path.read_text() for path in sorted(root.rglob("*")) if path.is_file()
    }
    assert sample_twice(root, source).has_values or source == "filesystem"  # Its devices are made up.

    def damaged(mutator):
        names = mutator.sample(list(files), k=1 + len(files) // 6)
        return {name: mutator.file(files[name]) for name in names}

    def read(contents):
        for name, whole in files.items():
            (root / name).write_bytes(contents.get(name, whole.encode()))
        sample_twice(root, source)

    fuzz(12, damaged, read)


@pytest.mark.parametrize("source", ["inference", "bmc", "slurm"])
def test_damaged_answers(fuzz, tmp_path, monkeypatch, source):
    row = ROW | {"State": "COMPLETED"}
    whole = {
        "inference": page().decode(),
        "bmc": SDR,
        "slurm": "".join(f"{row[name]}\f" for name in controller.FIELDS),
    }[source]
    root = write(tmp_path, {"dev/ipmi0": "", "proc/stat": ""})

    def read(answer):
        def squeue(*_, environment, **__):
            return answer.replace("\f", environment["SQUEUE_FORMAT2"].rpartition(":")[2])

        # Only the fetching is replaced, since a process or a server for each case would take too long.
        monkeypatch.setattr(inference, "fetch_page", lambda _: answer)
        monkeypatch.setattr(sensors, "run_tool", lambda *_, **__: answer)
        monkeypatch.setattr(commands, "run_tool", squeue)
        servers = {"chat": InferenceServer("http://127.0.0.1")}
        return sample_twice(root, source, slurm=True, inference_servers=servers)

    monkeypatch.setattr("shutil.which", os.fspath)
    assert read(whole).has_values
    fuzz(30, lambda mutator: mutator.text(whole), read)
