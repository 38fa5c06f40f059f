"""Gives the same messages to a store of ours and, as time series, to the peers."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from multiprocessing import get_context
from multiprocessing.queues import Queue

import msgspec

from benchmarks.costs import workload
from benchmarks.costs.peers import Peer
from benchmarks.costs.remote_write import request
from benchmarks.costs.series import Series, to_series
from benchmarks.pages.build import with_progress
from benchmarks.pages.layout import clock_at, compact, roll_up_if_due
from rackpulse.model import Sample
from rackpulse.model.packed import decode_packed
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.processors.service import FLUSH_EVERY_S
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.stream.interface import Partition, Record
from rackpulse.system.addresses import StoreAddress

HOUR_S = 3600
OUR_FOLDER, VICTORIA_FOLDER = "rackpulse", "victoria-metrics"
_FLUSH_SAMPLES = 60 * workload.RACK_NODES
"""Few nodes flush less often than a processor would, to save time. Their files are merged anyway."""
_REQUEST_VALUES = 200_000
_QUEUED_SAMPLES, _TIMEOUT_S = 50_000, 300
Messages = dict[str, list[bytes]]
"""What each node has sent, oldest first."""


def recent_hour_s() -> int:
    """A whole hour, and not too near: VictoriaMetrics hides the last 30 s from queries."""
    return int(time.time() - 60) // HOUR_S * HOUR_S


def sent_messages(nodes: int, ticks_s: range) -> Iterator[list[bytes]]:
    """Yield the messages that the agents send at each tick. The simulator runs in a second process."""
    context, forwarders = get_context("spawn"), workload.Forwarders()
    queue: Queue[bytes] = context.Queue(_QUEUED_SAMPLES // max(nodes, workload.RACK_NODES) + 1)
    simulator = context.Process(target=_simulate, args=(nodes, ticks_s, queue), daemon=True)
    simulator.start()
    for tick_s in with_progress(ticks_s, f"Simulating {nodes:,} nodes"):
        samples = msgspec.msgpack.decode(queue.get(timeout=_TIMEOUT_S), type=list[Sample])
        yield list(forwarders.send(samples, is_last=tick_s == ticks_s[-1]))
    simulator.join()


def _simulate(nodes: int, ticks_s: range, queue: "Queue[bytes]") -> None:
    for samples in islice(workload.ticks(ticks_s.start, nodes, ticks_s.step), len(ticks_s)):
        queue.put(msgspec.msgpack.encode(samples))


def by_node(payloads: Iterable[bytes]) -> Messages:
    messages = defaultdict(list)
    for payload in payloads:
        messages[decode_packed(payload).node].append(payload)
    return messages


def load_store(data: StoreAddress, nodes: int, ticks_s: range) -> Messages:
    """Fill a store in `data` through the pipeline and maintenance, and leave it as it would be in the end."""
    store = Store(data)
    store.prepare()
    pipeline, partition, tables = Pipeline(store), Partition("rack", 0), store.open_tables().values()
    pipeline.assign([partition])
    sent, flush_ticks = list[bytes](), max(_FLUSH_SAMPLES // nodes, FLUSH_EVERY_S)
    for number, payloads in enumerate(sent_messages(nodes, ticks_s), start=1):
        sent += payloads
        if number % flush_ticks and number < len(ticks_s):
            continue
        with clock_at(ticks_s[number - 1]):
            for table in tables:
                if table.spec.rolls_into:
                    roll_up_if_due(table)
                compact(table)
            offset = pipeline.offsets[partition]
            pipeline.process({partition: [Record(*one) for one in enumerate(sent[offset:], offset)]})
            pipeline.commit_tables()
    with clock_at(ticks_s.stop):
        roll_up_store(store)
        JobSummaries(store).catch_up(now=datetime.fromtimestamp(ticks_s.stop, UTC))
    with clock_at(ticks_s.stop + HOUR_S):  # By then no more rows are expected, and all files are merged.
        for table in tables:
            compact(table)
    return by_node(sent)


def series_by_node(messages: Messages) -> Iterator[list[Series]]:
    return map(to_series, messages.values())


def load_peer(peer: Peer, batches: Iterable[list[Series]]) -> int:
    """Write whole series in large requests, which is the quickest way, and return the number of values."""
    values = 0
    for series in batches:
        count = max(_REQUEST_VALUES // max(len(one.values) for one in series), 1)
        peer.write(request(series[first : first + count]) for first in range(0, len(series), count))
        values += sum(len(one.values) for one in series)
    return values
