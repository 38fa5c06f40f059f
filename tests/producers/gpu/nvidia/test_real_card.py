import csv
import shutil
import subprocess

import pytest

from tests.support.programs import run
from tests.support.samples import query

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no nvidia-smi, so no real GPU"),
]
# Each of our columns, with nvidia-smi's field and how far a reading may drift between the two.
NUMBERS = {
    "util_pct": ("utilization.gpu", 15),
    "mem_util_pct": ("utilization.memory", 15),
    "mem_used_bytes / 1048576": ("memory.used", 64),
    "mem_reserved_bytes / 1048576": ("memory.reserved", 1),
    "mem_total_bytes / 1048576": ("memory.total", 1),
    "temp_c": ("temperature.gpu", 3),
    "mem_temp_c": ("temperature.memory", 3),
    "power_w": ("power.draw", 30),
    "power_instant_w": ("power.draw.instant", 60),
    "power_limit_w": ("enforced.power.limit", 1),
    "sm_clock_mhz": ("clocks.sm", 150),
    "sm_clock_top_mhz": ("clocks.max.sm", 0),
    "mem_clock_mhz": ("clocks.mem", 150),
    "pcie_gen": ("pcie.link.gen.current", 0),
    "pcie_gen_top": ("pcie.link.gen.max", 0),
    "pcie_width": ("pcie.link.width.current", 0),
    "pcie_width_top": ("pcie.link.width.max", 0),
    "ecc_uncorrected_total": ("ecc.errors.uncorrected.volatile.total", 0),
    "ecc_corrected_total": ("ecc.errors.corrected.volatile.total", 0),
    "ecc_uncorrected_lifetime": ("ecc.errors.uncorrected.aggregate.total", 0),
    "ecc_corrected_lifetime": ("ecc.errors.corrected.aggregate.total", 0),
}
# Ours exist on cards and drivers that give nvidia-smi no such figure, or the other way round.
WHERE_BOTH_KNOW = {
    "temp_margin_c": ("temperature.gpu.tlimit", 3),
    "mean_power_w": ("power.draw", 30),
    "rows_remapped_corrected_total": ("remapped_rows.correctable", 0),
    "rows_remapped_uncorrected_total": ("remapped_rows.uncorrectable", 0),
}
TEXTS = {
    "device": "index",
    "name": "name",
    "serial": "serial",
    "vbios": "vbios_version",
    "compute_capability": "compute_cap",
}


def nvidia_smi(field):
    """By UUID. None is what the card lacks, and an old nvidia-smi that lacks the field gives nothing."""
    command = ["nvidia-smi", f"--query-gpu=uuid,{field}", "--format=csv,noheader,nounits"]
    result = subprocess.run(command, capture_output=True, text=True)
    rows = csv.reader([] if result.returncode else result.stdout.splitlines(), skipinitialspace=True)
    return {uuid: None if value == "N/A" or value.startswith("[") else value for uuid, value in rows}


def ours(data, column, view):
    return dict(query(data, f"select uuid, {column} from {view} group by 1"))


def test_a_real_card_agrees_with_nvidia_smi(tmp_path):
    numbers = NUMBERS | WHERE_BOTH_KNOW
    before = {field: nvidia_smi(field) for field, _ in numbers.values()}
    assert run("up", "--no-dashboard", "--duration", 5, "--data", tmp_path).returncode == 0
    after = {field: nvidia_smi(field) for field in before}

    states = ours(tmp_path, "max(state)", "gpu")
    assert states and states == dict.fromkeys(nvidia_smi("index"), "ok")
    faults = "select reason from source where source = 'gpu' and state = 'failed'"
    assert query(tmp_path, faults) == []
    for column, (field, drift) in numbers.items():
        medians = ours(tmp_path, f"median({column})", "gpu")
        for uuid in before[field]:
            value, theirs = medians[uuid], [before[field][uuid], after[field][uuid]]
            if value is not None and None not in theirs:
                assert min(map(float, theirs)) - drift <= value <= max(map(float, theirs)) + drift, field
            elif column in NUMBERS:
                assert [value, *theirs] == [None] * 3, field
    for column, field in TEXTS.items():
        assert nvidia_smi(field).items() <= ours(tmp_path, f"max({column})", "gpu_inventory").items(), field
