"""The tools are the real ones where they run here. Otherwise a script prints what they would."""

import asyncio
import csv
import json
import os
import re
import shutil
import sys

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.verify.comparison import compare
from tests.conftest import captured
from tests.support.nvidia_smi import load_capture
from tests.support.programs import require, run
from tests.support.trees import rdma_port, write

pytestmark = pytest.mark.slow

H100 = "gpu/captures/linux-x86_64__nvidia-h100-80gb-hbm3__590.48.01.txt"
NVIDIA_SMI = """
import json, sys
cells = json.load(open(sys.argv[0] + ".json"))
if sys.argv[1] == "--help-query-gpu":
    print(*(f'"{name}"' for name in cells), sep="\\n")
else:
    print(", ".join(cells[name] for name in sys.argv[1].partition("=")[2].split(",")))
"""
IBSTAT = """CA 'mlx5_0'
\tCA type: MT4129
\tPort 1:
\t\tState: Active
\t\tPhysical state: LinkUp
\t\tRate: {rate}
\t\tBase lid: 75
\t\tLink layer: InfiniBand
"""
PERFQUERY = """case $1 in
--extended) printf '# Port extended counters\\nPortXmitData:....................5000000000\\n';;
*) printf 'SymbolErrorCounter:..............7\\nPortXmitData:....................4294967295\\n';;
esac
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def install(name, script, interpreter="/bin/sh"):
        (write(tmp_path, {f"bin/{name}": f"#!{interpreter}\n{script}"}) / "bin" / name).chmod(0o755)

    return install


def compared(tool, **settings):
    return [row for row in asyncio.run(compare(AgentSettings(**settings))) if row.tool == tool]


def not_agreeing(rows):
    return [
        (row.state, row.device, row.column, row.ours, row.theirs) for row in rows if row.state != "agrees"
    ]


def test_this_machine_agrees_with_its_own_tools():
    require(*(tools := ["ip", "df", "free", "lscpu", "uptime"]))
    result = run("doctor", "--verify", "--format", "json")
    rows = json.loads(result.stdout)
    agreeing = {(row["tool"], row["column"]) for row in rows if row["state"] == "agrees"}
    assert {tool for tool, _ in agreeing} >= set(tools)
    steady = {("df", "total_bytes"), ("free", "mem_total_bytes"), ("lscpu", "cores"), ("ip", "rx_bytes")}
    assert agreeing >= steady
    assert result.returncode == any(row["state"] == "differs" for row in rows)
    cost = {row["column"]: row["ours"] for row in rows if row["tool"] == "cost"}
    assert cost["cpu_pct"] > 0 and cost["memory_bytes"] > 2**20


def test_a_captured_h100_agrees_until_a_reading_is_wrong_or_missing(nvml, install, tmp_path):
    load_capture(nvml, captured(H100), "load")
    table = re.search(r"^# load :: query-gpu.*\n.*\n#+\n(.*\n.*)", captured(H100).read_text(), re.M)[1]
    names, values = csv.reader(table.splitlines(), skipinitialspace=True)
    cells = {
        name.partition(" [")[0]: value.partition(" ")[0] if " [" in name else value
        for name, value in zip(names, values, strict=True)
    }
    install("nvidia-smi", NVIDIA_SMI, sys.executable)
    nvml.set(0, uuid=cells["uuid"])
    root = write(tmp_path, {"bin/nvidia-smi.json": json.dumps(cells), "proc/loadavg": "1 1 1"})
    rows = compared("nvidia-smi", root=root)
    assert not_agreeing(rows) == [] and len(rows) >= 20
    assert [(row.ours, row.theirs) for row in rows if row.column == "power_w"] == [(631.95, 631.95)]

    nvml.set(0, power=63_195, temp="error 3")
    assert not_agreeing(compared("nvidia-smi", root=root)) == [
        ("not measured", "GPU 0", "temp_c", None, 59),
        ("differs", "GPU 0", "power_w", 63.195, 631.95),
    ]


def test_ports_are_held_against_ibstat_and_perfquery(install, tmp_path):
    root = rdma_port(tmp_path / "root", port_xmit_data=5_000_000_000, symbol_error=7)
    port = root / "sys/class/infiniband/mlx5_0/ports/1"
    write(port, {"rate": "400 Gb/sec (4X NDR)", "phys_state": "5: LinkUp"})
    install("ibstat", f'echo "{IBSTAT.format(rate=400)}"')
    install("perfquery", PERFQUERY)
    rows = asyncio.run(compare(AgentSettings(root=root)))
    assert [(row.column, row.ours) for row in rows if row.state == "agrees"] == [
        *[("state", "ACTIVE"), ("phys_state", "LinkUp"), ("rate_gbps", 400)],
        *[("tx_bytes", 4 * 5_000_000_000), ("symbol_errors", 7)],
    ]


def test_a_difference_and_a_tool_that_fails_are_told(install, tmp_path):
    root = rdma_port(tmp_path / "root", port_xmit_data=1)
    write(root / "sys/class/infiniband/mlx5_0/ports/1", {"rate": "400 Gb/sec", "phys_state": "5: LinkUp"})
    install("ibstat", f'echo "{IBSTAT.format(rate=200)}{IBSTAT.format(rate=400).replace("_0", "_1")}"')
    install("perfquery", "echo 'cannot open the port' >&2; exit 255")
    result = run("doctor", "--verify", "--root", root)
    assert result.returncode == 1
    for line in [
        "ibstat: agrees on 2 of 4 figures",
        "  differs: rate_gbps of mlx5_0:1: we read 400.0, and it gives 200.0",
        "  differs: mlx5_1:1: we have no reading of it",
        "perfquery: not checked: perfquery failed: cannot open the port",
        f"df: not checked: it cannot read {root}",
    ]:
        assert line in result.stdout.splitlines()
    assert re.search(r"^cost: [\d.]+% of a core and \d+", result.stdout, re.M)


def test_the_ports_of_a_captured_ibstat_are_all_found(install, tmp_path):
    install("ibstat", f"{shutil.which('cat')} {captured('fabric/ibstat-h100-unused-ports-down.txt')}")
    rows = compared("ibstat", root=write(tmp_path, {"proc/loadavg": "1 1 1"}), exclude_devices=("mlx5_11",))
    assert {row.device for row in rows} == {f"mlx5_{number}:1" for number in range(11)}


def test_a_source_that_has_failed_is_a_difference(nvml, install, tmp_path):
    nvml.set(init="error 18")
    install("nvidia-smi", "echo '0, GPU-0, 00000000:19:00.0'")
    rows = compared("nvidia-smi", root=write(tmp_path, {"proc/loadavg": "1 1 1"}))
    assert (rows[-1].state, rows[-1].why) == ("differs", "our source gpu has failed")
