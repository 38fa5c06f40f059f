"""Advice on a job's requests for memory and time.

It is given only on firm evidence: too low a request kills the next job, and Slurm refuses too high a one.
"""

from rackpulse.analysis.arithmetic import round_up
from rackpulse.analysis.jobs.advice import Advice
from rackpulse.analysis.jobs.runs import ENDED
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.gpus.activity import is_idle
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted, size, slurm_duration

_MIB, _GIB = 2**20, 2**30
_TIME_STEP_S = 300
_MIN_RAISE = 1.25
"""A request is raised by at least this factor, since less is not worth another wait in the queue."""
_OFFERED_SHARE = 0.85
"""The share of a node's memory assumed open to jobs. Sites keep some back, and nodes cannot tell how much."""
_WHOLE_SHARE = 0.95
"""A job that had this share of a node's memory can get no more there."""
_USE_LESS = "hold less in memory at once, or spread the data over more nodes"
_NODE_SIZES = "`sinfo -e -o '%P %m'` gives the nodes' memory in MiB"
_CHECKPOINTS = "save checkpoints, so that another job can go on from the last"


def why_memory_is_unchecked(job: Row) -> str | None:
    if job["state"] not in ("COMPLETED", ENDED) or job["oom_kills"]:
        return "only a job that ran to its end shows what it needs"
    if not node_limit_bytes(job):
        return "no limit is known"
    return "its peak on some node is unknown" if needed_bytes(job) is None else None


def why_time_is_unchecked(job: Row) -> str | None:
    if not job["time_limit_s"]:
        return "no limit is known"
    if job["state"] != "COMPLETED":
        return "only a job that completed shows what it needs"
    return "an earlier run may have done much of the work" if job["run"] else None


def ran_out_of_memory(job: Row) -> bool:
    return bool(job["oom_kills"] or job["state"] == "OUT_OF_MEMORY")


def memory(job: Row, limits: JobThresholds) -> Advice | None:
    if why_memory_is_unchecked(job) or (peak_bytes := needed_bytes(job)) is None:
        return None
    each_bytes = job["mem_limit_bytes"] / job["nodes"]
    enough_bytes = _round_memory(peak_bytes * (1 + limits.memory_margin_pct / 100))
    if 100 * peak_bytes / each_bytes >= limits.low_memory_pct or enough_bytes >= each_bytes:
        return None
    if each_bytes - peak_bytes < limits.least_unused_memory_gib * _GIB:
        return None
    where, option = "" if job["nodes"] == 1 else " on a node", memory_option(enough_bytes)
    caution = " Check first that it ran to its end." if job["state"] == ENDED else ""
    return Advice(
        f"It used at most {size(peak_bytes)} of {size(node_limit_bytes(job))}{where}.",
        f"Ask for {option} to leave a margin of {limits.memory_margin_pct:g}% or more.{caution}",
        (option,),
    )


def out_of_memory(job: Row, limits: JobThresholds) -> Advice | None:
    if not ran_out_of_memory(job):
        return None
    victims = counted(job["oom_kills"], "process") if job["oom_kills"] else "it"
    at_least = "at least " if job["oom_kills"] and job["state"] == "OUT_OF_MEMORY" else ""
    evidence = f"The kernel killed {at_least}{victims} for lack of memory."
    if not (had_bytes := node_limit_bytes(job)):
        return Advice(evidence, f"No limit of its own is known. If it had whole nodes, {_USE_LESS}.")
    # Summaries of earlier releases lack the nodes' memory.
    node_bytes = min(filter(None, (node.get("mem_total_bytes") for node in job["per_node"])), default=0)
    evidence += f" It had up to {size(had_bytes)} a node"
    evidence += f", and its nodes have {size(node_bytes)}." if node_bytes else "."
    offered_bytes = _OFFERED_SHARE * node_bytes // _GIB * _GIB
    granted_bytes = job["partition_most_mem_bytes"] or 0
    more_bytes = min(_round_memory(2 * had_bytes), max(offered_bytes, granted_bytes))
    if more_bytes >= _MIN_RAISE * had_bytes:
        option = memory_option(more_bytes)
        if more_bytes <= offered_bytes:
            return Advice(evidence, f"Try {option} next.", (option,))
        larger = "Other nodes of its partition have more. " if 0 < node_bytes < more_bytes else ""
        change = f"{larger}Try {option} if its partition allows that: {_NODE_SIZES}. If not, {_USE_LESS}."
        return Advice(evidence, change, (option,))
    if not node_bytes:
        return Advice(evidence, f"Raise --mem if the nodes have more: {_NODE_SIZES}. If not, {_USE_LESS}.")
    if had_bytes < _WHOLE_SHARE * node_bytes:
        change = f"Ask for --mem=0 to get all that a node offers. If that is too little, {_USE_LESS}."
        return Advice(evidence, change, ("--mem=0",))
    return Advice(evidence, f"These nodes have no more to give: {_USE_LESS}.")


def time(job: Row, limits: JobThresholds) -> Advice | None:
    if why_time_is_unchecked(job) or job["time_efficiency_pct"] > limits.low_time_pct:
        return None
    enough_s = round_up(job["elapsed_s"] * (1 + limits.time_margin_pct / 100), _TIME_STEP_S)
    if enough_s >= job["time_limit_s"]:
        return None
    option = f"--time={slurm_duration(enough_s)}"
    return Advice(
        f"It ran {slurm_duration(job['elapsed_s'])} of the {slurm_duration(job['time_limit_s'])} "
        "that it asked for.",
        f"Ask for {option} since shorter jobs tend to start sooner.",
        (option,),
    )


def out_of_time(job: Row, limits: JobThresholds) -> Advice | None:
    if job["state"] != "TIMEOUT":
        return None
    had_s = job["time_limit_s"] or max(job["elapsed_s"] // 60, 1) * 60  # Slurm's limits are whole minutes.
    evidence = f"Slurm ended it at its limit of {slurm_duration(had_s)}."
    if _did_nothing(job, limits):
        return Advice(evidence, "It did next to nothing, so more time would not help.")
    twice_s, granted_s = 2 * had_s, job["partition_longest_s"] or 0
    others_had_more = granted_s >= _MIN_RAISE * had_s
    option = f"--time={slurm_duration(min(twice_s, granted_s) if others_had_more else twice_s)}"
    return Advice(  # Beyond its partition's limit a job is refused, or waits for ever.
        evidence,
        f"Try {option} if its partition allows that, which `sinfo -o '%P %l'` tells. If not, {_CHECKPOINTS}.",
        (option,) if others_had_more else (),
    )


def needed_bytes(job: Row) -> int | None:
    """Return the memory needed on the fullest node, or None unless every node's need is known."""
    if job["basis"] == "accounting":
        return job["mem_peak_bytes"] if job["nodes"] == 1 else None
    needs = [node["mem_needed_bytes"] for node in job["per_node"]]
    return None if None in needs or len(needs) < (job["nodes"] or 1) else int(max(needs))


def node_limit_bytes(job: Row) -> float:
    """Return the job's largest memory limit on any node, or 0 if that is unknown."""
    if not job["mem_limit_bytes"] or not job["nodes"]:
        return 0
    limits = [node["mem_limit_bytes"] or 0 for node in job["per_node"]]
    return float(max([job["mem_limit_bytes"] / job["nodes"], *limits]))


def memory_option(size_bytes: float) -> str:
    mib = max(int(size_bytes // _MIB), 1)
    return f"--mem={mib}M" if mib % 1024 else f"--mem={mib // 1024}G"


def _round_memory(size_bytes: float) -> int:
    return round_up(size_bytes, 100 * _MIB if size_bytes < 0.9 * _GIB else _GIB)


def _did_nothing(job: Row, limits: JobThresholds) -> bool:
    """Only samples can tell: accounting misses the CPU time of processes that were killed."""
    if job["basis"] != "samples" or job["measured_pct"] < limits.least_measured_pct:
        return False
    gpus_pct = 0 if job["gpus"] == 0 else job["gpu_efficiency_pct"]
    if job["busy_cores"] is None or gpus_pct is None:
        return False
    return bool(job["busy_cores"] < limits.idle_node_cores and is_idle(gpus_pct, limits.idle_gpu_pct))
