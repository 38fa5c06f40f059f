"""Polls `squeue` for what only the controller knows about jobs: names, accounts, limits and outcomes."""

import os
import secrets
import shutil
import time
from typing import NamedTuple

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobRecord, slurm_text
from rackpulse.model.job_records import REPEAT_UNFINISHED_S, UNFINISHED_STATES
from rackpulse.model.readings import MILLI, wire_text
from rackpulse.model.slurm_text import FINAL_STATES, WAITING_STATES
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError, Health
from rackpulse.producers.runtime.timer import Timer

TIMEOUT_S = 40

_WHAT = "jobs' names, limits and final states"
FIELDS = (
    *("JobID", "JobArrayID", "State", "RestartCnt", "SubmitTime", "StartTime", "EndTime", "TimeLimit"),
    *("exit_code", "tres-alloc", "NodeList", "UserName", "Account", "Partition", "Name"),
)
# A job is reported only after CONFIGURING, since its start moves once its nodes have booted, and not while it
# is COMPLETING, when it has no final state yet and shows only the nodes that it has not left.
_SETTLED_STATES = {*UNFINISHED_STATES, *FINAL_STATES} - {"CONFIGURING"}

_Row = dict[str, str]


class _Sent(NamedTuple):
    record: JobRecord
    at_s: float


class SqueueCollector(ThreadedCollector[JobRecord]):
    """Sends the record of each run of a job when it is new or has changed."""

    name, measures, is_slow, timeout_s = "slurm", _WHAT, True, TIMEOUT_S
    sample_field = "job_records"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if not settings.slurm:
            self.why_off = CollectionError(
                _WHAT, "off", "this agent does not ask Slurm", "Give one agent --slurm."
            )
        # Half a slow interval less, so that a tick that comes a moment early does not skip the poll.
        self._timer = Timer(settings.slurm_interval - settings.slow_tick_ms / MILLI / 2)
        self._errors: list[CollectionError] = []
        self._sent: dict[str, _Sent] = {}  # By job id, for the latest run of each job in the queue.
        self._site_counts_gpus = False

    def read(self, guard: Guard) -> Readings[JobRecord]:
        records = []
        if self._timer.take_turn():
            records = self._poll(guard)
            self._errors = guard.errors
        guard.errors = list(self._errors)
        for record in records:
            yield (record.job_id, record.started_us), record

    def health(self) -> Health | None:
        if (health := super().health()) and not health.errors:
            health.has_values = True  # A poll that finds no change has succeeded too.
        return health

    def _poll(self, guard: Guard) -> list[JobRecord]:
        if not shutil.which("squeue"):
            guard.report(_WHAT, "failed", "squeue is not installed", "Put Slurm's commands on the PATH.")
        elif (queue := guard.attempt(_WHAT, _run_squeue)) is not None:
            self._site_counts_gpus |= any("gres/gpu=" in row["tres-alloc"] for row in queue.values())
            records = []
            for job_id in self._sent | queue:
                try:
                    records += self._changes_of(job_id, queue.get(job_id))
                except ValueError as error:
                    guard.report("some jobs", "failed", f"squeue printed a value that {error}")
            return records
        return []

    def _changes_of(self, job_id: str, row: _Row | None) -> list[JobRecord]:
        """Return the records to send for one job. If it has no row, it has left the queue."""
        record = self._record(row) if row else None
        records = []
        if (sent := self._sent.get(job_id)) and (outcome := _outcome(sent.record, row, record)):
            del self._sent[job_id]
            if sent.record.state in UNFINISHED_STATES:
                records.append(replace(sent.record, state=outcome))
        if record and self._is_due(record):
            self._sent[job_id] = _Sent(record, time.monotonic())
            records.append(record)
        return records

    def _is_due(self, record: JobRecord) -> bool:
        sent = self._sent.get(record.job_id)
        if not sent or sent.record != record:
            return True
        return record.state in UNFINISHED_STATES and time.monotonic() - sent.at_s >= REPEAT_UNFINISHED_S

    def _record(self, row: _Row) -> JobRecord | None:
        # A job that was cancelled while it waited has a start, but no nodes.
        if row["State"] not in _SETTLED_STATES or not slurm_text.optional(row["NodeList"]):
            return None
        if not (started_us := slurm_text.epoch_us(row["StartTime"])):
            return None
        tres, has_ended = slurm_text.tres(row["tres-alloc"]), row["State"] in FINAL_STATES
        return JobRecord(
            wire_text(row["JobID"]),
            started_us,
            row["State"],
            run=slurm_text.count(row["RestartCnt"]),
            alias=wire_text(row["JobArrayID"]) if row["JobArrayID"] != row["JobID"] else None,
            name=wire_text(row["Name"]) or None,
            user=wire_text(row["UserName"]) or None,
            account=slurm_text.optional(row["Account"]),
            partition=slurm_text.optional(row["Partition"]),
            submitted_us=slurm_text.epoch_us(row["SubmitTime"]),
            # Until a job ends, its EndTime is when it would run out of time.
            ended_us=slurm_text.epoch_us(row["EndTime"]) if has_ended else None,
            exit_code=slurm_text.exit_code(row["exit_code"]) if has_ended else None,
            nodes=tres.nodes,
            node_list=slurm_text.node_list(row["NodeList"]),
            cores=tres.cores,
            gpus=0 if tres.gpus is None and tres.cores and self._site_counts_gpus else tres.gpus,
            mem_limit_bytes=tres.mem_bytes,
            time_limit_s=slurm_text.duration_s(row["TimeLimit"]),
        )


def _outcome(known: JobRecord, row: _Row | None, record: JobRecord | None) -> str | None:
    """Return how a known run ended if the queue no longer shows it, and otherwise None."""
    if row is None:
        return "UNKNOWN"
    if row["State"] in WAITING_STATES or (slurm_text.count(row["RestartCnt"]) or 0) > (known.run or 0):
        return "REQUEUED"
    return "UNKNOWN" if record and record.started_us != known.started_us else None


def _run_squeue() -> dict[str, _Row]:
    """Run squeue, and return its rows by job id."""
    # The separator is random, since a job's name could contain any fixed one. It is passed in the
    # environment, which other users cannot see.
    separator = f"|{secrets.token_hex(8)}|"
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SLURM_CLUSTERS"))
    }
    # With no width given, squeue cuts nothing off.
    environment["SQUEUE_FORMAT2"] = ",".join(f"{field}:{separator}" for field in FIELDS)
    environment["SLURM_TIME_FORMAT"] = "%s"
    command = "squeue", "--all", "--local", "--states=all", "--noheader"
    output = run_tool(*command, timeout_s=TIMEOUT_S, environment=environment, must_succeed=True)
    *cells, rest = output.split(separator)
    if rest.strip() or len(cells) % len(FIELDS):
        raise ValueError("squeue's answer is cut off, or not in the format that was asked for")
    rows = (dict(zip(FIELDS, row, strict=True)) for row in zip(*[iter(cells)] * len(FIELDS), strict=True))
    # An id's cell starts with the previous row's newline, or with whatever a wrapper of squeue printed.
    return {(job_id := row["JobID"].rpartition("\n")[2]): row | {"JobID": job_id} for row in rows}
