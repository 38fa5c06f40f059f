"""Turns a poll's records into rows and alerts. The same states and records always give the same result.

A call to NumPy costs as much for one sample as for a hundred, so all partitions take each step together.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter
from rackpulse.model.packed import has_extras
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.ingest.columns import to_readings, to_rows, to_sample_rows
from rackpulse.processors.ingest.devices import id_of
from rackpulse.processors.ingest.events import EventMemory, event_rows
from rackpulse.processors.ingest.increases import Senders, to_increases
from rackpulse.processors.ingest.partition import Accepted, PartitionProcessor
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.tables.arrays import to_numpy
from rackpulse.sinks.tables.schemas.alerts import to_row
from rackpulse.sinks.tables.schemas.catalogue import ALERTS, EVENTS, TABLES_OF
from rackpulse.stream.interface import Outgoing, Record


def process_batch(
    rules: NodeRules | None,
    records: Mapping[PartitionProcessor, Sequence[Record]],
    other_streams: Mapping[str, NodeSequences],
    buffer: RowBuffer,
) -> list[Outgoing]:
    """Add the records' rows to the buffer, and return the alerts and dead letters to publish.

    `other_streams` has, for each node, what it has sent to this store through another topic or spool.
    """
    # 1. Decode the records. Resends are dropped, and bad messages become dead letters.
    owners, outgoing = {processor.partition.id: processor for processor in records}, list[Outgoing]()
    batch = [
        accepted
        for processor, its_records in records.items()
        for accepted in processor.receive(its_records, other_streams, buffer, outgoing)
    ]
    if not batch:
        return outgoing
    ticks = [one.message.ticks for one in batch]
    first_samples = (np.cumsum(ticks) - ticks).tolist()
    # 2. Turn the samples into columns, and their counters into increases.
    samples = to_sample_rows(batch, buffer.sample_count)
    readings = _to_raw_rows(batch, samples, owners)
    buffer.add_samples(samples)
    for family, rows in readings.items():
        buffer.add_readings(TABLES_OF[family].raw, rows)
    # 3. Add the rows of events, log lines, inventories and job records.
    events = _buffer_events(batch, first_samples, owners, buffer)
    # 4. Run the node rules.
    if rules:
        of_sample = [one for one in batch for _ in range(one.message.ticks)]
        states = [owners[one.partition_id].state.rules for one in of_sample]
        returns = {index for index, one in zip(first_samples, batch, strict=True) if one.has_returned}
        for index, revision in rules.check(states, samples, readings, events, returning_samples=returns):
            cause = of_sample[index]
            buffer.add_row(ALERTS.name, to_row(revision.alert), cause.partition_id, cause.offset)
            if revision.is_published:
                outgoing.append(revision.to_message())
    return outgoing


def _to_raw_rows(
    batch: Sequence[Accepted], samples: pa.Table, owners: Mapping[str, PartitionProcessor]
) -> dict[Family, pa.Table]:
    partitions = samples["partition_id"].chunk(0)
    states = [owners[partition_id].state for partition_id in partitions.dictionary.to_pylist()]
    node_ids = np.repeat([id_of(one.message.node) for one in batch], [one.message.ticks for one in batch])
    senders = Senders(to_numpy(partitions.indices), node_ids, to_numpy(samples["message_number"]))
    tables = {}
    for family, readings in to_readings(batch).items():
        increases = {}
        if family.of_kind(Counter):
            increases = to_increases(family, readings, senders, [one.baselines_of(family) for one in states])
        tables[family] = to_rows(family, readings, samples, increases)
    return tables


def _buffer_events(
    batch: Sequence[Accepted],
    first_samples: Sequence[int],
    owners: Mapping[str, PartitionProcessor],
    buffer: RowBuffer,
) -> dict[int, list[dict[str, Any]]]:
    """Return the new events too, by the index of their sample."""
    events = defaultdict(list)
    for first_sample, (partition_id, offset, _, message, _, _) in zip(first_samples, batch, strict=True):
        if message.logs or has_extras(message):
            memory = owners[partition_id].state.memories.setdefault(message.node, EventMemory())
            for name, row in event_rows(message, memory):
                buffer.add_row(name, row, partition_id, offset)
                if name == EVENTS.name:
                    events[first_sample + message.ticks - 1].append(row)
    return events
