"""Runs the product's rules over simulated time, with the store's tables kept in memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import pyarrow as pa

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import Alert, Sample, decode_alert, encode
from rackpulse.model.catalogue import Family
from rackpulse.model.units import MICRO
from rackpulse.processors.ingest.batch_processing import process_batch
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.ingest.checkpoints import PartitionState
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.cluster.runner import ROUND_EVERY_S
from rackpulse.processors.rules.history import within
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.tables.schemas.catalogue import ALERTS, SAMPLE_TABLES, TABLES_OF, TableSpec
from rackpulse.sinks.tables.sparse import widened
from rackpulse.stream.interface import Partition, Record

_TICKS_A_BATCH = 120


def _with_offset(spec: TableSpec) -> pa.Schema:
    return spec.schema.append(pa.field("offset", pa.int64()))


class _Tables:
    """Shows the rows of only those messages that have arrived."""

    def __init__(self) -> None:
        self.connection = connect_in_memory()
        self.connection.execute("SET threads = 1; SET enable_progress_bar = false")
        self.next_offset = 0
        for tables in SAMPLE_TABLES:
            self.connection.from_arrow(_with_offset(tables.raw).empty_table()).create(tables.raw.name)

    def add(self, name: str, rows: pa.Table, without_before_us: int) -> None:
        self.connection.register("batch", rows)
        self.connection.execute(
            f"""CREATE OR REPLACE TABLE {name} AS FROM {name} WHERE epoch_us(ts) >= {without_before_us}
            UNION ALL BY NAME FROM batch"""
        )

    def raw_rows(self, family: Family, since_us: int, until_us: int) -> str:
        arrived = f'(FROM {TABLES_OF[family].raw.name} WHERE "offset" < {self.next_offset})'
        return within(arrived, since_us, until_us)

    def suspended_jobs(self, moments_us: list[int]) -> set[tuple[int, str]]:
        return set()  # The simulator suspends none.


def replay(ticks: Iterable[tuple[int, list[Sample]]]) -> Iterator[tuple[int, Alert]]:
    """Each tick is the true time with the samples that arrive then. Gives each revision with its true time.

    Node rules decide the same in batches of any size, so they run ahead in large ones.
    """
    settings, ticks = AlertSettings(), iter(ticks)
    processor = PartitionProcessor(Partition("replay", 0), PartitionState(), 0)
    rules, cluster, tables = NodeRules(settings), ClusterRules(settings), _Tables()
    pulses: dict[str, LastSample] = {}
    round_us = 0
    while batch := list(islice(ticks, _TICKS_A_BATCH)):
        samples = [sample for _, arrivals in batch for sample in arrivals]
        alerts_by_offset = _process(rules, processor, samples, tables, cluster.state.judged_until_us)
        for now_us, arrivals in batch:
            for sample in arrivals:
                yield from ((now_us, alert) for alert in alerts_by_offset[tables.next_offset])
                tables.next_offset += 1
                jobs = tuple(usage.job_id for usage in sample.job_usage)
                pulses[sample.node] = LastSample(sample.ts_us, sample.tick_ms, sample.origin, jobs)
            if now_us - round_us >= ROUND_EVERY_S * MICRO:
                round_us = now_us
                for revisions in (cluster.judge_nodes(pulses, now_us), *cluster.follow_jobs(tables)):
                    yield from ((now_us, revision.alert) for revision in revisions)


def _process(
    rules: NodeRules,
    processor: PartitionProcessor,
    samples: list[Sample],
    tables: _Tables,
    judged_until_us: int,
) -> dict[int, list[Alert]]:
    """Gives the node rules' alerts by the offset that caused them."""
    numbered = enumerate(samples, processor.state.offset)
    records = [Record(offset, encode(sample)) for offset, sample in numbered]
    buffer = RowBuffer()
    messages = process_batch(rules, {processor: records}, {}, buffer)
    rows = buffer.take()
    for spec in (one.raw for one in SAMPLE_TABLES):
        if spec.name in rows:
            tables.add(spec.name, widened(rows[spec.name], _with_offset(spec)), judged_until_us)
    offsets = rows[ALERTS.name]["offset"].to_pylist() if ALERTS.name in rows else []
    alerts = defaultdict(list)
    for offset, message in zip(offsets, messages, strict=True):
        alerts[offset].append(decode_alert(message.payload))
    return alerts
