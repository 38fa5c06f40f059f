"""Gives the same samples to a store of ours and, as requests, to the peers."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from benchmarks.costs import remote_write, workload
from benchmarks.costs.remote_write import Points
from benchmarks.pages.build import with_progress
from rackpulse.model import encode
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.compaction import choose_files, replace_files
from rackpulse.sinks.tables.rollup import roll_up_store
from rackpulse.sinks.tables.table import list_files
from rackpulse.stream.interface import Partition, Record

HOUR_S = 3600
BATCH_TICKS = 60
OUR_FOLDER, VICTORIA_FOLDER = "rackpulse", "victoria-metrics-batched"
_FLUSH_SAMPLES = 4000


def recent_hour_s() -> int:
    """A whole hour, and not too near: VictoriaMetrics hides the last 30 s from queries."""
    return int(time.time() - 60) // HOUR_S * HOUR_S


def load(data: Path, nodes: int, ticks_s: range) -> Iterator[list[list[Points]]]:
    """Fill and compact the store in `data`. On the way, give each node's points for each batch of ticks."""
    store = Store(data)
    store.prepare()
    pipeline, partition = Pipeline(store), Partition("rack", 0)
    pipeline.assign([partition])
    rack, flushed = workload.ticks(ticks_s.start, nodes, ticks_s.step), 0
    for first in with_progress(range(0, len(ticks_s), BATCH_TICKS), "Simulating and storing"):
        batch = list(islice(rack, min(BATCH_TICKS, len(ticks_s) - first)))
        numbered = enumerate((sample for tick in batch for sample in tick), pipeline.offsets[partition])
        pipeline.process({partition: [Record(offset, encode(sample)) for offset, sample in numbered]})
        if pipeline.offsets[partition] - flushed >= _FLUSH_SAMPLES:
            pipeline.commit_tables()
            flushed = pipeline.offsets[partition]
        yield [list(map(remote_write.points, of_node)) for of_node in zip(*batch, strict=True)]
    pipeline.commit_tables()
    JobSummaries(store).catch_up(now=datetime.fromtimestamp(ticks_s.stop, UTC))
    settle(store)


def settle(store: Store) -> None:
    """Compact as maintenance does once no more rows come."""
    roll_up_store(store)
    later_ms = int(time.time() + HOUR_S) * 1000
    for table in with_progress(list(store.open_tables().values()), "Compacting"):
        while files := choose_files(list_files(table.snapshot), later_ms):
            assert replace_files(table, files)
