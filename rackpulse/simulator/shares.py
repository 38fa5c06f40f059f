"""What a job did on one node during one tick."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rackpulse.model.readings import MICRO
from rackpulse.simulator.noise import ripple
from rackpulse.simulator.spells import FULL_SPEED, Effort, Pose, Spell, Store, effort
from rackpulse.simulator.timeline import Span
from rackpulse.simulator.workload import Job

_GAUGE_US = MICRO
"""NVML's busy time and power look this far back."""
_COMPUTE_SWING, _TRAFFIC_SWING = 0.1, 0.9
_INPUT_BYTES_PER_S: dict[Store, float] = {"disk": 150e6, "lustre": 30e6, "port": 450e6}
_OUTPUT_BYTES_PER_S: dict[Store, float] = {"disk": 1.5e6, "lustre": 5e6, "port": 0}


class Rank(NamedTuple):
    """A job's part on one card."""

    job: Job | None = None
    mean: Effort = Effort()
    """Over the tick, which is what counters and the activity figures show."""
    latest: Effort = Effort()
    has_process: bool = False


class Share:
    def __init__(self, job: Job, node: str, tick: Span, troubles: Sequence[Spell]) -> None:
        self.job, self._node, self.pace = job, node, job.pace_on(node)
        lived = Span(max(tick.start_us, job.span.start_us), tick.end_us)
        second = Span(tick.end_us - _GAUGE_US, tick.end_us)
        spells = [spell for spell in (*troubles, *job.pauses) if spell.span.overlap_us(lived)]
        edges = sorted({*lived, *(edge for spell in spells for edge in spell.span if lived.has(edge))})
        self._stretches = [
            ((end_us - start_us) / (tick.end_us - tick.start_us), _slowest(spells, start_us))
            for start_us, end_us in pairwise(edges)
        ]
        self._latest = self._stretches[-1][1] if self._stretches else FULL_SPEED
        self._ripples = ripple(tick, job.habit.step_s), ripple(second, job.habit.step_s)
        self.speed = sum(weight * spell.speed for weight, spell in self._stretches)

    def ranks(self) -> dict[int, Rank]:
        """By card. Most are alike, and are worked out once."""
        known: dict[tuple[Effort, tuple[Pose, ...]], Rank] = {}
        ranks = {}
        for card in self.job.cards:
            poses = tuple(spell.pose_of(self._node, card) for _, spell in self._stretches)
            key = self.job.usual_effort(self._node, card), poses
            ranks[card] = known[key] = known.get(key) or self._rank(card, key[0])
        return ranks

    def _rank(self, card: int, usual: Effort) -> Rank:
        if not usual.computing:
            return Rank(self.job)
        over_tick, over_second = (_swung(usual, wave) for wave in self._ripples)
        mean = [0.0] * len(usual)
        for weight, spell in self._stretches:
            part = effort(spell.pose_of(self._node, card), spell.speed, over_tick)
            mean = [total + weight * share for total, share in zip(mean, part, strict=True)]
        pose = self._latest.pose_of(self._node, card)
        return Rank(self.job, Effort(*mean), effort(pose, self._latest.speed, over_second), pose != "gone")

    def storage_bytes_per_s(self, store: Store) -> tuple[float, float]:
        """Read and written."""
        load = self.speed * self.pace * self.job.habit.load
        read, written = load * _INPUT_BYTES_PER_S[store], load * _OUTPUT_BYTES_PER_S[store]
        for weight, spell in self._stretches:
            if spell.store == store and spell.is_about(self._node):
                read += weight * spell.read_bytes_per_s
                written += weight * spell.written_bytes_per_s
        return read, written


def storage_bytes(shares: Sequence[Share], elapsed_us: int, *stores: Store) -> tuple[int, int]:
    """Read and written by a node's jobs in the tick."""
    rates = [share.storage_bytes_per_s(store) for share in shares for store in stores]
    read, written = (round(sum(rate[way] for rate in rates) * elapsed_us / MICRO) for way in (0, 1))
    return read, written


def _slowest(spells: Sequence[Spell], at_us: int) -> Spell:
    """The first wins a tie, so a job that hangs writes no checkpoint."""
    current = (spell for spell in spells if spell.span.has(at_us))
    return min(current, key=lambda spell: spell.speed, default=FULL_SPEED)


def _swung(usual: Effort, wave: float) -> Effort:
    """Within a step, all ranks take turns at computing and at exchanging the results."""
    moved = _COMPUTE_SWING * wave * usual.computing
    talking = usual.talking * (1 - _TRAFFIC_SWING * wave)
    return Effort(usual.computing + moved, usual.useful + moved, usual.spinning - moved, talking)
