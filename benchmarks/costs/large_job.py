"""Whether the cluster rules keep up with one job on thousands of nodes, and name its straggler."""

import asyncio
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from threading import Event
from typing import NamedTuple

from benchmarks.costs import workload
from benchmarks.costs.load import Agents, on_time
from benchmarks.costs.site import PARTITIONS, Site, cpu_s, peak_bytes
from benchmarks.pages.build import with_progress
from rackpulse.model import Alert, decode_alert, encode
from rackpulse.model.packed import decode_packed
from rackpulse.model.units import MICRO
from rackpulse.simulator.faults.catalogue import inject
from rackpulse.simulator.faults.site import FaultLabel
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.queue import QueueSpec
from rackpulse.simulator.timeline import lasting
from rackpulse.simulator.workload import TRAINING
from rackpulse.stream.feed import KafkaFeed
from rackpulse.system.addresses import Bucket
from tools.local_s3 import BUCKET, running_s3

_JOB_AGE_S = 1800
_WATCHED_S = 150
"""The run ends this long after the fault."""


class Heard(NamedTuple):
    alert: Alert
    at_s: float


class Outcome(NamedTuple):
    fault: FaultLabel
    alerts: list[Heard]
    """The first revision of each alert of the run."""
    processors_s: list[float]
    peak_bytes: int


def measure(folder: Path, nodes: int, seconds: int, processors: int) -> Outcome:
    """The fault comes late, so that any lag has had time to grow."""
    done = Event()
    with (
        running_s3(folder),
        Site(folder / "site", Bucket(BUCKET, "store")) as site,
        ThreadPoolExecutor() as watchers,
    ):
        site.start_broker()
        site.start_processors(processors)
        start_s, before_s = int(time.time()) + 2, list(map(cpu_s, site.processors))
        fleet, fault = _fleet(start_s, fault_s=start_s + seconds - _WATCHED_S)
        agents = site.enter_context(Agents(site.port, nodes, PARTITIONS, _OneJob(fault).in_racks))
        listening = watchers.submit(asyncio.run, _listen(site, done))
        try:
            ticks = on_time(workload.ticks_of(fleet, start_s))
            for number, rack in zip(with_progress(range(seconds), "One job"), ticks, strict=False):
                agents.send_tick(rack, is_last=number == seconds - 1)
            site.wait_until_stored(agents.messages)
        finally:
            done.set()
        spent_s = [cpu_s(one) - was_s for one, was_s in zip(site.processors, before_s, strict=True)]
        site.check_rows(agents.samples)
        return Outcome(fault, listening.result(), spent_s, max(map(peak_bytes, site.processors)))


def _fleet(start_s: int, fault_s: int) -> tuple[Fleet, FaultLabel]:
    names = workload.rack_names(workload.RACK_NODES)
    spec = QueueSpec("gpu", names, [TRAINING._replace(minutes=(600, 600), limit_minutes=1200)], range(8))
    fleet = Fleet(dict.fromkeys(names, "h100"), [spec], seed=0, boot_us=(start_s - _JOB_AGE_S) * MICRO)
    fleet.queues[0].keep_working(lasting(start_s * MICRO, fault_s - start_s))
    return fleet, inject("straggler_heat", random.Random(0), fleet, fleet.queues[0], fault_s * MICRO)


class _OneJob:
    """Copies the rack with its job unchanged. In the copies, a healthy node stands in for the straggler."""

    def __init__(self, fault: FaultLabel) -> None:
        self._slow = (fault.node or "").encode()
        self._healthy = next(one for one in map(str.encode, workload.rack_names(2)) if one != self._slow)

    def in_racks(self, payload: bytes, racks: int) -> Iterator[tuple[str, bytes]]:
        message = decode_packed(payload)
        node, plain = message.node.encode(), encode(message)
        for rack in range(1 if node == self._slow else racks):
            yield workload.moved_to(rack, message.node, plain)
            if rack and node == self._healthy:
                yield workload.moved_to(rack, self._slow.decode(), plain.replace(node, self._slow))


async def _listen(site: Site, done: Event) -> list[Heard]:
    heard, offsets = dict[str, Heard](), dict[str, int]()
    async with aclosing(KafkaFeed(site.brokers)) as feed:
        while not done.is_set():
            batch = await feed.read(offsets)
            offsets |= batch.offsets
            for alert in map(decode_alert, batch.payloads):
                heard.setdefault(alert.id, Heard(alert, time.time()))
            await asyncio.sleep(0.5)
    return list(heard.values())
