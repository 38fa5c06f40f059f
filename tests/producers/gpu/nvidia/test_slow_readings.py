"""The processes that hold the GPUs, and the GPUs' memory and NVLink errors."""

import json
import subprocess

import pynvml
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
    assert [gpu.processes for gpu in sample.gpu] == [2, None]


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
    assert node.health.state == "ok"  # Otherwise no rule would miss a GPU.


def test_doctor_in_a_real_pid_namespace_says_that_processes_are_unknown(nvml):
    require("unshare")
    contained = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*contained, "true"], capture_output=True).returncode:
        unavailable("making a PID namespace needs root")
    for gpu in (0, 1):
        nvml.set(gpu, compute="", graphics="")
    answer = subprocess.run([*contained, RACKPULSE, "doctor", "--format", "json"], capture_output=True)
    of_gpus = [one for one in json.loads(answer.stdout) if one["source"] == "gpu"]
    assert {one["measured"] for one in of_gpus if "processes" in one["what"]} == {False}
    assert "Share the host's PID namespace." in [one["fix"] for one in of_gpus]


def by_link(field, *counts):
    return {f"field{field}_{link}": count for link, count in enumerate(counts)}


def test_memory_wear(nvml, start):
    nvml.set(0, ecc_uncorrected=1, ecc_corrected=2, ecc_uncorrected_lifetime=3, ecc_corrected_lifetime=4)
    nvml.set(0, remapped="5 6 0 1", field230=4)
    nvml.set(1, field29=60, field30=3, field31=1, field230=9)
    new, old = start().settle().gpu
    assert (new.ecc_uncorrected, new.ecc_corrected) == (1, 2)
    assert (new.ecc_uncorrected_lifetime, new.ecc_corrected_lifetime) == (3, 4)
    assert (new.rows_remapped_corrected, new.rows_remapped_uncorrected) == (5, 6)
    assert (new.remap_pending, new.remap_failed, new.pages_retired) == (0, 1, None)
    assert (old.pages_retired, old.retirement_pending, old.remap_pending) == (63, 1, None)
    assert (new.recovery_action, old.recovery_action) == ("drain and reset", "action 9")


def test_the_newer_recovery_actions(nvml, start):
    nvml.set(0, field230=pynvml.NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT)
    nvml.set(1, field230=pynvml.NVML_GPU_RECOVERY_ACTION_BUS_RESET)
    assert [gpu.recovery_action for gpu in start().settle().gpu] == ["system reboot", "bus reset"]


def test_a_link_that_stops_answering_keeps_its_errors_in_the_sum(nvml, start):
    def links():
        gpu = node.settle().gpu[0]
        return gpu.nvlinks_up, gpu.nvlink_replays, gpu.nvlink_recoveries, gpu.nvlink_crc_errors

    nvml.set(0, field91=3, link0="switch", link1="switch", link2="switch")
    nvml.set(0, **by_link(161, 100, 20, 3), **by_link(162, 0, 0, 1), **by_link(163, 0, 7, 0))
    node = start()
    assert links() == (3, 123, 1, 7)
    nvml.set(0, link0="error 3", **by_link(161, "error 3", 30))
    assert links() == (2, 133, 1, 7)
    nvml.set(0, link0="switch", link2="down", **by_link(161, 200))
    assert links() == (2, 233, 1, 7)


def test_blackwell_has_other_link_errors(nvml, start):
    fields = {
        "nvlink_malformed_packets": 206,
        "nvlink_buffer_overruns": 207,
        "nvlink_rcv_errors": 208,
        "nvlink_integrity_errors": 211,
        "nvlink_xmit_discards": 212,
        "nvlink_failed_recoveries": 214,
        "nvlink_recoveries": 215,
        "nvlink_effective_errors": 219,
        "nvlink_symbol_errors": 221,
    }
    nvml.set(0, field91=2)
    for field in fields.values():
        nvml.set(0, **by_link(field, field, 2**33))
    gpu = start().settle().gpu[0]
    assert {name: getattr(gpu, name) - 2**33 for name in fields} == fields
    assert (gpu.nvlink_replays, gpu.nvlink_crc_errors) == (None, None)
