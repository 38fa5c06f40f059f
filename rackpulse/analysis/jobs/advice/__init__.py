"""The advisers behind a job's findings. Each returns its advice, or None if it finds nothing.

This module has what they share: the advice itself, and which of a job's GPUs and nodes did any work.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rackpulse.analysis.arithmetic import greatest, spread
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.gpus import activity
from rackpulse.model.rows import Row

TARGET_BUSY_SHARE = 0.9
"""An advised number of cores would be this busy."""


class Advice(NamedTuple):
    evidence: str
    change: str
    """What to do. No punctuation touches an sbatch option in it, so that the option is easy to copy."""
    options: tuple[str, ...] = ()
    """The sbatch options that make the change, such as `--mem=54G`."""


Adviser = Callable[[Row, JobThresholds], Advice | None]


def most_on_a_node(job: Row, column: str) -> float | None:
    return greatest(node[column] for node in job["per_node"])


def is_uneven(shares_pct: Sequence[float], limits: JobThresholds) -> bool:
    """Whether the shares differ both in proportion and in points. Tiny shares always differ in proportion."""
    gap_points = max(shares_pct, default=0) - min(shares_pct, default=0)
    gap_pct = 100 * (spread(shares_pct) or 0)
    return gap_points >= limits.least_imbalance_points and gap_pct > limits.imbalance_pct


def measured_gpus(job: Row) -> list[Row]:
    return [gpu for gpu in job["per_gpu"] if gpu["util_pct"] is not None]


def is_idle(gpu: Row, limits: JobThresholds) -> bool:
    return activity.is_idle(gpu["util_pct"], limits.idle_gpu_pct)


def working_gpus(job: Row, limits: JobThresholds) -> list[Row]:
    return [gpu for gpu in measured_gpus(job) if not is_idle(gpu, limits)]


def unused_nodes(job: Row, limits: JobThresholds) -> list[str]:
    """Return the nodes that did no work. If all were idle, return none: the whole job is idle then."""
    at_work = {gpu["node"] for gpu in job["per_gpu"] if not is_idle(gpu, limits)}
    unused = [
        node["node"]
        for node in job["per_node"]
        if node["busy_cores"] is not None
        and node["busy_cores"] < limits.idle_node_cores
        and node["node"] not in at_work
    ]
    return unused if len(unused) < len(job["per_node"]) else []


def used_node_count(job: Row, limits: JobThresholds) -> int:
    return int(job["nodes"] or 1) - len(unused_nodes(job, limits))
