import pytest

from rackpulse.model import DiskReading, MigReading, SensorReading
from tests.support.samples import at, ingest, query, sample
from tests.support.tables import compact_all


@pytest.mark.parametrize("compacted", [False, True])
def test_a_window_is_one_row_with_late_data_included(store, compacted):
    def gpu(second, sequence, power_w, held_back, replays):
        fields = {"power_mw": power_w * 1000, "held_back_bits": held_back, "pcie_replays": replays}
        return sample(second, gpu=fields, sequence=sequence, clock_s=sequence)

    ingest(store, gpu(10, 0, 100, 0x4, 50), gpu(59, 1, 200, None, 52), gpu(60, 2, 900, 0, 52))
    ingest(store, gpu(5, 3, 600, 0x80, 55))  # The clock was stepped back.
    if compacted:
        compact_all(store, "gpu_1m")
        assert [file.rows for file in store.open_tables()["gpu_1m"].files()] == [2]
    columns = "ts, samples, power_w, power_w_max, held_back, pcie_replays, pcie_replays_total"
    assert query(store, f"select {columns} from gpu_1m order by ts") == [
        (at(0), 3, 300, 600, "power cap", 5, 52),
        (at(60), 1, 900, 900, "", 0, 52),
    ]
    assert query(store, f"select {columns} from gpu_1h") == [(at(0), 4, 450, 900, "", 5, 52)]


def test_a_gauge_weighs_one_interval_however_long_the_silence_before_it(store):
    readings = [(0, 1000, 10), (40, 1000, 20), (43, 3000, 50), (44, 1000, None)]
    ingest(store, *(sample(n, gpu={"util_pct": busy}, tick_ms=tick_ms) for n, tick_ms, busy in readings))
    assert query(store, "select util_pct, temp_c from gpu_1m") == [((10 + 20 + 3 * 50) / 5, None)]


def test_a_rate_divides_sums(store):
    ingest(store, *(sample(n, cpu={"busy_us": busy_s * 10**6}) for n, busy_s in [(0, 0), (1, 8), (10, 17)]))
    assert query(store, "select interval_s, busy_cores, busy_cores_max from cpu_1m") == [(10, 1.7, 8)]


def test_an_hour_of_a_large_memory_does_not_overflow(store):
    ingest(store, *(sample(n * 600, cpu={"mem_used_bytes": 2**43}, tick_ms=600_000) for n in range(6)))
    assert query(store, "select mem_used_bytes from cpu_1h") == [(2**43,)]


def test_a_gpus_windows_split_by_job_run_while_its_counters_go_on(store):
    runs = [(None, None), ("7", 0), ("7", 1), ("7", 1)]
    ingest(
        store,
        *(sample(n, gpu={"job_id": job, "run": run, "pcie_replays": n}) for n, (job, run) in enumerate(runs)),
    )
    assert query(store, "select job_id, run, pcie_replays from gpu_1m order by all") == [
        ("7", 0, 1),
        ("7", 1, 2),
        (None, None, None),
    ]


def test_families_that_share_a_table_keep_their_own_rows_keys_and_interval(store):
    def slow(second, written_bytes, temp_mc):
        clock_us = second * 10**6
        return sample(
            second,
            disk=[DiskReading(clock_us, "same", written_bytes=written_bytes, busy_us=clock_us // 4)],
            sensor=[SensorReading(clock_us, "same", "temp1", temp_mc=temp_mc)],
            mig=[MigReading(clock_us, "GPU-a", 2, device=str(second), mem_used_bytes=second)],
        )

    ingest(store, slow(10, 0, 20_000), slow(20, 500, 23_000))
    ingest(store, slow(30, 2000, 29_000))
    compact_all(store, "slow", "slow_1m")
    assert query(store, "select written_bytes_per_s, tick_s from disk order by ts") == [
        (None, 10),
        (50, 10),
        (150, 10),
    ]
    assert query(store, "select device, written_bytes_per_s, busy_pct, samples from disk_1m") == [
        ("same", 100, 25, 3)
    ]
    assert query(store, "select device, temp_c, temp_c_max from sensor_1m") == [("same", 24, 29)]
    assert query(store, "select gpu_instance, device, mem_used_bytes from mig_1h") == [(2, "30", 20)]
