"""Where and when a fault strikes, and the label that records the truth about it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rackpulse.model.units import MICRO, MINUTE_US
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.gpus import SimulatedGpu
from rackpulse.simulator.node import SimulatedNode
from rackpulse.simulator.ports import SimulatedPort
from rackpulse.simulator.queue import Queue
from rackpulse.simulator.slowdowns import RankState, Slowdown, clock_share_for
from rackpulse.simulator.timeline import TimeSpan
from rackpulse.simulator.workload import SimulatedJob


class FaultLabel(NamedTuple):
    node: str | None
    device: str | None
    """None for a whole node."""
    job_id: str | None
    span: TimeSpan
    detected_by: Sequence[str]
    """One of these rules has to fire."""
    side_effects: Sequence[str] = ()
    """Rules that may rightly fire too."""
    idle_gpus: Sequence[str] = ()
    kind: str = ""


@dataclass(frozen=True)
class FaultSite:
    """One rank of a running job."""

    rng: random.Random
    fleet: Fleet
    queue: Queue
    job: SimulatedJob
    node: SimulatedNode
    index: int
    span: TimeSpan

    @property
    def gpu(self) -> SimulatedGpu:
        return self.node.gpus[self.index]

    @property
    def port(self) -> SimulatedPort:
        return self.node.ports[self.index]

    @property
    def start_us(self) -> int:
        return self.span.start_us

    @property
    def from_now_on(self) -> TimeSpan:
        return TimeSpan(self.start_us)

    def label(
        self, part: SimulatedGpu | SimulatedPort | None, detected_by: Sequence[str], *side_effects: str
    ) -> FaultLabel:
        device = part.facts.device if part else None
        return FaultLabel(self.node.name, device, self.job.job_id, self.span, detected_by, side_effects)

    def log_xids(self, *codes: int, after_s: float = 0) -> None:
        at_us = self.start_us + round(after_s * MICRO)
        self.node.kernel_log.plan_xids(at_us, self.gpu, self.job, *codes)

    def straggling_speed(self) -> float:
        return self.rng.uniform(0.7, 0.9)

    def slow_job(
        self, speed: float, rank_state: RankState = "waiting", *, is_whole_node: bool = False
    ) -> None:
        gpu = None if is_whole_node else self.index
        self.queue.slowdowns.append(Slowdown(self.span, speed, rank_state, self.node.name, gpu))

    def slow_clock(self, speed: float) -> float:
        """Slow the job down by this GPU's clock, and return the share of the top clock that does so."""
        self.slow_job(speed, "computing")
        usual_share = self.gpu.chip.clock_share(self.job.profile.computing_w)
        return usual_share * clock_share_for(speed, self.job.usual_activity(self.node.name, self.index))

    def hang_job(
        self, rank_state: RankState, *, is_whole_node: bool = False, final_state: str = "FAILED"
    ) -> None:
        self.slow_job(0, rank_state, is_whole_node=is_whole_node)
        self.end_hung_job(final_state)

    def end_hung_job(self, final_state: str = "FAILED") -> None:
        """The collectives' watchdog kills the job at the end of the span."""
        self.queue.vacate(TimeSpan(self.span.end_us, self.span.end_us + 3 * MINUTE_US), final_state)

    def crash_job(self, final_state: str = "FAILED") -> None:
        """The rank dies. Mostly the launcher then ends the rest, but sometimes they wait for it."""
        if self.rng.random() < 0.3:
            self.hang_job("gone", final_state=final_state)
            return
        dying = TimeSpan(self.start_us, self.start_us + self.rng.randint(5, 40) * MICRO)
        self.queue.slowdowns.append(Slowdown(dying, 0, "gone", self.node.name, self.index))
        self.queue.vacate(TimeSpan(dying.end_us, self.span.end_us + 3 * MINUTE_US), final_state)


def any_site(rng: random.Random, fleet: Fleet, queue: Queue, span: TimeSpan) -> FaultSite:
    job = queue.job_at(span.start_us)
    assert job, "a fault needs a running job"
    node = fleet.nodes[rng.choice(job.nodes)]
    return FaultSite(rng, fleet, queue, job, node, rng.choice(job.gpus), span)
