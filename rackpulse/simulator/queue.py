"""The jobs that follow each other on some nodes, and what a controller would say of them."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from rackpulse.analysis.hostlists import fold
from rackpulse.model import JobRecord
from rackpulse.model.readings import MICRO
from rackpulse.simulator.workload import GIB, Habit, Job, Share

_MINUTE_US = 60 * MICRO
_MOST_QUEUES = 1000


class Queue:
    def __init__(
        self,
        number: int,
        partition: str,
        nodes: Sequence[str],
        habits: Sequence[Habit],
        seed: int,
        boot_us: int,
    ) -> None:
        """The habits take turns, so that a few hours show them all. With only one, the nodes never rest."""
        self.nodes, self._number, self._partition = nodes, number, partition
        self._chance = random.Random(f"{seed}/queue {number}")
        self._habits = islice(cycle(habits), self._chance.randrange(len(habits)), None)
        self._pauses_minutes = [0, 0, 3, 10] if len(habits) > 1 else [0]
        self._jobs = [self._next_job(boot_us)]
        self._started_told = self._ended_told = 0

    def share_of(self, node: str, ts_us: int) -> Share:
        while ts_us >= self._jobs[-1].ends_us:
            pause_us = self._chance.choice(self._pauses_minutes) * _MINUTE_US
            self._jobs.append(self._next_job(self._jobs[-1].ends_us + pause_us))
        job = self._jobs[bisect_right(self._jobs, ts_us, key=lambda job: job.ends_us)]
        if ts_us < job.started_us:
            return Share()
        return Share(job, 1 if node == self.nodes[0] else job.habit.later_nodes_pace)

    def news(self, ts_us: int) -> Iterator[JobRecord]:
        for job in self._jobs[self._ended_told :]:
            if job.ends_us <= ts_us:
                self._ended_told += 1
                yield self._record(job, state="COMPLETED", ended_us=job.ends_us)
            elif self._started_told < job.started_us <= ts_us:
                self._started_told = job.started_us
                yield self._record(job, state="RUNNING", ended_us=None)

    def _next_job(self, started_us: int) -> Job:
        # Taken from the time, so that a later demo on the same store gives other ids.
        job_id = (1000 + started_us // _MINUTE_US % 9000) * _MOST_QUEUES + self._number
        ends_us = started_us + self._chance.randint(20 * 60, 35 * 60) * MICRO
        return Job(str(job_id), next(self._habits), started_us, ends_us)

    def _record(self, job: Job, state: str, ended_us: int | None) -> JobRecord:
        habit, nodes = job.habit, len(self.nodes)
        return JobRecord(
            job.job_id,
            job.started_us,
            state,
            run=0,
            name=habit.name,
            user=habit.user,
            account=habit.account,
            partition=self._partition,
            ended_us=ended_us,
            exit_code="0:0" if ended_us else None,
            nodes=nodes,
            node_list=fold(self.nodes),
            cores=habit.cores * nodes,
            gpus=habit.gpus * nodes,
            mem_limit_bytes=habit.memory_gib * GIB * nodes,
            time_limit_s=habit.limit_minutes * 60,
        )
