"""The kinds of job that the simulated users run, and their pauses: start-up, checkpoints and evaluations."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from rackpulse.model.units import MICRO
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.slowdowns import Activity, Slowdown, Store
from rackpulse.simulator.timeline import TimeSpan, lasting

GIB = 2**30
_IN_COLLECTIVES = 0.1
"""The share of its busy time that a healthy rank spends in collectives."""


class PauseSchedule(NamedTuple):
    start_up_s: float
    work_s: float
    """From the end of one pause to the next."""
    checkpoint_s: float
    evaluation_s: float = 0
    """If it is not 0, every other pause is an evaluation."""


def plan_pauses(
    rng: random.Random, schedule: PauseSchedule, nodes: Sequence[str], first_gpu: int, run: TimeSpan
) -> Iterator[Slowdown]:
    store: Store = rng.choice(get_args(Store))
    # Python starts, then the weights are read, and then all wait for the first node to index or compile.
    imports = lasting(run.start_us, 0.3 * schedule.start_up_s)
    loading = lasting(imports.end_us, 0.3 * schedule.start_up_s)
    barrier = lasting(loading.end_us, 0.4 * schedule.start_up_s)
    yield Slowdown(imports, 0, "gone", store=store, read_bytes_per_s=2e7)
    yield Slowdown(loading, 0, "idle", store=store, read_bytes_per_s=1e9)
    yield Slowdown(barrier, 0, "idle", nodes[0], rng.choice([None, first_gpu]), store, read_bytes_per_s=5e7)

    at_us, is_evaluation = barrier.end_us, False
    checkpoint = _checkpoint(rng, nodes, first_gpu, store)
    evaluation = Slowdown(TimeSpan(0, 0), 0, "evaluating", nodes[0], first_gpu)
    while (at_us := at_us + round(schedule.work_s * rng.uniform(0.9, 1.1) * MICRO)) < run.end_us:
        length_s = (schedule.evaluation_s if is_evaluation else schedule.checkpoint_s) * rng.uniform(0.8, 1)
        span = lasting(at_us, length_s)
        yield (evaluation if is_evaluation else checkpoint)._replace(span=span)
        at_us, is_evaluation = span.end_us, bool(schedule.evaluation_s) and not is_evaluation


def _checkpoint(rng: random.Random, nodes: Sequence[str], first_gpu: int, store: Store) -> Slowdown:
    saving = Slowdown(TimeSpan(0, 0), 0, store=store, written_bytes_per_s=log_uniform(rng, 1e8, 3e9))
    return rng.choice(
        [
            saving._replace(rank_state="idle", node=nodes[0], gpu=first_gpu),  # One rank saves for all.
            saving._replace(rank_state="idle", node=rng.choice(nodes)),  # One replica saves its shards.
            saving._replace(node=rng.choice(nodes)),  # A process without a GPU writes.
            saving._replace(rank_state="idle"),  # Every rank saves its own shard.
        ]
    )


class JobProfile(NamedTuple):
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
    gpu_paces: tuple[float, ...] = (1,) * 8
    later_nodes_pace: float = 1
    limit_minutes: int = 90
    metadata_ops_per_s: int = 20
    minutes: tuple[int, int] = (20, 35)
    """The shortest and the longest run time."""
    stage_loads: tuple[float, ...] = (1,)
    """The load of each pipeline stage. A light stage spins while it waits, unlike a low `gpu_paces`."""
    computing_w: float = 690
    """What a typical H100 would draw in this job's kernels, at the top clock."""
    step_s: float = 2.3
    nvlink_bytes_per_s: float = 60e9
    rdma_bytes_per_s: float = 24e9
    schedule: PauseSchedule | None = None
    workload: str | None = None
    """Its kind of Kubernetes object, if it is a pod. Its account is then its namespace."""


TRAINING = JobProfile(
    "pretrain", "user01", "language", 96, 30, 900, 700, gpus=8, schedule=PauseSchedule(40, 420, 15)
)
_TUNING = TRAINING._replace(name="finetune", user="user02", load=0.8)
_SOLVING = JobProfile("cfd", "user04", "fluids", 64, 63, 600, 510)
_SIDE_JOB = JobProfile("assemble", "user05", "genomes", 31, 30, 200, 170)
ON_WHOLE_GPUS = (
    TRAINING,
    _TUNING._replace(name="one-gpu-script", gpu_paces=(1,) + (0,) * 7, busy_cores=3, used_gib=45),
    _TUNING,
    TRAINING._replace(
        name="segment", user="user03", account="vision", load=0.12, busy_cores=90, metadata_ops_per_s=24_000
    ),
    _TUNING._replace(name="pipeline-parallel", gpu_paces=(1,) * 6 + (0.45, 0.4)),
)
ON_MIG_GPUS = (
    JobProfile("serve-chat", "user03", "vision", 48, 12, 256, 200, gpus=12, load=0.8, workload="Deployment"),
)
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


def any_training(rng: random.Random, gpus: int, minutes: tuple[int, int]) -> JobProfile:
    """A random healthy training job with `gpus` GPUs on each node."""
    stages = [rng.uniform(0.7, 1) for _ in range(rng.choice([1, 1, 1, 2, 4, 8]))]
    return TRAINING._replace(
        cores=12 * gpus,
        busy_cores=rng.uniform(2, 6) * gpus,
        memory_gib=110 * gpus,
        used_gib=rng.uniform(30, 90) * gpus,
        gpus=gpus,
        load=rng.choice([1, 1, 0.98, 0.95, 0.85, 0.7]),
        limit_minutes=2 * minutes[1],
        minutes=minutes,
        stage_loads=tuple(load / max(stages) for load in stages),
        computing_w=rng.uniform(420, 820),
        step_s=rng.uniform(0.4, 12),
        nvlink_bytes_per_s=rng.uniform(5e9, 120e9),
        rdma_bytes_per_s=rng.uniform(1e9, 24e9),
        schedule=PauseSchedule(
            start_up_s=rng.uniform(60, 300),
            work_s=rng.uniform(480, 1800),
            checkpoint_s=rng.uniform(20, 300),
            evaluation_s=rng.choice([0, rng.uniform(30, 240)]),
        ),
    )


def light_training(rng: random.Random, profile: JobProfile) -> JobProfile:
    """The same job with work that reads fully busy at little more than the power of a hang.

    It is either a tiny model, with 1% memory activity, or one that mostly exchanges data.
    """
    load, computing_share = rng.choice([(0.97, 0.025), (1, 0.13)])
    return profile._replace(load=load, stage_loads=(computing_share,))


class SimulatedJob(NamedTuple):
    job_id: str
    profile: JobProfile
    span: TimeSpan
    nodes: tuple[str, ...]
    gpus: range
    """The indices of its GPUs, which are the same on each node."""
    pauses: tuple[Slowdown, ...] = ()
    final_state: str = "COMPLETED"

    @property
    def pgid(self) -> int:
        return int(self.job_id.rpartition("-")[2]) * 20

    def pace_on(self, node: str) -> float:
        return 1 if node == self.nodes[0] else self.profile.later_nodes_pace

    def usual_activity(self, node: str, gpu: int) -> Activity:
        profile, place, ranks = self.profile, self.gpus.index(gpu), len(self.nodes) * len(self.gpus)
        rank = self.nodes.index(node) * len(self.gpus) + place
        pace = self.pace_on(node) * profile.gpu_paces[place]
        busy = profile.load * pace
        computing = (
            busy * (1 - _IN_COLLECTIVES) * profile.stage_loads[rank * len(profile.stage_loads) // ranks]
        )
        return Activity(computing, computing, busy - computing, busy)
