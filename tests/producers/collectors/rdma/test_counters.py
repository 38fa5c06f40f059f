"""Adapters of which there is no capture. Their files are named as in their drivers' source."""

import pytest

from rackpulse.producers.collectors.rdma.collector import RdmaCollector
from tests.support.trees import PORT, guarded, link, rdma_port, write


def read(root, driver, files):
    link(root, "sys/class/infiniband/mlx5_0/device/driver", f"sys/bus/pci/drivers/{driver}")
    write(rdma_port(root), {f"{PORT}/{name}": value for name, value in files.items()})
    [port] = guarded(RdmaCollector, root).collect()
    return port


OWN_NAMES = {
    f"hw_counters/{name}": n for n, name in enumerate(["tx_bytes", "rx_bytes", "tx_pkts", "rx_pkts"], 101)
}
BY_IP_VERSION = {
    f"hw_counters/ip{version}{name}": 100 if version == 4 else n
    for version in (4, 6)
    for n, name in enumerate(["OutOctets", "InOctets", "OutPkts", "InPkts"], 1)
}


@pytest.mark.parametrize(
    ("driver", "files", "transport"),
    [
        ("efa", OWN_NAMES | {"link_layer": "Unknown"}, "EFA"),
        ("bnxt_en", OWN_NAMES | {"link_layer": "Ethernet", "counters/port_xmit_data": 7}, "RoCE"),
        (
            "ice",
            BY_IP_VERSION
            | {
                "link_layer": "Ethernet",
                "../../node_type": "4: RNIC",
                "counters/port_xmit_data": "N/A (no PMA)",
            },
            "iWARP",
        ),
    ],
    ids=["efa", "bnxt_re", "irdma"],
)
def test_a_drivers_own_counters_are_in_bytes(tmp_path, driver, files, transport):
    port = read(tmp_path, driver, files)
    assert (port.transport, port.tx_bytes, port.rx_bytes, port.tx_packets, port.rx_packets) == (
        transport,
        101,
        102,
        103,
        104,
    )


def test_omni_path_counts_words_whatever_its_own_counters_say(tmp_path):
    files = {"link_layer": "InfiniBand", "counters/port_xmit_data": 10, "hw_counters/SwLinkUp,32": 1}
    port = read(tmp_path, "hfi1", files | {"gids/0": "fe80:0:0:0:11:7501:1:2", "sm_lid": "0x14e"})
    assert (port.transport, port.tx_bytes, port.fabric_id) == ("Omni-Path", 40, "opa:fe80::/sm334")


def test_half_of_the_traffic_is_no_figure(tmp_path):
    assert read(tmp_path, "ice", BY_IP_VERSION | {"hw_counters/ip6OutOctets": "?"}).tx_bytes is None


def test_only_the_standard_counters_saturate(tmp_path):
    limits = {"VL15_dropped": 65535, "port_rcv_constraint_errors": 255, "port_rcv_switch_relay_errors": 255}
    files = {f"counters/{name}": value for name, value in limits.items()}
    port = read(tmp_path, "efa", files | {"hw_counters/tx_bytes": 2**32 - 1, "hw_counters/rx_drops": 65535})
    assert (port.saturated, port.rx_drops) == ("port_rcv_constraint_errors,vl15_dropped", 65535)
