"""What the job rules remember about a job from one step to the next. It is stored in the journal."""

import msgspec

from rackpulse.processors.rules.episodes import Finding
from rackpulse.processors.rules.jobs.pace import MovingMean, Pace

_MOST_LEAD_STEPS = 6
_LEAST_LIGHT_STEPS = 30


class Suspicion(msgspec.Struct):
    """The evidence that one node is a straggler."""

    finding: Finding
    since_us: int
    score_s: float = 0
    """The working time in which the node lagged, minus the working time in which it did not."""
    is_firing: bool = False
    lead_steps: int = 0
    """In how many more steps this finding's device and cause were seen than any other."""

    def take(self, finding: Finding) -> None:
        """Keep the cause that is seen most often, so that a stray error does not replace the real one."""
        is_same = (finding.device, finding.gist) == (self.finding.device, self.finding.gist)
        if is_same or not self.lead_steps:
            self.finding, finding.since_us = finding, self.since_us
            self.lead_steps = min(self.lead_steps + 1, _MOST_LEAD_STEPS)
        else:
            self.lead_steps -= 1


class WorkingState(msgspec.Struct, array_like=True):
    """How one card reads while it works in this job. A wait is recognised by the change from this."""

    power_w: MovingMean = msgspec.field(default_factory=MovingMean)
    mem_util_pct: MovingMean = msgspec.field(default_factory=MovingMean)
    traffic_mbps: MovingMean = msgspec.field(default_factory=MovingMean)
    """The card's NVLink traffic plus its node's RDMA traffic."""


class JobState(msgspec.Struct):
    """A new field needs a default, so that states stored by earlier releases still load."""

    seen_us: int = 0
    nodes: set[str] = set()
    cards: dict[str, tuple[str, str | None]] = {}
    """The node and index of each card that the job has used."""
    ports: set[str] = set()
    """The ports that have carried traffic."""
    worked_steps: int = 0
    """The steps in which most cards worked, and were at least half busy."""
    lightly_worked_steps: int = 0
    done_without: dict[str, int] = {}
    """For each inactive node, card and port: the steps for which the job has kept working without it."""
    ailing_steps: dict[str, int] = {}
    """For each faulty link: the steps in which the fault did not slow the job."""
    waiting_since_us: int | None = None
    quiet_since_us: int | None = None
    """Since when the job has waited with no sign of a checkpoint, an evaluation or other work."""
    longest_quiet_s: float = 0
    """The longest such wait after which the job went back to work."""
    io_tick_s: float = 0
    """How often the disks of its nodes are read. A shorter wait may hide a checkpoint."""
    idle_since_us: dict[str, int] = {}
    is_paused: bool = False
    pace: Pace = msgspec.field(default_factory=Pace)
    usual: dict[str, MovingMean] = {}
    """During work: each card's loads, their median clock, and each node's CPU load and fabric traffic."""
    working_states: dict[str, WorkingState] = {}
    """By card."""
    suspicions: dict[str, Suspicion] = {}
    """By node."""

    @property
    def has_worked(self) -> bool:
        """One step may be just the start of a wait, and a little light work may be just loading weights."""
        return self.worked_steps > 1 or self.lightly_worked_steps >= _LEAST_LIGHT_STEPS
