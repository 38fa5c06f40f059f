"""What only Slurm's controller knows of jobs: names, accounts, limits and how they ended."""

import math
import os
import secrets
import shutil
import time
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobRecord, slurm_text
from rackpulse.model.job_records import REPEAT_UNFINISHED_S, UNFINISHED_STATES
from rackpulse.model.readings import MILLI, wire_text
from rackpulse.model.slurm_text import FINAL_STATES, WAITING_STATES
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import Gap

TIMEOUT_S = 40

_WHAT = "jobs' names, limits and final states"
_FIELDS = (
    *("JobID", "JobArrayID", "State", "RestartCnt", "SubmitTime", "StartTime", "EndTime", "TimeLimit"),
    *("exit_code", "tres-alloc", "NodeList", "UserName", "Account", "Partition", "Name"),
)
# The start of a job that is CONFIGURING moves once its nodes have booted. One that is COMPLETING has no
# final state yet, and shows only the nodes that it has not left. Both are reported once that is over.
_SETTLED_STATES = {*UNFINISHED_STATES, *FINAL_STATES} - {"CONFIGURING"}

_Row = dict[str, str]


class _Sent(NamedTuple):
    record: JobRecord
    at_s: float


class SlurmPoller:
    """Gives each run's record when it is new or has changed."""

    def __init__(self, settings: AgentSettings) -> None:
        # A tick that comes a moment early must not put the poll off until the next one.
        self._pause_s = settings.slurm_interval - settings.slow_tick_ms / MILLI / 2
        self._due_s = -math.inf
        self._gaps: list[Gap] = []
        self._sent: dict[str, _Sent] = {}
        """By job id, for the latest run of each job in the queue."""
        self._site_counts_gpus = False

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, JobRecord]]:
        records = []
        if time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + self._pause_s
            records = self._poll(guard)
            self._gaps = guard.gaps
        guard.gaps = list(self._gaps)
        for record in records:
            yield (record.job_id, record.started_us), record

    def _poll(self, guard: Guard) -> list[JobRecord]:
        if not shutil.which("squeue"):
            guard.note(Gap(_WHAT, "failed", "squeue is not installed", "Put Slurm's commands on the PATH."))
        elif (queue := guard.attempt(_WHAT, _ask)) is not None:
            self._site_counts_gpus |= any("gres/gpu=" in row["tres-alloc"] for row in queue.values())
            news = []
            for job_id in self._sent | queue:
                try:
                    news += self._follow(job_id, queue.get(job_id))
                except ValueError as error:
                    guard.note(Gap("some jobs", "failed", f"squeue printed a value that {error}"))
            return news
        return []

    def _follow(self, job_id: str, row: _Row | None) -> list[JobRecord]:
        """What is new about one job. Without a row, it has left the queue."""
        record = self._record(row) if row else None
        news = []
        if (sent := self._sent.get(job_id)) and (fate := _fate(sent.record, row, record)):
            del self._sent[job_id]
            if sent.record.state in UNFINISHED_STATES:
                news.append(replace(sent.record, state=fate))
        if record and self._is_news(record):
            self._sent[job_id] = _Sent(record, time.monotonic())
            news.append(record)
        return news

    def _is_news(self, record: JobRecord) -> bool:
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


def _fate(known: JobRecord, row: _Row | None, record: JobRecord | None) -> str | None:
    """How a known run ended, if the queue no longer shows it."""
    if row is None:
        return "UNKNOWN"
    if row["State"] in WAITING_STATES or (slurm_text.count(row["RestartCnt"]) or 0) > (known.run or 0):
        return "REQUEUED"
    return "UNKNOWN" if record and record.started_us != known.started_us else None


def _ask() -> dict[str, _Row]:
    """The whole queue, by job id."""
    # A job's name can hold any separator that its owner can foresee. Unlike a command line, the
    # environment is hidden from other users.
    separator = f"|{secrets.token_hex(8)}|"
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SLURM_CLUSTERS"))
    }
    environment["SQUEUE_FORMAT2"] = ",".join(f"{field}:{separator}" for field in _FIELDS)  # No width, no cut.
    environment["SLURM_TIME_FORMAT"] = "%s"
    command = "squeue", "--all", "--local", "--states=all", "--noheader"
    output = run_tool(*command, timeout_s=TIMEOUT_S, environment=environment, must_succeed=True)
    *cells, rest = output.split(separator)
    if rest.strip() or len(cells) % len(_FIELDS):
        raise ValueError("squeue's answer is cut off, or not in the format that was asked for")
    rows = (dict(zip(_FIELDS, row, strict=True)) for row in zip(*[iter(cells)] * len(_FIELDS), strict=True))
    # The line feed after a row, and whatever a wrapper of squeue printed first, come before an id.
    return {(job_id := row["JobID"].rpartition("\n")[2]): row | {"JobID": job_id} for row in rows}
