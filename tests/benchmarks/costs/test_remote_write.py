from itertools import islice

import cramjam
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from benchmarks.costs import workload
from benchmarks.costs.remote_write import request, requests
from benchmarks.costs.series import to_series

START_S = 1_800_000_000
PROTOCOL = """
name: "remote.proto" syntax: "proto3"
message_type { name: "WriteRequest"
  field { name: "timeseries" number: 1 label: LABEL_REPEATED type_name: "TimeSeries" } }
message_type { name: "TimeSeries"
  field { name: "labels" number: 1 label: LABEL_REPEATED type_name: "Label" }
  field { name: "samples" number: 2 label: LABEL_REPEATED type_name: "Sample" } }
message_type { name: "Label"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Sample"
  field { name: "value" number: 1 type: TYPE_DOUBLE } field { name: "timestamp" number: 2 type: TYPE_INT64 } }
"""


def decoded(body):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(PROTOCOL, descriptor_pb2.FileDescriptorProto()))
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("WriteRequest"))
    return {
        tuple((label.name, label.value) for label in series.labels): [
            (sample.timestamp, sample.value) for sample in series.samples
        ]
        for series in message.FromString(bytes(cramjam.snappy.decompress_raw(body))).timeseries
    }


def sent(ticks):
    """One node's samples, and the series in its messages."""
    samples = [sample for [sample] in islice(workload.ticks(START_S, nodes=1), ticks)]
    forwarders = workload.Forwarders()
    payloads = [one for sample in samples for one in forwarders.send([sample], sample is samples[-1])]
    return samples, to_series(payloads)


def read_ms(sample):
    """The node booted 6 hours before the start."""
    return (START_S - 6 * 3600) * 1000 + sample.cpu[0].monotonic_us // 1000


@pytest.mark.parametrize("ticks", [1, 12])
def test_protobuf_reads_back_every_value_under_its_device(ticks):
    samples, series = sent(ticks)

    found = decoded(request(series))

    assert [found] == list(map(decoded, requests(series, span_s=60).values()))
    expected = [(read_ms(sample), value) for sample in samples for *_, value in workload.values(sample)]
    assert sorted(point for some in found.values() for point in some) == sorted(expected)
    assert all(list(labels) == sorted(labels) for labels in found)
    energy = ("__name__", "gpu_energy_mj"), ("node", "r000n00"), ("uuid", samples[0].gpu[3].uuid)
    assert found[energy] == [(read_ms(one), one.gpu[3].energy_mj) for one in samples]
    without_port = ("__name__", "nic_rx_bytes"), ("device", "eno1"), ("kind", "netdev"), ("node", "r000n00")
    assert len(found[without_port]) == ticks


def test_live_requests_hold_one_tick_each_and_aligned_ones_have_its_time():
    samples, series = sent(12)

    by_start = requests([one.aligned() for one in series], span_s=1)

    assert list(by_start) == list(range(START_S, START_S + 12))
    for sample, body in zip(samples, by_start.values(), strict=True):
        expected = [(sample.ts_us // 1000, value) for *_, value in workload.values(sample)]
        assert sorted(point for [point] in decoded(body).values()) == sorted(expected)
