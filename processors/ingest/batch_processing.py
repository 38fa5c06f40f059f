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
from rackpulse.processors.ingest.columns import Accepted, to_envelopes, to_readings, to_rows
from rackpulse.processors.ingest.devices import id_of
from rackpulse.processors.ingest.events import EventMemory, event_rows
from rackpulse.processors.ingest.increases import Senders, to_increases
from rackpulse.processors.ingest.partition import PartitionProcessor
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
    first_places = (np.cumsum(ticks) - ticks).tolist()
    # 2. Turn the samples into columns, and their counters into increases.
    envelopes = to_envelopes(batch, buffer.sample_count)
    readings = _to_raw_rows(batch, envelopes, owners)
    buffer.add_samples(envelopes)
    for family, rows in readings.items():
        buffer.add_readings(TABLES_OF[family].raw.name, rows)
    # 3. Add the rows of events, log lines, inventories and job records.
    events = _buffer_events(batch, first_places, owners, buffer)
    # 4. Run the node rules.
    if rules:
        of_place = [one for one in batch for _ in range(one.message.ticks)]
        states = [owners[one.partition_id].state.rules for one in of_place]
        returns = {place for place, one in zip(first_places, batch, strict=True) if one.has_returned}
        for place, revision in rules.check(states, envelopes, readings, events, returns=returns):
            cause = of_place[place]
            buffer.add_row(ALERTS.name, to_row(revision.alert), cause.partition_id, cause.offset)
            if revision.is_published:
                outgoing.append(revision.to_message())
    return outgoing


def _to_raw_rows(
    batch: Sequence[Accepted], envelopes: pa.Table, owners: Mapping[str, PartitionProcessor]
) -> dict[Family, pa.Table]:
    partitions = envelopes["partition_id"].chunk(0)
    states = [owners[partition_id].state for partition_id in partitions.dictionary.to_pylist()]
    node_ids = np.repeat([id_of(one.message.node) for one in batch], [one.message.ticks for one in batch])
    senders = Senders(to_numpy(partitions.indices), node_ids, to_numpy(envelopes["message_number"]))
    tables = {}
    for family, readings in to_readings(batch).items():
        increases = {}
        if family.of_kind(Counter):
            increases = to_increases(family, readings, senders, [one.baselines_of(family) for one in states])
        tables[family] = to_rows(family, readings, envelopes, increases)
    return tables


def _buffer_events(
    batch: Sequence[Accepted],
    first_places: Sequence[int],
    owners: Mapping[str, PartitionProcessor],
    buffer: RowBuffer,
) -> dict[int, list[dict[str, Any]]]:
    """Return the new events too, by the place of their sample."""
    events = defaultdict(list)
    for first_place, (partition_id, offset, _, message, _, _) in zip(first_places, batch, strict=True):
        if message.logs or has_extras(message):
            memory = owners[partition_id].state.memories.setdefault(message.node, EventMemory())
            for name, row in event_rows(message, memory):
                buffer.add_row(name, row, partition_id, offset)
                if name == EVENTS.name:
                    events[first_place + message.ticks - 1].append(row)
    return events
