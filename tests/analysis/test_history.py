from datetime import timedelta

import pytest

import rackpulse
from rackpulse.analysis.history import list_nodes, node_history
from rackpulse.model.catalogue import CPU
from tests.support.samples import at, ingest, sample


def history(store, span):
    with rackpulse.connect(store.folder) as connection:
        return node_history(connection, CPU, "n1", ["cores"], until=at(200), span=span).to_pydict()


def test_nodes_come_in_natural_order_with_their_firing_alerts(store):
    ingest(
        store,
        *(
            sample(n, node, nic={"link_downed": n * (node == "n2")})
            for node in ("n10", "n2", "m")
            for n in (0, 1)
        ),
    )
    with rackpulse.connect(store.folder) as connection:
        nodes = list_nodes(connection).to_pydict()
    assert (nodes["node"], nodes["firing_alerts"]) == (["m", "n2", "n10"], [0, 1, 0])


def test_a_gap_starts_a_new_stretch_and_a_longer_interval_does_not(store):
    ticks = [(0, 1), (1, 1), (30, 1), (60, 1), (61, 1), (70, 10), (80, 10)]
    ingest(store, *(sample(second, cpu={"cores": 1}, tick_ms=tick_s * 1000) for second, tick_s in ticks))
    assert history(store, timedelta(minutes=15))["stretch"] == [0, 0, 1, 2, 2, 2, 2]


@pytest.mark.parametrize(("hours", "cores"), [(0.25, [2, 4, 9]), (1, [3, 9]), (48, [5])])
def test_the_span_chooses_the_resolution(store, hours, cores):
    ingest(store, *(sample(second, cpu={"cores": count}) for second, count in [(0, 2), (1, 4), (60, 9)]))
    assert history(store, timedelta(hours=hours))["cores"] == cores
