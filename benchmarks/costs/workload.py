"""The samples that every system is given: the simulator's, from racks of nodes with 8 GPUs."""

import random
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import count, cycle, islice

import msgspec
from msgspec.structs import replace

from rackpulse.model import Sample, encode
from rackpulse.model.catalogue import FAMILIES, FAMILY_NAMED, Family
from rackpulse.model.packed import decode_packed
from rackpulse.model.readings.base import Reading
from rackpulse.model.units import MICRO
from rackpulse.simulator import workload
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.queue import QueueSpec
from rackpulse.stream.interface import Record
from rackpulse.stream.packing import SendPolicy, to_messages

RACK_NODES = 64
_JOB_SIZES = (8, 4, 2, 1, 1)
_UP_FOR_S = 6 * 3600
_WORN_AMONG = 16
"""One node in so many has errors now and then, and so keeps the rules busy."""
_JOB_IDS_APART = 10**8
_READ_DELAY_US = (1000, 3000)
"""How long after its tick a sample is read. Its intervals and increases jitter accordingly."""
_NUMBERS = {
    family: [name for name in family.stored if family.fields[name] is int and name not in family.device_keys]
    for family in FAMILIES
}


def ticks(start_s: int, nodes: int = RACK_NODES, tick_s: int = 1) -> Iterator[list[Sample]]:
    """One rack's samples for each tick from `start_s` on, numbered as a spool would."""
    names = rack_names(nodes)
    boot_us = (start_s - _UP_FOR_S) * MICRO
    fleet = Fleet(dict.fromkeys(names, "h100"), _lanes(names), seed=0, boot_us=boot_us)
    for node in islice(fleet.nodes.values(), 0, None, _WORN_AMONG):
        for gpu in node.gpus:
            gpu.add_old_errors()
        for port in node.ports:
            port.add_old_errors()
    return ticks_of(fleet, start_s, tick_s)


def rack_names(nodes: int) -> list[str]:
    return [f"r000n{number:02}" for number in range(nodes)]


def ticks_of(fleet: Fleet, start_s: int, tick_s: int = 1) -> Iterator[list[Sample]]:
    delay_us = partial(random.Random(0).randrange, *_READ_DELAY_US)
    for number in count():
        ts_us = (start_s + number * tick_s) * MICRO
        samples = [node.sample(ts_us + delay_us(), tick_s * 1000) for node in fleet.nodes.values()]
        for sample in samples:
            sample.ts_us, sample.spool_id, sample.sequence = ts_us, "5f3a9c1e7b2d4086", number
        yield samples


def _lanes(names: list[str]) -> Iterator[QueueSpec]:
    sizes = cycle(_JOB_SIZES)
    while some := names[: next(sizes)]:
        yield QueueSpec("gpu", some, workload.ON_WHOLE_GPUS, range(8))
        names = names[len(some) :]


def values(sample: Sample) -> Iterator[tuple[Family, Reading, str, int]]:
    """Each number that is stored and not NULL, with its reading and its name."""
    for family, names in _NUMBERS.items():
        for reading in getattr(sample, family.name):
            for name in names:
                if (value := getattr(reading, name)) is not None:
                    yield family, reading, name, value


def count_values(samples: list[Sample]) -> int:
    return sum(1 for sample in samples for _ in values(sample))


class Forwarders:
    """Holds and packs each node's samples as its agent would."""

    def __init__(self) -> None:
        self._policies: dict[str, SendPolicy] = defaultdict(SendPolicy)
        self._held: dict[str, list[Record]] = defaultdict(list)

    def send(self, samples: list[Sample], is_last: bool = False) -> Iterator[bytes]:
        """The messages that one tick's samples make due."""
        for sample in samples:
            self._held[sample.node].append(Record(sample.sequence, encode(sample)))
            if self._policies[sample.node].is_due(sample) or is_last:
                yield from (message.payload for message in to_messages(self._held.pop(sample.node)))


def in_racks(payload: bytes, racks: int) -> Iterator[tuple[str, bytes]]:
    """The node's name and message in each rack, with GPUs and jobs of its own there.

    The simulator is too slow for thousands of nodes. Copies cost a processor as much, but compress better.
    """
    message = decode_packed(payload)
    for rack in range(racks):
        copy = replace(
            message,
            blocks=[replace(one, labels=_labels_in(rack, one.family, one.labels)) for one in message.blocks],
            job_records=[replace(one, job_id=_job_in(rack, one.job_id)) for one in message.job_records],
        )
        yield moved_to(rack, message.node, encode(copy))


def moved_to(rack: int, node: str, encoded: bytes) -> tuple[str, bytes]:
    renamed = encoded.replace(b"r000n", b"r%03dn" % rack).replace(b"GPU-simulated", b"GPU-simula%03d" % rack)
    return f"r{rack:03}{node[4:]}", renamed


@lru_cache(maxsize=2**16)
def _labels_in(rack: int, family: str, labels: bytes) -> bytes:
    if "job_id" not in (names := FAMILY_NAMED[family].labels):
        return labels
    devices, position = msgspec.msgpack.decode(labels), names.index("job_id")
    for device in devices:
        device[position] = device[position] and _job_in(rack, device[position])
    return msgspec.msgpack.encode(devices)


def _job_in(rack: int, job_id: str) -> str:
    return str(int(job_id) + rack * _JOB_IDS_APART)
