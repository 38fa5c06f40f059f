"""Sends the workload to Kafka as agents do: a connection for each node, and a request for each message.

aiokafka's producer would take a core of its own for thousands of those, so the requests are framed here.
"""

import socket
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

from aiokafka.partitioner import DefaultPartitioner
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from benchmarks.costs.workload import RACK_NODES, Forwarders, count_values, in_racks
from rackpulse.model import SAMPLES_TOPIC, Sample
from rackpulse.model.units import MICRO

_TOPIC = SAMPLES_TOPIC.encode()
_PRODUCE, _VERSION, _MAGIC, _ZSTD = 0, 7, 2, 4
_ALL_REPLICAS, _TIMEOUT_MS, _NONE = -1, 30_000, -1
_HEADER = struct.pack(">hhih", _PRODUCE, _VERSION, 0, _NONE)
_UP_TO_PARTITION = _HEADER + struct.pack(
    f">hhiih{len(_TOPIC)}si", _NONE, _ALL_REPLICAS, _TIMEOUT_MS, 1, len(_TOPIC), _TOPIC, 1
)
_ANSWER = struct.Struct(f">iiih{len(_TOPIC)}siihqqqi")
_ERROR_CODE = 7
Copier = Callable[[bytes, int], Iterable[tuple[str, bytes]]]


class Agents(ExitStack):
    def __init__(self, port: int, nodes: int, partitions: int, copy: Copier = in_racks) -> None:
        super().__init__()
        self._copy = copy
        self.values = 0
        self.samples = self.messages = 0
        self._forwarders = Forwarders()
        self._racks, self._partitions = nodes // RACK_NODES, list(range(partitions))
        self._port = port
        self._lines: dict[str, tuple[socket.socket, int]] = {}

    def send_tick(self, rack: list[Sample], is_last: bool = False) -> None:
        """Give every rack's agents these samples. Returns once the broker has acknowledged what they send."""
        sent = []
        for message in self._forwarders.send(rack, is_last):
            for node, payload in self._copy(message, self._racks):
                line, partition = self._lines.get(node) or self._connect(node)
                line.sendall(_request(partition, node.encode(), payload))
                sent.append((node, line))
        for node, line in sent:
            if code := _ANSWER.unpack(line.recv(_ANSWER.size, socket.MSG_WAITALL))[_ERROR_CODE]:
                raise RuntimeError(f"Kafka refused the message of {node} with the error {code}")
        self.messages += len(sent)
        self.values += count_values(rack) * self._racks
        self.samples += len(rack) * self._racks

    def _connect(self, node: str) -> tuple[socket.socket, int]:
        line = self.enter_context(socket.create_connection(("127.0.0.1", self._port)))
        self._lines[node] = line, DefaultPartitioner()(node.encode(), self._partitions, self._partitions)
        return self._lines[node]


def on_time(ticks: Iterable[list[Sample]]) -> Iterator[list[Sample]]:
    """Each tick once the clock has reached it."""
    for samples in ticks:
        time.sleep(max(samples[0].ts_us / MICRO - time.time(), 0))
        yield samples


def _request(partition: int, key: bytes, payload: bytes) -> bytes:
    batch = DefaultRecordBatchBuilder(_MAGIC, _ZSTD, False, _NONE, _NONE, _NONE, batch_size=2**20)
    batch.append(0, None, key, payload, [])
    records = batch.build()
    request = _UP_TO_PARTITION + struct.pack(">ii", partition, len(records)) + bytes(records)
    return struct.pack(">i", len(request)) + request
