"""Stores imported contents by the same path as an agent's samples: through a spool and the pipeline."""

import sys
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from rackpulse.importers.contents import Contents, Track, untracked
from rackpulse.importers.deduplication import COMPARED_VIEWS
from rackpulse.importers.gpu_log_join import join_gpu_logs
from rackpulse.importers.new_samples import new_samples
from rackpulse.model.timestamps import wall_clock_us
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

_SPOOL_FOLDER = "import-spool"
_BATCH_BYTES = 2_000_000
_MAX_CLOCK_SKEW = timedelta(minutes=5)
_FLUSH_ROWS = 200_000


class Outcome(NamedTuple):
    """How many of a file's items were stored, and how many the store already had."""

    stored: int
    left_out: int


def store_all(store: Store, node: str, files: Sequence[Contents], track: Track = untracked) -> list[Outcome]:
    """Store what is new in the files. `node` is used for those that name no node."""
    _refuse_hosts_with_one_name(files)
    for file in files:
        _refuse_future_times(file)
    store.prepare()
    unshare_databases(store.folder)
    ensure_record(store)
    # Imports run one at a time, since each must see what the previous one stored.
    with (
        store.locks.exclusive("import"),
        Spool(store.folder / _SPOOL_FOLDER, "writer", limit_bytes=sys.maxsize) as spool,
    ):
        if spool.waiting():
            log.info("Storing the rest of an interrupted import first")
            _ingest_spool(store, spool, track)
        # Rows in a damaged file would be stored again, and so count twice in their windows.
        with opened_views(store.data, COMPARED_VIEWS, on_damage="fail") as views:
            samples, stored = new_samples(views, node, files, track)
        spool.append_samples(samples)
        _ingest_spool(store, spool, track)
        stored += _store_new_checks(store, files)
        summaries = JobSummaries(store)
        summaries.catch_up(track)
        if joinable := [file for file in files if file.gpu_logs or file.runs or file.node_logs]:
            has_jobs = any(file.runs or file.node_logs for file in joinable)
            joinable[-1].notes += join_gpu_logs(store, None if has_jobs else node)
            summaries.catch_up(track)
    refresh_views_file(store)
    return [Outcome(stored[index], file.count() - stored[index]) for index, file in enumerate(files)]


def _store_new_checks(store: Store, files: Sequence[Contents]) -> Counter[int]:
    """Store the new checks, and count them by file. One commit holds them all, so they need no spool."""
    counts: Counter[int] = Counter()
    if not any(file.checks for file in files):
        return counts
    with opened_views(store.data, ("check_runs",), on_damage="fail") as views:
        known = {check_id for (check_id,) in views.sql("SELECT check_id FROM check_runs").fetchall()}
    new = []
    for index, file in enumerate(files):
        lacking = [check for check in file.checks if check.id not in known]
        known.update(check.id for check in lacking)
        counts[index] = len(lacking)
        new += lacking
    store_checks(store, new)
    return counts


def _refuse_hosts_with_one_name(files: Sequence[Contents]) -> None:
    """Refuse different hosts that would be stored as one node. `n1` and `n1.site` count as one host."""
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
    ahead = timedelta(microseconds=max(file.outer_times_us(), default=0) - wall_clock_us())
    if ahead > _MAX_CLOCK_SKEW:
        raise RackpulseError(
            f"{file.path} ends {duration(ahead)} in the future; "
            "check --timezone, --date-order and this machine's clock"
        )


def _ingest_spool(store: Store, spool: Spool, track: Track) -> None:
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
