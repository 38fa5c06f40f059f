"""A simulated job's cgroup on one node."""

import random

from rackpulse.model import JobPerfReading, JobUsageReading
from rackpulse.model.readings import MICRO
from rackpulse.simulator.noise import jittered
from rackpulse.simulator.shares import JobTick
from rackpulse.simulator.timeline import Moment
from rackpulse.simulator.workload import GIB, SimulatedJob

_GHZ = 2.9
_FILLS_MEMORY_IN_US = 180 * MICRO


def core_counts(busy_us: int) -> dict[str, int]:
    """What cores count in so much CPU time."""
    cycles = round(busy_us * 1000 * _GHZ)
    single, double = cycles // 10, cycles // 4
    return {
        "cycles": cycles,
        "instructions": round(cycles * 1.7),
        "clock_cycles": cycles,
        "unhalted_ns": busy_us * 1000,
        "flops": 11 * single + 6 * double,
        "flops_32b": 11 * single,
        "fp_instructions_32b": single,
        "flops_64b": 6 * double,
        "fp_instructions_64b": double,
    }


class SimulatedAllocation:
    def __init__(self, rng: random.Random, job: SimulatedJob) -> None:
        self._rng, self.job = rng, job
        self._age_us = self._busy_us = self.memory_bytes = self.oom_kills = 0
        self.busy_cores = self.metadata_ops_per_s = 0.0

    def advance(self, at_us: int, share: JobTick) -> None:
        profile, age_us = self.job.profile, at_us - self.job.span.start_us
        # A rank that waits polls on one core, while its data loaders rest.
        cores = share.speed * profile.busy_cores + (1 - share.speed) * min(profile.gpus, profile.busy_cores)
        self.busy_cores = profile.cores * jittered(self._rng, share.pace * cores / profile.cores)
        self._busy_us += round(self.busy_cores * (age_us - self._age_us))
        self._age_us = age_us
        self.memory_bytes = round(
            profile.used_gib * GIB * bool(share.pace) * min(age_us / _FILLS_MEMORY_IN_US, 1)
        )
        self.metadata_ops_per_s = profile.metadata_ops_per_s * share.speed * jittered(self._rng, 0.9)

    def reading(self, now: Moment) -> JobUsageReading:
        profile = self.job.profile
        return JobUsageReading(
            now.clock_us,
            self.job.job_id,
            self.job.pgid,
            self._age_us // 1000,
            run=0,
            user=profile.user,
            cores=profile.cores,
            gpus=profile.gpus,
            busy_us=self._busy_us,
            user_us=self._busy_us * 19 // 20,
            cpu_time_us=self._busy_us,
            mem_used_bytes=self.memory_bytes,
            mem_with_cache_bytes=self.memory_bytes,
            mem_peak_bytes=self.memory_bytes,
            mem_limit_bytes=profile.memory_gib * GIB,
            oom_kills=self.oom_kills,
        )

    def core_events(self, now: Moment) -> JobPerfReading:
        return JobPerfReading(now.clock_us, self.job.job_id, self.job.pgid, **core_counts(self._busy_us))
