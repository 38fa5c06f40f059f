import time

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.config.alerts import AlertSettings
from rackpulse.operations.health import check_health
from tests.support.amd import add_gpus, address
from tests.support.programs import run
from tests.support.trees import write


@pytest.fixture
def root(tmp_path):
    add_gpus(tmp_path)
    return write(tmp_path, {"proc/stat": f"btime {int(time.time()) - 600}\n", "dev/kmsg": ""})


def health(root):
    return str(check_health(AgentSettings(root=root), AlertSettings(), None))


def test_a_sound_node_is_fit_and_doctor_does_not_advise_nvidias_driver(root):
    assert health(root) == "fit: no fault in 2 GPUs, 0 RDMA ports and 0 file systems"
    printed = run("doctor", "--root", root).stdout
    assert "gpu: ok" in printed and "NVIDIA" not in printed and "NVML" not in printed


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("ras/umc_err_count", b"ue: 2\nce: 0\n", "2 new uncorrected memory errors"),
        (
            "ras/gpu_vram_bad_pages",
            b"0x00000001 : 0x00001000 : F\n",
            "a bad memory page could not be retired",
        ),
        ("config", b"\xff" * 64, "off the bus"),
    ],
)
def test_a_faulty_gpu_makes_it_unfit(root, file, content, words):
    (write(root / "sys/bus/pci/devices" / address(1), {file: ""}) / file).write_bytes(content)
    assert health(root) == f"unfit: GPU 1: {words}"


def test_a_fault_in_the_kernel_log_makes_it_unfit(root):
    write(root, {"dev/kmsg": f"3,1,590000000,-;amdgpu {address(1)}: amdgpu: GPU reset(1) failed\n"})
    assert health(root) == "unfit: GPU 1: amdgpu reset failed, the GPU could not be reset"


def test_one_vendors_gpus_do_not_vouch_for_the_others(root, nvml):
    nvml.set(init="error 9")
    write(root / "sys/bus/pci/devices/0000:19:00.0", {"vendor": "0x10de\n", "class": "0x030200\n"})
    assert health(root) == "cannot tell: the source gpu cannot read GPUs: the driver is not loaded"
