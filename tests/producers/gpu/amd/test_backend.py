"""AMD's GPUs through the agent's own sampler and child process."""

import errno
import os
import subprocess
import sys
import time
from unittest.mock import patch

import psutil
import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.gpu.amd.child import open_gpus
from rackpulse.producers.gpu.pause import GpuPause
from rackpulse.producers.gpu.vendors import AllVendors
from tests.support.amd import DRIVER, MI300X, add_gpu, add_gpus, address, hold, table, uuid
from tests.support.trees import write

HWMON = "hwmon/hwmon3"


def children(vendor):
    return [one for one in psutil.Process().children() if f"gpu.{vendor}.child" in " ".join(one.cmdline())]


def refusing(part):
    """Make files answer EPERM, as only the kernel's own can."""
    real_open = os.open

    def fake_open(path, *arguments):
        if part in str(path):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return real_open(path, *arguments)

    return patch("os.open", fake_open)


def report_of(root):
    """The child's report, made in this process. Slow values appear in the second."""
    make_report = open_gpus(AgentSettings(root=root, interval=20))
    make_report(True)
    return make_report(True)


def test_a_node_with_only_amd_gpus_hears_nothing_of_nvidia(root, start):
    add_gpus(root)
    node = start()
    gpus = node.settle().gpu
    assert [(one.device, one.uuid, one.state) for one in gpus] == [
        ("0", uuid(0), "ok"),
        ("1", uuid(1), "ok"),
    ]
    assert (gpus[0].power_mw, gpus[0].temp_c, gpus[0].temp_margin_c) == (124_000, 41, 59)
    assert (node.health.state, node.health.reason, node.health.fix) == ("ok", "", "")
    assert (node.inventory.gpu_driver, node.inventory.imex_state) == ("amdgpu", None)
    assert (len(children("amd")), children("nvidia")) == (1, [])


def test_a_node_without_amd_gpus_loads_none_of_their_readers(root):
    script = (
        "import sys, pathlib; from rackpulse.config.agent import AgentSettings;"
        "from rackpulse.producers.collectors.registry import create_collectors;"
        f"create_collectors(AgentSettings(root=pathlib.Path({str(root)!r}))); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "gpu.vendors" in modules and "gpu.amd" not in modules and "amdgpu_lines" not in modules


def test_a_driver_that_loads_late_is_noticed(root, start):
    node = start()
    node.until_health("absent")
    (root / DRIVER).mkdir(parents=True)
    node.until(lambda _: "amdgpu is loaded, but has no GPU" in node.health.reason)
    assert (node.health.fix, children("amd")) == ("", [])
    add_gpus(root)
    assert len(node.settle().gpu) == 2


def test_two_vendors_share_the_source_and_no_name(root, nvml, start):
    add_gpus(write(root, {"proc/driver/nvidia/gpus/0000:19:00.0/information": "Device Minor: 0\n"}))
    hold(root, 77, {200: 5})
    nvml.set(0, compute="78 1024 -1")
    node = start()
    node.until(lambda sample: len(sample.gpu) == 4)
    sample = node.settle()
    names = [("0", "GPU-0"), ("1", "GPU-1"), ("amd0", uuid(0)), ("amd1", uuid(1))]
    assert [(one.device, one.uuid) for one in sample.gpu] == names
    assert [(one.device, one.uuid) for one in node.inventory.gpus] == names
    assert {(one.device, one.pid) for one in sample.gpu_process} == {("0", 78), ("amd1", 77)}
    nvml.set(0, all="error 15")
    assert [one.state for one in node.settle().gpu] == ["lost", "ok", "ok", "ok"]


def test_amd_gpus_give_up_their_numbers_when_nvidias_driver_loads_late(root, nvml, start):
    add_gpus(root)
    node = start()
    assert [one.device for one in node.settle().gpu] == ["0", "1"]
    write(root, {"proc/driver/nvidia/gpus/0000:19:00.0/information": "Device Minor: 0\n"})
    sample = node.until(lambda sample: len(sample.gpu) == 4)
    assert ([one.device for one in sample.gpu], len(children("amd"))) == (["0", "1", "amd0", "amd1"], 1)


def test_links_and_errors_of_an_instinct(root, start):
    folder, _ = add_gpus(root)
    links = {"read": [0, 1, 2], "written": [0, 10, 20], "status": [2**16 - 1, 1, 1, 0]}
    (folder / "gpu_metrics").write_bytes(table(7, width=8, speed=320, replays=12, **links))
    pages = "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : R\n0x00000003 : 0x00001000 : P\n"
    files = {"aca_umc": "ue: 1\nce: 20\nde: 3\n", "gpu_vram_bad_pages": pages}
    files |= {
        "gfx_err_count": "ue: 0\nce: 4\n",
        "aca_gfx": "ue: 0\nce: 4\n",
        "aca_xgmi_wafl": "ue: 5\nce: 6\n",
    }
    write(folder / "ras", files)
    write(folder, {"max_link_width": 16, "max_link_speed": "32.0 GT/s PCIe", "pcie_replay_count": 0})
    node = start()
    gpu, other = node.settle().gpu
    assert (gpu.nvlink_rx_bytes, gpu.nvlink_tx_bytes, gpu.nvlinks_up) == (3 * 1024, 30 * 1024, 2)
    assert (gpu.pcie_width, gpu.pcie_width_top, gpu.pcie_gen, gpu.pcie_gen_top, gpu.pcie_replays) == (
        8,
        16,
        5,
        5,
        12,
    )
    assert (gpu.ecc_uncorrected, gpu.ecc_corrected, gpu.ecc_deferred) == (1, 24, 3)
    assert (gpu.xgmi_uncorrected_errors, gpu.xgmi_corrected_errors) == (5, 6)
    assert (gpu.pages_retired, gpu.retirement_pending, gpu.remap_failed) == (2, 1, 0)
    assert {other.ecc_uncorrected, other.pages_retired, other.nvlinks_up, other.nvlink_tx_bytes} == {None}
    write(folder, {"ras/gfx_err_count": "Query currently inaccessible\n", "gpu_metrics": ""})
    gpu, _ = node.settle().gpu
    assert (gpu.ecc_corrected, gpu.pcie_replays, gpu.xgmi_corrected_errors) == (None, None, 6)


def test_the_second_die_of_an_mi250_and_values_with_all_bits_set_are_not_measured(root, start):
    zeros = {f"{HWMON}/power1_{name}": 0 for name in ("input", "average", "cap")}
    add_gpu(root, address(0), MI300X | zeros | {"mem_info_vram_used": 2**64 - 1})
    [gpu] = start().settle().gpu
    assert {gpu.power_mw, gpu.power_limit_mw, gpu.energy_mj, gpu.mem_used_bytes} == {None}
    assert gpu.temp_c == 41


def test_only_processes_that_hold_memory_count_and_partitions_have_their_own_load(root, start):
    gpu, _ = add_gpus(root, partitions=2)
    (gpu / "gpu_metrics").write_bytes(table(8, busy0=[100, 100, 50, 50], busy1=[0, 0, 0, 10]))
    hold(root, 77, {100: 0, 101: 4096, 200: 0, 201: 0})
    sample = start().settle()
    assert [(one.processes, one.mig_instances) for one in sample.gpu] == [(1, 2), (0, 2)]
    assert [(one.uuid, one.gpu_instance, one.pid) for one in sample.gpu_process] == [(uuid(0), 1, 77)]
    assert [one.sm_active_bp for one in sample.mig] == [7500, 250, None, None]
    assert (sample.mig[1].profile, sample.mig[1].sms, sample.mig[1].mem_used_bytes) == ("DPX/NPS1", 152, 4096)


@pytest.mark.parametrize(("partitions", "first"), [(1, uuid(1)), (2, f"{uuid(1)}/0")])
def test_the_names_that_kubernetes_has_for_a_gpu(root, partitions, first):
    add_gpus(root, partitions=partitions)
    aliases = AllVendors(AgentSettings(root=root)).list_gpus().aliases
    assert aliases[address(1)] == aliases["gpu-9-136"] == first
    second = f"{uuid(1)}/1" if partitions > 1 else None
    assert aliases.get("amdgpu_xcp_8") == aliases.get("gpu-10-137") == second


def test_a_hung_file_costs_only_its_own_value(root, start):
    gpu, _ = add_gpus(root)
    (gpu / "gpu_busy_percent").unlink()
    os.mkfifo(gpu / "gpu_busy_percent")
    node = start()
    sample = node.until(lambda sample: len(sample.gpu) == 2 and node.health.state == "stalled")
    assert [(one.util_pct, one.temp_c) for one in sample.gpu] == [(None, 41), (0, 41)]
    assert node.health.reason == "gpu_busy_percent of GPU 0: no answer"


def test_a_suspended_gpu_is_not_woken(root, start):
    gpu, _ = add_gpus(root)
    write(gpu, {"power/runtime_status": "suspended\n"})
    for name in ("gpu_metrics", "config", "pp_dpm_sclk"):  # A read of these would hang.
        os.mkfifo(gpu / name)
    node = start()
    assert [(one.state, one.util_pct) for one in node.settle().gpu] == [("suspended", None), ("ok", 0)]
    assert node.health.state == "ok"


def test_a_gpu_is_lost_when_it_stays_off_the_bus(root, start):
    gpu, virtual = add_gpus(root)
    (virtual / "config").write_bytes(b"\xff" * 4 + bytes(60))
    node = start()
    node.settle()
    (gpu / "config").write_bytes(b"\xff" * 64)
    assert [[one.state for one in node.tick().gpu] for _ in range(2)] == [[None, "ok"], ["lost", "ok"]]
    assert (node.health.state, node.samples[-1].gpu[0].mem_used_bytes) == ("failed", None)


def test_a_gpu_that_the_driver_drops_is_reported_as_gone(root, start):
    add_gpus(root)
    node = start()
    node.settle()
    (root / DRIVER / address(1)).unlink()
    node.until(lambda _: node.events)
    assert [(event.kind, event.uuid) for event in node.events] == [("device_removed", uuid(1))]


@pytest.mark.parametrize("name", ["gpu0", address(0), uuid(0)])
def test_a_gpu_can_be_excluded(root, start, name):
    add_gpus(root)
    assert [one.device for one in start(exclude_devices=(name,)).settle().gpu] == ["1"]


def test_gpus_that_share_an_id_are_told_apart(root):
    write(add_gpus(root)[1], {"unique_id": uuid(0)[4:]})
    assert len({one.uuid for one in report_of(root).gpus}) == 2


def test_a_pause_ends_the_child_and_a_killed_child_is_replaced(root, start, tmp_path):
    add_gpus(root)
    node, pause = start(tmp_path), GpuPause(tmp_path)
    node.settle()
    children("amd")[0].kill()
    node.until(lambda _: "the amdgpu process ended" in node.health.reason)
    node.settle()
    pause.request(time.time() + 3600)
    node.until(lambda sample: not sample.gpu and not pause.is_held())
    pause.withdraw()
    assert len(node.settle().gpu) == 2


def test_a_hidden_topology_costs_no_reading_and_credits_no_partition_with_its_gpu(root):
    add_gpus(root, partitions=2)
    hold(root, 77, {100: 5})
    with refusing("topology/nodes/3"):
        report, driver = report_of(root), AllVendors(AgentSettings(root=root)).list_gpus()
    assert [(one.temp_c, one.processes) for one in report.gpus] == [(41, None)] * 2
    assert (report.slow.mig, report.slow.inventory.links, report.slow.processes.is_complete) == (
        [],
        [],
        False,
    )
    assert [(error.state, "privileged" in error.fix) for error in report.errors] == [("absent", True)]
    assert (set(driver.minors.values()), driver.aliases[address(0)]) == ({None}, f"{uuid(0)}/0")


def test_a_gpu_in_a_reset_is_not_called_ok_and_gets_no_other_uuid(root):
    add_gpus(root)
    make_report = open_gpus(AgentSettings(root=root, interval=20))
    with refusing(address(0)):
        assert [one.uuid for one in make_report(True).gpus] == [uuid(1)]
    assert [one.uuid for one in make_report(True).gpus] == [uuid(0), uuid(1)]
    with refusing(address(0)):
        report = make_report(True)
    assert [(one.state, one.temp_c) for one in report.gpus] == [(None, None), ("ok", 41)]
    assert ("stalled", "GPU 0") in [(error.state, error.device) for error in report.errors]


def test_faults_of_both_vendors_keep_the_logs_order_and_name_their_gpu(root, nvml, start):
    add_gpus(write(root, {"proc/driver/nvidia/gpus/0000:19:00.0/information": "", "dev/kmsg": ""}))
    node = start()
    node.until(lambda sample: len(sample.gpu) == 4)
    node.settle()
    lines = [f"amdgpu {address(1)}: amdgpu: GPU reset begin!", "NVRM: Xid (PCI:0000:19:00): 48, An error"]
    with (root / "dev/kmsg").open("a") as log:
        log.writelines(f"3,{number},9,-;{line}\n" for number, line in enumerate([*lines, lines[0]]))
    assert [(one.position, one.kind, one.device) for one in node.tick().events] == [
        (0, "amdgpu_reset", "amd1"),
        (1, "xid", "0"),
        (2, "amdgpu_reset", "amd1"),
    ]


@pytest.mark.parametrize("excluded", [(), ("0000:0f:00.0",)], ids=["integrated", "for the display"])
def test_amds_graphics_beside_nvidias_gpus_has_no_index_and_drains_nothing(tmp_path, excluded):
    write(tmp_path, {"proc/driver/nvidia/gpus/0000:19:00.0/information": "Device Minor: \t 0\n"})
    add_gpu(tmp_path, "0000:0f:00.0", {"gpu_busy_percent": 0} | ({"mem_busy_percent": 0} if excluded else {}))
    gpus = AllVendors(AgentSettings(root=tmp_path, exclude_devices=excluded))
    assert gpus.list_gpus().minors == {"0000:19:00.0": 0}
    line = "amdgpu 0000:0f:00.0: amdgpu: Fatal error during GPU init"
    assert gpus.find_fault(line) is None
