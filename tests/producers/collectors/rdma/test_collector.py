import os
import resource
import time

import pytest

from rackpulse.producers.collectors.rdma.collector import RdmaCollector
from rackpulse.producers.host import sysfs
from tests.support.programs import wait_until
from tests.support.trees import PORT, by_device, errors, guarded, rdma_port, refuse, write


def read(root):
    return by_device(guarded(RdmaCollector, root).collect())


def test_the_h100_capture(capture):
    ports = read(capture("fabric/sysfs-h100-ndr.tar.gz"))
    rates = {f"mlx5_{number}": 400_000 for number in (0, 1, 4, 5, 6, 7, 8, 9)} | {"mlx5_bond_0": 200_000}
    assert {port.device: port.rate_mbps for port in ports.values()} == rates
    assert {port.state for port in ports.values()} == {"ACTIVE"}
    first, second = ports["mlx5_0", 1], ports["mlx5_1", 1]
    assert (first.rx_bytes, first.tx_bytes) == (922_159_499_729_932, 921_770_677_727_356)
    assert ports["mlx5_bond_0", 1].rx_bytes == 922_159_499_729_932
    assert second.rx_bytes == 820_514_751_096_996
    assert (first.port_rcv_errors, first.port_xmit_wait) == (14, 2_489_603_687)
    assert (first.roce_adp_retrans, first.local_ack_timeout_err, first.rx_drops) == (3, 0, None)
    assert (first.transport, first.phys_state, ports["mlx5_bond_0", 1].transport) == (
        "InfiniBand",
        "LinkUp",
        "RoCE",
    )
    assert first.saturated == "excessive_buffer_overrun_errors"
    assert (second.link_downed, second.saturated) == (255, "link_downed,excessive_buffer_overrun_errors")


def test_the_mlx4_and_i40iw_capture(capture):
    ports = read(capture("fabric/sysfs-mlx4-i40iw.tar.gz"))
    no_counters = ports["i40iw0", 1]
    assert (no_counters.state, no_counters.rate_mbps) == ("ACTIVE", 10_000)
    assert (no_counters.tx_bytes, no_counters.symbol_errors, no_counters.link_downed) == (None, None, None)
    for port in (ports["mlx4_0", 1], ports["mlx4_0", 2]):
        assert (port.rate_mbps, port.rx_bytes, port.tx_bytes) == (40_000, 18_527_668, 14_933_760)
    assert (ports["mlx4_0", 1].port_xmit_discards, ports["mlx4_0", 1].saturated) == (5, "port_xmit_wait")


def test_the_qib_capture(capture):
    port = read(capture("fabric/sysfs-qib-saturated.tar.gz"))["qib0", 1]
    assert (port.state, port.rate_mbps, port.symbol_errors, port.link_downed) == ("ACTIVE", 40_000, 0, 0)
    assert port.saturated == "tx_bytes,rx_bytes,tx_packets,rx_packets"
    assert (port.netdev, port.fabric_id) == ("ib0", "ib:fe80::/sm1")


def test_a_machine_without_rdma_is_quiet(tmp_path, caplog):
    assert (read(tmp_path), caplog.records) == ({}, [])


@pytest.mark.parametrize(
    ("state", "rate", "rate_mbps"),
    [
        ("1: DOWN", "40 Gb/sec (4X QDR)", None),
        ("2: INIT", "2.5 Gb/sec (1X SDR)", 2500),
        ("4: ACTIVE", "?", None),
    ],
)
def test_rates(tmp_path, state, rate, rate_mbps):
    write(tmp_path, {f"{PORT}/state": state, f"{PORT}/rate": rate})
    assert read(tmp_path)["mlx5_0", 1].rate_mbps == rate_mbps


@pytest.mark.parametrize(("has_answered", "in_the_end"), [(False, None), (True, 5)])
def test_a_refused_counter_is_asked_again_only_if_it_has_answered_before(
    tmp_path, monkeypatch, has_answered, in_the_end
):
    monkeypatch.setattr(sysfs, "RETRY_REFUSED_S", 0)
    source = guarded(RdmaCollector, rdma_port(tmp_path, link_downed=1, symbol_error=4))
    if has_answered:
        source.collect()
    refuse(tmp_path / PORT / "counters/symbol_error")
    source.collect()
    assert "some counters of mlx5_0: the firmware refuses them" in errors(source)
    rdma_port(tmp_path, symbol_error=5, link_downed=2)
    [port] = source.collect()
    assert (port.symbol_errors, port.link_downed) == (in_the_end, 2)


@pytest.mark.slow
def test_a_hanging_file_costs_one_value_until_it_answers(tmp_path):
    rdma_port(rdma_port(tmp_path, link_downed=1), "mlx5_1", symbol_error=7)
    stuck = tmp_path / PORT / "counters/symbol_error"
    os.mkfifo(stuck)
    source = guarded(RdmaCollector, tmp_path)
    for _ in range(3):
        assert [(port.symbol_errors, port.link_downed) for port in source.collect()] == [(None, 1), (7, None)]
    os.close(os.open(stuck, os.O_WRONLY))
    rdma_port(tmp_path, symbol_error=3)
    wait_until(lambda: source.collect()[0].symbol_errors == 3)


def test_ports_are_read_when_descriptors_are_too_few_to_keep_files_open(tmp_path):
    for number in range(150):
        rdma_port(tmp_path, f"mlx5_{number}", symbol_error=number)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 150, limits[1]))
    try:
        ports = read(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(port.symbol_errors for port in ports.values()) == list(range(150))


def test_a_file_that_is_replaced_long_after_its_tree_was_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "SETTLED_NS", 0)
    source = guarded(RdmaCollector, rdma_port(tmp_path, symbol_error=4))
    assert [source.collect()[0].symbol_errors for _ in range(3)] == [4, 4, 4]
    time.sleep(0.02)  # File times are coarse.
    rdma_port(tmp_path, symbol_error=5)
    assert source.collect()[0].symbol_errors == 5


def test_ports_that_come_after_their_adapter_are_read_on_the_next_tick(tmp_path):
    source = guarded(RdmaCollector, write(tmp_path, {"sys/class/infiniband/mlx5_0/fw_ver": 1}))
    assert source.collect() == []
    rdma_port(tmp_path, symbol_error=5)
    assert source.collect()[0].symbol_errors == 5
