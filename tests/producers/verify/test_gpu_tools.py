"""The tools print their captures. The GPUs' files hold the values that the captures' SOURCES.md gives."""

import asyncio

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.verify.comparison import compare
from tests.conftest import captured
from tests.support.amd import MI300X, add_gpu
from tests.support.trees import program, write

HWMON = "hwmon/hwmon3"


def compared(tool, root, **settings):
    rows = asyncio.run(compare(AgentSettings(root=root, **settings)))
    return {(row.device, row.column): row.state for row in rows if row.tool == tool}


def having(state, rows):
    return {key for key, its in rows.items() if its == state}


def test_amd_smi(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "amd-smi", f"cat {captured('amd/amd-smi-mi300x.txt')}")
    gpu = add_gpu(tmp_path, "0003:00:03.0", MI300X)
    assert list(compared("amd-smi", tmp_path).values()) == ["agrees"] * 7
    write(gpu, {f"{HWMON}/temp2_input": 61_000})
    assert having("differs", compared("amd-smi", tmp_path)) == {("GPU 0", "temp_c")}


def test_rocm_smi(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "rocm-smi", f"cat {captured('amd/rocm-smi-mi100_rocm602.json')}")
    for bus, power_w, junction_c in [("83", 36, 55), ("a3", 44, 58), ("c3", 43, 57)]:
        files = {"gpu_busy_percent": 0, "mem_info_vram_used": 6750208, "mem_info_vram_total": 34342961152}
        files |= {f"{HWMON}/power1_average": power_w * 10**6, f"{HWMON}/power1_cap": 290 * 10**6}
        files |= {f"{HWMON}/temp2_label": "junction", f"{HWMON}/temp2_input": junction_c * 1000}
        add_gpu(tmp_path, f"0000:{bus}:00.0", files)
    rows = compared("rocm-smi", tmp_path, exclude_devices=("gpu2",))
    columns = ["util_pct", "mem_used_bytes", "mem_total_bytes", "power_w", "power_limit_w", "temp_c"]
    assert having("agrees", rows) == {(f"GPU {index}", column) for index in range(2) for column in columns}
    assert having("differs", rows) == {("GPU 0000:e3:00.0", None)}
