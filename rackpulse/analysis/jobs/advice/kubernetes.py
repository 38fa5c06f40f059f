"""Advice for pods, where it differs from Slurm's. An option is a path in a container's `resources`."""

from rackpulse.analysis.arithmetic import round_up
from rackpulse.analysis.jobs.advice import (
    TARGET_BUSY_SHARE,
    Advice,
    Adviser,
    cores,
    gpus,
    most_on_a_node,
    requests,
    unused_nodes,
)
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, size, slurm_duration

_MILLICORE_STEP = 100


def _advise_request(job: Row, evidence: str, path: str, amount: str, ending: str) -> Advice:
    """Use is measured by node, so it gives a single pod's need only if each node has one pod."""
    if job["pods"] == job["nodes"]:
        return Advice(evidence, f"Set resources.{path} to {amount} {ending}.", (f"{path}={amount}",))
    return Advice(evidence, f"Let resources.{path} of its pods on one node add up to {amount} {ending}.")


def _memory(job: Row, limits: JobThresholds) -> Advice | None:
    if not (advice := requests.memory(job, limits)):
        return None
    amount = advice.options[0].removeprefix("--mem=") + "i"
    margin = f"to leave a margin of {limits.memory_margin_pct:g}% or more"
    return _advise_request(job, advice.evidence, "requests.memory", amount, margin)


def _out_of_memory(job: Row, limits: JobThresholds) -> Advice | None:
    if not requests.ran_out_of_memory(job):
        return None
    peak_bytes = most_on_a_node(job, "mem_needed_bytes")
    evidence = "The kernel killed a container for lack of memory."
    evidence += f" It was last seen with {size(peak_bytes)} on a node." if peak_bytes else ""
    # We do not know its limit, which may be far above both its request and what the samples saw.
    change = "Raise resources.limits.memory and resources.requests.memory, or hold less in memory at once."
    return Advice(evidence, change)


def _out_of_time(job: Row, limits: JobThresholds) -> Advice | None:
    if job["state"] != "TIMEOUT":
        return None
    evidence = f"Kubernetes ended it at its deadline, after {slurm_duration(job['elapsed_s'])}."
    return Advice(evidence, "Raise activeDeadlineSeconds, or save checkpoints so that another job can go on.")


def _low_cpu_use(job: Row, limits: JobThresholds) -> Advice | None:
    busiest, share_pct = most_on_a_node(job, "busy_cores"), job["cpu_efficiency_pct"]
    if busiest is None or share_pct is None or share_pct >= limits.low_cpu_pct or cores.may_feed_gpus(job):
        return None
    had = most_on_a_node(job, "cores") or 0
    millicores = round_up(1000 * busiest / TARGET_BUSY_SHARE, _MILLICORE_STEP)
    if had - millicores / 1000 < 1 or unused_nodes(job, limits):  # Less than a core is not worth a change.
        return None
    evidence = f"It used {share_pct:.0f}% of its requested CPU time, at most {busiest:.2f} cores a node."
    return _advise_request(job, evidence, "requests.cpu", f"{millicores}m", "or find what it waits for")


def _unused_node(job: Row, limits: JobThresholds) -> Advice | None:
    unused = unused_nodes(job, limits)
    with_gpus = {gpu["node"] for gpu in job["per_gpu"]}
    # A launcher or a head has little to do, and may well have a node to itself.
    if len(unused) == 1 and (unused[0] not in with_gpus if with_gpus else job["workload"] != "Job"):
        return None
    advice = cores.unused_node(job, limits)
    return advice and Advice(advice.evidence, "Run fewer pods, or check that the program starts in each.")


def _fewer_gpus(adviser: Adviser, other_way: str) -> Adviser:
    """Reword an adviser's sbatch options as a total number of GPUs."""

    def advise(job: Row, limits: JobThresholds) -> Advice | None:
        if not (advice := adviser(job, limits)) or not advice.options:
            return advice
        asked = {name: int(value) for name, value in (option.split("=") for option in advice.options)}
        count = asked.get("--gpus") or asked["--nodes"] * asked["--gpus-per-node"]
        change = f"Ask for {counted(count, 'GPU')} in all in its pods' resources.limits, or {other_way}."
        return Advice(advice.evidence, change)

    return advise


ADVISERS: dict[str, Adviser | None] = {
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
"""By kind of finding, the adviser that replaces Slurm's. None means that pods never get that finding."""
