"""The RDMA ports' readings, under the names of node_exporter's `infiniband` collector."""

from collections.abc import Iterator

from rackpulse.model import NicReading
from rackpulse.model.catalogue import NIC
from rackpulse.model.metrics import Counter
from rackpulse.producers.collectors.rdma.fabric import PHYSICAL_STATES
from rackpulse.producers.metrics.exposition import Field, Labels, MetricFamily, Series, field_series
from rackpulse.producers.metrics.snapshot import Snapshot

_COUNTER_NAMES = {
    "rx_bytes": "port_data_received_bytes",
    "tx_bytes": "port_data_transmitted_bytes",
    "rx_packets": "port_packets_received",
    "tx_packets": "port_packets_transmitted",
    "symbol_errors": "symbol_error",
    "link_downed": "link_downed",
    "link_error_recovery": "link_error_recovery",
    "local_link_integrity_errors": "local_link_integrity_errors",
    "excessive_buffer_overrun_errors": "excessive_buffer_overrun_errors",
    "port_rcv_errors": "port_errors_received",
    "port_xmit_discards": "port_discards_transmitted",
    "port_xmit_wait": "port_transmit_wait",
    "port_rcv_remote_physical_errors": "port_receive_remote_physical_errors",
    "port_rcv_switch_relay_errors": "port_receive_switch_relay_errors",
    "port_rcv_constraint_errors": "port_constraint_errors_received",
    "port_xmit_constraint_errors": "port_constraint_errors_transmitted",
    "vl15_dropped": "vl15_dropped",
    "local_ack_timeout_err": "local_ack_timeout_errors",
    "packet_seq_err": "packet_sequence_errors",
    "out_of_sequence": "out_of_sequence_packets_received",
    "implied_nak_seq_err": "implied_nak_seq_errors",
    "out_of_buffer": "out_of_buffer_drops",
    "rnr_nak_retry_err": "rnr_nak_retry_packets_received",
    "req_cqe_error": "req_cqes_errors",
    "resp_cqe_error": "resp_cqes_errors",
    "req_cqe_flush_error": "req_cqes_flush_errors",
    "resp_cqe_flush_error": "resp_cqes_flush_errors",
    "roce_adp_retrans": "roce_adp_retransmits",
    "np_cnp_sent": "np_cnp_packets_sent",
    "np_ecn_marked_roce_packets": "np_ecn_marked_roce_packets_received",
    "rp_cnp_handled": "rp_cnp_packets_handled",
}
_COUNTERS = NIC.of_kind(Counter)
_FIELDS = {
    MetricFamily(f"node_infiniband_{name}_total", f"{_COUNTERS[field].meaning}.", "counter"): Field(field)
    for field, name in _COUNTER_NAMES.items()
} | {
    MetricFamily("node_infiniband_rate_bytes_per_second", "Link rate each way."): Field("rate_mbps", 125_000)
}
_STATE = MetricFamily(
    "node_infiniband_state_id", "1 down, 2 init, 3 armed, 4 active, 5 active and deferring."
)
_STATE_IDS = {"NOP": 0, "DOWN": 1, "INIT": 2, "ARMED": 3, "ACTIVE": 4, "ACTIVE_DEFER": 5}
_PHYSICAL_STATE = MetricFamily("node_infiniband_physical_state_id", "2 polling, 3 disabled, 5 link up, ...")
_PHYSICAL_STATE_IDS = {name: int(number) for number, name in PHYSICAL_STATES.items()}


def port_labels(port: NicReading) -> Labels:
    return {"device": port.device, "port": str(port.port)}


def infiniband_series(snapshot: Snapshot) -> Iterator[Series]:
    for port in snapshot.ports:
        labels = port_labels(port)
        # Traffic that has stopped at its counter's limit would look like an idle port. Errors are kept.
        stuck = {name for name in port.saturated.split(",") if name and not _COUNTERS[name].is_error}
        fields = {family: field for family, field in _FIELDS.items() if field.name not in stuck}
        yield from field_series(NIC, port, fields, labels)
        yield Series(_STATE, labels, _STATE_IDS.get(port.state or ""))
        yield Series(_PHYSICAL_STATE, labels, _PHYSICAL_STATE_IDS.get(port.phys_state or ""))
