from itertools import islice

import pytest

import rackpulse
from benchmarks.costs import queries, sizes, storing, workload
from benchmarks.costs.loading import OUR_FOLDER, recent_hour_s
from benchmarks.costs.peers import Prometheus, VictoriaMetrics
from benchmarks.costs.remote_write import request
from benchmarks.costs.series import to_series
from tests.support.programs import require

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _peers():
    require(VictoriaMetrics.program, Prometheus.program)


@pytest.mark.parametrize("kind", [VictoriaMetrics, Prometheus])
def test_a_missing_value_is_noticed(kind, tmp_path):
    start_s = recent_hour_s() - 1
    [sample] = next(workload.ticks(start_s, nodes=1))
    values = workload.count_values([sample])
    with kind(tmp_path / "data") as peer:
        peer.write([request(to_series(workload.Forwarders().send([sample]))[1:])])
        peer.compact()
        with pytest.raises(RuntimeError, match=f"has {values - 1} of {values} values"):
            peer.check_count(values, range(start_s, start_s + 1))


def test_all_store_the_same_values_and_agree_on_raw_rows(tmp_path):
    figures = sizes.measure(tmp_path, nodes=2, ticks=130, kinds=[VictoriaMetrics, Prometheus])

    samples = islice(workload.ticks(figures.ticks_s.start, nodes=2), 130)
    assert figures.values == sum(map(workload.count_values, samples))
    assert all(figures.bytes_by_table[name] for name in ("gpu", "gpu_1m", "gpu_1h", "ledger_1m"))
    assert 0 < figures.bytes_by_column.total() < figures.bytes_by_table.total()
    for jittered, aligned in (figures.peers[:2], figures.peers[2:]):
        assert 0 < aligned.size.samples_bytes < jittered.size.samples_bytes
    assert len(queries.measure_raw(tmp_path, figures.ticks_s)) == 2


def test_the_warm_up_is_not_counted(tmp_path):
    intakes = storing.measure(tmp_path, nodes=2, ticks=20)

    samples = islice(workload.ticks(recent_hour_s() - 60, nodes=2), 60, 80)
    assert [one.values for one in intakes] == [sum(map(workload.count_values, samples))] * 4


def test_hours_and_minutes_agree_with_the_peer(tmp_path):
    assert len(queries.measure_small(tmp_path, nodes=2, tick_s=30, hours=2)) == 4


def test_the_day_has_every_sample_and_agrees_with_the_peer(tmp_path):
    assert len(queries.measure_day(tmp_path, nodes=5, hours=2, recorded_nodes=3)) == 4

    with rackpulse.connect(tmp_path / OUR_FOLDER) as connection:
        for view in ("gpu_1m", "gpu_1h"):
            by_gpu = connection.sql(f"SELECT sum(samples) FROM {view} GROUP BY node, uuid").fetchall()
            assert by_gpu == [(2 * 3600,)] * 5 * 8
