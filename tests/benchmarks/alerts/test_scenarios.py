import pytest

from benchmarks.alerts.scenarios import faulty, healthy
from rackpulse.simulator.faults.catalogue import FAULTS


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_has_three_minutes_of_watch_before_and_after_it(kind):
    for seed in range(3):
        _, span, label = faulty(kind, seed)
        assert min(label.span.start_us - span.start_us, span.end_us - label.span.end_us) >= 180 * 10**6


def test_the_healthy_cluster_has_64_nodes_with_old_errors_and_unused_ports():
    scenario = healthy(seed=1, hours=6)
    _, samples = next(scenario.ticks(5))
    ports = [port for sample in samples for port in sample.nic]
    assert (len(samples), scenario.span.length_s, scenario.label) == (64, 6 * 3600, None)
    assert any(port.phys_state == "Disabled" for port in ports) and any(port.link_downed for port in ports)
