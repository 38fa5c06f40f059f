"""Turns a poll's records into rows and alerts. The same states and records always give the same result.

A call to Arrow costs as much for one sample as for a hundred, so all partitions take each step together.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter
from rackpulse.processors.ingest.columns import AcceptedSample, to_envelopes, to_readings
from rackpulse.processors.ingest.events import EventMemory, event_rows
from rackpulse.processors.ingest.increases import add_increases
from rackpulse.processors.ingest.partition import BUFFER_SCHEMAS, PartitionProcessor
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rollups.usage import MESSAGES, to_messages
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.tables.alerts import to_row
from rackpulse.sinks.tables.schemas import ALERTS, EVENTS, TABLES_OF
from rackpulse.sinks.tables.sparse import widened
from rackpulse.stream.interface import Outgoing, Record


def process_batch(
    rules: NodeRules | None,
    records: Mapping[PartitionProcessor, Sequence[Record]],
    other_streams: Mapping[str, NodeSequences],
) -> list[Outgoing]:
    """Buffer the records' rows in their partitions, and return the alerts and dead letters to publish.

    `other_streams` has, for each node, what it has sent to this store through another topic or spool.
    """
    # 1. Decode the records. Resends are dropped, and bad messages become dead letters.
    processors, outgoing = list(records), list[Outgoing]()
    batches = [processor.receive(records[processor], other_streams, outgoing) for processor in processors]
    accepted = [one for batch in batches for one in batch]
    owners = [processor for processor, batch in zip(processors, batches, strict=True) for _ in batch]
    # 2. Turn the samples into columns, and their counters into increases.
    envelopes = to_envelopes(batches)
    _buffer(processors, MESSAGES, to_messages(envelopes, [one.partition.id for one in processors]))
    readings = {}
    for family, rows in to_readings(accepted, envelopes).items():
        readings[family] = _with_increases(processors, family, rows) if family.of_kind(Counter) else rows
        _buffer(processors, TABLES_OF[family].raw.name, readings[family])
    # 3. Add the rows of events, log lines, inventories and job records.
    events = _buffer_events(owners, accepted)
    # 4. Run the node rules.
    if rules:
        states = [owner.state.rules for owner in owners]
        returns = {place for place, one in enumerate(accepted) if one.has_returned}
        for place, revision in rules.check(states, envelopes, readings, events, returns=returns):
            owners[place].buffer_row(ALERTS.name, to_row(revision.alert), accepted[place].offset)
            if revision.is_published:
                outgoing.append(revision.to_message())
    return outgoing


def _with_increases(processors: Sequence[PartitionProcessor], family: Family, rows: pa.Table) -> pa.Table:
    baselines = [processor.state.baselines.get(family.name) for processor in processors]
    rows, next_baselines = add_increases(family, rows, baselines)
    for processor, its_baselines in zip(processors, next_baselines, strict=True):
        processor.state.baselines[family.name] = its_baselines
    return rows


def _buffer(processors: Sequence[PartitionProcessor], table_name: str, rows: pa.Table) -> None:
    """Hand each partition its own rows, which the column `partition_index` identifies."""
    bounds = np.searchsorted(rows["partition_index"].to_numpy(), range(len(processors) + 1))
    rows = widened(rows, BUFFER_SCHEMAS[table_name])
    for processor, (start, end) in zip(processors, pairwise(bounds), strict=True):
        if end > start:
            processor.buffer(table_name, rows[start:end])


def _buffer_events(
    owners: Sequence[PartitionProcessor], accepted: Sequence[AcceptedSample]
) -> dict[int, list[dict[str, Any]]]:
    """Return the new events too, by the index of their sample in `accepted`."""
    events = defaultdict(list)
    for place, (offset, _, sample, _) in enumerate(accepted):
        if sample.events or sample.logs or sample.inventory or sample.job_records:
            owner = owners[place]
            for name, row in event_rows(sample, owner.state.memories.setdefault(sample.node, EventMemory())):
                owner.buffer_row(name, row, offset)
                if name == EVENTS.name:
                    events[place].append(row)
    return events
