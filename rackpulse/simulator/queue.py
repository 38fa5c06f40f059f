"""The jobs that follow each other on some nodes, and the scheduler's records of them."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from rackpulse.model import JobRecord, PendingJob
from rackpulse.model.hostlists import fold
from rackpulse.model.units import MINUTE_US
from rackpulse.simulator.allocations import JobTick
from rackpulse.simulator.slowdowns import Slowdown
from rackpulse.simulator.timeline import TimeSpan, lasting
from rackpulse.simulator.workload import GIB, JobProfile, SimulatedJob, plan_pauses

_MAX_QUEUES = 1000


class QueueSpec(NamedTuple):
    """Where a queue's jobs run, and what they are."""

    partition: str
    nodes: Sequence[str]
    profiles: Sequence[JobProfile]
    gpus: range = range(0)


class Queue:
    """Jobs are drawn as time reaches them, so changes to the plan have to be made in the order of time."""

    def __init__(self, number: int, spec: QueueSpec, seed: int, boot_us: int) -> None:
        """The profiles take turns, so that a few hours show them all. With only one, the nodes never idle."""
        self.spec, self._number = spec, number
        self.slowdowns: list[Slowdown] = []
        """They apply to whichever job runs at their time."""
        self._rng = random.Random(f"{seed}/queue {number}")
        self._profiles = islice(cycle(spec.profiles), self._rng.randrange(len(spec.profiles)), None)
        self._rests_minutes = [0, 0, 3, 10] if len(spec.profiles) > 1 else [0]
        self._jobs = [self._usual_job(boot_us)]
        self._reported_start_us = self._reported_ends = 0
        self.is_held = False

    def job_at(self, at_us: int) -> SimulatedJob | None:
        job = self._jobs[self._index_at(at_us)]
        return job if job.span.has(at_us) else None

    def job_tick(self, node: str, tick: TimeSpan) -> JobTick | None:
        job = self.job_at(tick.end_us - 1)
        return JobTick(job, node, tick, self.slowdowns) if job else None

    def vacate(self, span: TimeSpan, final_state: str = "COMPLETED") -> None:
        """End the running job at the span's start, and start none before its end."""
        self._end_at(span.start_us, final_state)
        self._jobs.append(self._usual_job(span.end_us))

    def hold(self, at_us: int, is_held: bool) -> None:
        """While it is held, the running job finishes and no other starts."""
        if is_held != self.is_held:
            self.is_held = is_held
            free_us = job.span.end_us if (job := self.job_at(at_us)) else at_us
            self.vacate(TimeSpan(free_us) if is_held else TimeSpan(free_us, free_us + MINUTE_US))

    def waiting_job(self, listed_us: int, reason: str) -> PendingJob:
        """A job like the queue's others, which never gets its turn."""
        profile, nodes = self.spec.profiles[-1], len(self.spec.nodes)
        return PendingJob(
            listed_us,
            str(900 * _MAX_QUEUES + self._number),
            True,
            *(profile.name, profile.user, profile.account, self.spec.partition, "low", reason),
            submitted_us=self._jobs[0].span.start_us,
            nodes=nodes,
            cores=profile.cores * nodes,
            gpus=profile.gpus * nodes,
            time_limit_s=profile.limit_minutes * 60,
        )

    def book(self, profile: JobProfile, span: TimeSpan) -> SimulatedJob:
        """Run this job in place of any other."""
        self._end_at(span.start_us, "COMPLETED")
        self._jobs.append(self._job(profile, span))
        return self._jobs[-1]

    def keep_working(self, span: TimeSpan) -> None:
        """Remove the running job's pauses within the span."""
        index = self._index_at(span.start_us)
        job = self._jobs[index]
        pauses = tuple(pause for pause in job.pauses if not pause.span.overlap_us(span))
        self._jobs[index] = job._replace(pauses=pauses)

    def new_records(self, at_us: int) -> Iterator[JobRecord]:
        """A record for each job that has started or ended since the previous call."""
        for job in self._jobs[self._reported_ends :]:
            if job.span.end_us <= at_us:
                self._reported_ends += 1
                yield self._record(job, job.final_state, job.span.end_us)
            elif self._reported_start_us < job.span.start_us <= at_us:
                self._reported_start_us = job.span.start_us
                yield self._record(job, "RUNNING", ended_us=None)

    def _index_at(self, at_us: int) -> int:
        """The index of the job that runs at that time, or else of the next one."""
        while at_us >= (free_us := self._jobs[-1].span.end_us):
            self._jobs.append(self._usual_job(free_us + self._rng.choice(self._rests_minutes) * MINUTE_US))
        return bisect_right(self._jobs, at_us, key=lambda job: job.span.end_us)

    def _end_at(self, at_us: int, final_state: str) -> None:
        index = self._index_at(at_us)
        job, self._jobs = self._jobs[index], self._jobs[:index]
        # Ids come from the start minute, so a younger job would share its id with the next one.
        if job.span.start_us <= at_us - MINUTE_US:
            self._jobs.append(job._replace(span=TimeSpan(job.span.start_us, at_us), final_state=final_state))

    def _usual_job(self, start_us: int) -> SimulatedJob:
        profile = next(self._profiles)
        least_s, most_s = (60 * minutes for minutes in profile.minutes)
        return self._job(profile, lasting(start_us, self._rng.randint(least_s, most_s)))

    def _job(self, profile: JobProfile, span: TimeSpan) -> SimulatedJob:
        # Taken from the time, so that a later demo on the same store gives other ids.
        job_id = (1000 + span.start_us // MINUTE_US % 9000) * _MAX_QUEUES + self._number
        nodes, gpus = tuple(self.spec.nodes), self.spec.gpus
        pauses = plan_pauses(self._rng, profile.schedule, nodes, gpus[0], span) if profile.schedule else ()
        prefix = f"{profile.account}/{profile.name}-" if profile.workload else ""
        return SimulatedJob(f"{prefix}{job_id}", profile, span, nodes, gpus, tuple(pauses))

    def _record(self, job: SimulatedJob, state: str, ended_us: int | None) -> JobRecord:
        profile, nodes = job.profile, len(job.nodes)
        record = JobRecord(
            job.job_id,
            job.span.start_us,
            state,
            run=0,
            name=profile.name,
            user=profile.user,
            account=profile.account,
            partition=self.spec.partition,
            ended_us=ended_us,
            exit_code={"RUNNING": None, "COMPLETED": "0:0"}.get(state, "1:0"),
            nodes=nodes,
            node_list=fold(job.nodes),
            cores=profile.cores * nodes,
            gpus=profile.gpus * nodes,
            mem_limit_bytes=profile.memory_gib * GIB * nodes,
            time_limit_s=profile.limit_minutes * 60,
            qos="normal",
        )
        if profile.workload:
            record.pod, record.workload = job.job_id.partition("/")[2], profile.workload
            record.qos, record.submitted_us = "Burstable", record.started_us
            record.run = record.time_limit_s = None
        return record
