import asyncio

import pytest

from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.addresses import choose_addresses
from rackpulse.fabric_check.plan import make_plan
from rackpulse.fabric_check.port_faults import broken_links, grown_errors, name_substitute_ports
from rackpulse.fabric_check.workers import WorkerPool
from rackpulse.model import CheckFinding, NicReading
from rackpulse.producers.check_worker.orders import PROTOCOL, Equipment, NetworkPort
from rackpulse.system.errors import RackpulseError


def port(name, state="ACTIVE", transport="InfiniBand", gbps=400, **counters):
    return NetworkPort(NicReading(0, "rdma", name, 1, state=state, transport=transport, **counters), gbps)


def node(number, *ports, interfaces=None, has_perftest=True, stack=None):
    """`interfaces` have an address, in which # is the node's number, and a rate."""
    interfaces = {"lo": ("127.0.0.1/8", None)} | (interfaces or {"eth0": ("10.0.0.#/24", 1)})
    links = [NetworkPort(NicReading(0, "netdev", name), gbps) for name, (_, gbps) in interfaces.items()]
    addresses = [(name, text.replace("#", str(number))) for name, (text, _) in interfaces.items()]
    return Equipment(
        PROTOCOL, f"boot{number}", stack or f"stack{number}", has_perftest, [*ports, *links], addresses
    )


def cluster(*nodes):
    return {f"n{number}": one for number, one in enumerate(nodes, 1)}


def plan(equipment, **settings):
    pool = WorkerPool(list(equipment), 1)
    return asyncio.run(make_plan(equipment, pool, CheckSettings.from_keys(**settings))), pool


def addresses(equipment, network="", is_for_load=True):
    return [str(one.ip.ip) for one in choose_addresses(equipment, network, is_for_load=is_for_load).values()]


def test_tcp_takes_the_fastest_shared_subnet_even_on_a_node_where_that_is_slow():
    def interfaces(gbps):
        return {"eth0": ("10.0.0.#/24", 10), "ib0": ("10.1.0.#/16", gbps), "docker0": ("172.17.0.1/16", 800)}

    equipment = cluster(*(node(n, interfaces=interfaces(gbps)) for n, gbps in [(1, 100), (2, 100), (3, 2.5)]))
    assert addresses(equipment) == ["10.1.0.1", "10.1.0.2", "10.1.0.3"]
    for choice in [{"network": "eth*"}, {"network": "10.0.0.0/16"}, {"is_for_load": False}]:
        assert addresses(equipment, **choice) == ["10.0.0.1", "10.0.0.2", "10.0.0.3"]


def test_a_node_whose_fabric_interface_is_down_is_not_tested_on_another_in_its_place():
    both = {"eth0": ("10.0.0.#/24", 1), "ib0": ("10.1.0.#/16", 100)}
    equipment = cluster(*(node(number, interfaces=both) for number in (1, 2, 3)), node(4))
    assert addresses(equipment) == ["10.1.0.1", "10.1.0.2", "10.1.0.3"]


def test_routed_nodes_are_reached_and_workers_on_one_host_stay_on_loopback():
    routed = cluster(*(node(number, interfaces={"eth0": ("10.#.0.1/31", 100)}) for number in (1, 2)))
    assert addresses(routed) == ["10.1.0.1", "10.2.0.1"]
    assert addresses(cluster(node(1, stack="one"), node(1, stack="one"))) == ["127.0.0.1"] * 2


def test_ports_meet_their_namesakes_or_stand_in_for_them():
    usual = [port("mlx5_0"), port("mlx5_1"), port("mlx5_2", "DOWN", "RoCE")]
    made, _ = plan(cluster(node(1, *usual), node(2, *usual), node(3, port("ibp1s0"), port("ibp2s0"))))
    assert {rail.name: [link.reading.device for link in rail.links.values()] for rail in made.rails} == {
        "mlx5_0": ["mlx5_0", "mlx5_0", "ibp1s0"],
        "mlx5_1": ["mlx5_1", "mlx5_1", "ibp2s0"],
    }
    assert (made.meter.source, made.findings, made.rails[0].link_rate(None).gbps) == ("perftest", [], 400)
    assert "Tested instead of mlx5_1: n3 ibp2s0." in made.notes
    slow = CheckFinding(
        rule="", severity="warning", summary="", action="Drain it.", node="n3", device="mlx5_1"
    )
    name_substitute_ports([slow], made.rails)
    assert slow.action == "On n3, that port is ibp2s0. Drain it."


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("has_other_ports", [False, True])
def test_a_port_that_is_down_on_one_node_is_a_finding(count, has_other_ports):
    others = [port("mlx5_0")] if has_other_ports else []
    healthy = [node(number, *others, port("mlx5_1")) for number in range(2, count + 1)]
    made, _ = plan(cluster(node(1, *others, port("mlx5_1", "INIT")), *healthy))
    assert [(one.node, one.device) for one in made.findings] == [("n1", "mlx5_1")]


def test_infiniband_that_is_down_is_never_passed_over():
    def with_active(count):
        return cluster(*(node(n, port("mlx5_0", "ACTIVE" if n <= count else "DOWN")) for n in range(1, 5)))

    assert [one.node for one in plan(with_active(2))[0].findings] == ["n3", "n4"]
    assert [one.node for one in plan(with_active(1))[0].findings] == ["n2", "n3", "n4"]
    with pytest.raises(RackpulseError, match=r"no active InfiniBand or RoCE port on n\[1-4\]"):
        plan(with_active(0))


def test_a_node_that_is_in_no_pair_is_told_of():
    equipment = cluster(*(node(n, *[port("mlx5_0")] * (n < 3)) for n in range(1, 5)))
    assert [name for name, worker in plan(equipment)[1].workers.items() if worker.loss] == ["n3", "n4"]
    twins = cluster(node(1, port("mlx5_0")), node(2, port("mlx5_0")), node(2, port("mlx5_0"), stack="other"))
    assert plan(twins)[1].workers["n2"].loss == "its eth0 has the same address as n3"


def test_a_vanished_adapter_is_a_finding_but_another_kind_of_node_is_not():
    def found(small):
        ports = [port("mlx5_0"), port("mlx5_1")]
        made, _ = plan(cluster(*(node(n, *ports[: 1 if n <= small else 2]) for n in range(1, 9))))
        return [one.summary for one in made.findings]

    assert (found(1), found(3)) == (["n1 has no mlx5_1, which the other nodes have"], [])


def test_missing_perftest_is_told():
    some = cluster(*(node(number, port("mlx5_0"), has_perftest=number > 1) for number in (1, 2, 3)))
    assert plan(some)[1].workers["n1"].loss == "perftest is not installed on it"
    none = cluster(*(node(number, port("mlx5_0"), has_perftest=False) for number in (1, 2)))
    with pytest.raises(RackpulseError, match=r"perftest is not installed on n\[1-2\]"):
        plan(none, check_method="rdma")


def test_only_errors_that_grew_on_tested_ports_count():
    before = node(
        1,
        port("mlx5_0", symbol_errors=5, link_downed=1, port_rcv_errors=9),
        port("mlx5_1", "DOWN", link_downed=0),
    )
    after = node(
        1,
        port("mlx5_0", symbol_errors=12, link_downed=2, port_rcv_errors=3),
        port("mlx5_1", "DOWN", link_downed=4),
    )
    made, _ = plan(cluster(before, node(2, port("mlx5_0"))))
    errors = list(grown_errors("n1", before, after, made.rails))
    assert [(one.counter, one.increase) for one in errors] == [("symbol_errors", 7), ("link_downed", 1)]
    assert [one.summary for one in broken_links(errors, made.rails)] == [
        "A link of n1 failed during the run: mlx5_0 link_downed +1"
    ]
