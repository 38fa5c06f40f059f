"""Polls `squeue` for what only the controller knows about jobs: names, accounts, limits and outcomes."""

import shutil
import time
from typing import NamedTuple

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobRecord, PendingJob, Sample
from rackpulse.model.jobs import slurm_text
from rackpulse.model.jobs.records import REPEAT_UNFINISHED_S, UNFINISHED_STATES
from rackpulse.model.jobs.slurm_text import FINAL_STATES, WAITING_STATES
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.jobs.slurm.commands import RowFormat, SlurmRow, run_slurm
from rackpulse.producers.jobs.slurm.pending import PendingJobs
from rackpulse.producers.jobs.slurm.poller import Poller
from rackpulse.producers.runtime.guard import Guard

_WHAT = "jobs' names, limits and final states"
FIELDS = (
    *("JobID", "JobArrayID", "State", "RestartCnt", "SubmitTime", "StartTime", "EndTime", "TimeLimit"),
    *("exit_code", "tres-alloc", "NodeList", "UserName", "Account", "Partition", "Name"),
    *("QOS", "Reason"),
)
# A job is reported only after CONFIGURING, since its start moves once its nodes have booted, and not while it
# is COMPLETING, when it has no final state yet and shows only the nodes that it has not left.
_SETTLED_STATES = {*UNFINISHED_STATES, *FINAL_STATES} - {"CONFIGURING"}


class _Sent(NamedTuple):
    record: JobRecord
    at_s: float


class SqueueCollector(Poller[JobRecord | PendingJob]):
    """Sends the record of each run of a job, and of each job that waits, when it is new or has changed."""

    name, measures = "slurm", _WHAT

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._sent: dict[str, _Sent] = {}  # By job id, for the latest run of each job in the queue.
        self._pending = PendingJobs()
        self._site_counts_gpus = False

    def add(self, sample: Sample, readings: list[JobRecord | PendingJob]) -> None:
        sample.job_records += [one for one in readings if isinstance(one, JobRecord)]
        sample.pending_jobs += [one for one in readings if isinstance(one, PendingJob)]

    def poll(self, guard: Guard) -> list[JobRecord | PendingJob]:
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
            return [*records, *self._pending.changes(queue.values())]
        return []

    def _changes_of(self, job_id: str, row: SlurmRow | None) -> list[JobRecord]:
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

    def _record(self, row: SlurmRow) -> JobRecord | None:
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
            qos=slurm_text.optional(row["QOS"]),
        )


def _outcome(known: JobRecord, row: SlurmRow | None, record: JobRecord | None) -> str | None:
    """Return how a known run ended if the queue no longer shows it, and otherwise None."""
    if row is None:
        return "UNKNOWN"
    if row["State"] in WAITING_STATES or (slurm_text.count(row["RestartCnt"]) or 0) > (known.run or 0):
        return "REQUEUED"
    return "UNKNOWN" if record and record.started_us != known.started_us else None


def _run_squeue() -> dict[str, SlurmRow]:
    """Run squeue, and return its rows by job id."""
    wanted = RowFormat(FIELDS)
    # The format is passed in the environment, where the users who name the jobs cannot see it.
    output = run_slurm("squeue", "--all", "--local", "--states=all", "--noheader", SQUEUE_FORMAT2=wanted.text)
    return wanted.split(output, "squeue")
