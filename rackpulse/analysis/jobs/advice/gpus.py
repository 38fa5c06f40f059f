"""GPUs that do little or nothing."""

import math
from statistics import fmean

from rackpulse.analysis.jobs.advice import Advice
from rackpulse.analysis.jobs.metrics import spread
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import counted, gpu_name
from rackpulse.model.settings import JobThresholds

_NAMED = 4


def measured(job: Row) -> list[Row]:
    return [gpu for gpu in job["per_gpu"] if gpu["util_pct"] is not None]


def is_idle(gpu: Row, limits: JobThresholds) -> bool:
    return gpu["util_pct"] is not None and gpu["util_pct"] < limits.idle_gpu_pct


def idle(job: Row, limits: JobThresholds) -> Advice:
    gpus = [gpu for gpu in job["per_gpu"] if is_idle(gpu, limits)]
    if not gpus:
        return None
    names = ", ".join(map(gpu_name, gpus[:_NAMED])) + (
        f" and {len(gpus) - _NAMED} more" if gpus[_NAMED:] else ""
    )
    total = max(job["gpus"] or 0, len(job["per_gpu"]))
    evidence = (
        f"{len(gpus)} of {counted(total, 'GPU')} averaged under {limits.idle_gpu_pct:g}% busy: {names}."
    )
    if len(gpus) < total:
        return evidence, f"Ask for {_flags(job, total - len(gpus))}, or start one process for each GPU."
    if any(gpu["util_pct"] for gpu in gpus):
        return (
            evidence,
            "It uses GPUs only briefly. Run the rest of its work as a job without --gpus or --gres.",
        )
    return evidence, "Check that the program finds its GPUs. If it needs none, drop --gpus and --gres."


def low_use(job: Row, limits: JobThresholds) -> Advice:
    working = _working(job, limits)
    if not working or (mean_pct := fmean(gpu["util_pct"] for gpu in working)) > limits.low_gpu_pct:
        return None
    smaller = _flags(job, math.ceil(len(working) / 2)) if working[1:] else "a MIG instance or a smaller GPU"
    return (
        f"The GPUs that it used were {mean_pct:.0f}% busy on average.",
        f"Feed them faster, with larger batches or more data loaders, or try {smaller}.",
    )


def imbalance(job: Row, limits: JobThresholds) -> Advice:
    working = sorted(_working(job, limits), key=lambda gpu: gpu["util_pct"])
    if 100 * (spread(gpu["util_pct"] for gpu in working) or 0) <= limits.imbalance_pct:
        return None
    least, most = working[0], working[-1]
    if most["util_pct"] <= limits.low_gpu_pct:
        return None
    return (
        f"{gpu_name(least)} was {least['util_pct']:.0f}% busy, and {gpu_name(most)} {most['util_pct']:.0f}%.",
        "Split the batch or the layers evenly, and give each rank its own GPU with --gpus-per-task=1.",
    )


def _working(job: Row, limits: JobThresholds) -> list[Row]:
    return [gpu for gpu in measured(job) if not is_idle(gpu, limits)]


def _flags(job: Row, gpus: int) -> str:
    """Slurm refuses fewer GPUs than nodes."""
    return f"--nodes={gpus} --gpus={gpus}" if gpus < job["nodes"] else f"--gpus={gpus}"
