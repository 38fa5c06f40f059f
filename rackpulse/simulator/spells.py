"""Times in which a job runs slowly or not at all. Its ranks are in step, so one holds up the rest."""

from typing import Literal, NamedTuple

from rackpulse.simulator.timeline import NEVER_US, Span

Pose = Literal["waiting", "computing", "stalling", "evaluating", "idle", "gone"]
"""What a rank does with the time that the job loses.

`waiting` spins in a collective. `computing` needs longer because its clock is low. `stalling` runs kernels
that get less done, or nothing. `idle` holds its card and runs nothing, and `gone` has no process.
"""
Store = Literal["disk", "lustre", "port"]
"""`port` is a file system over RDMA that has no statistics of its own."""


class Spell(NamedTuple):
    span: Span
    speed: float
    """Steps made, as a share of the usual."""
    pose: Pose = "waiting"
    """What the ranks named by `node` and `card` do."""
    node: str | None = None
    """None for all nodes."""
    card: int | None = None
    """None for all cards."""
    store: Store = "lustre"
    read_bytes_per_s: float = 0
    """By each node that the spell is about, like the next."""
    written_bytes_per_s: float = 0
    others_pose: Pose = "waiting"

    def is_about(self, node: str) -> bool:
        return self.node in (None, node)

    def pose_of(self, node: str, card: int) -> Pose:
        return self.pose if self.is_about(node) and self.card in (None, card) else self.others_pose


FULL_SPEED = Spell(Span(0, NEVER_US), 1)


class Effort(NamedTuple):
    """Shares of one card's time."""

    computing: float = 0
    useful: float = 0
    """The part of `computing` in which tensor cores and memory are at work."""
    spinning: float = 0
    """In a collective's kernel, which counts as busy."""
    talking: float = 0
    """Traffic, as a share of the usual."""


def effort(pose: Pose, speed: float, usual: Effort) -> Effort:
    """A step has the same work as ever and takes 1 / `speed` as long. The pose fills the rest."""
    computing, useful, spinning, talking = (share * speed for share in usual)
    lost = 1 - speed
    match pose:
        case "waiting":
            return Effort(computing, useful, spinning + lost, talking)
        case "computing":
            return Effort(computing + lost, useful + lost, spinning, talking)
        case "stalling":
            return Effort(computing + lost, useful, spinning, talking)
        case "evaluating":
            return Effort(computing + 0.85 * lost, useful + 0.6 * lost, spinning, talking)
        case "idle" | "gone":
            return Effort(computing, useful, spinning, talking)


def clock_share_for(speed: float, usual: Effort) -> float:
    """The share of its usual clock at which one card slows its whole job to `speed`."""
    return usual.computing * speed / effort("computing", speed, usual).computing
