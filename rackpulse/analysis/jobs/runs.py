"""Sorts a job's stays on nodes, and Slurm's records of it, into runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from rackpulse.analysis.jobs.timing import Timing
from rackpulse.model.job_records import REPEAT_UNFINISHED_S, UNFINISHED_STATES
from rackpulse.model.rows import Row
from rackpulse.presentation.hostlists import holds

UNKNOWN, ENDED = "UNKNOWN", "ENDED"
_SILENT_AFTER = timedelta(minutes=10)
_RECORD_HOLDS = timedelta(seconds=2 * REPEAT_UNFINISHED_S)
_CLOCKS_APART, _CLOCKS_FAR_APART = timedelta(minutes=1), timedelta(minutes=10)
_SAME_RUN_WITHIN = timedelta(days=1)
"""Any later, the same id and requeue count are another job's."""


@dataclass
class Stay:
    """One cgroup of a job on one node, as the ledger's rows of each kind."""

    own: Row
    host: Row
    efficiency: Row
    timing: Timing
    is_over: bool
    """The node has since listed its jobs without this one."""
    sockets: Sequence[Row] = ()
    gpus: Sequence[Row] = ()

    @property
    def node(self) -> str:
        return str(self.own["node"])

    @property
    def began_at(self) -> datetime:
        return self.timing.began_at

    @property
    def seen_at(self) -> datetime:
        return self.timing.seen_at

    @property
    def tick(self) -> timedelta:
        return timedelta(seconds=self.own["tick_s__max"])

    @property
    def is_watched_closely(self) -> bool:
        unseen = self.seen_at - self.began_at - timedelta(seconds=self.own["covered_s__sum"])
        return max(self.tick, unseen) <= timedelta(minutes=1)

    @property
    def is_shared(self) -> bool:
        return bool((self.host["jobs__max"] or 1) > 1)


@dataclass
class Run:
    record: dict[str, Any] = field(default_factory=dict)
    stays: list[Stay] = field(default_factory=list)
    number: int = 0
    records: int = 0
    """How many were merged into `record`."""
    seen_suspended_s: float = 0

    @property
    def started_at(self) -> datetime:
        return self.record.get("started_at") or min(stay.began_at for stay in self.stays)

    @property
    def has_wrong_dates(self) -> bool:
        """Its nodes' samples cannot be lined up in time."""
        return any(stay.timing.has_wrong_dates for stay in self.stays)

    @property
    def requeues(self) -> int | None:
        counts = [self.record.get("run"), *(stay.own["run__max"] for stay in self.stays)]
        return next((count for count in counts if count is not None), None)

    def standing(self, now: datetime) -> tuple[str, datetime]:
        """Its state, and its end or the last moment at which it is known to have run."""
        record, latest = self.record, max(self.stays, key=lambda stay: stay.seen_at, default=None)
        seen_at = max(latest.seen_at if latest else record["ts"], self.started_at)
        if record and _finality(record):
            is_told_by_nodes = record["state"] == UNKNOWN and latest and latest.is_over
            return ENDED if is_told_by_nodes else record["state"], record.get("ended_at") or seen_at
        if any(
            not stay.is_over and now - stay.seen_at < _SILENT_AFTER + 2 * stay.tick for stay in self.stays
        ):
            return record.get("state", "RUNNING"), seen_at
        if record and now - record["ts"] < _RECORD_HOLDS:  # Its nodes may see it only during its steps.
            return record["state"], seen_at if latest else max(now, seen_at)
        if latest and latest.is_over:
            return ENDED, seen_at
        return UNKNOWN, max(seen_at, record.get("ts", seen_at))


def find_runs(records: Sequence[Row], stays: Sequence[Stay]) -> list[Run]:
    """The runs of one job id, oldest first."""
    runs = _recorded_runs(records)
    for stay in sorted(stays, key=lambda stay: stay.began_at):
        if fitting := [run for run in runs if _may_hold(run, stay)]:
            min(fitting, key=lambda run: _distance(run, stay)).stays.append(stay)
        else:
            runs.append(Run(stays=[stay]))
    runs.sort(key=lambda run: run.started_at)
    number = -1
    for run in runs:
        number = run.number = max(number + 1, run.requeues or 0)
    return runs


def end_of(job: Row) -> datetime:
    """Of a summary. While it runs, the last moment at which it is known to have."""
    started_at: datetime = job["started_at"]
    return started_at + timedelta(seconds=job["elapsed_s"] + (job["suspended_s"] or 0))


def _finality(record: Row) -> int:
    return 0 if record["state"] in UNFINISHED_STATES else 1 if record["state"] == UNKNOWN else 2


def _recorded_runs(records: Sequence[Row]) -> list[Run]:
    runs: list[Run] = []
    for record in sorted(records, key=lambda record: (record["started_at"], _finality(record), record["ts"])):
        if not runs or not _continues(runs[-1].record, record):
            runs.append(Run())
        run = runs[-1]
        if "SUSPENDED" in (run.record.get("state"), record["state"]):
            since = run.record["ts"] if run.record.get("state") == "SUSPENDED" else record["ts"]
            run.seen_suspended_s += max((record["ts"] - since).total_seconds(), 1)
        run.records += 1
        run.record |= {name: value for name, value in record.items() if value is not None}
    return runs


def _continues(earlier: Row, later: Row) -> bool:
    """Slurm moves a job's start once its nodes have booted."""
    apart = later["started_at"] - earlier["started_at"]
    has_same_count = later["run"] is not None and later["run"] == earlier.get("run")
    return not apart or (has_same_count and "ended_at" not in earlier and apart < _SAME_RUN_WITHIN)


def _may_hold(run: Run, stay: Stay) -> bool:
    requeues = stay.own["run__max"]
    if requeues is not None and run.requeues is not None:
        # A node may see a run only while a step of it is there.
        return bool(requeues == run.requeues and _distance(run, stay) < _SAME_RUN_WITHIN)
    if not run.record:
        return _distance(run, stay) <= stay.tick
    # A node's only stay in a run that Slurm puts there is that run's, even if its clock is well off.
    is_awaited = holds(run.record.get("node_list", ""), stay.node) and all(
        one.node != stay.node for one in run.stays
    )
    return _distance(run, stay) <= (_CLOCKS_FAR_APART if is_awaited else _CLOCKS_APART)


def _distance(run: Run, stay: Stay) -> timedelta:
    """Negative where the two overlap."""
    ends = [one.seen_at for one in run.stays]
    if record := run.record:
        ends.append(record.get("ended_at") or record["ts"] + _RECORD_HOLDS * (not _finality(record)))
    return max(run.started_at, stay.began_at) - min(max(ends), stay.seen_at)
