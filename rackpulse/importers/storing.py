"""Takes what was read the same way as an agent's samples: through a spool and the pipeline."""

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

from rackpulse.importers.contents import Contents, GpuLog, Run, Track, untracked
from rackpulse.importers.gpu_log_join import join_gpu_logs
from rackpulse.importers.nvidia.inventories import VIEWS as INVENTORY_VIEWS
from rackpulse.importers.nvidia.inventories import merged_inventory
from rackpulse.importers.overlap import Overlap
from rackpulse.importers.slurm.run_overlap import RunOverlap
from rackpulse.importers.tacc.node_overlap import new_stretches
from rackpulse.importers.tacc.node_samples import node_samples
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model import Event, Sample
from rackpulse.model.checks import Check
from rackpulse.model.job_records import UNFINISHED_STATES
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.model.readings import MICRO
from rackpulse.presentation.formatting import duration
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.storage.folder_copies import unshare_databases
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.tables.retention import ensure_record
from rackpulse.sinks.views.create import connect_views
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.stream.spool import Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log

_COMPARED_VIEWS = ("cpu", "_cpu_1h", "gpu", "_gpu_1h", "job_usage", "events", "job_records", *INVENTORY_VIEWS)
SPOOL_FOLDER = "import-spool"
_BATCH_BYTES = 2_000_000
_CLOCK_SKEW = timedelta(minutes=5)
_DAY_US = 86_400 * MICRO
_FLUSH_ROWS = 200_000
_EVENTS_PER_SAMPLE = 200  # The longest possible events still fit in a message.


class Outcome(NamedTuple):
    """Counts what a file holds."""

    stored: int
    left_out: int


class _Share(NamedTuple):
    """Some of what the store lacks."""

    counts: Counter[int]
    """How much of it is from each file, by the file's place in the import."""
    samples: Iterable[Sample]


def store_all(store: Store, node: str, files: Sequence[Contents], track: Track = untracked) -> list[Outcome]:
    """`node` is that of the files that name none."""
    _refuse_shared_names(files)
    for file in files:
        _refuse_the_future(file)
    store.prepare()
    unshare_databases(store.folder)
    ensure_record(store)
    # Imports wait for each other, since each must see all that the one before it stored.
    with (
        store.lock("import"),
        Spool(store.folder / SPOOL_FOLDER, "writer", limit_bytes=sys.maxsize) as spool,
    ):
        if spool.waiting():
            log.info("Storing the rest of an interrupted import first")
            _drain(store, spool, track)
        with connect_views(store.folder, _COMPARED_VIEWS) as views:
            overlaps = {
                name: Overlap(views, name, times_us) for name, times_us in _times_us(node, files).items()
            }
            shares = [
                *_event_shares(overlaps, node, files),
                *_card_shares(overlaps[node], node, files, track),
                *_inventory_shares(views, node, files),
                *_node_shares(views, overlaps, files, track),
                *_run_shares(views, node, files),
            ]
        spool.append_samples(chain.from_iterable(share.samples for share in shares))
        _drain(store, spool, track)
        stored_checks = _store_new_checks(store, files)
        summaries = JobSummaries(store)
        summaries.catch_up(track)
        if joinable := [file for file in files if file.gpu_logs or file.runs or file.node_logs]:
            has_jobs = any(file.runs or file.node_logs for file in joinable)
            joinable[-1].notes += join_gpu_logs(store, None if has_jobs else node)
            summaries.catch_up(track)
    refresh_views_file(store)
    stored = sum((share.counts for share in shares), stored_checks)
    return [Outcome(stored[place], file.count() - stored[place]) for place, file in enumerate(files)]


def _store_new_checks(store: Store, files: Sequence[Contents]) -> Counter[int]:
    """How many are from each file. They skip the spool, since one commit holds them all."""
    counts: Counter[int] = Counter()
    if not any(file.checks for file in files):
        return counts
    with connect_views(store.folder, ("check_runs",)) as views:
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
    """For each node, times among which are the first and the last of its readings."""
    times_us: dict[str, list[int]] = {node: []}
    for file in files:
        for name in [node] if file.gpu_logs else [node_log.node for node_log in file.node_logs]:
            times_us.setdefault(name, []).extend(file.outer_times_us())
        for event_log in file.event_logs:
            times_us.setdefault(event_log.node or node, [])
    return times_us


def _node_shares(
    views: DuckDBPyConnection, overlaps: Mapping[str, Overlap], files: Sequence[Contents], track: Track
) -> Iterator[_Share]:
    """A node's files are taken together, so that the interval between two of them is not lost."""
    by_node: dict[str, list[Snapshot]] = defaultdict(list)
    places: dict[int, int] = {}
    for place, file in enumerate(files):
        for node_log in file.node_logs:
            by_node[node_log.node] += node_log.snapshots
            places |= dict.fromkeys(map(id, node_log.snapshots), place)
    for node, snapshots in by_node.items():
        stretches = new_stretches(views, node, snapshots)
        counts = Counter(places[id(snapshot)] for stretch in stretches for snapshot in stretch.snapshots)
        yield _Share(counts, map(overlaps[node].without_known_cards, node_samples(node, stretches, track)))


def _event_shares(overlaps: Mapping[str, Overlap], node: str, files: Sequence[Contents]) -> Iterator[_Share]:
    for place, file in enumerate(files):
        for named, _, events in file.event_logs:
            new = overlaps[named or node].take_events(events)
            yield _Share(Counter({place: len(new)}), _event_samples(named or node, new))


def _inventory_shares(views: DuckDBPyConnection, node: str, files: Sequence[Contents]) -> Iterator[_Share]:
    logs = sorted((log for file in files for log in file.gpu_logs), key=lambda log: min(log.times_us))
    if inventory := merged_inventory(views, node, [card for log in logs for card in log.inventory]):
        ts_us, tick_ms = min(logs[-1].times_us), logs[-1].tick_ms
        sample = Sample(
            node=node, ts_us=ts_us, tick_ms=tick_ms, boot_id="", origin="imported", inventory=inventory
        )
        yield _Share(Counter(), [sample])


def _card_shares(overlap: Overlap, node: str, files: Sequence[Contents], track: Track) -> Iterator[_Share]:
    for place, file in enumerate(files):
        for gpu_log in file.gpu_logs:
            rows = overlap.take_rows(gpu_log)
            sweeps = track(gpu_log.sweeps, len(gpu_log.sweeps), f"Spooling {file.path.name}")
            yield _Share(Counter({place: len(rows)}), _gpu_samples(node, gpu_log, sweeps, rows))


def _run_shares(views: DuckDBPyConnection, node: str, files: Sequence[Contents]) -> Iterator[_Share]:
    overlap = RunOverlap(views, [run for file in files for run in file.runs])
    for place, file in enumerate(files):
        runs = overlap.take(file.runs)
        yield _Share(Counter({place: len(runs)}), _run_samples(node, runs))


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


def _run_samples(node: str, runs: list[Run]) -> Iterator[Sample]:
    """A sample's time tells how stale an unfinished run's record is. Ended runs can travel together."""

    def batch(run: Run) -> tuple[bool, int]:
        has_ended = run.record.state not in UNFINISHED_STATES
        return has_ended, run.seen_us // _DAY_US if has_ended else run.seen_us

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
            # Nothing comes back to publish: imported rows raise no alerts.
            pipeline.process({partition: [record for _, record in spool.read(offset, _BATCH_BYTES)]})
        if pipeline.unflushed_rows >= _FLUSH_ROWS or offset == end - 1:
            pipeline.commit_tables()
            pipeline.save_checkpoints()
    spool.release(end)
