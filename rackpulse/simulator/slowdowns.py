"""Times in which a job runs slowly or not at all. Training is synchronous, so one rank holds up the rest."""

from typing import Literal, NamedTuple

from rackpulse.simulator.timeline import NEVER_US, TimeSpan

RankState = Literal["waiting", "computing", "stalling", "evaluating", "idle", "gone"]
"""What a rank does with the time that the job loses.

`waiting` spins in a collective. `computing` needs longer because its clock is low. `stalling` runs kernels
that get less done, or nothing. `idle` holds its GPU and runs nothing, and `gone` has no process.
"""
Store = Literal["disk", "lustre", "port"]
"""`port` is a file system over RDMA that has no statistics of its own."""


class Slowdown(NamedTuple):
    span: TimeSpan
    speed: float
    """The job's speed, as a share of its usual speed."""
    rank_state: RankState = "waiting"
    """What the ranks named by `node` and `gpu` do."""
    node: str | None = None
    """None for all nodes."""
    gpu: int | None = None
    """None for all GPUs."""
    store: Store = "lustre"
    read_bytes_per_s: float = 0
    """This rate and the next apply to each node that `node` selects."""
    written_bytes_per_s: float = 0
    others_state: RankState = "waiting"

    def applies_to(self, node: str) -> bool:
        return self.node in (None, node)

    def rank_state_of(self, node: str, gpu: int) -> RankState:
        return self.rank_state if self.applies_to(node) and self.gpu in (None, gpu) else self.others_state


FULL_SPEED = Slowdown(TimeSpan(0, NEVER_US), 1)


class Activity(NamedTuple):
    """Shares of one GPU's time."""

    computing: float = 0
    useful: float = 0
    """The part of `computing` in which tensor cores and memory are at work."""
    spinning: float = 0
    """Waiting in a collective's kernel, which NVML counts as busy."""
    traffic: float = 0
    """Traffic, as a share of the usual."""


_IN_LOST_TIME: dict[RankState, Activity] = {
    "waiting": Activity(spinning=1),
    "computing": Activity(computing=1, useful=1),
    "stalling": Activity(computing=1),
    "evaluating": Activity(computing=0.85, useful=0.6),
    "idle": Activity(),
    "gone": Activity(),
}


def activity(rank_state: RankState, speed: float, usual: Activity) -> Activity:
    """A GPU's activity in a slowed job: its usual work, spread out, with `rank_state` filling the rest."""
    shares = zip(usual, _IN_LOST_TIME[rank_state], strict=True)
    return Activity(*(working * speed + otherwise * (1 - speed) for working, otherwise in shares))


def clock_share_for(speed: float, usual: Activity) -> float:
    """The share of its usual clock at which one GPU slows its whole job to `speed`."""
    return usual.computing * speed / activity("computing", speed, usual).computing
