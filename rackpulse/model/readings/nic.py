"""RDMA ports and network interfaces."""

from typing import Annotated

import msgspec

from rackpulse.model.metrics import Ceiling, Counter, Epoch, Gauge, Key, Rate, Text
from rackpulse.model.readings.base import Int, Name, Reading, Str, errors
from rackpulse.model.units import MILLI

UP_STATES = ("ACTIVE", "ACTIVE_DEFER", "up")
LINK_ERRORS = (
    *("symbol_errors", "link_downed", "link_error_recovery", "port_rcv_errors"),
    *("local_link_integrity_errors", "excessive_buffer_overrun_errors"),
    *("rx_pcs_symbol_err_phy", "rx_crc_errors_phy", "link_down_events_phy"),
    *("rx_errors", "tx_errors"),
)
"""The counters that point to a bad link, rather than to congestion or damage upstream."""


def _traffic(verb: str, rate_column: str) -> Counter:
    # The speed of a virtual interface is nominal, and some drivers refresh their statistics only every
    # few seconds, so an interface can truly show twice its line rate. An RDMA port cannot.
    return Counter(
        f"Bytes {verb}",
        unit="B",
        bits=32,
        rate=Rate(rate_column, f"Traffic {verb}, in 10^6 bits a second", "Mb/s", factor=8),
        ceiling=Ceiling("rate_mbps", per_us=2 / 8, kind="rdma"),
    )


class NicReading(Reading):
    kind: Annotated[Name, Key("`rdma` for an adapter's port, `netdev` for a network interface")]
    device: Annotated[Name, Key("The adapter's or interface's name")]
    port: Annotated[Int, Key("The adapter's port number; NULL for a netdev")] = None
    ifindex: Annotated[Int, Epoch("Tells an interface from an earlier one of the same name")] = None
    state: Annotated[Str, Text("As the kernel spells it: `ACTIVE`, `DOWN`, `up`, `down`, ...")] = None
    rate_mbps: Annotated[
        Int, Gauge("Link rate each way; NULL while down", unit="Gb/s", column="rate_gbps", per=MILLI)
    ] = None
    saturated: Annotated[
        str, msgspec.Meta(max_length=4096), Text("Counters that have stopped at their limit", is_list=True)
    ] = ""
    tx_bytes: Annotated[Int, _traffic("sent", "tx_mbps")] = None
    rx_bytes: Annotated[Int, _traffic("received", "rx_mbps")] = None
    tx_packets: Annotated[Int, Counter("Packets sent", bits=32)] = None
    rx_packets: Annotated[Int, Counter("Packets received", bits=32)] = None
    tx_errors: Annotated[Int, errors("Packets that failed to send (netdev)")] = None
    rx_errors: Annotated[Int, errors("Bad packets received (netdev)")] = None
    carrier_changes: Annotated[Int, errors("Times the link went down or came up (netdev)")] = None
    symbol_errors: Annotated[Int, errors("Bit errors on the link (RDMA)", 16)] = None
    link_downed: Annotated[Int, errors("Times the link went down (RDMA)", 8)] = None
    link_error_recovery: Annotated[Int, errors("Times the link retrained (RDMA)", 8)] = None
    local_link_integrity_errors: Annotated[Int, errors("Bursts of physical errors (RDMA)", 4)] = None
    excessive_buffer_overrun_errors: Annotated[Int, errors("Runs of buffer overruns (RDMA)", 4)] = None
    port_rcv_errors: Annotated[Int, errors("Bad packets received (RDMA)", 16)] = None
    port_xmit_discards: Annotated[Int, errors("Packets dropped: congestion or link down (RDMA)", 16)] = None
    port_xmit_wait: Annotated[Int, Counter("Ticks spent waiting to send (RDMA)", bits=32)] = None
    phys_state: Annotated[Str, Text("The physical link: `LinkUp`, `Polling`, `Disabled`, ... (RDMA)")] = None
    transport: Annotated[Str, Text("`InfiniBand`, `RoCE`, `iWARP`, `EFA` or `Omni-Path` (RDMA)")] = None
    netdev: Annotated[Str, Text("The port's network interface (RDMA)")] = None
    fabric_id: Annotated[Str, Text("The subnet that an active port is physically on (RDMA)")] = None
    fabric: Annotated[Str, Text("That fabric's name, if the settings declare one (RDMA)")] = None
    port_rcv_remote_physical_errors: Annotated[
        Int, errors("Packets damaged upstream, not on this link (RDMA)", 16)
    ] = None
    port_rcv_switch_relay_errors: Annotated[Int, errors("Packets that could not be routed on (RDMA)", 16)] = (
        None
    )
    port_xmit_constraint_errors: Annotated[
        Int, errors("Packets unsent because of partition keys (RDMA)", 8)
    ] = None
    port_rcv_constraint_errors: Annotated[
        Int, errors("Packets refused because of partition keys (RDMA)", 8)
    ] = None
    vl15_dropped: Annotated[Int, errors("Management packets dropped (RDMA)", 16)] = None
    local_ack_timeout_err: Annotated[Int, errors("Acknowledgements that never came (mlx5)")] = None
    packet_seq_err: Annotated[Int, errors("Peers' reports of a lost packet (mlx5)")] = None
    out_of_sequence: Annotated[Int, errors("Packets that came out of order (mlx5)")] = None
    implied_nak_seq_err: Annotated[Int, errors("Lost responses to reads and atomics (mlx5)")] = None
    roce_adp_retrans: Annotated[Int, errors("Adaptive retransmissions (mlx5)")] = None
    out_of_buffer: Annotated[Int, errors("Packets dropped because no receive was posted (mlx5)")] = None
    rnr_nak_retry_err: Annotated[Int, errors("Answers that the receiver was not ready (mlx5)")] = None
    req_cqe_error: Annotated[Int, errors("Requests that ended in an error (mlx5)")] = None
    resp_cqe_error: Annotated[Int, errors("Responses that ended in an error (mlx5)")] = None
    req_cqe_flush_error: Annotated[Int, errors("Requests dropped after an earlier error (mlx5)")] = None
    resp_cqe_flush_error: Annotated[Int, errors("Responses dropped after an earlier error (mlx5)")] = None
    rx_drops: Annotated[Int, errors("Packets dropped on arrival (EFA)")] = None
    rdma_read_wr_err: Annotated[Int, errors("Reads that failed (EFA)")] = None
    rdma_write_wr_err: Annotated[Int, errors("Writes that failed (EFA)")] = None
    retrans_timeout_events: Annotated[Int, errors("Retransmissions after a timeout (EFA)")] = None
    rx_pcs_symbol_err_phy: Annotated[Int, errors("Bit errors on the link (mlx5 on Ethernet)")] = None
    rx_crc_errors_phy: Annotated[Int, errors("Frames with a bad checksum (mlx5 on Ethernet)")] = None
    link_down_events_phy: Annotated[Int, errors("Times the link went down (mlx5 on Ethernet)")] = None
    rx_bits_phy: Annotated[
        Int, Counter("Bits on the wire, which `rx_pcs_symbol_err_phy` is a share of (mlx5 on Ethernet)")
    ] = None
    np_cnp_sent: Annotated[Int, Counter("Congestion notices sent (mlx5)")] = None
    np_ecn_marked_roce_packets: Annotated[Int, Counter("Packets that came marked as congested (mlx5)")] = None
    rp_cnp_handled: Annotated[Int, Counter("Congestion notices obeyed (mlx5)")] = None
    roce_slow_restart: Annotated[Int, Counter("Times that sending restarted slowly (mlx5)")] = None
    medium: Annotated[
        Str, Text("`ethernet` for a physical port, `infiniband`, `loopback` or `virtual` (netdev)")
    ] = None
