import pytest
from msgspec.structs import replace

from rackpulse.model import GpuReading
from tests.support.nvml import MIB
from tests.support.samples import ingest, query

LOADED = GpuReading(
    0,
    "GPU-0",
    "0",
    state="ok",
    util_pct=100,
    mem_util_pct=11,
    mem_used_bytes=19818 * MIB,
    mem_reserved_bytes=479 * MIB,
    mem_total_bytes=81559 * MIB,
    temp_c=59,
    mem_temp_c=54,
    power_mw=631_950,
    power_limit_mw=700_000,
    sm_clock_mhz=1980,
    held_back_bits=0,
    ecc_uncorrected=0,
    pcie_replays=67,
)


def first_gpu(node):
    return replace(node.settle().gpu[0], monotonic_us=0)


def test_what_a_gpu_lacks_is_not_zero_and_not_a_fault(nvml, start):
    nvml.set(0, busy="error 3", mem_temp="error 3", field186="error 2")
    node = start()
    assert first_gpu(node) == replace(LOADED, util_pct=None, mem_util_pct=None, mem_temp_c=None)
    assert node.health.state == "ok"


def test_an_old_driver_answers_through_the_older_calls(nvml, start):
    nvml.use_driver("OLD")
    nvml.set(0, reasons=0x88, compute=f"42 {MIB} -1", gpm=1, margin=26)
    node = start()
    memory = {"mem_used_bytes": (19818 + 479) * MIB, "mem_reserved_bytes": None}
    assert first_gpu(node) == replace(LOADED, held_back_bits=0x88, processes=1, **memory)
    assert node.health.state == "ok"


def test_a_gpu_beyond_its_limit_has_a_negative_margin(nvml, start):
    nvml.set(0, margin=-2)
    nvml.set(1, capability="8.0", slowdown_temp=55)
    assert [gpu.temp_margin_c for gpu in start().settle().gpu] == [-2, 55 - 59]


def test_counters_reach_sql_in_their_units(nvml, start, store):
    def set_counters(times):
        links = {f"field{field}_{link}": times * kib for link in range(18) for field, kib in traffic.items()}
        nvml.set(0, energy=2**40 + times * 650_000, field74=times * 5 * 10**8, field75=times * 10**8, **links)

    traffic = {138: 2**20, 139: 2**10}
    set_counters(10)
    node = start()
    before = node.settle()
    set_counters(11)
    after = node.tick()
    for gpu, later in zip(before.gpu, after.gpu, strict=True):
        later.monotonic_us = gpu.monotonic_us + 20 * 10**6  # The ticks did not wait for their time.
    ingest(store, before, after)
    columns = "energy_j, mean_power_w, power_capped_s, heat_capped_s, nvlink_tx_bytes, nvlink_rx_bytes"
    *_, row = query(store, f"select {columns} from gpu where device = '0' order by ts")
    assert row == pytest.approx((650, 650 / 20, 0.5, 0.1, 18 * 2**30, 18 * 2**20))
