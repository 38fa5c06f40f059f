"""Groups a job's allocations on nodes, Slurm's records of it and its hangs into runs: one for each requeue.

This is the one place that decides what belongs to which run. Summaries store the result for other readers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from rackpulse.analysis.intervals import Interval, total_s
from rackpulse.analysis.jobs.hangs import Hang
from rackpulse.analysis.jobs.pods import merge_pods
from rackpulse.analysis.jobs.timing import Timing
from rackpulse.model.hostlists import holds
from rackpulse.model.jobs.records import RECORD_HOLDS, UNFINISHED_STATES
from rackpulse.model.rows import Row

UNKNOWN, ENDED = "UNKNOWN", "ENDED"
_UNKNOWN_AFTER = timedelta(minutes=10)
"""A run's state becomes UNKNOWN once all its nodes have been silent for this long."""
_CLOCK_TOLERANCE, _WIDE_CLOCK_TOLERANCE = timedelta(minutes=1), timedelta(minutes=10)
_SAME_RUN_WITHIN = timedelta(days=1)
"""After a longer time, the same id and requeue count mean that Slurm has given the id to another job."""


@dataclass
class Allocation:
    """One cgroup of a job on one node, with its merged rows of each kind from the usage rollup."""

    own: Row
    """The use of the job's cgroup."""
    host: Row
    """The use of the whole node, while the job was on it."""
    efficiency: Row
    timing: Timing
    is_over: bool
    """The node has since listed its jobs without this one."""
    sockets: Sequence[Row] = ()
    gpus: Sequence[Row] = ()
    is_corrected: bool = False
    """The rollup has corrections for it."""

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
    def is_sampled_closely(self) -> bool:
        unseen = self.seen_at - self.began_at - timedelta(seconds=self.own["covered_s__sum"])
        return max(self.tick, unseen) <= timedelta(minutes=1)

    @property
    def is_shared(self) -> bool:
        return bool((self.host["jobs__max"] or 1) > 1)


@dataclass
class Run:
    record: dict[str, Any] = field(default_factory=dict)
    allocations: list[Allocation] = field(default_factory=list)
    number: int = 0
    records: int = 0
    """How many of Slurm's records were merged into `record`."""
    suspensions: list[tuple[datetime, datetime | None]] = field(default_factory=list)
    """The start and end of each suspension that the poller saw. The last may have no end."""
    hangs: list[Hang] = field(default_factory=list)

    @property
    def started_at(self) -> datetime:
        return self.record.get("started_at") or min(allocation.began_at for allocation in self.allocations)

    @property
    def has_wrong_dates(self) -> bool:
        """Whether a wrong clock keeps its nodes' samples from being lined up in time."""
        return any(allocation.timing.has_wrong_dates for allocation in self.allocations)

    @property
    def requeues(self) -> int | None:
        counts = [self.record.get("run"), *cgroup_values(self.allocations, "run__max")]
        return next((count for count in counts if count is not None), None)

    @property
    def was_suspended(self) -> bool:
        return bool(self.suspensions or self.record.get("suspended_s"))

    def hung_spans(self, until: datetime) -> list[Interval]:
        return self._spans([(hang.since, hang.resolved_at) for hang in self.hangs], until)

    def suspended_spans(self, until: datetime) -> list[Interval]:
        return self._spans(self.suspensions, until)

    def suspended_s(self, until: datetime) -> float:
        """Prefer accounting's figure, which is exact, to the poller's, which may be one poll late."""
        return self.record.get("suspended_s") or total_s(self.suspended_spans(until))

    def _spans(self, bounds: Sequence[tuple[datetime, datetime | None]], until: datetime) -> list[Interval]:
        """Clip `bounds`, which are sorted by start, to the run's time and so that none overlap."""
        spans: list[Interval] = []
        for start, end in bounds:
            free_since = spans[-1].until if spans else self.started_at
            span = Interval(max(start, free_since), min(end or until, until))
            spans += [span] if span.since < span.until else []
        return spans

    def state_and_end(self, now: datetime) -> tuple[str, datetime]:
        """Return the run's state, and its end or the last moment at which it is known to have run."""
        record = self.record
        latest = max(self.allocations, key=lambda allocation: allocation.seen_at, default=None)
        seen_at = max(latest.seen_at if latest else record["ts"], self.started_at)
        if record and _finality(record):
            nodes_saw_it_end = record["state"] == UNKNOWN and latest and latest.is_over
            return ENDED if nodes_saw_it_end else record["state"], record.get("ended_at") or seen_at
        if any(
            not allocation.is_over and now - allocation.seen_at < _UNKNOWN_AFTER + 2 * allocation.tick
            for allocation in self.allocations
        ):
            return record.get("state", "RUNNING"), seen_at
        if record and now - record["ts"] < RECORD_HOLDS:  # Its nodes may see it only during its steps.
            return record["state"], seen_at if latest else max(now, seen_at)
        if latest and latest.is_over:
            return ENDED, seen_at
        return UNKNOWN, max(seen_at, record.get("ts", seen_at))


def find_runs(records: Sequence[Row], allocations: Sequence[Allocation], hangs: Sequence[Hang]) -> list[Run]:
    """The runs of one job id, oldest first."""
    pods = [record for record in records if record.get("pod")]
    runs = [Run(record, records=count) for record, count in merge_pods(pods)] or _recorded_runs(records)
    for allocation in sorted(allocations, key=lambda allocation: allocation.began_at):
        if fitting := [run for run in runs if _may_belong_to(allocation, run)]:
            min(fitting, key=lambda run: _distance(run, allocation)).allocations.append(allocation)
        else:
            runs.append(Run(allocations=[allocation]))
    runs.sort(key=lambda run: run.started_at)
    number = -1
    for run in runs:
        number = run.number = max(number + 1, run.requeues or 0)
    for hang in hangs if runs else ():
        # An alert may be resolved only during the next run, so it is its start that counts.
        nearest = min(runs[::-1], key=lambda run: _distance_to(run, hang.since, hang.since))
        nearest.hangs.append(hang)
    return runs


def cgroup_values(allocations: Sequence[Allocation], column: str) -> list[Any]:
    """Return a column's value for the job's cgroup in each allocation."""
    return [allocation.own[column] for allocation in allocations]


def end_of(job: Row) -> datetime:
    """The end of a summarised run, or the last moment at which it is known to have been running."""
    started_at: datetime = job["started_at"]
    return started_at + timedelta(seconds=job["elapsed_s"] + (job["suspended_s"] or 0))


def _finality(record: Row) -> int:
    """Return 0 for a job that still runs, 1 for one that ended in an unknown way, and 2 for a final state."""
    return 0 if record["state"] in UNFINISHED_STATES else 1 if record["state"] == UNKNOWN else 2


def _recorded_runs(records: Sequence[Row]) -> list[Run]:
    runs: list[Run] = []
    for record in sorted(records, key=lambda record: (record["started_at"], _finality(record), record["ts"])):
        if not runs or not _is_same_run(runs[-1].record, record):
            runs.append(Run())
        run = runs[-1]
        was_suspended, is_suspended = (one.get("state") == "SUSPENDED" for one in (run.record, record))
        if is_suspended and not was_suspended:
            run.suspensions.append((record["ts"], None))
        elif was_suspended and not is_suspended:
            run.suspensions[-1] = (run.suspensions[-1][0], record["ts"])
        run.records += 1
        run.record |= {name: value for name, value in record.items() if value is not None}
    return runs


def _is_same_run(earlier: Row, later: Row) -> bool:
    """Whether two records are of one run. Slurm moves a run's start once its nodes have booted."""
    apart = later["started_at"] - earlier["started_at"]
    has_same_count = later["run"] is not None and later["run"] == earlier.get("run")
    return not apart or (has_same_count and "ended_at" not in earlier and apart < _SAME_RUN_WITHIN)


def _may_belong_to(allocation: Allocation, run: Run) -> bool:
    requeues = allocation.own["run__max"]
    if requeues is not None and run.requeues is not None:
        # A node may see a run only while a step of it is there.
        return bool(requeues == run.requeues and _distance(run, allocation) < _SAME_RUN_WITHIN)
    if not run.record:
        return _distance(run, allocation) <= allocation.tick
    # If Slurm lists the node for this run, its first allocation is the run's, even with its clock well off.
    is_first = all(one.node != allocation.node for one in run.allocations)
    is_awaited = is_first and holds(run.record.get("node_list", ""), allocation.node)
    return _distance(run, allocation) <= (_WIDE_CLOCK_TOLERANCE if is_awaited else _CLOCK_TOLERANCE)


def _distance(run: Run, allocation: Allocation) -> timedelta:
    return _distance_to(run, allocation.began_at, allocation.seen_at)


def _distance_to(run: Run, since: datetime, until: datetime) -> timedelta:
    """The time between the run and this span. It is negative where the two overlap."""
    ends = [one.seen_at for one in run.allocations]
    if record := run.record:
        ends.append(record.get("ended_at") or record["ts"] + RECORD_HOLDS * (not _finality(record)))
    return max(run.started_at, since) - min(max(ends), until)
