"""Advice for pods, where it differs from Slurm's. An option is a path in a container's `resources`."""

import math
from collections.abc import Callable

from rackpulse.analysis.jobs.advice import Advice, cores, gpus, requests, unused_nodes
from rackpulse.analysis.jobs.metrics import greatest
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, size, slurm_duration

_TARGET_SHARE = 0.9
_MILLICORE_STEP = 100


def _set(job: Row, evidence: str, path: str, amount: str, ending: str) -> Advice:
    """Use is measured for each node, so it tells a pod's need only where each node has one."""
    if job["pods"] == job["nodes"]:
        return Advice(evidence, f"Set resources.{path} to {amount} {ending}.", (f"{path}={amount}",))
    return Advice(evidence, f"Let resources.{path} of its pods on one node add up to {amount} {ending}.")


def _memory(job: Row, limits: JobThresholds) -> Advice | None:
    if advice := requests.memory(job, limits):
        amount = advice.options[0].removeprefix("--mem=") + "i"
        return _set(
            job,
            advice.evidence,
            "requests.memory",
            amount,
            f"to leave a margin of {limits.memory_margin_pct:g}% or more",
        )
    return None


def _out_of_memory(job: Row, limits: JobThresholds) -> Advice | None:
    if not requests.ran_out_of_memory(job):
        return None
    peak_bytes = greatest(node["mem_needed_bytes"] for node in job["per_node"]) or 0
    evidence = "The kernel killed a container for lack of memory."
    evidence += f" It was last seen with {size(peak_bytes)} on a node." if peak_bytes else ""
    # We do not know its limit, which may be far above both its request and what the samples saw.
    return Advice(
        evidence,
        "Raise resources.limits.memory and resources.requests.memory, or hold less in memory at once.",
    )


def _out_of_time(job: Row, limits: JobThresholds) -> Advice | None:
    if job["state"] != "TIMEOUT":
        return None
    evidence = f"Kubernetes ended it at its deadline, after {slurm_duration(job['elapsed_s'])}."
    return Advice(evidence, "Raise activeDeadlineSeconds, or save checkpoints so that another job can go on.")


def _low_cpu_use(job: Row, limits: JobThresholds) -> Advice | None:
    busiest, share_pct = greatest(node["busy_cores"] for node in job["per_node"]), job["cpu_efficiency_pct"]
    if busiest is None or share_pct is None or share_pct >= limits.low_cpu_pct or cores.may_feed_gpus(job):
        return None
    had = greatest(node["cores"] for node in job["per_node"]) or 0
    millicores = max(math.ceil(1000 * busiest / _TARGET_SHARE / _MILLICORE_STEP), 1) * _MILLICORE_STEP
    if had - millicores / 1000 < 1 or unused_nodes(job, limits):  # Less than a core is not worth a change.
        return None
    evidence = f"It used {share_pct:.0f}% of its requested CPU time, at most {busiest:.2f} cores a node."
    return _set(job, evidence, "requests.cpu", f"{millicores}m", "or find what it waits for")


def _unused_node(job: Row, limits: JobThresholds) -> Advice | None:
    unused = unused_nodes(job, limits)
    with_gpus = {gpu["node"] for gpu in job["per_gpu"]}
    # A launcher or a head has little to do, and may well have a node to itself.
    if len(unused) == 1 and (unused[0] not in with_gpus if with_gpus else job["workload"] != "Job"):
        return None
    advice = cores.unused_node(job, limits)
    return advice and Advice(advice.evidence, "Run fewer pods, or check that the program starts in each.")


def _fewer_gpus(
    check: Callable[[Row, JobThresholds], Advice | None], other_way: str
) -> Callable[[Row, JobThresholds], Advice | None]:
    def advise(job: Row, limits: JobThresholds) -> Advice | None:
        if not (advice := check(job, limits)) or not advice.options:
            return advice
        asked = {name: int(value) for name, value in (option.split("=") for option in advice.options)}
        count = asked.get("--gpus") or asked["--nodes"] * asked["--gpus-per-node"]
        return Advice(
            advice.evidence,
            f"Ask for {counted(count, 'GPU')} in all in its pods' resources.limits, or {other_way}.",
        )

    return advise


CHECKS: dict[str, Callable[[Row, JobThresholds], Advice | None] | None] = {
    "out_of_memory": _out_of_memory,
    "out_of_time": _out_of_time,
    "idle_gpus": _fewer_gpus(gpus.idle, "start one process for each GPU"),
    "low_gpu_use": _fewer_gpus(gpus.low_use, "feed them faster, with larger batches or more data loaders"),
    "unused_node": _unused_node,
    "serial_code": None,
    "low_cpu_use": _low_cpu_use,
    "memory_over_requested": _memory,
    "time_over_requested": None,  # A shorter deadline starts no pod sooner.
}
"""These replace the checks of the same kind. None leaves one out."""
