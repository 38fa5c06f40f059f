"""Which scenarios a run has, and how one of them is tried."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

from benchmarks.alerts.scenarios import HEALTHY, faulty, healthy
from benchmarks.alerts.scoring import Outcome, judge
from rackpulse.model import Alert, Sample

Replay = Callable[[Iterable[tuple[int, list[Sample]]]], Iterator[tuple[int, Alert]]]


class Trial(NamedTuple):
    kind: str
    seed: int
    tick_s: int
    hours: float = 0
    """Only for the healthy cluster."""


def plan(
    kinds: Sequence[str], first_seed: int, faults: int, healthy_hours: float, tick_s: int
) -> list[Trial]:
    """The kinds take turns, with the next seed in each round. The longest trial comes first."""
    fault_kinds = [kind for kind in kinds if kind != HEALTHY]
    trials = [Trial(HEALTHY, first_seed, tick_s, healthy_hours)] if HEALTHY in kinds and healthy_hours else []
    return trials + [
        Trial(kind, first_seed + number // len(fault_kinds), tick_s)
        for number, kind in zip(range(faults), cycle(fault_kinds))
    ]


def attempt(replay: Replay, trial: Trial) -> Outcome:
    """The rules get the samples and nothing else."""
    scenario = healthy(trial.seed, trial.hours) if trial.kind == HEALTHY else faulty(trial.kind, trial.seed)
    return judge(trial.kind, trial.seed, scenario.label, replay(scenario.ticks(trial.tick_s)))
