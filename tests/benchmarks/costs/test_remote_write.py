from itertools import islice

import cramjam
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from benchmarks.costs import workload
from benchmarks.costs.remote_write import points, request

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


@pytest.mark.parametrize("ticks", [1, 12])
def test_protobuf_reads_back_every_value_under_its_device(ticks):
    samples = [sample for [sample] in islice(workload.ticks(START_S, nodes=1), ticks)]

    series = decoded(request(map(points, samples)))

    sent = [(sample.ts_us // 1000, value) for sample in samples for *_, value in workload.values(sample)]
    assert sorted(point for some in series.values() for point in some) == sorted(sent)
    assert all(list(labels) == sorted(labels) for labels in series)
    energy = ("__name__", "gpu_energy_mj"), ("node", "r000n00"), ("uuid", samples[0].gpu[3].uuid)
    assert series[energy] == [(one.ts_us // 1000, one.gpu[3].energy_mj) for one in samples]
    without_port = ("__name__", "nic_rx_bytes"), ("device", "eno1"), ("kind", "netdev"), ("node", "r000n00")
    assert len(series[without_port]) == ticks
