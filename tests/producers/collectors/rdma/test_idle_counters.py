"""Idle counters are read only on slow ticks, which must cost no count and no alert."""

from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.check_worker.survey import Surveyor
from rackpulse.producers.collectors.rdma.collector import RdmaCollector
from rackpulse.producers.runtime import timer
from tests.support.node_rules import alerts, told
from tests.support.samples import ingest, query, sample
from tests.support.trees import PORT, guarded, rdma_port, write

STANDARD = (
    *("port_rcv_errors", "link_downed", "link_error_recovery", "port_xmit_discards", "port_xmit_wait"),
    *("local_link_integrity_errors", "excessive_buffer_overrun_errors"),
)
FILES = {name: f"counters/{name}" for name in STANDARD} | {
    "tx_packets": "counters/port_xmit_packets",
    "symbol_errors": "counters/symbol_error",
    "local_ack_timeout_err": "hw_counters/local_ack_timeout_err",
}
EARLY_SIGNS = ("symbol_errors", "port_rcv_errors", "link_downed")
DOWN, UP = "1: DOWN", "4: ACTIVE"


class Port:
    """A port that is read once a second of a made-up clock. Slow ticks are at 0, 10, 20 s, and so on."""

    def __init__(self, root, clock, **settings):
        self.root, self._clock, self.counts = rdma_port(root), clock, Counter()
        self.set(link_layer="InfiniBand", **dict.fromkeys(FILES.values(), 0))
        self._source = guarded(RdmaCollector, root, **settings)
        self.samples = []

    def set(self, **files):
        write(self.root / PORT, files)

    def grow(self, **amounts):
        self.counts.update(amounts)
        self.set(**{FILES[name]: self.counts[name] for name in amounts})

    def tick(self, **amounts):
        self.grow(**amounts)
        second = self._clock.second = len(self.samples)
        self.samples.append(sample(second))
        [reading] = self.samples[-1].nic = self._source.collect()
        return reading

    def run_to(self, second, **amounts):
        """The next tick is that second's."""
        while len(self.samples) < second:
            self.tick(**amounts)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(second=0)
    clock.monotonic = lambda: 1000 + clock.second
    clock.monotonic_ns = lambda: clock.monotonic() * 10**9
    monkeypatch.setattr(timer, "time", clock)
    return clock


@pytest.fixture
def port(tmp_path, clock):
    """Its counters have been idle since 10 s, and its next tick is at 12 s."""
    port = Port(tmp_path, clock)
    port.run_to(12)
    return port


def raised(port):
    return [(second, rule, severity) for second, rule, _, severity in told(alerts(port.samples))]


def test_an_idle_counter_is_read_on_the_slow_tick_and_then_on_every_tick_for_five_minutes(port):
    counts = [port.tick(port_xmit_wait=1).port_xmit_wait for _ in range(12, 23)]
    assert counts == [0] * 8 + [9, 10, 11]
    port.run_to(325)  # It was last seen to have changed on the slow tick at 30 s.
    assert port.tick(port_xmit_wait=1).port_xmit_wait == 12
    port.run_to(645)
    assert port.tick(port_xmit_wait=1).port_xmit_wait == 12


def test_traffic_that_starts_on_an_idle_port_is_in_that_ticks_reading(port):
    assert port.tick(tx_packets=7).tx_packets == 7


def test_increases_add_up_to_each_counters_growth(port, store):
    chance = Random(0)
    for second in range(12, 61):  # The port stays calm for the first half.
        names = [name for name in FILES if second > 35 or name not in EARLY_SIGNS]
        port.tick(**{chance.choice(names): 1})
    ingest(store, *port.samples)
    assert query(store, f"select {', '.join(f'sum({name})' for name in FILES)} from nic") == [
        tuple(port.counts[name] for name in FILES)
    ]


@pytest.mark.parametrize("sign", ["symbol_errors", "port_rcv_errors"])
def test_a_link_that_fails_just_before_it_goes_down_raises_its_alert_at_once(port, sign):
    port.tick(local_link_integrity_errors=1, **{sign: 1})
    port.set(state=DOWN)
    port.run_to(15)
    assert raised(port) == [(12, "port_errors", "critical")]


def test_a_flap_between_two_ticks_is_seen_at_once_with_the_new_rate(port):
    port.set(rate="200 Gb/sec (2X NDR)")
    assert port.tick(link_downed=1).rate_mbps == 200_000
    assert raised(port) == [(12, "port_flapping", "warning")]


@pytest.mark.parametrize("slow_interval", [10, 600])
def test_an_error_without_an_early_sign_raises_its_alert_within_ten_seconds(tmp_path, clock, slow_interval):
    port = Port(tmp_path, clock, slow_interval=slow_interval)
    port.run_to(11)
    port.tick(excessive_buffer_overrun_errors=1)
    port.run_to(22)
    assert raised(port) == [(20, "port_errors", "critical")]


@pytest.mark.parametrize(("per_s", "expected"), [(85, []), (110, [(66, "port_errors", "warning")])])
def test_a_steady_rate_is_held_against_its_limit(port, per_s, expected):
    """The limit is 6,000 in a minute, which 110 a second exceed on their 55th tick."""
    port.run_to(100, port_xmit_discards=per_s)
    assert raised(port) == expected


def test_what_a_port_counts_while_it_is_down_raises_no_alert_once_it_is_up(port):
    port.set(state=DOWN)
    port.tick()
    port.run_to(17, port_xmit_discards=10_000, local_link_integrity_errors=1)
    port.set(state=UP)
    port.run_to(32)
    assert raised(port) == [(17, "port_flapping", "warning")]


@pytest.mark.parametrize("sign", [65535, "N/A (no PMA)"])
def test_no_counter_is_idle_while_an_early_sign_cannot_grow(tmp_path, clock, sign):
    port = Port(tmp_path, clock)
    port.set(**{FILES["port_rcv_errors"]: sign})
    port.run_to(12)
    assert port.tick(link_error_recovery=1).link_error_recovery == 1


def test_a_saturated_counter_is_named_on_every_tick(port):
    port.grow(link_error_recovery=255)
    port.run_to(20)
    assert {port.tick().saturated for _ in range(320)} == {"link_error_recovery"}


def test_an_ethernet_ports_rate_is_read_on_every_tick(tmp_path, clock):
    port = Port(write(tmp_path, {"proc/net/route": ""}), clock)
    port.set(link_layer="Ethernet")
    port.run_to(12)
    port.set(rate="800 Gb/sec (8X NDR)")
    assert port.tick().rate_mbps == 800_000


def test_a_new_subnet_manager_shows_within_a_minute_or_when_the_state_changes(tmp_path, clock):
    port = Port(tmp_path, clock)
    port.set(sm_lid="0x1", **{"gids/0": "fe80::1"})
    port.run_to(12)
    port.set(sm_lid="0x2")
    port.run_to(70)
    assert port.tick().fabric_id == "ib:fe80::/sm2"
    port.set(state=DOWN, sm_lid="0x3")
    assert port.tick().fabric_id is None
    port.set(state=UP)
    assert port.tick().fabric_id == "ib:fe80::/sm3"


def test_each_survey_of_a_fabric_check_reads_every_counter(port):
    surveyor = Surveyor(AgentSettings(root=port.root))
    for _ in range(3):
        surveyor.survey()
    port.grow(link_error_recovery=1)
    [link] = surveyor.survey().links
    assert link.reading.link_error_recovery == 1
