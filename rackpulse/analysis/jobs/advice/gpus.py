"""Advice on GPUs that do little or nothing."""

import math
from collections import Counter
from statistics import fmean

from rackpulse.analysis.arithmetic import whole_sum
from rackpulse.analysis.jobs.advice import Advice, is_idle, is_uneven, used_node_count, working_gpus
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, gpu_name

_NAMED = 4
_FEED = "Feed them faster, with larger batches or more data loaders"


def idle(job: Row, limits: JobThresholds) -> Advice | None:
    gpus = [gpu for gpu in job["per_gpu"] if is_idle(gpu, limits)]
    if not gpus:
        return None
    total, more = _reserved(job), f" and {len(gpus) - _NAMED} more" if gpus[_NAMED:] else ""
    names = ", ".join(map(gpu_name, gpus[:_NAMED])) + more
    share = f"{len(gpus)} of {counted(total, 'GPU')}"
    evidence = f"{share} averaged under {limits.idle_gpu_pct:g}% busy: {names}."
    if len(gpus) == total and any(gpu["util_pct"] for gpu in gpus):
        return Advice(evidence, "It uses GPUs only briefly. Run the rest of its work as a job without any.")
    if len(gpus) == total:
        return Advice(evidence, "Check that the program finds its GPUs. If it needs none, ask for none.")
    if used_node_count(job, limits) >= total:
        return Advice(evidence, "Start one process for each GPU, or fit the job on fewer nodes.")
    options = without_idle(job, limits)
    return Advice(evidence, f"Ask for {' '.join(options)} or start one process for each GPU.", options)


def without_idle(job: Row, limits: JobThresholds) -> tuple[str, ...]:
    """Return the options for only the nodes and GPUs that were used. Each node gets at least one GPU."""
    nodes, total = used_node_count(job, limits), _reserved(job)
    if not total:
        return (f"--nodes={nodes}",)
    kept = [gpu for gpu in job["per_gpu"] if not is_idle(gpu, limits)]
    gpus = max(total - len(job["per_gpu"]) + len(kept), nodes)
    is_even = len(job["per_gpu"]) == total and len(set(Counter(gpu["node"] for gpu in kept).values())) <= 1
    return _options(nodes, gpus, is_even=is_even)


def low_use(job: Row, limits: JobThresholds) -> Advice | None:
    working = working_gpus(job, limits)
    if not working or (mean_pct := fmean(gpu["util_pct"] for gpu in working)) > limits.low_gpu_pct:
        return None
    evidence = f"The GPUs that it used were {mean_pct:.0f}% busy on average."
    nodes = job["nodes"]
    fewer = nodes * math.ceil(len(working) / nodes / 2)
    # Where some are idle, giving those back comes first.
    if fewer < len(working) == _reserved(job) and _data_fits(working, fewer):
        options = _options(nodes, fewer, is_even=True)
        return Advice(evidence, f"{_FEED}, or try {' '.join(options)} instead.", options)
    if len(working) == 1 and "instance" not in working[0]["label"] and _data_fits(working, 0.5):
        smaller = "a smaller GPU or a part of one, such as a MIG instance"
        return Advice(evidence, f"{_FEED}, or try {smaller}, if the cluster has them.")
    return Advice(evidence, f"{_FEED}.")


def imbalance(job: Row, limits: JobThresholds) -> Advice | None:
    working = sorted(working_gpus(job, limits), key=lambda gpu: gpu["util_pct"])
    if not is_uneven([gpu["util_pct"] for gpu in working], limits):
        return None
    least, most = working[0], working[-1]
    return Advice(
        f"{gpu_name(least)} was {least['util_pct']:.0f}% busy, and {gpu_name(most)} {most['util_pct']:.0f}%.",
        "Split the batch or the layers evenly, and check that each rank selects a GPU of its own.",
    )


def _reserved(job: Row) -> int:
    return max(job["gpus"] or 0, len(job["per_gpu"]))


def _data_fits(gpus: list[Row], count: float) -> bool:
    """Whether the GPUs' peak memory fits on `count` of them. True if either size is unknown."""
    taken_bytes = whole_sum(gpu["mem_peak_bytes"] for gpu in gpus)
    sizes_bytes = [gpu["mem_total_bytes"] for gpu in gpus if gpu["mem_total_bytes"]]
    return taken_bytes is None or not sizes_bytes or taken_bytes <= count * min(sizes_bytes)


def _options(nodes: int, gpus: int, *, is_even: bool) -> tuple[str, ...]:
    """Prefer a count per node: Slurm may spread a total unevenly, which most launchers cannot handle."""
    if nodes > 1 and is_even and gpus % nodes == 0:
        return f"--nodes={nodes}", f"--gpus-per-node={gpus // nodes}"
    return f"--nodes={nodes}", f"--gpus={gpus}"
