"""The job that a simulated node runs, and the moment that its parts are asked about."""

import random
from typing import NamedTuple

from rackpulse.model.readings import MICRO

GIB = 2**30
_USERS = ("user01", "user02", "user03", "user04", "user05")


class Job(NamedTuple):
    load: float
    """From 0, for no job, to 1."""
    user: str
    pgid: int


class Moment(NamedTuple):
    ts_us: int
    clock_us: int
    """Since the node's boot."""
    elapsed_us: int
    job: Job
    load: float
    """The job's, less while it writes a checkpoint."""


class Workload:
    def __init__(self, chance: random.Random, boot_us: int, *, is_always_busy: bool) -> None:
        self._chance = chance
        self._loads = [0.97] if is_always_busy else [0, 0.35, 0.8, 0.97, 0.97]
        self._boot_us = self._previous_us = self._job_ends_us = boot_us
        self._job = Job(0, "", 0)

    def advance(self, ts_us: int) -> Moment:
        elapsed_us, self._previous_us = max(ts_us - self._previous_us, 0), max(ts_us, self._previous_us)
        if ts_us >= self._job_ends_us:
            self._job_ends_us = ts_us + self._chance.randint(600, 3600) * MICRO
            self._job = Job(
                self._chance.choice(self._loads),
                self._chance.choice(_USERS),
                self._chance.randrange(10_000, 900_000, 10),
            )
        is_checkpointing = (self._job_ends_us - ts_us) % (420 * MICRO) < 15 * MICRO
        load = self._job.load * (0.1 if is_checkpointing else 1)
        return Moment(ts_us, self._previous_us - self._boot_us, elapsed_us, self._job, load)


def jittered(chance: random.Random, load: float) -> float:
    return min(load * chance.gauss(1, 0.03), 1)
