"""Follows the jobs that wait in Slurm's queue."""

from collections.abc import Iterable
from contextlib import suppress

from rackpulse.model import PendingJob
from rackpulse.model.jobs import slurm_text
from rackpulse.model.jobs.node_states import REPEAT_S
from rackpulse.model.readings.base import wire_text
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.producers.jobs.slurm.commands import SlurmRow
from rackpulse.producers.runtime.timer import Timer


class PendingJobs:
    def __init__(self) -> None:
        self._sent: dict[str | None, PendingJob] = {}
        self._repeat_timer, self._listed_us = Timer(REPEAT_S), 0

    def changes(self, queue: Iterable[SlurmRow]) -> list[PendingJob]:
        """Return the jobs that came, changed or stopped waiting; or once an hour, the whole list."""
        records = []
        if self._repeat_timer.take_turn():
            self._sent, self._listed_us = {}, wall_clock_us()
            records.append(PendingJob(self._listed_us))
        jobs = (self._job(row) for row in queue if row["State"] in slurm_text.WAITING_STATES)
        before, self._sent = self._sent, {job.job_id: job for job in jobs}
        records += [job for job_id, job in self._sent.items() if job != before.get(job_id)]
        ended = (job_id for job_id in before if job_id not in self._sent)
        return records + [PendingJob(self._listed_us, job_id) for job_id in ended]

    def _job(self, row: SlurmRow) -> PendingJob:
        job = PendingJob(
            self._listed_us,
            wire_text(row["JobArrayID"]),
            is_waiting=True,
            name=wire_text(row["Name"]) or None,
            user=wire_text(row["UserName"]) or None,
            account=slurm_text.optional(row["Account"]),
            partition=slurm_text.optional(row["Partition"]),
            qos=slurm_text.optional(row["QOS"]),
            reason=slurm_text.optional(row["Reason"]),
        )
        with suppress(ValueError):  # A job with a garbled value is still listed as waiting.
            job.submitted_us = slurm_text.epoch_us(row["SubmitTime"])
            job.time_limit_s = slurm_text.duration_s(row["TimeLimit"])
            asked = slurm_text.tres(row["tres-alloc"])  # For a job that waits, this is its request.
            job.nodes, job.cores, job.gpus = asked.nodes, asked.cores, asked.gpus
        return job
