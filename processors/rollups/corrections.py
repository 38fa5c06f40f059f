"""Corrects the usage rollup for hangs and suspensions, which become known only after the samples are stored.

Time in a hang counts as unused, however busy the ranks spin. Time in suspension counts as not reserved.
A correction is one more row of the rollup, whose sums are added to those of the samples. So every reader
gets the same figures, from minutes and from hours, and the correction outlasts the minutes.
"""

import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from rackpulse.analysis.intervals import Interval
from rackpulse.analysis.jobs.runs import Allocation, Run
from rackpulse.processors.rollups.corrections_sql import MISSING_CORRECTIONS
from rackpulse.sinks.tables.parquet import write_files
from rackpulse.sinks.tables.snapshots import DataFile, data_file
from rackpulse.sinks.tables.table import Table

_COUNTERS = [f"usage-corrections-{number}" for number in range(120)]
"""The names under which Delta counts these commits, so that it refuses one made from an outdated snapshot.

Each node belongs to one of them, so processors that correct different nodes seldom refuse each other. Jobs
would not do: the correction of a node depends on those of its other jobs.
"""
_KEYS = {"job_id": pa.string(), "node": pa.string(), "cgroup_id": pa.int64()}
_INTERRUPTED = pa.schema(
    _KEYS | dict.fromkeys(["run_suspended_s", "unseen_s", "surplus_gpu_s"], pa.float64())
)
_INTERRUPTIONS = pa.schema(_KEYS | {"is_hang": pa.bool_(), "since_s": pa.float64(), "until_s": pa.float64()})


def needs_corrections(run: Run) -> bool:
    """Whether the run needs corrections, or has some that may no longer be due and must be taken back."""
    is_interrupted = bool(run.hangs) or run.was_suspended
    return any(is_interrupted or one.is_corrected or _surplus_gpu_s(one) for one in run.allocations)


def _surplus_gpu_s(allocation: Allocation) -> float:
    """GPU time from before the job's start, which rows without `excess_core_s` count as measured.

    The release that wrote those let a job's first GPU reading stand for a whole tick.
    """
    own = allocation.own
    if own["excess_core_s__sum"] is not None or own["reserved_gpu_s__sum"] is None:
        return 0
    return max(round(float(own["judged_gpu_s__sum"] or 0) - float(own["reserved_gpu_s__sum"]), 6), 0)


def missing_corrections(connection: DuckDBPyConnection, runs: Sequence[Run], now: datetime) -> pa.Table:
    """The rows that the rollup lacks for these runs. The connection needs the minutes and the hours."""
    interrupted, interruptions = [], []
    for run in runs:
        _, until = run.state_and_end(now)
        hung_spans, suspended_spans = run.hung_spans(until), run.suspended_spans(until)
        for allocation in run.allocations:
            key = {name: allocation.own[name] for name in _KEYS}
            unseen_s = max((until - run.started_at).total_seconds() - allocation.own["covered_s__sum"], 0)
            times = {"run_suspended_s": run.suspended_s(until), "unseen_s": unseen_s}
            interrupted.append(key | times | {"surplus_gpu_s": _surplus_gpu_s(allocation)})
            ahead_s = (allocation.timing.last_ts - allocation.seen_at).total_seconds()
            interruptions += [key | _bounds(span, ahead_s) | {"is_hang": True} for span in hung_spans]
            interruptions += [key | _bounds(span, ahead_s) | {"is_hang": False} for span in suspended_spans]
    connection.register("interrupted", pa.Table.from_pylist(interrupted, _INTERRUPTED))
    connection.register("interruptions", pa.Table.from_pylist(interruptions, _INTERRUPTIONS))
    return connection.sql(MISSING_CORRECTIONS, params=whole_hours(runs)).to_arrow_table()


def _bounds(span: Interval, ahead_s: float) -> dict[str, float]:
    """The span's start and end by the clock of a node that is `ahead_s` ahead."""
    return {"since_s": span.since.timestamp() + ahead_s, "until_s": span.until.timestamp() + ahead_s}


def whole_hours(runs: Sequence[Run]) -> Mapping[str, datetime]:
    """Bounds that take in every hour with rows of these runs, which spares reading the rest."""
    allocations = [allocation.own for run in runs for allocation in run.allocations]
    first, last = min(own["began__min"] for own in allocations), max(own["ts__max"] for own in allocations)
    since, until = (
        moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0) for moment in (first, last)
    )
    return {"since": since, "until": until + timedelta(minutes=59)}


class CorrectionWriter:
    """Adds corrections to one table, unless another process may have corrected the same nodes meanwhile.

    They are differences from what the table held when this writer was made, so two writers would
    otherwise correct twice.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._commits = {name: table.stored_offset(name) for name in _COUNTERS}

    def add(self, corrections: pa.Table) -> list[DataFile] | None:
        """Store the rows for this table, and give their files. None if another process came first."""
        table = self._table
        rows = corrections.filter(pc.equal(corrections["window_s"], table.spec.window_s))
        if not rows.num_rows:
            return []
        table.refresh()
        names = {_COUNTERS[zlib.crc32(node.encode()) % len(_COUNTERS)] for node in rows["node"].to_pylist()}
        if any(table.stored_offset(name) != self._commits[name] for name in names):
            return None
        files = write_files(table.storage, table.spec, rows)
        counts = {name: self._commits[name] + 1 for name in names}
        if not table.commit(files, counts):
            return None
        self._commits |= counts
        describe = partial(data_file, table.storage, table.spec)
        return [describe(one.path, one.size, one.modification_time, one.stats) for one in files]
