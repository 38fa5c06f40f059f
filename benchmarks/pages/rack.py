"""One rack's history, from the real simulator through the real processor into a store of its own."""

import random
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.pages.layout import clock_at, roll_up_if_due
from rackpulse.model import encode
from rackpulse.model.units import MICRO
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.processors.service import FLUSH_EVERY_S
from rackpulse.simulator import workload
from rackpulse.simulator.faults.catalogue import inject
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.queue import QueueSpec
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.stream.interface import Partition, Record

NODES = [f"r00n{number}" for number in range(1, 9)]
_LANES = (NODES[:4], NODES[4:6], NODES[6:7], NODES[7:])
_JOB_MINUTES = (60, 720)
_FAULTS = ("xid_48_memory", "port_flapping", "oom_kill", "power_brake", "symbol_errors", "thermal_slowdown")
_PAST_FAULTS = 18
_FIRING_FOR_S = 240
# Few samples stand for the older windows. These steps are odd, so that flushes end within windows.
_HOURS_STEP_S, _MINUTES_STEP_S, _COARSE_FLUSH_TICKS = 2400, 50, 97
_FINE_FLUSH_TICKS = 60
"""A minute's rollup merges its flushes into one file, so one flush can stand for them."""
_HOURS_ROLLUP_S = 600
_PENDING_S = 330
"""The store ends this long after a rollup into hours, so that an average number of files is pending."""


class Extent(NamedTuple):
    """How far back from `end_s` the store has hourly windows, minutes and raw rows."""

    end_s: int
    hours_s: int
    minutes_s: int
    raw_s: int


def recent_end_s(now_s: float) -> int:
    """Return the latest past time at which a store may end."""
    return int(now_s - _PENDING_S) // _HOURS_ROLLUP_S * _HOURS_ROLLUP_S + _PENDING_S


def simulate_rack(store: Store, extent: Extent, track: Callable[[list[range]], Iterable[range]]) -> None:
    """Rows are rolled up when that is due, but nothing is compacted."""
    store.prepare()
    fleet, pipeline, partition = _fleet(extent), Pipeline(store), Partition("rack", 0)
    pipeline.assign([partition])
    sources = [table for table in store.open_tables().values() if table.spec.rolls_into]
    sequences = count()  # As a spool would give them, so that the store has receipts.
    for ticks_s in track(list(_flushes(extent))):
        nodes = fleet.nodes.values()
        samples = (
            replace(node.sample(ts_s * MICRO, ticks_s.step * 1000), spool_id="rack", sequence=sequence)
            for ts_s, sequence in zip(ticks_s, sequences, strict=False)
            for node in nodes
        )
        numbered = enumerate(samples, pipeline.offsets[partition])
        with clock_at(ticks_s[-1]):
            for table in sources:
                roll_up_if_due(table)
            pipeline.process({partition: [Record(offset, encode(sample)) for offset, sample in numbered]})
            pipeline.commit_tables()
            if ticks_s.step > 1:  # Such a flush stands for an hour or more, with all its rollups.
                roll_up_store(store)
    with clock_at(extent.end_s):
        JobSummaries(store).catch_up(now=datetime.fromtimestamp(extent.end_s, UTC))


def _flushes(extent: Extent) -> Iterator[range]:
    """The ticks of each, in seconds."""
    last_s = min(_PENDING_S, extent.raw_s)
    for from_s, to_s, step_s, length in [
        (extent.hours_s, extent.minutes_s, _HOURS_STEP_S, _COARSE_FLUSH_TICKS),
        (extent.minutes_s, extent.raw_s, _MINUTES_STEP_S, _COARSE_FLUSH_TICKS),
        (extent.raw_s, last_s, 1, _FINE_FLUSH_TICKS),
        (last_s, 0, 1, FLUSH_EVERY_S),
    ]:
        ticks_s = range(extent.end_s - from_s + step_s, extent.end_s - to_s + 1, step_s)
        yield from (ticks_s[start : start + length] for start in range(0, len(ticks_s), length))


def _fleet(extent: Extent) -> Fleet:
    """Jobs of some hours follow each other. Faults come and go, and one is still there at the end."""
    habits = [
        habit._replace(minutes=_JOB_MINUTES, limit_minutes=2 * _JOB_MINUTES[1])
        for habit in workload.ON_WHOLE_GPUS
    ]
    lanes = [QueueSpec("gpu", nodes, habits, range(8)) for nodes in _LANES]
    boot_s = extent.end_s - extent.hours_s
    fleet, chance = Fleet(dict.fromkeys(NODES, "h100"), lanes, 0, boot_s * MICRO), random.Random(0)
    ages_s = [extent.minutes_s * number // (_PAST_FAULTS + 1) for number in range(_PAST_FAULTS, 0, -1)]
    for number, age_s in enumerate([*ages_s, _FIRING_FOR_S]):
        at_us = (extent.end_s - age_s) * MICRO
        busy = [queue for queue in fleet.queues if queue.job_at(at_us)]
        kind = _FAULTS[number % len(_FAULTS)] if number < _PAST_FAULTS else "symbol_errors"
        inject(kind, chance, fleet, chance.choice(busy), at_us)
    return fleet
