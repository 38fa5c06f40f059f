"""Turns a poll's samples into rows and alerts. The same states and records always give the same ones.

A step in Arrow costs as much for one sample as for a hundred, so all partitions take each step together.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter
from rackpulse.processors.ingest.batches import Accepted, to_envelopes, to_readings
from rackpulse.processors.ingest.events import NodeMemory, happenings
from rackpulse.processors.ingest.increases import add_increases
from rackpulse.processors.ingest.partition import UNFLUSHED_SCHEMAS, PartitionProcessor
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rollups.usage import MESSAGES, to_messages
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.tables.alerts import to_row
from rackpulse.sinks.tables.schemas import ALERTS, EVENTS, TABLES_OF
from rackpulse.sinks.tables.sparse import widened
from rackpulse.stream.interface import Outgoing, Record


def process_jointly(
    rules: NodeRules | None,
    records: Mapping[PartitionProcessor, Sequence[Record]],
    elsewhere: Mapping[str, NodeSequences],
) -> list[Outgoing]:
    """Leave the records' rows with their processors for the next flush, and give alerts and dead letters.

    `elsewhere` has what each node sent to the store through another stream.
    """
    processors, outgoing = list(records), list[Outgoing]()
    batches = [processor.receive(records[processor], elsewhere, outgoing) for processor in processors]
    accepted = [one for batch in batches for one in batch]
    owners = [processor for processor, batch in zip(processors, batches, strict=True) for _ in batch]
    envelopes = to_envelopes(batches)
    _share_out(processors, MESSAGES, to_messages(envelopes, [one.partition.id for one in processors]))
    readings = {
        family: _process_readings(processors, family, rows)
        for family, rows in to_readings(accepted, envelopes).items()
    }
    events = _process_happenings(owners, accepted)
    if rules is None:
        return outgoing
    states = [owner.state.rules for owner in owners]
    returns = {place for place, one in enumerate(accepted) if one.is_back}
    for place, revision in rules.check(states, envelopes, readings, events, returns=returns):
        owners[place].keep_row(ALERTS.name, to_row(revision.alert), accepted[place].offset)
        if revision.is_published:
            outgoing.append(revision.to_message())
    return outgoing


def _process_readings(processors: Sequence[PartitionProcessor], family: Family, rows: pa.Table) -> pa.Table:
    if family.of_kind(Counter):
        baselines = [one.state.baselines.get(family.name) for one in processors]
        rows, baselines = add_increases(family, rows, baselines)
        for processor, its_baselines in zip(processors, baselines, strict=True):
            processor.state.baselines[family.name] = its_baselines
    _share_out(processors, TABLES_OF[family].raw.name, rows)
    return rows


def _share_out(processors: Sequence[PartitionProcessor], table_name: str, rows: pa.Table) -> None:
    bounds = np.searchsorted(rows["batch"].to_numpy(), range(len(processors) + 1))
    rows = widened(rows, UNFLUSHED_SCHEMAS[table_name])
    for processor, (start, end) in zip(processors, pairwise(bounds), strict=True):
        if end > start:
            processor.keep(table_name, rows[start:end])


def _process_happenings(
    owners: Sequence[PartitionProcessor], accepted: Sequence[Accepted]
) -> dict[int, list[dict[str, Any]]]:
    """Give the new events, by the place of their sample."""
    events = defaultdict(list)
    for place, (offset, _, sample, _) in enumerate(accepted):
        if sample.events or sample.logs or sample.inventory or sample.job_records:
            owner = owners[place]
            for name, row in happenings(sample, owner.state.memories.setdefault(sample.node, NodeMemory())):
                owner.keep_row(name, row, offset)
                if name == EVENTS.name:
                    events[place].append(row)
    return events
