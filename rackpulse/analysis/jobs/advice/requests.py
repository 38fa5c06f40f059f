"""Memory and time. Too low a request kills the next job, so these advise only on firm ground."""

import math

from rackpulse.analysis.jobs.advice import Advice
from rackpulse.analysis.jobs.runs import ENDED
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import clock_span, counted, size
from rackpulse.model.settings import JobThresholds

_MIB, _GIB = 2**20, 2**30
_TIME_STEP_S = 300


def why_memory_is_unchecked(job: Row) -> str | None:
    if job["state"] not in ("COMPLETED", ENDED) or job["oom_kills"]:
        return "only a job that ran to its end shows what it needs"
    if not job["mem_limit_bytes"]:
        return "no limit is known"
    return "its peak on some node is unknown" if _needed_bytes(job) is None else None


def why_time_is_unchecked(job: Row) -> str | None:
    if not job["time_limit_s"]:
        return "no limit is known"
    if job["state"] != "COMPLETED":
        return "only a job that completed shows what it needs"
    return "an earlier run may have done much of the work" if job["run"] else None


def memory(job: Row, limits: JobThresholds) -> Advice:
    if why_memory_is_unchecked(job) or (needed_bytes := _needed_bytes(job)) is None:
        return None
    each_bytes = job["mem_limit_bytes"] / job["nodes"]
    enough_bytes, flag = _memory_flag(needed_bytes * (1 + limits.memory_margin_pct / 100))
    if 100 * needed_bytes / each_bytes >= limits.low_memory_pct or enough_bytes >= each_bytes:
        return None
    if each_bytes - needed_bytes < limits.least_unused_memory_gib * _GIB:
        return None
    where = "" if job["nodes"] == 1 else " on a node"
    return (
        f"It used at most {size(needed_bytes)} of {size(_largest_limit_bytes(job))}{where}.",
        f"Ask for {flag}, which leaves a margin of {limits.memory_margin_pct:g}% or more.{_caution(job)}",
    )


def out_of_memory(job: Row, limits: JobThresholds) -> Advice:
    if not job["oom_kills"] and job["state"] != "OUT_OF_MEMORY":
        return None
    victims = counted(job["oom_kills"], "process") if job["oom_kills"] else "it"
    evidence = f"The kernel killed {victims} for lack of memory."
    if not job["mem_limit_bytes"] or not job["nodes"]:
        return evidence, "Ask for more memory with --mem."
    limit_bytes = _largest_limit_bytes(job)
    return f"{evidence} It had up to {size(limit_bytes)} a node.", f"Try {_memory_flag(2 * limit_bytes)[1]}."


def time(job: Row, limits: JobThresholds) -> Advice:
    if why_time_is_unchecked(job) or job["time_efficiency_pct"] > limits.low_time_pct:
        return None
    steps = math.ceil(job["elapsed_s"] * (1 + limits.time_margin_pct / 100) / _TIME_STEP_S)
    if (enough_s := max(steps, 1) * _TIME_STEP_S) >= job["time_limit_s"]:
        return None
    return (
        f"It ran {clock_span(job['elapsed_s'])} of the {clock_span(job['time_limit_s'])} that it asked for.",
        f"Ask for --time={clock_span(enough_s)}: shorter jobs tend to start sooner.{_caution(job)}",
    )


def _needed_bytes(job: Row) -> int | None:
    """On the fullest node. None unless every node's is known: one of them may have needed all that it had."""
    if job["basis"] == "accounting":
        return job["mem_peak_bytes"] if job["nodes"] == 1 else None
    needs = [node["mem_needed_bytes"] for node in job["per_node"]]
    return None if None in needs or len(needs) < job["nodes"] else int(max(needs))


def _largest_limit_bytes(job: Row) -> float:
    limits = [node["mem_limit_bytes"] or 0 for node in job["per_node"]]
    return float(max([job["mem_limit_bytes"] / job["nodes"], *limits]))


def _memory_flag(needed_bytes: float) -> tuple[int, str]:
    if needed_bytes < 0.9 * _GIB:
        mib = max(math.ceil(needed_bytes / _MIB / 100), 1) * 100
        return mib * _MIB, f"--mem={mib}M"
    gib = math.ceil(needed_bytes / _GIB)
    return gib * _GIB, f"--mem={gib}G"


def _caution(job: Row) -> str:
    if job["state"] == ENDED:
        return " Check first that it ran to its end."
    return " Check the array's other tasks first." if "_" in (job["alias"] or job["job_id"]) else ""
