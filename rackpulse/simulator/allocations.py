"""A simulated job on one node: what it did during one tick, and its cgroup."""

import math
import random
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rackpulse.model import JobPerfReading, JobUsageReading
from rackpulse.model.units import MICRO, MILLI
from rackpulse.simulator.noise import jittered
from rackpulse.simulator.slowdowns import FULL_SPEED, Activity, RankState, Slowdown, Store, activity
from rackpulse.simulator.timeline import Moment, TimeSpan
from rackpulse.simulator.workload import GIB, SimulatedJob

_GAUGE_US = MICRO
"""NVML averages busy time and power over about this long."""
_COMPUTE_SWING, _TRAFFIC_SWING = 0.1, 0.9
_INPUT_BYTES_PER_S: dict[Store, float] = {"disk": 150e6, "lustre": 30e6, "port": 450e6}
_OUTPUT_BYTES_PER_S: dict[Store, float] = {"disk": 1.5e6, "lustre": 5e6, "port": 0}

_GHZ = 2.9
_FILLS_MEMORY_IN_US = 180 * MICRO


class SimulatedRank(NamedTuple):
    """A job's part on one GPU."""

    job: SimulatedJob | None = None
    mean: Activity = Activity()
    """The mean over the tick, which is what counters show. Gauges show `latest`."""
    latest: Activity = Activity()
    has_process: bool = False


class JobTick:
    """What a job did on one node during one tick."""

    def __init__(self, job: SimulatedJob, node: str, tick: TimeSpan, slowdowns: Sequence[Slowdown]) -> None:
        self.job, self._node, self.pace = job, node, job.pace_on(node)
        lived = TimeSpan(max(tick.start_us, job.span.start_us), tick.end_us)
        second = TimeSpan(tick.end_us - _GAUGE_US, tick.end_us)
        slowdowns = [slowdown for slowdown in (*slowdowns, *job.pauses) if slowdown.span.overlap_us(lived)]
        edges = sorted(
            {*lived, *(edge for slowdown in slowdowns for edge in slowdown.span if lived.has(edge))}
        )
        self._stretches = [
            ((end_us - start_us) / (tick.end_us - tick.start_us), _slowest(slowdowns, start_us))
            for start_us, end_us in pairwise(edges)
        ]
        self._latest = self._stretches[-1][1] if self._stretches else FULL_SPEED
        self._ripples = _ripple(tick, job.profile.step_s), _ripple(second, job.profile.step_s)
        self.speed = sum(weight * slowdown.speed for weight, slowdown in self._stretches)
        self.load = self.speed * self.pace * job.profile.load

    def ranks(self) -> dict[int, SimulatedRank]:
        """The job's ranks on this node, by GPU. Most are alike, and are computed only once."""
        known: dict[tuple[Activity, tuple[RankState, ...]], SimulatedRank] = {}
        ranks = {}
        for gpu in self.job.gpus:
            rank_states = tuple(slowdown.rank_state_of(self._node, gpu) for _, slowdown in self._stretches)
            key = self.job.usual_activity(self._node, gpu), rank_states
            ranks[gpu] = known[key] = known.get(key) or self._rank(gpu, key[0])
        return ranks

    def _rank(self, gpu: int, usual: Activity) -> SimulatedRank:
        if not usual.computing:
            return SimulatedRank(self.job)
        over_tick, over_second = (_with_ripple(usual, wave) for wave in self._ripples)
        mean = [0.0] * len(usual)
        for weight, slowdown in self._stretches:
            part = activity(slowdown.rank_state_of(self._node, gpu), slowdown.speed, over_tick)
            mean = [total + weight * share for total, share in zip(mean, part, strict=True)]
        rank_state = self._latest.rank_state_of(self._node, gpu)
        return SimulatedRank(
            self.job,
            Activity(*mean),
            activity(rank_state, self._latest.speed, over_second),
            rank_state != "gone",
        )

    def storage_bytes_per_s(self, store: Store) -> tuple[float, float]:
        """The rates of reading and of writing."""
        read, written = self.load * _INPUT_BYTES_PER_S[store], self.load * _OUTPUT_BYTES_PER_S[store]
        for weight, slowdown in self._stretches:
            if slowdown.store == store and slowdown.applies_to(self._node):
                read += weight * slowdown.read_bytes_per_s
                written += weight * slowdown.written_bytes_per_s
        return read, written


def _slowest(slowdowns: Sequence[Slowdown], at_us: int) -> Slowdown:
    """On a tie the first one wins, so that a hung job writes no checkpoint."""
    current = (slowdown for slowdown in slowdowns if slowdown.span.has(at_us))
    return min(current, key=lambda slowdown: slowdown.speed, default=FULL_SPEED)


def _ripple(window: TimeSpan, period_s: float) -> float:
    """The mean of a sine wave over the window, from -1 to 1: a long tick hides what a short one shows."""
    start, end = (math.tau * at_us / MICRO / period_s for at_us in window)
    return (math.cos(start) - math.cos(end)) / (end - start) if end > start else 0


def _with_ripple(usual: Activity, wave: float) -> Activity:
    """Within a step, all ranks take turns at computing and at exchanging the results."""
    moved = _COMPUTE_SWING * wave * usual.computing
    traffic = usual.traffic * (1 - _TRAFFIC_SWING * wave)
    return Activity(usual.computing + moved, usual.useful + moved, usual.spinning - moved, traffic)


def core_counts(busy_us: int) -> dict[str, int]:
    """The hardware counters' values after this much CPU time."""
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
    work: JobTick
    """What the job did in the latest tick."""

    def __init__(self, rng: random.Random, job: SimulatedJob) -> None:
        self._rng, self.job = rng, job
        self._age_us = self._busy_us = self.memory_bytes = self.oom_kills = 0
        self.busy_cores = self.metadata_ops_per_s = 0.0

    def advance(self, at_us: int, work: JobTick) -> None:
        self.work = work
        profile, age_us = self.job.profile, at_us - self.job.span.start_us
        # A rank that waits polls on one core, while its data loaders rest.
        cores = work.speed * profile.busy_cores + (1 - work.speed) * min(profile.gpus, profile.busy_cores)
        self.busy_cores = profile.cores * jittered(self._rng, work.pace * cores / profile.cores)
        self._busy_us += round(self.busy_cores * (age_us - self._age_us))
        self._age_us = age_us
        self.memory_bytes = round(
            profile.used_gib * GIB * bool(work.pace) * min(age_us / _FILLS_MEMORY_IN_US, 1)
        )
        self.metadata_ops_per_s = profile.metadata_ops_per_s * work.speed * jittered(self._rng, 0.9)

    def reading(self, now: Moment) -> JobUsageReading:
        profile = self.job.profile
        return JobUsageReading(
            now.uptime_us,
            self.job.job_id,
            self.job.pgid,
            self._age_us // 1000,
            run=None if profile.workload else 0,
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
            requested_millicores=profile.cores * MILLI if profile.workload else None,
            workload=profile.workload,
        )

    def core_events(self, now: Moment) -> JobPerfReading:
        return JobPerfReading(now.uptime_us, self.job.job_id, self.job.pgid, **core_counts(self._busy_us))


def storage_bytes(allocations: Iterable[SimulatedAllocation], now: Moment, *stores: Store) -> tuple[int, int]:
    """The bytes that a node's jobs read and wrote in the tick."""
    rates = [one.work.storage_bytes_per_s(store) for one in allocations for store in stores]
    read, written = (round(sum(rate[way] for rate in rates) * now.elapsed_us / MICRO) for way in (0, 1))
    return read, written
