"""Takes what was read the same way as an agent's samples: through a spool and the pipeline."""

import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import NamedTuple

from rackpulse.analysis.wording import duration
from rackpulse.importers.contents import Contents, GpuLog, Track, untracked
from rackpulse.importers.overlap import Overlap
from rackpulse.model import Event, Sample
from rackpulse.processors.pipeline import Pipeline
from rackpulse.sinks.store import Store
from rackpulse.sinks.views import connect_views, refresh_views_file
from rackpulse.stream.interface import Partition
from rackpulse.stream.spool import Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import locked
from rackpulse.system.logs import log

SPOOL_FOLDER = "import-spool"
_BATCH_BYTES = 2_000_000
_CLOCK_SKEW = timedelta(minutes=5)
_FLUSH_ROWS = 200_000
_EVENTS_PER_SAMPLE = 200  # The longest possible events still fit in a message.


class Outcome(NamedTuple):
    """Counts a file's readings and events."""

    stored: int
    left_out: int


def store_all(store: Store, node: str, files: Sequence[Contents], track: Track = untracked) -> list[Outcome]:
    for file in files:
        _refuse_the_future(file)
    store.prepare()
    # Imports wait for each other, since each must see all that the one before it stored.
    with (
        locked(store.folder / "import.lock"),
        Spool(store.folder / SPOOL_FOLDER, "writer", limit_bytes=sys.maxsize) as spool,
    ):
        if spool.waiting():
            log.info("Storing the rest of an interrupted import first")
            _drain(store, spool, track)
        outcomes = []
        streams: list[Iterator[Sample]] = []
        with connect_views(store.folder) as views:
            overlap = Overlap(views, node, [gpu_log for file in files for gpu_log in file.gpu_logs])
            for file in files:
                events = overlap.take_events(file.events)
                streams.append(_event_samples(node, events))
                stored, found = len(events), len(file.events)
                for gpu_log in file.gpu_logs:
                    rows = overlap.take_rows(gpu_log)
                    sweeps = track(gpu_log.sweeps, len(gpu_log.sweeps), f"Spooling {file.path.name}")
                    streams.append(_gpu_samples(node, gpu_log, sweeps, rows))
                    stored, found = stored + len(rows), found + sum(map(len, gpu_log.sweeps))
                outcomes.append(Outcome(stored, found - stored))
        spool.append_samples(chain.from_iterable(streams))
        _drain(store, spool, track)
    refresh_views_file(store)
    return outcomes


def _refuse_the_future(file: Contents) -> None:
    """Such rows would stand in for the node's present ones, and cannot be taken back."""
    ahead = timedelta(microseconds=max(file.outer_times_us(), default=0) - time.time_ns() // 1000)
    if ahead > _CLOCK_SKEW:
        raise RackpulseError(
            f"{file.path} ends {duration(ahead)} in the future; "
            "check --timezone, --date-order and this machine's clock"
        )


def _gpu_samples(node: str, gpu_log: GpuLog, sweeps: Iterable[list[int]], new: set[int]) -> Iterator[Sample]:
    """Counters are compared only within a boot id, so none is shared with another file."""
    boot_id = uuid.uuid4().hex
    interrupted: set[str] = set()
    for sweep in sweeps:
        interrupted.update(gpu_log.cards[row].uuid for row in sweep if row not in new)
        if readings := [gpu_log.reading(row) for row in sweep if row in new]:
            if resumed := interrupted.intersection(reading.uuid for reading in readings):
                # The stored rows in between already have that growth.
                boot_id, interrupted = uuid.uuid4().hex, interrupted - resumed
            ts_us, tick_ms = gpu_log.times_us[sweep[0]], gpu_log.tick_ms
            yield Sample(
                node=node, ts_us=ts_us, tick_ms=tick_ms, boot_id=boot_id, origin="imported", gpu=readings
            )


def _event_samples(node: str, events: list[Event]) -> Iterator[Sample]:
    for start in range(0, len(events), _EVENTS_PER_SAMPLE):
        some = events[start : start + _EVENTS_PER_SAMPLE]
        yield Sample(node=node, ts_us=some[0].ts_us, tick_ms=1000, boot_id="", origin="imported", events=some)


def _drain(store: Store, spool: Spool, track: Track) -> None:
    partition = Partition(f"spool-{spool.id}", 0)
    pipeline = Pipeline(store)
    pipeline.assign([partition])
    start, end = pipeline.offsets[partition], spool.end_offset()
    for offset in track(range(start, end), end - start, "Storing"):
        if offset == pipeline.offsets[partition]:
            # Nothing comes back to publish: imported rows raise no alerts.
            pipeline.process({partition: [record for _, record in spool.read(offset, _BATCH_BYTES)]})
        if pipeline.unflushed_rows >= _FLUSH_ROWS or offset == end - 1:
            pipeline.commit_tables()
            pipeline.save_checkpoints()
    spool.release(end)
