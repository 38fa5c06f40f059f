"""The lines are the driver's format strings, filled in."""

import pytest

from rackpulse.model.gpus.amdgpu_faults import AMDGPU_FAULTS
from rackpulse.model.gpus.amdgpu_lines import AmdgpuLog

GPU = "amdgpu 0000:68:00.0: amdgpu: "
ERRORS = "{1}socket: 0, die: 2, 3 new %s hardware errors detected in %s block"
LINES = {
    "[gfxhub0] no-retry page fault (src_id:0 ring:40 vmid:3 pasid:32770)": "page_fault",
    "[mmhub] page fault (src_id:0 ring:8 vmid:1 pasid:32769)": "page_fault",
    "ring comp_1.0.0 timeout, signaled seq=5, emitted seq=7": "hang",
    "qcm fence wait loop timeout expired": "hang",
    "MES failed to respond to msg=REMOVE_QUEUE": "hang",
    ERRORS % ("correctable", "umc"): "corrected_error",
    ERRORS % ("correctable", "xgmi_wafl"): "corrected_link_error",
    ERRORS % ("deferred", "umc"): "deferred_error",
    ERRORS % ("uncorrectable", "umc"): "memory_error",
    ERRORS % ("uncorrectable", "xgmi_wafl"): "link_error",
    ERRORS % ("uncorrectable", "gfx"): "hardware_error",
    "2 uncorrectable hardware errors detected in umc block": "memory_error",
    "uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!": "hardware_error",
    "GPU reset begin!": "reset",
    "GPU reset(2) succeeded!": "reset_done",
    "GPU reset(2) failed": "reset_failed",
    "device lost from bus!": "lost",
    "Fatal error during GPU init": "init_failed",
    "SMU: I'm not done with your previous command: SMN_C2PMSG_66:0x00000012": "firmware_stuck",
    "WARN: GPU is throttled, expect performance decrease. PPT and HBM.": "throttled",
    "ERROR: GPU over temperature range(SW CTF) detected!": "overheated",
}


def faults(*lines):
    log = AmdgpuLog()
    return [fault for line in lines if (fault := log.find_fault(line))]


def test_every_kind_is_found_with_its_gpu():
    found = faults(*(f"3,6,9,-;{GPU}{line}" for line in LINES))
    assert [one.kind for one in found] == [f"amdgpu_{kind}" for kind in LINES.values()]
    assert {one.kind for one in found} == set(AMDGPU_FAULTS)
    assert {one.pci for one in found} == {"0000:68:00"}


@pytest.mark.parametrize(
    "line",
    [
        f"{GPU}socket: 0, die: 2, 3 uncorrectable hardware errors detected in total in umc block",
        f"{GPU}0 uncorrectable hardware errors detected in umc block",
        f"{GPU}WARN: GPU is throttled, expect performance decrease. PPT.",
        f"{GPU}ring sdma0 uses VM inv eng 12 on hub 0",
        "radeon 0000:01:00.0: GPU reset begin!",
    ],
)
def test_these_are_no_faults(line):
    assert faults(line) == []


def test_an_old_kernel_names_no_gpu():
    [hang] = faults("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, signaled seq=1")
    assert (hang.kind, hang.device) == ("amdgpu_hang", None)


@pytest.mark.parametrize(
    ("rest", "process"),
    [
        ([", for process python3 pid 77 thread t pid 78)"], ("python3", 77)),
        ([")", " SUBSYSTEM=pci", f"{GPU} in process python3 pid 77 thread t pid 78)"], ("python3", 77)),
        ([")", f"{GPU} Process python3 pid 77 thread t pid 78"], ("python3", 77)),
        ([")", "amdgpu 0000:69:00.0: amdgpu:  Process other pid 5 thread t pid 6"], (None, None)),
        ([", for process  pid 0 thread  pid 0)"], (None, None)),
    ],
)
def test_a_page_fault_names_its_process_on_its_line_or_the_next(rest, process):
    [fault] = faults(f"{GPU}[gfxhub0] retry page fault (src_id:0 pasid:1{rest[0]}", *rest[1:])
    assert (fault.process, fault.pid) == process
