from itertools import islice

import pytest

from benchmarks.costs import queries, storing, workload
from benchmarks.costs.loading import recent_hour_s
from benchmarks.costs.peers import Prometheus, VictoriaMetrics
from benchmarks.costs.remote_write import points, request
from tests.support.programs import require

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _peers():
    require(VictoriaMetrics.program, Prometheus.program)


@pytest.mark.parametrize("kind", [VictoriaMetrics, Prometheus])
def test_a_missing_value_is_noticed(kind, tmp_path):
    start_s = recent_hour_s() - 1
    [sample] = next(workload.ticks(start_s, nodes=1))
    values = workload.count_values([sample])
    with kind(tmp_path / "data") as peer:
        peer.write([request([points(sample)[1:]])])
        peer.compact()
        with pytest.raises(RuntimeError, match=f"has {values - 1} of {values} values"):
            peer.check_count(values, range(start_s, start_s + 1))


def test_all_store_the_same_values_and_agree_on_raw_rows(tmp_path):
    figures = storing.measure(tmp_path, nodes=2, ticks=130)

    samples = islice(workload.ticks(figures.ticks_s.start, nodes=2), 130)
    assert figures.values == sum(map(workload.count_values, samples))
    assert all(figures.our_bytes_by_table[name] for name in ("gpu", "gpu_1m", "gpu_1h", "ledger_1m"))
    for peer in (figures.victoria_metrics, figures.prometheus):
        assert 0 < peer.live.bytes_per_value < peer.live.bytes_per_value_with_index
    assert len(queries.measure_raw(tmp_path, figures.ticks_s).timings) == 2


def test_hours_and_minutes_agree_with_the_peer(tmp_path):
    assert len(queries.measure(tmp_path, nodes=2, tick_s=30, hours=2).timings) == 4
