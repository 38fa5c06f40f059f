"""The kinds of job that the simulated users run, and the moment that a node's parts are asked about."""

import random
from typing import NamedTuple

from rackpulse.model.readings import MICRO

GIB = 2**30


class Habit(NamedTuple):
    """What a kind of job asks for on each node, and what it does with that."""

    name: str
    user: str
    account: str
    cores: int
    busy_cores: float
    memory_gib: int
    used_gib: float
    gpus: int = 0
    load: float = 0.97
    card_paces: tuple[float, ...] = (1,) * 8
    later_nodes_pace: float = 1
    limit_minutes: int = 90
    metadata_ops_per_s: int = 20


TRAINING = Habit("pretrain", "user01", "language", 96, 30, 900, 700, gpus=8)
_TUNING = TRAINING._replace(name="finetune", user="user02", load=0.8)
_SOLVING = Habit("cfd", "user04", "fluids", 64, 63, 600, 510)
_SIDE_JOB = Habit("assemble", "user05", "genomes", 31, 30, 200, 170)
ON_WHOLE_CARDS = (
    TRAINING,
    _TUNING._replace(name="one-gpu-script", card_paces=(1,) + (0,) * 7, busy_cores=3, used_gib=45),
    _TUNING,
    TRAINING._replace(
        name="segment", user="user03", account="vision", load=0.12, busy_cores=90, metadata_ops_per_s=24_000
    ),
    _TUNING._replace(name="pipeline-parallel", card_paces=(1,) * 6 + (0.45, 0.4)),
)
ON_MIG_CARDS = (Habit("serve-chat", "user03", "vision", 48, 12, 256, 200, gpus=12, load=0.8),)
ON_MANY_CORES = (
    _SOLVING,
    _SOLVING._replace(name="cfd-without-srun", later_nodes_pace=0),
    _SOLVING._replace(name="cfd-refined", later_nodes_pace=0.55, limit_minutes=2 * 24 * 60),
)
ON_FEWER_CORES = (
    _SIDE_JOB,
    _SIDE_JOB._replace(name="r-script", busy_cores=1, used_gib=9.5),
    _SIDE_JOB._replace(name="unpack-reads", busy_cores=8),
)


class Job(NamedTuple):
    job_id: str
    habit: Habit
    started_us: int
    ends_us: int

    @property
    def user(self) -> str:
        return self.habit.user

    @property
    def pgid(self) -> int:
        return int(self.job_id) * 20


class Share(NamedTuple):
    """A job's part on one node or card."""

    job: Job | None = None
    pace: float = 1

    @property
    def load(self) -> float:
        """From 0, for no job, to 1."""
        return self.job.habit.load * self.pace if self.job else 0

    @property
    def user(self) -> str:
        return self.job.user if self.job else ""

    @property
    def pgid(self) -> int:
        return self.job.pgid if self.job else 0

    @property
    def ids(self) -> tuple[str | None, int | None]:
        return (self.job.job_id, 0) if self.job else (None, None)

    def load_at(self, ts_us: int) -> float:
        is_checkpointing = self.job and (self.job.ends_us - ts_us) % (420 * MICRO) < 15 * MICRO
        return self.load * (0.1 if is_checkpointing else 1)


class Moment(NamedTuple):
    ts_us: int
    clock_us: int
    """Since the node's boot."""
    elapsed_us: int
    share: Share
    load: float
    """The share's, less while its job writes a checkpoint."""

    def of_card(self, index: int) -> "Moment":
        pace = self.share.job.habit.card_paces[index] if self.share.job else 0
        return self._replace(share=self.share._replace(pace=self.share.pace * pace), load=self.load * pace)


def jittered(chance: random.Random, load: float) -> float:
    return min(load * chance.gauss(1, 0.03), 1)
