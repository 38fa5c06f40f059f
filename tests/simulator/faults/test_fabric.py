import pytest

from tests.support.simulated import samples_at, struck

SIGNS = {
    "port_down": lambda port: port.state == "DOWN",
    "port_flapping": lambda port: port.link_downed >= 3,
    "port_degraded": lambda port: port.rate_mbps < 400_000,
    "symbol_errors": lambda port: port.symbol_errors > 100,
    "counter_saturates": lambda port: port.saturated and getattr(port, port.saturated) == 2**16 - 1,
}


@pytest.mark.parametrize("kind", SIGNS)
def test_only_the_labelled_port_shows_the_fault_and_only_after_its_onset(kind):
    fleet, label = struck(kind)
    shown = [
        [(node, port.device) for node in samples for port in samples[node].nic[:8] if SIGNS[kind](port)]
        for samples in samples_at(fleet, 99, 450)
    ]
    assert shown == [[], [(label.node, label.device)]]
