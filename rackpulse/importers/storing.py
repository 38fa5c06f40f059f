"""Stores imported contents by the same path as an agent's samples: through a spool and the pipeline."""

import sys
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import chain, groupby
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from msgspec import msgpack

from rackpulse.importers.contents import Contents, GpuLog, RunRecord, Track, untracked
from rackpulse.importers.deduplication import StoredReadings
from rackpulse.importers.gpu_log_join import join_gpu_logs
from rackpulse.importers.nvidia.inventories import VIEWS as INVENTORY_VIEWS
from rackpulse.importers.nvidia.inventories import merged_inventory
from rackpulse.importers.slurm.deduplication import StoredRuns
from rackpulse.importers.tacc.deduplication import new_segments
from rackpulse.importers.tacc.node_samples import node_samples
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.importers.times import DAY_US
from rackpulse.model import Event, Sample
from rackpulse.model.checks import Check
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.presentation.formatting import duration
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.storage.folder_copies import unshare_databases
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.tables.maintenance.retention import ensure_record
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.views.create import opened_views
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log

_COMPARED_VIEWS = ("cpu", "_cpu_1h", "gpu", "_gpu_1h", "job_usage", "events", "job_records", *INVENTORY_VIEWS)
SPOOL_FOLDER = "import-spool"
_BATCH_BYTES = 2_000_000
_CLOCK_SKEW = timedelta(minutes=5)
_FLUSH_ROWS = 200_000
_EVENTS_PER_SAMPLE = 200  # So many events of the greatest size still fit in one message.


class Outcome(NamedTuple):
    """How many of a file's items were stored, and how many the store already had."""

    stored: int
    left_out: int


class _NewSamples(NamedTuple):
    """Samples that the store does not have yet."""

    counts: Counter[int]
    """How many new items each file gave, by the file's position in the import."""
    samples: Iterable[Sample]


def store_all(store: Store, node: str, files: Sequence[Contents], track: Track = untracked) -> list[Outcome]:
    """Store what is new in the files. `node` is used for those that name no node."""
    _refuse_shared_names(files)
    for file in files:
        _refuse_future_times(file)
    store.prepare()
    unshare_databases(store.folder)
    ensure_record(store)
    # Imports run one at a time, since each must see what the previous one stored.
    with (
        store.locks.exclusive("import"),
        Spool(store.folder / SPOOL_FOLDER, "writer", limit_bytes=sys.maxsize) as spool,
    ):
        if spool.waiting():
            log.info("Storing the rest of an interrupted import first")
            _drain(store, spool, track)
        # Rows in a damaged file would be stored again, and so count twice in their windows.
        with opened_views(store.data, _COMPARED_VIEWS, on_damage="fail") as views:
            stored_on = {
                name: StoredReadings(views, name, times_us)
                for name, times_us in _times_us(node, files).items()
            }
            all_new = [
                *_new_events(stored_on, node, files),
                *_new_gpu_readings(stored_on[node], node, files, track),
                *_new_inventory(views, node, files),
                *_new_node_samples(views, stored_on, files, track),
                *_new_runs(views, node, files),
            ]
        spool.append_samples(chain.from_iterable(new.samples for new in all_new))
        _drain(store, spool, track)
        stored_checks = _store_new_checks(store, files)
        summaries = JobSummaries(store)
        summaries.catch_up(track)
        if joinable := [file for file in files if file.gpu_logs or file.runs or file.node_logs]:
            has_jobs = any(file.runs or file.node_logs for file in joinable)
            joinable[-1].notes += join_gpu_logs(store, None if has_jobs else node)
            summaries.catch_up(track)
    refresh_views_file(store)
    stored = sum((new.counts for new in all_new), stored_checks)
    return [Outcome(stored[place], file.count() - stored[place]) for place, file in enumerate(files)]


def _store_new_checks(store: Store, files: Sequence[Contents]) -> Counter[int]:
    """Store the new checks, and count them by file. One commit holds them all, so they need no spool."""
    counts: Counter[int] = Counter()
    if not any(file.checks for file in files):
        return counts
    with opened_views(store.data, ("check_runs",), on_damage="fail") as views:
        known = {check_id for (check_id,) in views.sql("SELECT check_id FROM check_runs").fetchall()}
    new: list[Check] = []
    for place, file in enumerate(files):
        lacking = [check for check in file.checks if check.id not in known]
        known.update(check.id for check in lacking)
        counts[place] = len(lacking)
        new += lacking
    store_checks(store, new)
    return counts


def _times_us(node: str, files: Sequence[Contents]) -> dict[str, list[int]]:
    """For each node in the files, times that include the first and the last of its readings."""
    times_us: dict[str, list[int]] = {node: []}
    for file in files:
        for name in [node] if file.gpu_logs else [node_log.node for node_log in file.node_logs]:
            times_us.setdefault(name, []).extend(file.outer_times_us())
        for event_log in file.event_logs:
            times_us.setdefault(event_log.node or node, [])
    return times_us


def _new_node_samples(
    views: DuckDBPyConnection,
    stored_on: Mapping[str, StoredReadings],
    files: Sequence[Contents],
    track: Track,
) -> Iterator[_NewSamples]:
    """A node's HPCPerfStats files are read as one series, to keep the interval between two files."""
    by_node: dict[str, list[Snapshot]] = defaultdict(list)
    places: dict[int, int] = {}
    for place, file in enumerate(files):
        for node_log in file.node_logs:
            by_node[node_log.node] += node_log.snapshots
            places |= dict.fromkeys(map(id, node_log.snapshots), place)
    for node, snapshots in by_node.items():
        segments = new_segments(views, node, snapshots)
        counts = Counter(places[id(snapshot)] for segment in segments for snapshot in segment.snapshots)
        yield _NewSamples(
            counts, map(stored_on[node].without_stored_gpus, node_samples(node, segments, track))
        )


def _new_events(
    stored_on: Mapping[str, StoredReadings], node: str, files: Sequence[Contents]
) -> Iterator[_NewSamples]:
    for place, file in enumerate(files):
        for named, _, events in file.event_logs:
            new = stored_on[named or node].take_events(events)
            yield _NewSamples(Counter({place: len(new)}), _event_samples(named or node, new))


def _new_inventory(views: DuckDBPyConnection, node: str, files: Sequence[Contents]) -> Iterator[_NewSamples]:
    logs = sorted((log for file in files for log in file.gpu_logs), key=lambda log: min(log.times_us))
    if inventory := merged_inventory(views, node, [gpu for log in logs for gpu in log.inventory]):
        ts_us, tick_ms = min(logs[-1].times_us), logs[-1].tick_ms
        sample = Sample(
            node=node, ts_us=ts_us, tick_ms=tick_ms, boot_id="", origin="imported", inventory=inventory
        )
        yield _NewSamples(Counter(), [sample])


def _new_gpu_readings(
    stored_rows: StoredReadings, node: str, files: Sequence[Contents], track: Track
) -> Iterator[_NewSamples]:
    for place, file in enumerate(files):
        for gpu_log in file.gpu_logs:
            rows = stored_rows.take_rows(gpu_log)
            sweeps = track(gpu_log.sweeps, len(gpu_log.sweeps), f"Spooling {file.path.name}")
            yield _NewSamples(Counter({place: len(rows)}), _gpu_samples(node, gpu_log, sweeps, rows))


def _new_runs(views: DuckDBPyConnection, node: str, files: Sequence[Contents]) -> Iterator[_NewSamples]:
    stored_rows = StoredRuns(views, [run for file in files for run in file.runs])
    for place, file in enumerate(files):
        runs = stored_rows.take(file.runs)
        yield _NewSamples(Counter({place: len(runs)}), _run_samples(node, runs))


def _refuse_shared_names(files: Sequence[Contents]) -> None:
    hosts: dict[str, str] = {}
    for file in files:
        for node, host, _ in (*file.node_logs, *file.event_logs):
            if not node or not host:
                continue
            other = hosts.setdefault(node, host)
            if not (f"{host}.".startswith(f"{other}.") or f"{other}.".startswith(f"{host}.")):
                raise RackpulseError(
                    f"{file.path}: the hosts {other} and {host} would both be node {node}; "
                    "leave out --node, or import each with its own"
                )


def _refuse_future_times(file: Contents) -> None:
    """Rows from the future would be shown as the node's latest, and cannot be removed again."""
    ahead = timedelta(microseconds=max(file.outer_times_us(), default=0) - time.time_ns() // 1000)
    if ahead > _CLOCK_SKEW:
        raise RackpulseError(
            f"{file.path} ends {duration(ahead)} in the future; "
            "check --timezone, --date-order and this machine's clock"
        )


def _gpu_samples(node: str, gpu_log: GpuLog, sweeps: Iterable[list[int]], new: set[int]) -> Iterator[Sample]:
    """Counters are only compared within a boot id, so each log gets its own and stays apart from others."""
    boot_id = uuid.uuid4().hex
    interrupted: set[str] = set()
    for sweep in sweeps:
        interrupted.update(gpu_log.gpu_ids[row].uuid for row in sweep if row not in new)
        if readings := [gpu_log.reading(row) for row in sweep if row in new]:
            if resumed := interrupted.intersection(reading.uuid for reading in readings):
                # The store already has the counters' growth during the skipped rows.
                boot_id, interrupted = uuid.uuid4().hex, interrupted - resumed
            yield Sample(
                node=node,
                ts_us=gpu_log.times_us[sweep[0]],
                tick_ms=gpu_log.tick_ms,
                slow_tick_ms=gpu_log.tick_ms,
                boot_id=boot_id,
                origin="imported",
                gpu=readings,
                mig=[one for row in sweep if row in new for one in gpu_log.instances.get(row, ())],
            )


def _event_samples(node: str, events: list[Event]) -> Iterator[Sample]:
    for start in range(0, len(events), _EVENTS_PER_SAMPLE):
        some = events[start : start + _EVENTS_PER_SAMPLE]
        yield Sample(node=node, ts_us=some[0].ts_us, tick_ms=1000, boot_id="", origin="imported", events=some)


def _run_samples(node: str, runs: list[RunRecord]) -> Iterator[Sample]:
    """Ended runs share samples. An unfinished run's sample is dated when the run was last seen running."""

    def batch(run: RunRecord) -> tuple[bool, int]:
        has_ended = run.record.state not in UNFINISHED_STATES
        return has_ended, run.seen_us // DAY_US if has_ended else run.seen_us

    for _, group in groupby(sorted(runs, key=lambda run: (batch(run), run.seen_us)), batch):
        alike = list(group)
        longest_bytes = max(len(msgpack.encode(run.record)) for run in alike)
        size = MAX_MESSAGE_BYTES // 2 // longest_bytes
        for some in (alike[start : start + size] for start in range(0, len(alike), size)):
            ts_us, records = some[-1].seen_us, [run.record for run in some]
            yield Sample(
                node=node, ts_us=ts_us, tick_ms=1000, boot_id="", origin="imported", job_records=records
            )


def _drain(store: Store, spool: Spool, track: Track) -> None:
    partition = spool.partition
    pipeline = Pipeline(store)
    pipeline.assign([partition])
    start, end = pipeline.offsets[partition], spool.end_offset()
    for offset in track(range(start, end), end - start, "Storing"):
        if offset == pipeline.offsets[partition]:
            # Imported rows raise no alerts, so there is nothing to publish.
            pipeline.process({partition: [record for _, record in spool.read(offset, _BATCH_BYTES)]})
        if pipeline.buffered.rows >= _FLUSH_ROWS or offset == end - 1:
            pipeline.commit_tables()
            pipeline.save_checkpoints()
    spool.release(end)
    roll_up_store(store)
