"""The rules on AMD's GPUs, in AMD's terms."""

import re

import pytest

from rackpulse.model.gpus.amdgpu_lines import AmdgpuLog
from rackpulse.model.gpus.remedies import REBOOT
from rackpulse.model.rules import RULES
from tests.support.job_steps import IDLE, SPINNING, trained
from tests.support.node_rules import alerts, story
from tests.support.samples import ingest, query

GPU = {"uuid": "AMD-1", "device": "0", "state": "ok", "util_pct": 90, "nvlinks_up": 7, "mig_instances": 8}
GPU |= dict.fromkeys(["ecc_uncorrected", "remap_failed", "retirement_pending", "xgmi_uncorrected_errors"], 0)
PAGE_FAULT = "[gfxhub0] no-retry page fault (src_id:0 pasid:1, for process python3 pid 77 thread t pid 78)"
MEMORY_ERROR = "1 new uncorrectable hardware errors detected in umc block"
RESET = ["GPU reset begin!", "GPU reset(1) succeeded!"]


def in_amd_terms(alert):
    words = f"{RULES[alert.rule].title} {alert.summary} {alert.action}"
    assert not re.search("xid|nvml|nvlink|nvidia", words, re.IGNORECASE)
    return alert.rule, alert.severity


def logging(*texts):
    samples, log = story({0: {"gpu": GPU}}, 30), AmdgpuLog()
    for number, text in enumerate(texts):
        fault = log.find_fault(f"amdgpu 0000:05:00.0: amdgpu: {text}")
        fault.ts_us, fault.position = samples[2].ts_us + number, number
        fault.device, fault.uuid = "0", "AMD-1"
        samples[2].events.append(fault)
    return samples


@pytest.mark.parametrize(
    ("fault", "expected", "words"),
    [
        ({"gpu": GPU | {"ecc_uncorrected": 1}}, ("gpu_ecc", "critical"), "reboot"),
        ({"gpu": GPU | {"remap_failed": 1}}, ("gpu_remap", "critical"), "page could not be retired"),
        ({"gpu": GPU | {"retirement_pending": 1}}, ("gpu_remap", "warning"), "waits to be retired"),
        ({"gpu": GPU | {"nvlinks_up": 6}}, ("nvlink_down", "critical"), "6 of its 7 XGMI links"),
        ({"gpu": GPU | {"xgmi_uncorrected_errors": 2}}, ("nvlink_errors", "critical"), "xgmi_uncorrected"),
        ({"sources": {"gpu": "stalled"}}, ("nvml_stalled", "critical"), "cannot read its GPUs"),
    ],
)
def test_a_fault_in_the_readings(fault, expected, words):
    [alert] = alerts(story({0: {"gpu": GPU}, 20: fault}, 70))
    assert in_amd_terms(alert) == expected and words in f"{alert.summary} {alert.action}"


@pytest.mark.parametrize(
    ("texts", "expected", "words"),
    [
        ([PAGE_FAULT] * 3, ("xid_application", "info"), "the fault of python3 77, not of the GPU"),
        (["ring gfx timeout", *RESET], ("xid", "warning"), "GPU 0: amdgpu hang, a queue"),
        ([RESET[0], "GPU reset(1) failed"], ("xid", "critical"), "then amdgpu reset failed"),
    ],
)
def test_a_cascade_in_the_kernel_log_is_one_alert(texts, expected, words):
    raised = alerts(logging(*texts))
    assert len({one.id for one in raised}) == 1
    assert in_amd_terms(raised[-1]) == expected and words in raised[-1].summary


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MEMORY_ERROR, "GPU memory"),
        (MEMORY_ERROR.replace("umc", "xgmi_wafl"), "GPU links"),
        ("ERROR: GPU over temperature range(SW CTF) detected!", "Power or cooling"),
        ("SMU: I'm not done with your previous command", "GPU driver or firmware"),
    ],
)
def test_a_fault_becomes_an_event_and_an_incident(store, text, cause):
    ingest(store, *logging(text))
    assert query(store, "select device, code from events") == [("0", None)]
    assert query(store, "select cause from incidents") == [(cause,)]


def test_the_strongest_remedy_of_a_cascade_is_advised():
    assert alerts(logging(MEMORY_ERROR, *RESET))[-1].action == REBOOT


def radeon_job():
    return trained({"gpus": {"nvlink_mbps": None}}, vendor="AMD")


STUCK_AT_100_PCT = {"gpus": SPINNING | {"nvlink_mbps": None}, "ports": {"mbps": 0}}


@pytest.mark.parametrize("odd", [{}, {"n2 3": IDLE | {"nvlink_mbps": None}}])
def test_a_gpu_that_reads_busy_while_idle_is_no_hang(odd):
    assert [
        one for one in radeon_job().run(1800, **STUCK_AT_100_PCT, odd=odd) if one.rule == "job_hang"
    ] == []


def test_such_gpus_do_hang_once_a_port_is_down():
    *_, hang = radeon_job().run(130, **STUCK_AT_100_PCT, odd={"n2 mlx5_0": {"is_up": False}})
    assert (in_amd_terms(hang), hang.node) == (("job_hang", "critical"), "n2")


def test_gpus_that_count_their_xgmi_traffic_hang_as_others_do():
    *_, hang = trained(vendor="AMD").run(130, gpus=SPINNING, ports={"mbps": 0})
    assert in_amd_terms(hang) == ("job_hang", "critical")


def test_a_slow_clock_is_a_straggler_unless_the_gpu_is_at_its_power_limit():
    assert trained(vendor="AMD").run(300, odd={"n1 2": {"clock_mhz": 1400, "power_w": 695}}) == []
    [alert] = trained(vendor="AMD").run(300, odd={"n1 2": {"clock_mhz": 1400}})
    assert in_amd_terms(alert) == ("job_straggler", "warning") and "amd-smi reset" in alert.action
