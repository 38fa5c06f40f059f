"""From the stand-in GPUs and a made-up /sys, through the agent's sampler, to the text of a scrape."""

import re
import time
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from rackpulse.producers.metrics import dcgm, exporter, infiniband, own, snapshot
from rackpulse.producers.metrics.exposition import MetricFamily
from rackpulse.producers.runtime.timer import monotonic_us
from tests.conftest import captured
from tests.support.cgroups import Tree
from tests.support.nvml import MIB
from tests.support.programs import REPOSITORY
from tests.support.scrapes import ExportingNode, Scrape
from tests.support.trees import PORT, rdma_port, write


def names_in(module):
    """The names of the families that the module declares, alone or as the keys of a table."""
    values = [key for one in vars(module).values() for key in (one if isinstance(one, dict) else [one])]
    names = {one.name for one in values if isinstance(one, MetricFamily)}
    assert names
    return names


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def start(nvml, root):
    with ExitStack() as stack:
        yield lambda at=root, **settings: stack.enter_context(ExportingNode(at, **settings))


def offer_everything(nvml):
    nvml.set(0, mem_clock=2619, sm_clock_top=1980, energy=128_996_013, reasons=0x88, field74=7 * 10**9)
    nvml.set(0, field75=5, ecc_corrected=3, ecc_corrected_lifetime=30, ecc_uncorrected_lifetime=2)
    nvml.set(0, remapped="4 1 1 0", pcie_gen=5, pcie_gen_top=5, pcie_width=16, pcie_width_top=16)
    nvml.set(0, gpm=1, gpm2=97.5, gpm3=31.25, gpm5=62.01, gpm10=0, gpm20=1000, gpm21=2000)
    nvml.set(0, field91=1, link0="switch", field161_0=11, field162_0=12, field138_0=0, field139_0=0)


def test_a_gpus_values_are_in_dcgms_units_and_what_it_lacks_is_left_out(nvml, start):
    offer_everything(nvml)
    scrape = start().scrape_until(lambda one: one.select("PROF_SM_ACTIVE") and one.select("DEV_MAX_SM_CLOCK"))
    expected = {
        "DEV_GPU_UTIL": 100,
        "DEV_MEM_COPY_UTIL": 11,
        "DEV_GPU_TEMP": 59,
        "DEV_MEMORY_TEMP": 54,
        "DEV_SM_CLOCK": 1980,
        "DEV_MAX_SM_CLOCK": 1980,
        "DEV_MEM_CLOCK": 2619,
        "DEV_CLOCK_THROTTLE_REASONS": 0x88,
        "DEV_CLOCKS_EVENT_REASONS": 0x88,
        "DEV_POWER_USAGE": 631.95,
        "DEV_ENFORCED_POWER_LIMIT": 700,
        "DEV_TOTAL_ENERGY_CONSUMPTION": 128_996_013,
        "DEV_POWER_VIOLATION": 7e9,
        "DEV_THERMAL_VIOLATION": 5,
        "DEV_FB_USED": 19818,
        "DEV_FB_RESERVED": 479,
        "DEV_FB_TOTAL": 81559,
        "DEV_FB_FREE": 81559 - 19818 - 479,
        "DEV_XID_ERRORS": 0,
        "DEV_ECC_SBE_VOL_TOTAL": 3,
        "DEV_ECC_DBE_VOL_TOTAL": 0,
        "DEV_ECC_SBE_AGG_TOTAL": 30,
        "DEV_ECC_DBE_AGG_TOTAL": 2,
        "DEV_CORRECTABLE_REMAPPED_ROWS": 4,
        "DEV_UNCORRECTABLE_REMAPPED_ROWS": 1,
        "DEV_ROW_REMAP_PENDING": 1,
        "DEV_ROW_REMAP_FAILURE": 0,
        "DEV_PCIE_REPLAY_COUNTER": 67,
        "DEV_PCIE_LINK_GEN": 5,
        "DEV_PCIE_LINK_WIDTH": 16,
        "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL": 11,
        "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL": 12,
        "PROF_SM_ACTIVE": 0.975,
        "PROF_SM_OCCUPANCY": 0.3125,
        "PROF_PIPE_TENSOR_ACTIVE": 0.6201,
        "PROF_DRAM_ACTIVE": 0,
        "DEV_NVLINK_BANDWIDTH_TOTAL": 0,
        "PROF_PCIE_TX_BYTES": pytest.approx(1000 * MIB, rel=1e-4),
        "PROF_PCIE_RX_BYTES": pytest.approx(2000 * MIB, rel=1e-4),
    }
    assert {name: scrape.value(name, gpu="0") for name in expected} == expected
    assert {f"DCGM_FI_{name}" for name in expected} == names_in(dcgm)
    for name in ("DEV_MEM_CLOCK", "PROF_SM_ACTIVE", "DEV_NVLINK_BANDWIDTH_TOTAL"):
        assert scrape.value(name, gpu="1") is None


def test_types_and_labels_are_those_of_real_exporters(nvml, start):
    t4, h100 = (
        Scrape(captured(f"prometheus/metrics-{name}.txt").read_text()) for name in ("t4", "8xh100-excerpt")
    )
    [theirs] = h100.select("DEV_GPU_TEMP", gpu="1")
    offer_everything(nvml)
    nvml.set(driver=theirs.labels["DCGM_FI_DRIVER_VERSION"])
    nvml.set(1, uuid=theirs.labels["UUID"], pci=theirs.labels["pci_bus_id"])
    scrape = start(node="gpu-node-1").settled()
    assert scrape.select("DEV_GPU_TEMP", gpu="1")[0].labels == theirs.labels | {"hostname": "gpu-node-1"}
    absent = {f"DCGM_FI_DEV_{name}" for name in ("ENC_UTIL", "DEC_UTIL", "VGPU_LICENSE_STATUS", "COUNT")}
    assert {name for name, _ in t4.types.items() - scrape.types.items()} == absent


def test_impossible_values_are_left_out_and_text_is_escaped(nvml, start):
    nvml.set(0, temp=65535, busy=101, energy=2**64 - 1, used=2**49, name='H100 "x\\')
    scrape = start().settled()
    for name in ("DEV_GPU_TEMP", "DEV_GPU_UTIL", "DEV_FB_FREE", "DEV_TOTAL_ENERGY_CONSUMPTION"):
        assert scrape.value(name, gpu="0") is None
    assert scrape.value("DEV_POWER_USAGE", modelName='H100 "x\\') == 631.95


def test_another_vendors_gpu_has_no_nvidia_device_and_no_xid(nvml, start):
    nvml.set(1, uuid="AMD-1234")
    scrape = start().settled()
    assert scrape.by("device", "DEV_GPU_TEMP") == {"nvidia0": 59, None: 59}
    assert scrape.by("UUID", "DEV_XID_ERRORS") == {"GPU-0": 0}
    assert "nvidia1" not in scrape.text


def test_nvlink_traffic_is_a_rate_that_a_restarted_counter_does_not_spoil(nvml, start):
    nvml.set(0, field138_0=0, field139_0=0)
    node = start()
    node.settled()
    nvml.set(0, field138_0=3_000_000, field139_0=1_000_000)  # In KiB.
    before, now = node.samples[-1].gpu[0], node.tick().gpu[0]
    expected = 4_000 / ((now.monotonic_us - before.monotonic_us) / 1e6)
    assert node.scrape().value("DEV_NVLINK_BANDWIDTH_TOTAL", gpu="0") == pytest.approx(expected)
    nvml.set(0, field138_0=5)
    node.tick()
    assert node.scrape().select("DEV_NVLINK_BANDWIDTH_TOTAL") == []


def test_a_lost_gpu_has_a_state_and_no_readings(nvml, start):
    nvml.set(count=3)
    nvml.set(2, all="error 15")
    node = start()
    assert node.settled().by("gpu", "rackpulse_gpu_state", state="lost") == {"0": 0, "1": 0, "2": 1}
    nvml.set(1, all="error 15")
    scrape = node.scrape_until(lambda one: one.value("rackpulse_gpus") == 1)
    assert scrape.by("state", "rackpulse_gpu_state", UUID="GPU-1") == {
        "ok": 0,
        "reset required": 0,
        "lost": 1,
    }
    assert {one.labels["gpu"] for one in scrape.series if one.name.startswith("DCGM")} == {"0"}
    assert scrape.value("rackpulse_source_state", source="gpu", state="failed") == 1


def test_an_xid_counts_once_for_both_witnesses_and_the_logs_history_not_at_all(nvml, start, root):
    def logged(position, since_boot_us, code):
        with (root / "dev/kmsg").open("a") as log:
            print(
                f"4,{position},{since_boot_us},-;NVRM: Xid (PCI:0000:19:00): {code}, pid=7, name=x", file=log
            )

    write(root, {"dev/kmsg": ""})
    logged(1, 1, 79)
    node = start()
    assert node.settled().by("err_code", "DEV_XID_ERRORS", gpu="0") == {"0": 0}
    nvml.xid(0, 48)
    node.scrape_until(lambda one: one.value("DEV_XID_ERRORS", gpu="0") == 48)
    logged(2, monotonic_us(), 48)
    logged(3, monotonic_us(), 45)
    scrape = node.scrape_until(lambda one: one.value("DEV_XID_ERRORS", gpu="0", err_code="45") == 45)
    assert [event.code for event in node.events] == [79, 48, 48, 45]
    assert scrape.by("code", "rackpulse_gpu_xids_total") == {"48": 1, "45": 1}
    at_s = scrape.value("rackpulse_gpu_last_xid_timestamp_seconds", code="45")
    assert (at_s, scrape.value("DEV_XID_ERRORS", gpu="1")) == (node.events[-1].ts_us / 1e6, 0)


def test_without_a_witness_no_gpu_is_called_free_of_xids(nvml, start):
    nvml.set(0, events="error 3")
    assert start().settled().select("DEV_XID_ERRORS") == []


def test_a_job_is_named_on_its_gpu_and_its_user_nowhere(start, root):
    Tree(root).job(4711, "0", SLURM_JOB_GPUS="1")
    scrape = start().scrape_until(lambda one: "hpc_job" in one.text)
    assert scrape.by("gpu", "DEV_GPU_UTIL", hpc_job="4711") == {"1": 100}
    assert scrape.by("gpu", "rackpulse_gpu_reserved") == {"0": 0, "1": 1}
    assert "ada" not in scrape.text
    assert not [one for one in scrape.series if "hpc_job" in one.labels and not one.name.startswith("DCGM")]


def test_a_job_outlasts_a_missed_read_but_not_its_end(start, root):
    Tree(root).job(4711, "0", SLURM_JOB_GPUS="1")
    node = start()
    node.scrape_until(lambda one: "hpc_job" in one.text)
    last = node.samples[-1]
    for reserved, job_id in [(None, "4711"), (0, None)]:
        gpus = [replace(last.gpu[1], job_id=None, reserved=reserved)]
        node.exporter.note(replace(last, gpu=gpus, job_usage=[]))
        assert node.scrape().by("hpc_job", "DEV_GPU_UTIL", gpu="1") == {job_id: 100}


def test_a_split_gpu_has_memory_for_each_instance_and_power_once(nvml, start):
    nvml.set(0, mig=1)
    for slot, used_mib in enumerate([9, 100]):
        answers = {"instance": 7 + slot, "name": "H100 MIG 1g.10gb", "uuid": f"MIG-{slot}", "sms": 16}
        answers |= {"used": used_mib * MIB, "total": 9984 * MIB}
        nvml.set(0, **{f"mig{slot}_{name}": answer for name, answer in answers.items()})
    node = start(slow_interval=3600)
    node.scrape_until(lambda one: "GPU_I_ID" in one.text)
    node.until(lambda sample: not sample.mig)
    scrape = node.scrape()
    assert scrape.by("GPU_I_ID", "DEV_FB_FREE", UUID="GPU-0") == {"7": 9975, "8": 9884}
    assert scrape.by("GPU_I_ID", "DEV_FB_USED", GPU_I_PROFILE="1g.10gb") == {"7": 9, "8": 100}
    assert scrape.by("GPU_I_ID", "DEV_POWER_USAGE", UUID="GPU-0") == {None: 631.95}


def test_a_device_outlasts_a_missed_tick_but_not_a_silence(nvml, start, monkeypatch):
    node = start()
    node.settled()
    last = node.samples[-1]
    read_us, last.gpu = last.gpu[0].monotonic_us, []
    for later_s, temperatures in [(1, {"0": 59, "1": 59}), (60, {})]:
        monkeypatch.setattr(snapshot, "monotonic_us", lambda s=later_s: read_us + s * 10**6)
        node.exporter.note(last)
        assert node.scrape().by("gpu", "DEV_GPU_TEMP") == temperatures


def test_when_sampling_stops_only_the_age_is_served(start, monkeypatch):
    node = start()
    assert node.exporter.scrape() is None
    node.settled()
    monkeypatch.setattr(exporter, "monotonic_us", lambda: time.monotonic_ns() // 1000 + 100 * 10**6)
    [age] = node.scrape().series
    assert (age.name, age.value >= 100) == ("rackpulse_sample_age_seconds", True)


def test_the_ports_of_the_h100_capture(start, capture):
    scrape = start(capture("fabric/sysfs-h100-ndr.tar.gz")).settled()
    expected = {
        "port_data_received_bytes_total": 922_159_499_729_932,
        "port_data_transmitted_bytes_total": 921_770_677_727_356,
        "port_errors_received_total": 14,
        "port_transmit_wait_total": 2_489_603_687,
        "rate_bytes_per_second": 400e9 / 8,
        "state_id": 4,
        "physical_state_id": 5,
    }
    port = {"device": "mlx5_0", "port": "1"}
    assert {name: scrape.value(f"node_infiniband_{name}", **port) for name in expected} == expected


def test_stuck_counters_are_flagged_and_a_port_that_is_down_has_no_rate(start, root):
    rdma_port(root, port_xmit_data=2**32 - 1, port_rcv_data=10, link_downed=255)
    write(root, {f"{PORT}/state": "1: DOWN\n"})
    scrape = start().settled()
    assert {one.name: one.value for one in scrape.series if one.name.startswith("node_")} == {
        "node_infiniband_port_data_received_bytes_total": 40,
        "node_infiniband_link_downed_total": 255,
        "node_infiniband_state_id": 1,
    }
    assert scrape.by("counter", "rackpulse_rdma_counter_saturated") == {"tx_bytes": 1, "link_downed": 1}


def test_the_manual_lists_every_name():
    page = (REPOSITORY / "docs/reference/metrics.md").read_text()
    names = names_in(dcgm) | names_in(infiniband) | names_in(own)
    short = [re.sub("^(DCGM_FI|node_infiniband|rackpulse)_", "", name) for name in names]
    assert [name for name in short if f"`{name}`" not in page] == []
