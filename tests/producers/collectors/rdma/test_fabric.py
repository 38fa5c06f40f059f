import pytest

from rackpulse.producers.collectors.rdma.collector import RdmaCollector
from tests.support.trees import PORT, errors, guarded, rdma_port, write

INFINIBAND = {
    "link_layer": "InfiniBand",
    "gids/0": "fe80:0000:0000:0000:0011:7500:0077:cfc8",
    "sm_lid": "0x2",
}
ROCE = {"link_layer": "Ethernet", "gid_attrs/ndevs/0": "rdma3"}
ROUTES = """Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
rdma3 00000000 0100070A 0003 0 0 0 00000000 0 0 0
rdma3 0000FEA9 00000000 0001 0 0 0 0000FFFF 0 0 0
rdma30 0000090A 00000000 0001 0 0 0 0000FFFF 0 0 0
rdma3.100 0004070A 00000000 0001 0 0 0 00FCFFFF 0 0 0
"""


def source_of(root, files, **settings):
    write(
        rdma_port(root),
        {f"{PORT}/{name}": value for name, value in files.items()} | {"proc/net/route": ROUTES},
    )
    return guarded(RdmaCollector, root, **settings)


@pytest.mark.parametrize(
    ("files", "fabric_id", "fabric"),
    [
        (INFINIBAND, "ib:fe80::/sm2", "default"),
        (INFINIBAND | {"gids/0": "fec0:0:0:5:1:2:3:4"}, "ib:fec0:0:0:5::", "by adapter"),
        (INFINIBAND | {"sm_lid": "0x0"}, None, "by adapter"),
        (INFINIBAND | {"state": "1: DOWN"}, None, None),
        (ROCE, "ip:10.7.4.0/22", "storage"),
    ],
)
def test_the_fabric_and_its_declared_name(tmp_path, files, fabric_id, fabric):
    fabrics = {
        "other": ("10.9.0.0/16",),
        "storage": ("10.7.0.0/16",),
        "default": ("ib:fe80::*",),
        "by adapter": ("mlx5_[0-7]",),
    }
    [port] = source_of(tmp_path, files, fabrics=fabrics).collect()
    assert (port.fabric_id, port.fabric) == (fabric_id, fabric)


def test_a_port_leaves_its_fabric_on_the_tick_that_it_goes_down(tmp_path):
    source = source_of(tmp_path, INFINIBAND | {"phys_state": "5: LinkUp"})
    assert source.collect()[0].fabric_id
    write(tmp_path, {f"{PORT}/state": "1: DOWN", f"{PORT}/phys_state": "2: Polling"})
    [port] = source.collect()
    assert (port.state, port.phys_state, port.fabric_id, port.rate_mbps) == ("DOWN", "Polling", None, None)


def test_each_port_of_an_adapter_finds_its_own_interface(tmp_path):
    interfaces = {"ib0": 0, "ib1": 1, "ib1.8001": 1}
    files = {f"../../device/net/{name}/dev_port": index for name, index in interfaces.items()}
    ports = source_of(tmp_path, files | {"../2/state": "4: ACTIVE"}).collect()
    assert [(port.port, port.netdev) for port in ports] == [(1, "ib0"), (2, "ib1")]


def test_wire_errors_are_not_taken_from_a_namesake_in_our_own_network(tmp_path):
    source = source_of(write(tmp_path, {"sys/class/net/lo/mtu": 1}), ROCE | {"gid_attrs/ndevs/0": "lo"})
    source.collect()
    assert "wire errors of lo: the interface is in another network namespace" in errors(source)
