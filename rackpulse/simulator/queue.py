"""The jobs that follow each other on some nodes, and what a controller would say of them."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from rackpulse.model import JobRecord
from rackpulse.presentation.hostlists import fold
from rackpulse.simulator.pauses import plan_pauses
from rackpulse.simulator.shares import Share
from rackpulse.simulator.spells import Spell
from rackpulse.simulator.timeline import MINUTE_US, Span, lasting
from rackpulse.simulator.workload import GIB, Habit, Job

_MOST_QUEUES = 1000


class Lane(NamedTuple):
    """Where a queue's jobs run, and what they are."""

    partition: str
    nodes: Sequence[str]
    habits: Sequence[Habit]
    cards: range = range(0)


class Queue:
    """Jobs are drawn as time reaches them, so changes to the plan have to be made in the order of time."""

    def __init__(self, number: int, lane: Lane, seed: int, boot_us: int) -> None:
        """The habits take turns, so that a few hours show them all. With only one, the nodes never rest."""
        self.lane, self._number = lane, number
        self.troubles: list[Spell] = []
        """They befall whichever job runs then."""
        self._chance = random.Random(f"{seed}/queue {number}")
        self._habits = islice(cycle(lane.habits), self._chance.randrange(len(lane.habits)), None)
        self._rests_minutes = [0, 0, 3, 10] if len(lane.habits) > 1 else [0]
        self._jobs = [self._usual_job(boot_us)]
        self._started_told = self._ended_told = 0

    def job_at(self, at_us: int) -> Job | None:
        job = self._jobs[self._index_at(at_us)]
        return job if job.span.has(at_us) else None

    def share_of(self, node: str, tick: Span) -> Share | None:
        job = self.job_at(tick.end_us - 1)
        return Share(job, node, tick, self.troubles) if job else None

    def vacate(self, span: Span, final_state: str = "COMPLETED") -> None:
        """End the running job at the span's start, and start none before its end."""
        self._end_at(span.start_us, final_state)
        self._jobs.append(self._usual_job(span.end_us))

    def book(self, habit: Habit, span: Span) -> Job:
        """Run this job in place of any other."""
        self._end_at(span.start_us, "COMPLETED")
        self._jobs.append(self._job(habit, span))
        return self._jobs[-1]

    def keep_working(self, span: Span) -> None:
        """The job that runs at the span's start has no pause in it."""
        index = self._index_at(span.start_us)
        job = self._jobs[index]
        pauses = tuple(pause for pause in job.pauses if not pause.span.overlap_us(span))
        self._jobs[index] = job._replace(pauses=pauses)

    def news(self, at_us: int) -> Iterator[JobRecord]:
        for job in self._jobs[self._ended_told :]:
            if job.span.end_us <= at_us:
                self._ended_told += 1
                yield self._record(job, state=job.final_state, ended_us=job.span.end_us)
            elif self._started_told < job.span.start_us <= at_us:
                self._started_told = job.span.start_us
                yield self._record(job, state="RUNNING", ended_us=None)

    def _index_at(self, at_us: int) -> int:
        """Of the job that runs then, or else of the next."""
        while at_us >= (free_us := self._jobs[-1].span.end_us):
            self._jobs.append(self._usual_job(free_us + self._chance.choice(self._rests_minutes) * MINUTE_US))
        return bisect_right(self._jobs, at_us, key=lambda job: job.span.end_us)

    def _end_at(self, at_us: int, final_state: str) -> None:
        index = self._index_at(at_us)
        job, self._jobs = self._jobs[index], self._jobs[:index]
        # A younger one would have the id of the next.
        if job.span.start_us <= at_us - MINUTE_US:
            self._jobs.append(job._replace(span=Span(job.span.start_us, at_us), final_state=final_state))

    def _usual_job(self, start_us: int) -> Job:
        habit = next(self._habits)
        least_s, most_s = (60 * minutes for minutes in habit.minutes)
        return self._job(habit, lasting(start_us, self._chance.randint(least_s, most_s)))

    def _job(self, habit: Habit, span: Span) -> Job:
        # Taken from the time, so that a later demo on the same store gives other ids.
        job_id = (1000 + span.start_us // MINUTE_US % 9000) * _MOST_QUEUES + self._number
        nodes, cards = tuple(self.lane.nodes), self.lane.cards
        pauses = plan_pauses(self._chance, habit.rhythm, nodes, cards[0], span) if habit.rhythm else ()
        return Job(str(job_id), habit, span, nodes, cards, tuple(pauses))

    def _record(self, job: Job, state: str, ended_us: int | None) -> JobRecord:
        habit, nodes = job.habit, len(job.nodes)
        return JobRecord(
            job.job_id,
            job.span.start_us,
            state,
            run=0,
            name=habit.name,
            user=habit.user,
            account=habit.account,
            partition=self.lane.partition,
            ended_us=ended_us,
            exit_code={"RUNNING": None, "COMPLETED": "0:0"}.get(state, "1:0"),
            nodes=nodes,
            node_list=fold(job.nodes),
            cores=habit.cores * nodes,
            gpus=habit.gpus * nodes,
            mem_limit_bytes=habit.memory_gib * GIB * nodes,
            time_limit_s=habit.limit_minutes * 60,
        )
