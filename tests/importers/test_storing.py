"""From files to the views, with no row stored twice."""

import re
from datetime import UTC, timedelta

import pytest

from rackpulse.importers.contents import ImportOptions
from rackpulse.importers.formats import read_all
from rackpulse.importers.storing import store_all
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.system.errors import RackpulseError
from tests.importers.logs import MIB, START, log_of, real, store_logs
from tests.support.samples import START as LIVE_START
from tests.support.samples import column, ingest, query, sample

pytestmark = pytest.mark.slow

ECC = "index, uuid, ecc.errors.uncorrected.volatile.total"


def series(seconds):
    return log_of("index, power.draw", [(second * 1.003, 0, 100 + second) for second in seconds])


def test_real_logs_give_the_values_listed_with_them(store):
    columns = (
        "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,temperature.gpu,power.draw"
    )
    paths = [real("csv/gpu_log.csv"), real("csv/query-gpu-8xH100.csv"), real("kernel-log/dmesg.0.log")]
    files = read_all(paths, ImportOptions(tuple(columns.split(",")), UTC))
    assert store_all(store, "n1", files) == [(1923, 0), (8, 0), (11, 0)]
    [series_figures, sweep_figures] = query(
        store,
        """with rows as (select *, (power_w + lag(power_w) over (order by ts)) / 2 * interval_s as j
            from gpu where year(ts) = 2026)
        select [count(*), sum(interval_s), max(interval_s), max(tick_s), round(avg(util_pct), 4),
            max(util_pct), countif(util_pct = 0), round(avg(power_w), 3), max(power_w), round(sum(j)),
            max(mem_used_bytes), (select sum(samples) from gpu_1h)] from rows
        union all select [power_w, power_instant_w, temp_c, mem_temp_c, (select count(*) from events),
            (select count(*) from gpu where ts = first.ts)]
        from gpu first where year(ts) = 2024 and device = '0'""",
    )
    assert series_figures[0] == pytest.approx(
        [1923, 9636.953, 5.723, 5.009, 1.4306, 98, 1811, 16.521, 67.59, 159_221, 20137 * MIB, 1931], rel=1e-9
    )
    assert sweep_figures[0] == [70.89, 70.68, 26, 35, 11, 8]


def test_copies_and_a_grown_log_double_nothing(store):
    whole_seconds = re.sub(r"\.\d{3}", "", series(range(20)))
    assert store_logs(store, series(range(20)), series(range(20))) == [(20, 0), (0, 20)]
    assert store_logs(store, whole_seconds, series(range(30))) == [(0, 20), (10, 20)]
    assert column(store, "power_w", "gpu") == list(range(100, 130))


def test_the_original_after_a_copy_and_a_log_that_fills_a_gap(store):
    around = [*range(10), *range(20, 30)]
    outcomes = store_logs(store, re.sub(r"\.\d{3}", "", series(around)), series(range(30)))
    # The gap's last reading, at 25.837 s, is within half a tick of the copy's row at 26 s.
    assert outcomes == [(20, 0), (9, 21)]


def test_measured_rows_win_and_their_growth_is_not_counted_again(store):
    live_s = int((START - LIVE_START).total_seconds())
    ingest(store, *(sample(live_s + n, gpu={"ecc_uncorrected": n}, sequence=n) for n in range(4, 8)))
    rows = [(n - 0.5, gpu, f"GPU-{'ab'[gpu]}", n) for n in range(12) for gpu in range(2)]
    unnamed = log_of("power.draw", [(5, 70)])
    assert store_logs(store, log_of(ECC, rows), unnamed) == [(20, 4), (0, 1)]
    found = query(store, "select origin[1], ecc_uncorrected from gpu where uuid = 'GPU-a' order by ts")
    assert found == [(origin, growth) for origin in "imi" for growth in (None, 1, 1, 1)]


def test_counters_are_not_compared_across_files_and_raise_no_alert(store):
    store_logs(store, *(log_of(ECC, [(at, 0, "GPU-a", at), (at + 1, 0, "GPU-a", at + 5)]) for at in (0, 60)))
    assert query(store, "select ts, ecc_uncorrected from gpu order by ts") == [
        (START + timedelta(seconds=second), growth)
        for second, growth in [(0, None), (1, 5), (60, None), (61, 5)]
    ]
    assert query(store, "from alerts") == []


def test_a_later_dmesg_with_other_line_numbers_and_times(store):
    def dmesg(seconds, jitter_us):
        line = "2026-03-14T12:00:{:02},{:06}+00:00 NVRM: Xid (PCI:0000:38:00): 13, Graphics Exception\n"
        return "".join(line.format(second, jitter_us) for second in seconds)

    assert store_logs(store, dmesg([0, 10, 10], 5)) == [(3, 0)]
    assert store_logs(store, dmesg([10, 10, 11, 40], 9)) == [(2, 2)]
    assert column(store, "second(ts)", "events") == [0, 10, 10, 11, 40]


def test_an_interrupted_import_is_finished_by_the_next(store, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "save_checkpoints", interrupt)
        with pytest.raises(KeyboardInterrupt):
            store_logs(store, series(range(5)))
    assert store_logs(store, series(range(5))) == [(0, 5)]
    assert query(store, "select count(*), (select sum(samples) from gpu_1m) from gpu") == [(5, 5)]


def test_a_log_from_the_future_is_refused(store, tmp_path):
    (tmp_path / "gpu.csv").write_text("timestamp, index, power.draw\n2150/01/01 00:00:00.000, 0, 70\n")
    with pytest.raises(RackpulseError, match="days in the future; check --timezone"):
        store_all(store, "n1", read_all([tmp_path / "gpu.csv"], ImportOptions(zone=UTC)))
    assert query(store, "from gpu") == []
