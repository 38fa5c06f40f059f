"""The processes that hold the cards."""

import json
import subprocess

import pytest

from tests.support.nvml import MIB
from tests.support.programs import RACKPULSE, require, unavailable
from tests.support.trees import write


def test_a_process_that_the_agent_cannot_see_keeps_its_row(nvml, start, root):
    stat = "42 (python3) S 1 40 40 0 -1 0" + " 0" * 20
    write(root, {"proc/42/stat": stat, "proc/42/status": "Name:\tpython3\nUid:\t1000\t1000\n"})
    nvml.set(0, compute=f"42 {5 * MIB} -1 77 -1 -1", graphics="")
    sample = start().settle()
    rows = [(one.pid, one.name, one.user, one.pgid, one.gpu_mem_bytes) for one in sample.gpu_process]
    assert rows == [(42, "python3", "1000", 40, 5 * MIB), (77, None, None, None, None)]
    assert [card.processes for card in sample.gpu] == [2, None]


def test_a_driver_that_garbles_the_list_is_not_asked(nvml, start):
    nvml.set(driver="535.86.10")
    nvml.set(0, compute="crash")
    node = start()
    sample = node.settle()
    assert (sample.gpu_process, sample.gpu[0].processes, node.health.state) == ([], None, "ok")


def test_a_late_slow_report_is_waited_for_and_the_one_before_it_is_not_used(nvml, start):
    def holders(sample):
        return [one.pid for one in sample.gpu_process]

    nvml.set(0, compute=f"42 {MIB} -1", graphics="")
    node = start(interval=1, slow_interval=5)
    node.until(lambda sample: holders(sample) == [42])
    nvml.set(0, compute="hang")
    node.until(lambda sample: len(node.samples) > 2 and sample.ts_us % 5_000_000 == 0)
    late = len(node.samples) - 1
    nvml.set(0, compute=f"43 {MIB} -1")
    node.until(lambda sample: holders(sample) == [43])
    assert [holders(sample) for sample in node.samples[late:] if holders(sample)] == [[43]]


@pytest.mark.parametrize("listed", ["", f"42 {MIB} -1"])
def test_in_a_container_nothing_is_taken_from_the_list(nvml, start, root, listed):
    write(root, {"proc/42/stat": "42 (python3) S 1 40 40 0 -1 0" + " 0" * 20, "proc/self/ns/net": ""})
    (root / "proc/self/ns/pid").symlink_to("pid:[4026532301]")
    nvml.set(0, compute=listed, graphics="")
    node = start()
    sample = node.settle()
    assert (sample.gpu[0].processes, sample.gpu_process) == (None, [])
    assert [(group.gpus, group.gpu_mem_bytes) for group in sample.process] == [(None, None)]
    [health] = [one for one in sample.source if one.source == "process"]
    assert "outside the agent's container" in health.reason and "PID namespace" in health.fix
    assert node.health.state == "ok"  # Otherwise no rule would miss a card.


def test_doctor_in_a_real_pid_namespace_says_that_processes_are_unknown(nvml):
    require("unshare")
    contained = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*contained, "true"], capture_output=True).returncode:
        unavailable("making a PID namespace needs root")
    for card in (0, 1):
        nvml.set(card, compute="", graphics="")
    answer = subprocess.run([*contained, RACKPULSE, "doctor", "--format", "json"], capture_output=True)
    of_gpus = [one for one in json.loads(answer.stdout) if one["source"] == "gpu"]
    assert {one["measured"] for one in of_gpus if "processes" in one["what"]} == {False}
    assert "Share the host's PID namespace." in [one["fix"] for one in of_gpus]
