"""Lines of `nvidia-smi -q` that the real captures lack, or have only as 0."""

import pytest
from msgspec.structs import asdict

from tests.importers.logs import read, readings
from tests.importers.nvidia.reports import gpu, report


def measured(tmp_path, body):
    [one] = readings(read(tmp_path, report(gpu(0, body))))
    left_out = ("monotonic_us", "uuid", "device")
    return {name: value for name, value in asdict(one).items() if value is not None and name not in left_out}


def section(*headings, **lines):
    outline = [f"{'    ' * depth}{heading}" for depth, heading in enumerate(headings)]
    values = [f"{'    ' * len(headings)}{label.replace('_', ' ')} : {text}" for label, text in lines.items()]
    return "\n".join([*outline, *values])


def ecc(period, **lines):
    return section("ECC Errors", period, **lines)


def reset_status(reset, drain):
    return section("GPU Reset Status", Reset_Required=reset, Drain_and_Reset_Recommended=drain)


CASES = [
    (
        ecc("Volatile", SRAM_Correctable=1, SRAM_Uncorrectable=2, DRAM_Correctable=4, DRAM_Uncorrectable=8),
        {"ecc_corrected": 5, "ecc_uncorrected": 10},
    ),
    (
        ecc(
            "Aggregate",
            SRAM_Uncorrectable_Parity=1,
            DRAM_Uncorrectable=4,
            **{"SRAM Uncorrectable SEC-DED": 2},
        ),
        {"ecc_uncorrected_lifetime": 7},
    ),
    (ecc("Volatile", SRAM_Uncorrectable=0, DRAM_Uncorrectable="N/A"), {}),
    (section("ECC Errors", "Aggregate", "Single Bit", L2_Cache=3, Total=3), {"ecc_corrected_lifetime": 3}),
    (section("ECC Errors", "Volatile", "Double Bit", L2_Cache=2, Total=2), {"ecc_uncorrected": 2}),
    (
        section("Retired Pages", Single_Bit_ECC=3, Double_Bit_ECC=4, Pending_Page_Blacklist="Yes"),
        {"pages_retired": 7, "retirement_pending": 1},
    ),
    (
        section("Remapped Rows", Correctable_Error=2, Remapping_Failure_Occurred="Yes"),
        {"rows_remapped_corrected": 2, "remap_failed": 1},
    ),
    (
        section(
            "Power Readings", Power_Draw="26.78 W", Power_Limit="70.00 W", Enforced_Power_Limit="60.00 W"
        ),
        {"power_mw": 26_780, "power_limit_mw": 60_000},
    ),
    (section("Module Power Readings", Power_Draw="900.00 W"), {}),
    (
        section("Clocks Throttle Reasons", SW_Thermal_Slowdown="Active", Display_Clock_Setting="Active"),
        {"held_back_bits": 0x120},
    ),
    (section("Clocks Event Reasons", SW_Power_Cap="N/A", HW_Slowdown="Not Active"), {}),
    (section("Clocks Event Reasons Counters", SW_Thermal_Slowdown="7 us"), {"heat_capped_ns": 7000}),
    (
        section("PCI", "GPU Link Info", "Link Width", Max="16x", Current="8x"),
        {"pcie_width": 8, "pcie_width_top": 16},
    ),
    ("GPU Recovery Action : Drain P2P", {"recovery_action": "drain peer traffic"}),
    ("GPU Recovery Action : Function Not Found", {}),
    (section("Fabric", State="In Progress", Status="N/A"), {"nvlink_fabric": "joining"}),
    (section("Fabric", State="Completed", Status="Unknown Error"), {"nvlink_fabric": "failed"}),
    (section("Fabric", State="Completed", Status="Success"), {}),
    (reset_status("Yes", "Yes"), {"recovery_action": "reset"}),
    (reset_status("No", "Yes"), {"recovery_action": "drain and reset"}),
    (reset_status("N/A", "N/A"), {}),
    ("Remapped Rows : GPU requires reset", {"state": "reset required"}),
    (section("MIG Mode", Current="Enabled"), {"mig_instances": 0}),
    (section("Clocks", SM="Unknown Error") + "\nTemperature\n    GPU Current Temp : 30 C", {"temp_c": 30}),
]


@pytest.mark.parametrize(("body", "right"), CASES)
def test_lines_give_their_metrics_and_no_others(tmp_path, body, right):
    assert measured(tmp_path, body) == {"state": "ok", "processes": 0} | right


@pytest.mark.parametrize("error", ["GPU is lost", "Unknown Error"])
def test_a_lost_gpu_has_only_its_state(tmp_path, error):
    assert measured(tmp_path, section("Clocks", SM=error, Memory="405 MHz")) == {"state": "lost"}


def test_a_busy_gpu_without_processes_has_some_out_of_sight(tmp_path):
    assert measured(tmp_path, section("Utilization", Gpu="97 %")) == {"state": "ok", "util_pct": 97}
