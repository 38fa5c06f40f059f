"""What the job rules remember about a job from one step to the next. It is stored in the journal."""

from itertools import accumulate
from statistics import fmean

import msgspec

from rackpulse.processors.rules.episodes import Finding

_RECENT_STEPS = 6
"""Training steps do not line up with our ten seconds, so the traffic of one step can be 20% off."""
_MAX_LEAD_STEPS = 6
_MIN_LIGHT_STEPS = 30


class MovingMean(msgspec.Struct, array_like=True, gc=False):
    """A mean that follows the last five minutes or so of work."""

    mean: float = 0
    steps: int = 0

    def learn(self, value: float) -> None:
        self.steps = min(self.steps + 1, 30)
        self.mean += (value - self.mean) / self.steps

    def change(self, value: float | None) -> float | None:
        """How far the value is from the mean, as a share of it. None until the mean is reliable."""
        return value / self.mean - 1 if value is not None and self.steps >= 4 and self.mean > 0 else None


class Pace(msgspec.Struct):
    """How fast a job goes. Ranks exchange the same data in each training step, so traffic shows the speed."""

    recent: list[tuple[int, float]] = []
    """The start time and the traffic of each of the last steps of work."""
    usual: MovingMean = msgspec.field(default_factory=MovingMean)
    """The mean traffic of the steps before the recent ones."""

    def add_step(self, start_us: int, traffic_mbps: float, is_usual: bool) -> None:
        self.recent.append((start_us, traffic_mbps))
        if len(self.recent) > _RECENT_STEPS:
            _, oldest_mbps = self.recent.pop(0)
            if is_usual:
                self.usual.learn(oldest_mbps)

    def drop_last_step(self) -> None:
        del self.recent[-1:]

    def slowed_pct(self) -> float | None:
        change = self.usual.change(fmean(mbps for _, mbps in self.recent)) if self.recent else None
        return None if change is None else -100 * change

    def slow_since_us(self, min_pct: float) -> int:
        """When the slowdown began: the start of the trailing steps that together lack the most traffic."""
        starts_us, rates_mbps = zip(*reversed(self.recent), strict=True)
        lacking = list(accumulate(self.usual.mean * (1 - min_pct / 100) - mbps for mbps in rates_mbps))
        return int(starts_us[lacking.index(max(lacking))])


class Suspicion(msgspec.Struct):
    """The evidence that one node is a straggler."""

    finding: Finding
    since_us: int
    score_s: float = 0
    """The working time in which the node lagged, minus the working time in which it did not."""
    is_firing: bool = False
    lead_steps: int = 0
    """In how many more steps this finding's device and cause were seen than any other."""

    def add_finding(self, finding: Finding) -> None:
        """Keep the cause that is seen most often, so that a stray error does not replace the real one."""
        is_same = (finding.device, finding.gist) == (self.finding.device, self.finding.gist)
        if is_same or not self.lead_steps:
            self.finding, finding.since_us = finding, self.since_us
            self.lead_steps = min(self.lead_steps + 1, _MAX_LEAD_STEPS)
        else:
            self.lead_steps -= 1


class WorkingState(msgspec.Struct, array_like=True, gc=False):
    """How one GPU reads while it works in this job. A wait is recognised by the change from this."""

    power_w: MovingMean = msgspec.field(default_factory=MovingMean)
    mem_util_pct: MovingMean = msgspec.field(default_factory=MovingMean)
    traffic_mbps: MovingMean = msgspec.field(default_factory=MovingMean)
    """The GPU's NVLink traffic plus its node's RDMA traffic."""


class JobState(msgspec.Struct):
    """A new field needs a default, so that states stored by earlier releases still load."""

    seen_us: int = 0
    nodes: set[str] = set()
    gpus: dict[str, tuple[str, str | None]] = msgspec.field(default_factory=dict, name="cards")
    """The node and index of each GPU that the job has used."""
    ports: set[str] = set()
    """The ports that have carried traffic."""
    worked_steps: int = 0
    """The steps in which most GPUs worked, and were at least half busy."""
    lightly_worked_steps: int = 0
    done_without: dict[str, int] = {}
    """For each inactive node, GPU and port: the steps for which the job has kept working without it."""
    harmless_steps: dict[str, int] = msgspec.field(default_factory=dict, name="ailing_steps")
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
    """During work: each GPU's loads, their median clock, and each node's CPU load and fabric traffic."""
    working_states: dict[str, WorkingState] = {}
    """By GPU."""
    suspicions: dict[str, Suspicion] = {}
    """By node."""

    @property
    def has_worked(self) -> bool:
        """One step may be just the start of a wait, and a little light work may be just loading weights."""
        return self.worked_steps > 1 or self.lightly_worked_steps >= _MIN_LIGHT_STEPS
