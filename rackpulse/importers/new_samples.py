"""Turns what the store lacks of an import's files into samples, such as an agent sends."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby

from duckdb import DuckDBPyConnection

from rackpulse.importers.contents import Contents, GpuLog, RunRecord, Track
from rackpulse.importers.deduplication import (
    StoredEvents,
    StoredGpuReadings,
    merged_inventory,
    new_segments,
    stored_runs,
)
from rackpulse.importers.tacc.node_samples import node_samples
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model import Event, Sample
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.messages import in_batches
from rackpulse.model.units import DAY_US

_imported_sample = partial(Sample, origin="imported", tick_ms=1000, boot_id="")


def new_samples(
    views: DuckDBPyConnection, node: str, files: Sequence[Contents], track: Track
) -> tuple[Iterator[Sample], Counter[int]]:
    """The samples to store, and how many new items each file has, by the file's index in `files`.

    The samples are built lazily, and `views` may be closed before they are.
    """
    times_us = [ts_us for file in files if file.gpu_logs or file.node_logs for ts_us in file.outer_times_us()]
    gpus_on = cache(lambda name: StoredGpuReadings(views, name, min(times_us), max(times_us)))
    events_on = cache(partial(StoredEvents, views))
    known_runs = stored_runs(views, [run for file in files for run in file.runs])
    series: list[Iterable[Sample]] = []
    counts: Counter[int] = Counter()
    for index, file in enumerate(files):
        for named, _, events in file.event_logs:
            new_events = events_on(named or node).take_new(events)
            counts[index] += len(new_events)
            series.append(_event_samples(named or node, new_events))
    for index, file in enumerate(files):
        for log in file.gpu_logs:
            rows = gpus_on(node).take_new(log)
            counts[index] += len(rows)
            sweeps = track(log.sweeps, len(log.sweeps), f"Spooling {file.path.name}")
            series.append(_gpu_samples(node, log, sweeps, rows))
    series.append(_inventory_samples(views, node, files))
    # A node's HPCPerfStats files are read as one series, to keep the interval between two files.
    for name, snapshots in _snapshots_by_node(files).items():
        segments = new_segments(views, name, {ts_us: snapshot for ts_us, (_, snapshot) in snapshots.items()})
        counts.update(snapshots[one.ts_us][0] for segment in segments for one in segment.snapshots)
        series.append(map(gpus_on(name).without_stored, node_samples(name, segments, track)))
    for index, file in enumerate(files):
        runs = known_runs.take_new(file.runs)
        counts[index] += len(runs)
        series.append(_run_samples(node, runs))
    return chain.from_iterable(series), counts


def _snapshots_by_node(files: Sequence[Contents]) -> dict[str, dict[int, tuple[int, Snapshot]]]:
    """For each node and time, the index of the first file that has a snapshot then, and that snapshot."""
    by_node: dict[str, dict[int, tuple[int, Snapshot]]] = defaultdict(dict)
    for index, file in enumerate(files):
        for log in file.node_logs:
            for snapshot in log.snapshots:
                by_node[log.node].setdefault(snapshot.ts_us, (index, snapshot))
    return by_node


def _inventory_samples(views: DuckDBPyConnection, node: str, files: Sequence[Contents]) -> list[Sample]:
    """One sample, at the start of the latest GPU log, if the logs change the node's inventory."""
    logs = sorted((log for file in files for log in file.gpu_logs), key=lambda log: min(log.times_us))
    if not (inventory := merged_inventory(views, node, [gpu for log in logs for gpu in log.inventory])):
        return []
    ts_us, tick_ms = min(logs[-1].times_us), logs[-1].tick_ms
    return [_imported_sample(node=node, ts_us=ts_us, tick_ms=tick_ms, inventory=inventory)]


def _gpu_samples(node: str, log: GpuLog, sweeps: Iterable[list[int]], new: set[int]) -> Iterator[Sample]:
    """A sample for each sweep that has `new` rows.

    Counters are compared only within a boot id. Each log gets its own, so that no increase spans two logs.
    """
    boot_id = uuid.uuid4().hex
    interrupted: set[str] = set()
    for sweep in sweeps:
        interrupted.update(log.gpu_ids[row].uuid for row in sweep if row not in new)
        if readings := [log.reading(row) for row in sweep if row in new]:
            if resumed := interrupted.intersection(reading.uuid for reading in readings):
                # The store already has the counters' growth during the skipped rows.
                boot_id, interrupted = uuid.uuid4().hex, interrupted - resumed
            yield _imported_sample(
                node=node,
                ts_us=log.times_us[sweep[0]],
                tick_ms=log.tick_ms,
                slow_tick_ms=log.tick_ms,
                boot_id=boot_id,
                gpu=readings,
                mig=[one for row in sweep if row in new for one in log.instances.get(row, ())],
            )


def _event_samples(node: str, events: list[Event]) -> Iterator[Sample]:
    for some in in_batches(events):
        yield _imported_sample(node=node, ts_us=some[0].ts_us, events=some)


def _run_samples(node: str, runs: list[RunRecord]) -> Iterator[Sample]:
    """Ended runs share samples. An unfinished run's sample is dated when the run was last seen running."""

    def batch(run: RunRecord) -> tuple[bool, int]:
        has_ended = run.record.state not in UNFINISHED_STATES
        return has_ended, run.seen_us // DAY_US if has_ended else run.seen_us

    for _, group in groupby(sorted(runs, key=lambda run: (batch(run), run.seen_us)), batch):
        for some in in_batches(group):
            yield _imported_sample(
                node=node, ts_us=some[-1].seen_us, job_records=[run.record for run in some]
            )
