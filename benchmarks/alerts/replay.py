"""Runs the product's rules over simulated time, with the store's tables kept in memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model import Alert, Sample, decode_alert, encode
from rackpulse.model.catalogue import Family
from rackpulse.model.readings import MICRO
from rackpulse.model.settings import Settings
from rackpulse.processors.checkpoints import PartitionState
from rackpulse.processors.partition import PartitionProcessor
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.cluster.pulses import pulse_of
from rackpulse.processors.rules.cluster.watch import ROUND_EVERY_S
from rackpulse.processors.rules.history import within
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.schemas import TABLES_OF, raw_schema
from rackpulse.stream.interface import Partition, Record

_PARTITION = Partition("replay", 0)


class _Tables:
    def __init__(self) -> None:
        self.connection = connect_in_memory()
        self.connection.execute("SET threads = 1")
        self.parts: dict[str, list[pa.Table]] = defaultdict(list)

    def raw_rows(self, family: Family, since_us: int, until_us: int) -> str:
        name, schema = TABLES_OF[family].raw.name, raw_schema(family)
        self.parts[name] = [part for part in self.parts[name] if pc.max(part["ts"]).value >= since_us]
        parts = [part.select(schema.names) for part in self.parts[name]] or [schema.empty_table()]
        self.connection.register("raw", pa.concat_tables(parts))
        return within("raw", since_us, until_us)


def replay(
    ticks: Iterable[tuple[int, list[Sample]]], settings: Settings | None = None
) -> Iterator[tuple[int, Alert]]:
    """Each tick is the true time with the samples that arrive then. Gives each revision with its true time.

    Samples are processed once a round, so a node rule's alert comes up to ten seconds later than it would.
    """
    settings = settings or Settings()
    processor = PartitionProcessor(_PARTITION, PartitionState(), 0, NodeRules(settings))
    cluster, tables = ClusterRules(settings), _Tables()
    records: list[Record] = []
    round_us = 0
    for now_us, samples in ticks:
        first_offset = processor.state.offset + len(records)
        records += [Record(offset, encode(sample)) for offset, sample in enumerate(samples, first_offset)]
        if now_us - round_us < ROUND_EVERY_S * MICRO:
            continue
        messages = processor.process(records, {}) if records else []
        records, round_us = [], now_us
        for name, part in processor.take_slices().items():
            if name in {spec.raw.name for spec in TABLES_OF.values()} and part.rows.num_rows:
                tables.parts[name].append(part.rows)
        pulses = {node: pulse_of(state, _PARTITION.id) for node, state in processor.state.rules.items()}
        revisions = cluster.hear(pulses, now_us)
        revisions += [revision for chunk in cluster.follow_jobs(tables) for revision in chunk]
        messages += [revision.to_message() for revision in revisions if revision.is_published]
        yield from ((now_us, decode_alert(message.payload)) for message in messages)
