from datetime import timedelta

import pytest

import rackpulse
from rackpulse.analysis.history import NEW_ERRORS, RAW, node_history, resolution_for
from rackpulse.model.catalogue import CPU, NIC
from tests.support.samples import at, ingest, sample


def history(store, span):
    with rackpulse.connect(store.folder) as connection:
        return node_history(
            connection, CPU, "n1", ["cores"], at(200), span, "true", resolution_for(span)
        ).to_pydict()


def test_a_gap_starts_a_new_stretch_and_a_longer_interval_does_not(store):
    ticks = [(0, 1), (1, 1), (30, 1), (60, 1), (61, 1), (70, 10), (80, 10)]
    ingest(store, *(sample(second, cpu={"cores": 1}, tick_ms=tick_s * 1000) for second, tick_s in ticks))
    assert history(store, timedelta(minutes=15))["stretch"] == [0, 0, 1, 2, 2, 2, 2]


@pytest.mark.parametrize(("hours", "cores"), [(0.25, [2, 4, 9]), (1, [3, 9]), (48, [5])])
def test_the_span_chooses_the_resolution(store, hours, cores):
    ingest(store, *(sample(second, cpu={"cores": count}) for second, count in [(0, 2), (1, 4), (60, 9)]))
    assert history(store, timedelta(hours=hours))["cores"] == cores


def test_new_errors_add_up_the_error_counters_that_are_measured(store):
    ports = [{"symbol_errors": 10 + 3 * n, "link_downed": n, "port_xmit_wait": 99 * n} for n in range(2)]
    ingest(store, *(sample(n, nic=port) for n, port in enumerate(ports)))
    with rackpulse.connect(store.folder) as connection:
        rows = node_history(connection, NIC, "n1", [NEW_ERRORS], at(9), timedelta(minutes=5), "true", RAW)
    assert rows[NEW_ERRORS].to_pylist() == [None, 3 + 1]
