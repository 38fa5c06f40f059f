"""From a made-up host tree, through the agent's sampler and a processor, to the rows of the views.

Any change to those rows shows as a change to golden.txt. If it is meant, review the difference and run
`make test ARGS="tests/end_to_end/test_golden.py --update-golden"`.
"""

from pathlib import Path

import pytest

import rackpulse
from rackpulse.model.catalogue import FAMILIES
from tests.support.cgroups import Tree
from tests.support.nvidia_node import Node
from tests.support.nvml import PCI_ADDRESSES
from tests.support.samples import ingest, query
from tests.support.trees import collector_names, rdma_port, write

GOLDEN = Path(__file__).with_name("golden.txt")
COLLECTORS = ("cpu", "gpu", "rdma", "netdev", "job", "disk", "sensor")
VIEWS = (
    *("cpu", "gpu", "nic", "job_usage", "disk", "sensor"),
    *("cpu_1m", "gpu_1m", "nic_1m", "cpu_1h", "efficiency", "job_efficiency", "alerts"),
)
TICK_S, TICKS = 20, 4


def set_counters(tree, nvml, second):
    """Job 7 keeps 2 of 8 cores and one of two GPUs busy. The port sends 8 Gb/s, and starts to have errors."""
    busy, idle = 200 * second, 600 * second  # In hundredths of a second.
    cpus = "".join(f"cpu{cpu} 1 0 1 1 0 0 0 0 0 0\n" for cpu in range(8))
    write(
        tree.root,
        {
            "proc/stat": f"cpu  {busy} 0 0 {idle} 0 0 0 0 0 0\n{cpus}",
            "proc/uptime": f"{1000 + second}.00 1.00\n",
            "proc/loadavg": "2.00 1.50 1.00 3/80 7\n",
            "proc/meminfo": f"MemTotal: {64 * 2**20} kB\nMemAvailable: {48 * 2**20} kB\n",
            "proc/diskstats": f"259 0 nvme0n1 {second} 0 {2000 * second} 0 0 0 0 0 0 {100 * second} 0\n",
            "sys/class/net/eth0/operstate": "up\n",
            "sys/class/net/eth0/statistics/rx_bytes": 125_000 * second,
            "sys/class/hwmon/hwmon0/name": "coretemp\n",
            "sys/class/hwmon/hwmon0/temp1_input": 50_000 + 100 * second,
        },
    )
    write(tree.scope / "job_7", {"cpu.stat": f"usage_usec {2 * 10**6 * second}\n"})
    # The port counts data in words of four bytes.
    rdma_port(tree.root, port_xmit_data=250 * 10**6 * second, symbol_error=500 * (second >= 2 * TICK_S))
    nvml.set(1, busy=0, mem_busy=0, power=70_000)


@pytest.fixture
def samples(tmp_path, nvml):
    tree = Tree(tmp_path / "host")
    pid = tree.job("7", "0-3", SLURM_JOB_GPUS="0,1")
    for minor, address in enumerate(PCI_ADDRESSES[:2]):
        write(
            tree.root,
            {f"proc/driver/nvidia/gpus/{address[4:].lower()}/information": f"Device Minor: {minor}\n"},
        )
    nvml.set(0, compute=f"{pid} {2**30} -1", graphics="")
    set_counters(tree, nvml, 0)
    excluded = collector_names(without=COLLECTORS)
    with Node(tree.root, node="n1", interval=TICK_S, exclude_sources=excluded) as node:
        node.settle()
        start_us, taken = node.samples[0].ts_us, []
        for tick in range(TICKS):
            set_counters(tree, nvml, tick * TICK_S)
            taken.append(node.tick())
    # The ticks did not wait for their time, so they get the times at which they were due.
    for tick, sample in enumerate(taken):
        sample.ts_us, sample.spool_id, sample.sequence = start_us + tick * TICK_S * 10**6, "spool", tick
        for reading in (reading for family in FAMILIES for reading in getattr(sample, family.name)):
            reading.monotonic_us = (1000 + tick * TICK_S) * 10**6
        for job in sample.job_usage:
            job.cgroup_id, job.age_ms = 1, (100 + tick * TICK_S) * 1000  # The id is from the folder's inode.
    return taken


def as_text(store):
    """One line for each value that is not NULL, so that a difference names its view, row and column."""
    lines = []
    with rackpulse.connect(store.folder) as views:
        for view in VIEWS:
            rows = views.sql(f"FROM {view} ORDER BY ALL").to_arrow_table().to_pylist()
            for number, row in enumerate(rows):
                lines += [
                    f"{view}[{number}].{name} = {f'{value:.6g}' if isinstance(value, float) else value}"
                    for name, value in row.items()
                    if value is not None
                ]
    return "\n".join(lines) + "\n"


def test_a_host_tree_gives_the_golden_rows(samples, store, request):
    ingest(store, *samples)
    assert query(store, "SELECT DISTINCT busy_cores FROM cpu WHERE busy_cores NOTNULL") == [(2,)]
    assert query(store, "SELECT max(tx_mbps), sum(symbol_errors) FROM nic") == [(8000, 500)]
    assert query(store, "SELECT DISTINCT job_id FROM gpu") == [("7",)]
    if request.config.getoption("--update-golden"):
        GOLDEN.write_text(as_text(store))
    assert as_text(store).splitlines() == GOLDEN.read_text().splitlines()
