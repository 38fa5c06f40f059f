"""A healthy job's pauses: its start-up, checkpoints and evaluations."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from rackpulse.model.readings import MICRO
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.slowdowns import Slowdown, Store
from rackpulse.simulator.timeline import TimeSpan, lasting


class PauseSchedule(NamedTuple):
    start_up_s: float
    work_s: float
    """From the end of one pause to the next."""
    checkpoint_s: float
    evaluation_s: float = 0
    """If it has them, every other pause is an evaluation."""


def plan_pauses(
    rng: random.Random, schedule: PauseSchedule, nodes: Sequence[str], first_card: int, run: TimeSpan
) -> Iterator[Slowdown]:
    store: Store = rng.choice(get_args(Store))
    # Python starts, then the weights are read, and then all wait for the first node to index or compile.
    imports = lasting(run.start_us, 0.3 * schedule.start_up_s)
    loading = lasting(imports.end_us, 0.3 * schedule.start_up_s)
    barrier = lasting(loading.end_us, 0.4 * schedule.start_up_s)
    yield Slowdown(imports, 0, "gone", store=store, read_bytes_per_s=2e7)
    yield Slowdown(loading, 0, "idle", store=store, read_bytes_per_s=1e9)
    yield Slowdown(barrier, 0, "idle", nodes[0], rng.choice([None, first_card]), store, read_bytes_per_s=5e7)

    at_us, is_evaluation = barrier.end_us, False
    checkpoint = _checkpoint(rng, nodes, first_card, store)
    while (at_us := at_us + round(schedule.work_s * rng.uniform(0.9, 1.1) * MICRO)) < run.end_us:
        length_s = (schedule.evaluation_s if is_evaluation else schedule.checkpoint_s) * rng.uniform(0.8, 1)
        span = lasting(at_us, length_s)
        yield (
            Slowdown(span, 0, "evaluating", nodes[0], first_card)
            if is_evaluation
            else checkpoint._replace(span=span)
        )
        at_us, is_evaluation = span.end_us, bool(schedule.evaluation_s) and not is_evaluation


def _checkpoint(rng: random.Random, nodes: Sequence[str], first_card: int, store: Store) -> Slowdown:
    saving = Slowdown(TimeSpan(0, 0), 0, store=store, written_bytes_per_s=log_uniform(rng, 1e8, 3e9))
    return rng.choice(
        [
            saving._replace(
                rank_state="idle", node=nodes[0], card=first_card
            ),  # The first rank saves for all.
            saving._replace(rank_state="idle", node=rng.choice(nodes)),  # One replica saves its shards.
            saving._replace(node=rng.choice(nodes)),  # A process without a card writes.
            saving._replace(rank_state="idle"),  # Every rank saves its own shard.
        ]
    )
