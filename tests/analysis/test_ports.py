import pytest

from rackpulse.analysis.ports import COLUMNS, VIEWS, list_fabrics, list_ports, past_ports
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample
from tests.support.stored_alerts import firing, store_alerts

UP = {"state": "ACTIVE", "rate_mbps": 400_000, "transport": "InfiniBand", "fabric_id": "ib:1"}
DOWN = {"state": "DOWN", "transport": "InfiniBand"}
NOW_S = 7200
SECONDS = (0, 10, NOW_S - 600, NOW_S - 20, NOW_S - 10, NOW_S)


def ports_of(store, nodes):
    """`nodes` gives each node's readings at a second. A node without any is silent then."""
    ticks = ((second, node, readings(second)) for second in SECONDS for node, readings in nodes.items())
    ingest(store, *(sample(second, node, nic=nic, tick_ms=10_000) for second, node, nic in ticks if nic))
    with connect_views(store.folder, VIEWS, COLUMNS) as connection:
        return list_ports(connection, store, past_ports(connection, store, at(NOW_S)), at(NOW_S))


def test_troubled_ports_come_first_and_a_port_that_is_down_stays_on_its_fabric(store):
    store_alerts(
        store,
        firing("a", "port_down", node="expected", device="mlx5_0", evidence={"kind": "rdma", "port": 1}),
    )
    ports = ports_of(
        store,
        {
            "n10": lambda second: UP | {"symbol_errors": 5 if second else 0},  # Two hours ago.
            "n9": lambda _: UP | {"saturated": "port_xmit_wait"},
            "unused": lambda second: DOWN | {"symbol_errors": second},
            "congested": lambda second: UP | {"port_xmit_discards": second},
            "stuck": lambda _: UP | {"saturated": "link_downed", "link_downed": 255},
            "silent": lambda second: second < NOW_S - 60 and UP,
            "noisy": lambda second: UP | {"symbol_errors": 100 + 7 * (second == NOW_S)},
            "slow": lambda _: UP | {"rate_mbps": 200_000},
            "slowed": lambda second: UP | {"fabric": "own", "rate_mbps": 100 if second == NOW_S else 200},
            "small": lambda _: [UP | {"rate_mbps": 100_000, "port": port} for port in (1, 2)],
            "fallen": lambda second: DOWN if second else UP,
            "expected": lambda _: DOWN,
            "no_manager": lambda _: DOWN | {"state": "INIT"},
        },
    )
    assert [(one.node, one.fabric, one.troubles) for one in ports] == [
        ("expected", "InfiniBand", ["down", "alert"]),
        ("fallen", "ib:1", ["down"]),
        ("no_manager", "InfiniBand", ["down"]),
        ("slow", "ib:1", ["slow"]),
        ("slowed", "own", ["slow"]),
        ("noisy", "ib:1", ["link errors"]),
        ("silent", "ib:1", ["stale"]),
        ("stuck", "ib:1", ["stuck counters"]),
        ("congested", "ib:1", ["other errors"]),
        *[(node, "ib:1", []) for node in ("n9", "n10", "small", "small")],
        ("unused", None, []),
    ]
    of = {one.node: one for one in ports}
    assert (of["noisy"].growth, of["n10"].growth, of["n9"].growth) == ({"symbol_errors": 7}, {}, None)
    assert (of["slow"].peers_gbps, of["slowed"].rate_gbps, of["slowed"].best_gbps) == (400, 0.1, 0.2)
    assert (of["silent"].last_seen, of["silent"].rate_gbps) == (at(NOW_S - 600), None)


def test_a_fabric_adds_up_its_own_ports_and_no_interface_that_they_carry(store):
    def netdev(name, medium, second):
        reading = {"kind": "netdev", "device": name, "port": None, "medium": medium, "state": "up"}
        return reading | {"rate_mbps": 25_000, "tx_bytes": second * 10**6}

    def with_rdma(second):
        port = UP | {"tx_bytes": second * 10**9}
        return [port, netdev("ib0", "infiniband", second), netdev("eth0", "ethernet", second)]

    ports = ports_of(
        store,
        {
            "a": with_rdma,
            "b": with_rdma,
            "silent": lambda second: second < NOW_S - 60 and with_rdma(second),
            "plain": lambda second: [
                DOWN,
                netdev("eth0", "ethernet", second),
                netdev("br0", "virtual", second),
            ],
        },
    )
    rdma, ethernet, unused = list_fabrics(ports)
    assert (rdma.name, rdma.nodes, rdma.ports, rdma.ports_up) == ("ib:1", {"a", "b", "silent"}, 3, 2)
    assert (rdma.rates_gbps, rdma.troubles) == ({400: 2}, {"stale": 1})
    assert (rdma.sent, rdma.received) == ((pytest.approx(2 * 8000), 1), (None, 3))
    assert (ethernet.name, ethernet.nodes, ethernet.sent) == ("Ethernet", {"plain"}, (pytest.approx(8), 0))
    assert (unused.name, unused.ports, unused.troubles) == (None, 1, {})
