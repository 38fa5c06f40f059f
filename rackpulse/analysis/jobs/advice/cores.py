"""Cores and nodes that do little or nothing. One thread on each physical core counts as full use."""

import math

from rackpulse.analysis.hostlists import fold
from rackpulse.analysis.jobs.advice import Advice, gpus
from rackpulse.analysis.jobs.metrics import spread
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import counted
from rackpulse.model.settings import JobThresholds

_TARGET_SHARE = 0.9
_MAY_BE_SMT_PCT = (40, 51)


def may_feed_gpus(job: Row) -> bool:
    """Such cores are rightly idle much of the time. Of an imported job, that may be all that is known."""
    return bool(job["gpus"] or job["per_gpu"] or (job["gpus"] is None and job["origin"] != "imported"))


def unused_node(job: Row, limits: JobThresholds) -> Advice:
    if not (unused := _unused_nodes(job, limits)):
        return None
    return (
        f"{len(unused)} of {job['nodes']} nodes averaged under {limits.idle_node_cores:g} busy cores: "
        f"{fold(unused)}.",
        f"Ask for --nodes={job['nodes'] - len(unused)}, or start the program on all of them with srun.",
    )


def serial_code(job: Row, limits: JobThresholds) -> Advice:
    busy = job["busy_cores"]
    if busy is None or not limits.serial_least_cores <= busy <= limits.serial_most_cores:
        return None
    if _physical_cores(job) <= 1 or may_feed_gpus(job):
        return None
    return (
        f"It kept {busy:.2f} of its {job['cores']} cores busy, as one thread does.{_doubts(job)}",
        "Ask for --ntasks=1 --cpus-per-task=1, or tell the program how many threads to use.",
    )


def low_use(job: Row, limits: JobThresholds) -> Advice:
    if job["cpu_efficiency_pct"] is None or not job["cores"] or may_feed_gpus(job):
        return None
    busy, physical = job["cores"] * job["cpu_efficiency_pct"] / 100, _physical_cores(job)
    if 100 * busy / physical >= limits.low_cpu_pct or serial_code(job, limits) or _unused_nodes(job, limits):
        return None
    cores = counted(physical, "core" if physical == job["cores"] else "physical core")
    evidence = f"It kept {busy:.2f} of its {cores} busy, which is {100 * busy / physical:.0f}%.{_doubts(job)}"
    if busy < limits.idle_node_cores:
        return evidence, "It did next to nothing. End idle sessions with scancel, or find what it waits for."
    if (enough := math.ceil(busy / _TARGET_SHARE)) >= physical:
        return evidence, "Find what it waits for, such as files or the network."
    threads = f"--cpus-per-task={enough * (job['threads_per_core'] or 1)} or " if job["nodes"] == 1 else ""
    return evidence, f"Ask for fewer cores ({threads}--ntasks={enough}), or find what they wait for."


def imbalance(job: Row, limits: JobThresholds) -> Advice:
    """By the nodes' means, which no clock can bend, and as shares, since nodes may differ in size."""
    nodes = [node for node in job["per_node"] if node["busy_cores"] is not None and node["cores"]]
    if may_feed_gpus(job) or _unused_nodes(job, limits):
        return None
    shares_pct = {node["node"]: 100 * node["busy_cores"] / node["cores"] for node in nodes}
    if 100 * (spread(shares_pct.values()) or 0) <= limits.imbalance_pct:
        return None
    if all(node["busy_cores"] < limits.idle_node_cores for node in nodes):
        return None
    least, *_, most = sorted(shares_pct, key=shares_pct.__getitem__)
    return (
        f"On average {least} used {shares_pct[least]:.0f}% of its cores, and {most} {shares_pct[most]:.0f}%.",
        "Spread tasks evenly with --ntasks-per-node, and check how the program divides its work.",
    )


def _physical_cores(job: Row) -> int:
    return math.ceil((job["cores"] or 0) / (job["threads_per_core"] or 1))


def _doubts(job: Row) -> str:
    doubts = {
        " That may be fine if it had GPUs, which is not known.": job["gpus"] is None,
        " If its nodes have two threads a core, 50% is full use.": job["threads_per_core"] is None
        and _MAY_BE_SMT_PCT[0] <= (job["cpu_efficiency_pct"] or 0) <= _MAY_BE_SMT_PCT[1],
    }
    return "".join(doubt for doubt, holds in doubts.items() if holds)


def _unused_nodes(job: Row, limits: JobThresholds) -> list[str]:
    """None are, if all are: then the job as a whole is idle."""
    at_work = {gpu["node"] for gpu in job["per_gpu"] if not gpus.is_idle(gpu, limits)}
    unused = [
        node["node"]
        for node in job["per_node"]
        if node["busy_cores"] is not None
        and node["busy_cores"] < limits.idle_node_cores
        and node["node"] not in at_work
    ]
    return unused if len(unused) < len(job["per_node"]) else []
