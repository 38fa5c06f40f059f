"""The samples that every system is given: the simulator's, from racks of nodes with 8 GPUs."""

from collections.abc import Iterator
from itertools import count, cycle, islice

import msgspec

from rackpulse.model import Sample, encode
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.readings import MICRO, Reading
from rackpulse.simulator import workload
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.queue import QueueSpec

RACK_NODES = 64
_JOB_SIZES = (8, 4, 2, 1, 1)
_UP_FOR_S = 6 * 3600
_WORN_AMONG = 16
"""One node in so many has errors now and then, and so keeps the rules busy."""
_JOB_IDS_APART = 10**8
_NUMBERS = {
    family: [name for name in family.stored if family.fields[name] is int and name not in family.device_keys]
    for family in FAMILIES
}


def ticks(start_s: int, nodes: int = RACK_NODES, tick_s: int = 1) -> Iterator[list[Sample]]:
    """One rack's samples for each tick from `start_s` on, numbered as a spool would."""
    names = [f"r000n{number:02}" for number in range(nodes)]
    boot_us = (start_s - _UP_FOR_S) * MICRO
    fleet = Fleet(dict.fromkeys(names, "h100"), _lanes(names), seed=0, boot_us=boot_us)
    for node in islice(fleet.nodes.values(), 0, None, _WORN_AMONG):
        for card in node.cards:
            card.add_old_errors()
        for port in node.ports:
            port.add_old_errors()
    for number in count():
        ts_us = (start_s + number * tick_s) * MICRO
        samples = [node.sample(ts_us, tick_s * 1000) for node in fleet.nodes.values()]
        for sample in samples:
            sample.spool_id, sample.sequence = "5f3a9c1e7b2d4086", number
        yield samples


def _lanes(names: list[str]) -> Iterator[QueueSpec]:
    sizes = cycle(_JOB_SIZES)
    while some := names[: next(sizes)]:
        yield QueueSpec("gpu", some, workload.ON_WHOLE_CARDS, range(8))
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


def in_racks(sample: Sample, racks: int) -> Iterator[tuple[str, bytes]]:
    """The node's name and message in each rack, with cards and jobs of its own there.

    The simulator is too slow for thousands of nodes. Copies cost a processor as much, but compress better.
    """
    payload = encode(sample)
    job_ids = {one.job_id for some in (sample.job_usage, sample.job_records) for one in some}
    for rack in range(racks):
        copy = payload.replace(b"r000n", b"r%03dn" % rack).replace(b"GPU-simulated", b"GPU-simula%03d" % rack)
        for job_id in job_ids:
            own_id = str(int(job_id) + rack * _JOB_IDS_APART)
            copy = copy.replace(msgspec.msgpack.encode(job_id), msgspec.msgpack.encode(own_id))
        yield f"r{rack:03}{sample.node[4:]}", copy
