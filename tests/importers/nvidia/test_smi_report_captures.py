"""Real reports of `nvidia-smi -q`. The right values are listed with the captures, or stand in them."""

import re

import pytest

from rackpulse.config.alerts import AlertSettings
from rackpulse.processors.rules.backtest import backtest
from tests.importers.logs import MIB, read, readings, real, store_logs

BRAKED, CAPPED, REMAPPING = "535.161.08.out.0.valid", "535.154.05.out.1.valid", "535.129.03.out.0.valid.a10"


def capture(name):
    return real(f"smi-q/nvidia-smi-query.{name}").read_bytes()


def assert_has(reading, right):
    assert {name: getattr(reading, name) for name in right} == right


def test_eight_gpus_under_the_power_brake(tmp_path):
    gpus = readings(read(tmp_path, capture(BRAKED)))
    assert [one.pcie_replays for one in gpus] == [67, 63, 52, 43, 49, 53, 82, 67]
    assert {(one.held_back_bits, one.sm_clock_mhz, one.sm_clock_top_mhz) for one in gpus} == {
        (0x88, 86, 1980)
    }
    assert all(29 <= one.temp_c <= 32 for one in gpus)


def test_two_gpus_at_their_power_cap(tmp_path):
    gpus = readings(read(tmp_path, capture(CAPPED)))
    assert [one.device for one in gpus] == list("01234567")  # Their minor numbers start 3, 2, 1, 0.
    assert [one.processes for one in gpus] == [0, 1, 0, 0, 1, 0, 0, 0]
    assert_has(gpus[1], {"util_pct": 97, "power_mw": 445_380, "power_limit_mw": 450_000, "held_back_bits": 4})
    assert_has(gpus[4], {"util_pct": 100, "power_mw": 446_360, "temp_c": 76, "temp_margin_c": 8})
    assert {(one.ecc_uncorrected, one.mem_temp_c) for one in gpus} == {(None, None)}


def test_every_field_of_a_gpu_with_a_pending_remap(tmp_path):
    [one] = readings(read(tmp_path, capture(REMAPPING)))
    assert {name: getattr(one, name) for name in one.__struct_fields__ if getattr(one, name) is not None} == {
        "monotonic_us": 1_727_260_824_000_000,
        "uuid": "GPU-73d12ef7-f589-f867-4259-c7090ab44736",
        "device": "0",
        "state": "ok",
        "recovery_action": "none",
        "processes": 0,
        "util_pct": 0,
        "mem_util_pct": 0,
        "held_back_bits": 1,
        "temp_c": 33,
        "temp_margin_c": 98 - 33,
        "mem_used_bytes": 4 * MIB,
        "mem_total_bytes": 23028 * MIB,
        "mem_reserved_bytes": 512 * MIB,
        "power_mw": 43_890,
        "power_limit_mw": 150_000,
        "sm_clock_mhz": 225,
        "sm_clock_top_mhz": 1695,
        "mem_clock_mhz": 405,
        "pcie_gen": 4,
        "pcie_gen_top": 4,
        "pcie_width": 16,
        "pcie_width_top": 16,
        "pcie_replays": 0,
        "ecc_corrected": 0,
        "ecc_uncorrected": 0,
        "ecc_corrected_lifetime": 0,
        "ecc_uncorrected_lifetime": 0,
        "rows_remapped_corrected": 0,
        "rows_remapped_uncorrected": 4,
        "remap_pending": 1,
        "remap_failed": 0,
    }


@pytest.mark.parametrize(
    ("gpu", "idle", "loaded"),
    [
        (
            "h100-80gb-hbm3__590.48.01",
            {"mem_reserved_bytes": 479 * MIB, "sm_clock_mhz": 345, "held_back_bits": 1, "pcie_replays": 9},
            {"util_pct": 100, "mem_used_bytes": 19818 * MIB, "mem_temp_c": 55, "temp_margin_c": 26}
            | {"power_mw": 629_450, "power_instant_mw": 588_390, "processes": 3, "mig_instances": None},
        ),
        (
            "h200__590.48.01",
            {"mem_reserved_bytes": 614 * MIB, "recovery_action": "none"},
            {"util_pct": 100, "mem_used_bytes": 32362 * MIB, "mem_total_bytes": 143771 * MIB},
        ),
        (
            "h200-mig__590.48.01",
            {"mig_instances": 4},
            {"util_pct": None, "mem_used_bytes": 16959 * MIB, "remap_pending": None, "power_mw": 294_940},
        ),
        (
            "geforce-rtx-2080-super__610.57.04",
            {"power_mw": 38_890, "power_limit_mw": 250_000, "temp_margin_c": 97 - 33, "pcie_gen": 1}
            | {"power_capped_ns": 15_814_235_622_000, "ecc_uncorrected": None, "mem_temp_c": None},
            {"pcie_gen": 3},
        ),
    ],
)
def test_newer_drivers(tmp_path, gpu, idle, loaded):
    text = real(f"captures/linux-x86_64__nvidia-{gpu}.txt").read_text()
    contents = read(tmp_path, "".join(re.findall(r"(?s)=+NVSMI LOG.*?\n(?=#)", text)))
    assert contents.notes == ["Times were read in UTC."]
    for one, right in zip(readings(contents), (idle, loaded), strict=True):
        assert_has(one, right)


@pytest.mark.parametrize(
    ("name", "alerts"),
    [(BRAKED, [("gpu_power_brake", "n1", None)]), (CAPPED, []), (REMAPPING, [("gpu_remap", "n1", "0")])],
)
def test_the_backtest_finds_the_fault_and_nothing_else(store, name, alerts):
    store_logs(store, capture(name))
    assert [(one.rule, one.node, one.device) for one in backtest(store.folder, AlertSettings())] == alerts
