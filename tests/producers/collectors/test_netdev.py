import os

from rackpulse.producers.collectors.netdev import NetdevCollector
from tests.support.trees import by_device, guarded, write


def test_the_x86_capture_whose_counters_are_only_in_proc(capture):
    interfaces = by_device(guarded(NetdevCollector, capture("host/host-mixed-x86.tar.gz")).collect())
    eth0, bond0 = interfaces["eth0"], interfaces["bond0"]
    assert (eth0.rx_bytes, eth0.tx_bytes) == (874_354_587, 563_352_563)
    assert (eth0.state, eth0.rate_mbps, eth0.carrier_changes) == ("up", 1000, 2)
    assert (bond0.state, bond0.rate_mbps, bond0.tx_bytes) == ("up", None, None)
    assert interfaces["lo"].rx_bytes == interfaces["lo"].tx_bytes == 1_664_039_048
    assert interfaces["vethf345468"].rx_bytes == 648
    assert "bonding_masters" not in interfaces


def test_the_ipoib_capture(capture):
    [ib0] = guarded(NetdevCollector, capture("fabric/sysfs-qib-saturated.tar.gz")).collect()
    assert (ib0.device, ib0.port, ib0.rx_bytes, ib0.tx_bytes) == ("ib0", None, 3_629_194_973, 877_497_608)


def test_a_name_that_is_not_utf8_is_spelt_out(tmp_path):
    write(tmp_path, {os.fsdecode(b"sys/class/net/e\xff/statistics/tx_bytes"): 1})
    assert [one.device for one in guarded(NetdevCollector, tmp_path).collect()] == ["e\ufffd"]


def test_real_interfaces_that_come_go_and_swap_names(network):
    source = guarded(NetdevCollector, network.root)
    network.send(5)
    before = by_device(source.collect())
    assert before["probe0"].tx_bytes == 5 * (1000 + 8 + 20 + 14)  # With UDP, IP and Ethernet headers.

    for old, new in [("probe0", "spare"), ("probe1", "probe0")]:
        network.run("ip", "link", "set", old, "down", "name", new)
    after = by_device(source.collect())
    assert "probe1" not in after
    assert (after["spare"].tx_bytes, after["probe0"].tx_bytes) == (before["probe0"].tx_bytes, 0)
    assert after["probe0"].ifindex == before["probe1"].ifindex
    assert (after["spare"].state, after["spare"].rate_mbps) == ("down", None)

    network.run("ip", "link", "delete", "spare")
    assert not {"spare", "probe0"} & by_device(source.collect()).keys()


def test_an_interface_keeps_its_identity_through_a_failed_read(tmp_path):
    source = guarded(NetdevCollector, write(tmp_path, {"sys/class/net/eth0/ifindex": 4}))
    source.collect()
    write(tmp_path, {"sys/class/net/eth0/ifindex": ""})
    assert source.collect()[0].ifindex == 4


def test_only_a_physical_port_is_ethernet(tmp_path):
    types = {"eno1": 1, "bond0": 1, "ib0": 32, "lo": 772, "tun0": 65534}
    write(tmp_path, {f"sys/class/net/{name}/type": number for name, number in types.items()})
    write(tmp_path, {f"sys/class/net/{name}/device/vendor": "0x15b3" for name in ("eno1", "ib0")})
    media = {one.device: one.medium for one in guarded(NetdevCollector, tmp_path).collect()}
    assert media == {
        "eno1": "ethernet",
        "bond0": "virtual",
        "ib0": "infiniband",
        "lo": "loopback",
        "tun0": "virtual",
    }
