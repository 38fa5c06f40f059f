"""Each field gives its metric. The values of real GPUs are those listed with the captures."""

import pytest
from msgspec.structs import asdict

from tests.importers.logs import MIB, log_of, read, readings, real


def reading(tmp_path, cells):
    [one] = readings(read(tmp_path, log_of(", ".join(cells), [(0, *cells.values())])))
    return asdict(one)


@pytest.mark.parametrize(
    ("gpu", "idle", "loaded"),
    [
        (
            "h100-80gb-hbm3__590.48.01",
            {"util_pct": 0, "mem_used_bytes": 0, "mem_reserved_bytes": 479 * MIB, "power_mw": 69_850}
            | {"sm_clock_mhz": 345, "held_back_bits": 1, "recovery_action": "none", "remap_pending": 0},
            {"util_pct": 100, "mem_used_bytes": 19818 * MIB, "mem_total_bytes": 81559 * MIB, "temp_c": 59}
            | {"mem_temp_c": 54, "temp_margin_c": 26, "power_mw": 631_950, "power_limit_mw": 700_000}
            | {"sm_clock_mhz": 1980},
        ),
        (
            "h200__590.48.01",
            {"power_mw": 77_710, "mem_reserved_bytes": 614 * MIB},
            {"mem_used_bytes": 32362 * MIB, "mem_total_bytes": 143771 * MIB, "power_mw": 627_400},
        ),
        ("h200-mig__590.48.01", {}, {"util_pct": None, "power_mw": 295_010, "mem_used_bytes": 16959 * MIB}),
        (
            "geforce-rtx-2080-super__610.57.04",
            {"power_instant_mw": 39_170, "mem_temp_c": None, "pcie_gen": 1, "ecc_uncorrected": None},
            {"power_instant_mw": 98_140, "pcie_gen": 3, "power_capped_ns": 15_820_333_506_000},
        ),
    ],
)
def test_every_field_of_a_real_gpu(tmp_path, gpu, idle, loaded):
    lines = real(f"captures/linux-x86_64__nvidia-{gpu}.txt").read_text().splitlines(keepends=True)
    starts = [number for number, line in enumerate(lines) if line.startswith("timestamp, driver_version")]
    found = readings(read(tmp_path, "".join(lines[start] + lines[start + 1] for start in starts)))
    for one, right in zip(found, (idle, loaded), strict=True):
        assert {name: getattr(one, name) for name in right} == right


@pytest.mark.parametrize(
    "cell",
    ["[N/A]", "N/A", "[Not Supported]", "[GPU is lost]", "[Unknown Error]", "ERR!", "#N/A", "NaN", "-", ""],
)
def test_what_was_not_measured_is_none(tmp_path, cell):
    found = reading(tmp_path, {"power.draw": cell, "gpu_recovery_action": cell, "temperature.gpu": 30})
    assert {name for name, value in found.items() if value is not None} == {
        *("monotonic_us", "uuid", "device", "temp_c")
    }


REASON = "clocks_throttle_reasons."
POWER_AND_HEAT = [REASON + name for name in ("sw_power_cap", "hw_slowdown", "sw_thermal_slowdown")]


@pytest.mark.parametrize(
    ("cells", "metric", "right"),
    [
        ({"clocks.sm": "1980 MHz"}, "sm_clock_mhz", 1980),
        ({"memory.used [GiB]": "1.5"}, "mem_used_bytes", 1536 * MIB),
        ({"temperature.gpu.tlimit": -2}, "temp_margin_c", -2),
        ({"power.draw.instant": 3, "power.draw.average": 2, "power.draw": "[N/A]"}, "power_mw", 2000),
        ({"power.limit": 700, "enforced.power.limit": 500}, "power_limit_mw", 500_000),
        ({"retired_pages.sbe": 3, "retired_pages.dbe": 4}, "pages_retired", 7),
        ({"retired_pages.sbe": 3}, "pages_retired", None),
        ({"gpu_recovery_action": "Drain and Reset"}, "recovery_action", "drain and reset"),
        ({"gpu_recovery_action": "Drain P2P"}, "recovery_action", "drain peer traffic"),
        ({REASON + "active": "0x0000000000000088"}, "held_back_bits", 0x88),
        ({REASON + "sw_power_cap": "Active", REASON + "hw_slowdown": "Active"}, "held_back_bits", 0xC),
        (dict.fromkeys(POWER_AND_HEAT, "Not Active"), "held_back_bits", 0),
        ({REASON + "hw_slowdown": "Not Active"}, "held_back_bits", None),
    ],
)
def test_aliases_units_and_combinations(tmp_path, cells, metric, right):
    assert reading(tmp_path, cells)[metric] == right
