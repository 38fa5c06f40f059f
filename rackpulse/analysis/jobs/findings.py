"""What a job could do better. Each finding gives its evidence and a change to make."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from rackpulse.analysis.hostlists import fold
from rackpulse.analysis.jobs.metrics import spread
from rackpulse.analysis.jobs.runs import ENDED
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import clock_span, counted, gpu_name, size
from rackpulse.model.settings import JobThresholds

_MIB, _GIB = 2**20, 2**30
_NAMED_GPUS = 4
_TARGET_CPU_SHARE = 0.9


class Finding(NamedTuple):
    kind: str
    title: str
    evidence: str
    change: str


class Verdict(NamedTuple):
    findings: list[Finding]
    not_judged: str | None = None
    """Why not."""
    unchecked: tuple[str, ...] = ()
    """What a judged job was not checked for, and why."""


Advice = tuple[str, str] | None
"""Evidence and change."""


def judge(job: Row, limits: JobThresholds) -> Verdict:
    """`job` is a summary, with `per_node`, `per_gpu` and `node_wide` as lists."""
    reason = _why_not_judged(job, limits)
    kinds = ["out_of_memory"] if reason else list(_RULES)  # That one is a fact, however short the job.
    findings = [
        Finding(kind, _RULES[kind].title, *advice)
        for kind in kinds
        if (advice := _RULES[kind].check(job, limits))
    ]
    return Verdict(findings, reason, () if reason else tuple(_unchecked(job)))


def _why_not_judged(job: Row, limits: JobThresholds) -> str | None:
    if job["elapsed_s"] < limits.least_runtime_s:
        least = clock_span(limits.least_runtime_s)
        return f"it is too short: it has run {clock_span(job['elapsed_s'])}, and findings need {least}"
    if job["basis"] is None:
        return "it was not measured: no node has samples of it, and Slurm gave no CPU time"
    if job["basis"] == "samples" and job["measured_pct"] < limits.least_measured_pct:
        share = f"{math.floor(job['measured_pct'])}%"
        return f"it was not measured enough: samples cover only {share} of its nodes' time"
    if job["cpu_efficiency_pct"] is None and job["busy_cores"] is None and job["gpu_efficiency_pct"] is None:
        return "it was not measured: neither its CPU time nor its GPUs could be read"
    return None


def _unchecked(job: Row) -> Iterator[str]:
    if job["cpu_efficiency_pct"] is None:
        yield "cores: their reservation or use is unknown"
    if job["gpus"] is None:
        yield "GPUs and low CPU use: its reservation of GPUs is unknown"
    elif job["gpus"] > len(_measured_gpus(job)):
        yield f"GPUs: {job['gpus'] - len(_measured_gpus(job))} of its {job['gpus']} were not measured"
    if not _ran_its_course(job):
        yield "memory and time requests: only a job that ran to its end shows what it needs"
    else:
        if _peak_on_a_node_bytes(job) is None:
            yield "the memory request: its limit, or its peak on each node, is unknown"
        if job["time_efficiency_pct"] is None:
            yield "the time request: no limit is known"


def _ran_its_course(job: Row) -> bool:
    return job["state"] in ("COMPLETED", ENDED) and not job["oom_kills"]


def _measured_gpus(job: Row) -> list[Row]:
    return [gpu for gpu in job["per_gpu"] if gpu["util_pct"] is not None]


def _working_gpus(job: Row, limits: JobThresholds) -> list[Row]:
    return [gpu for gpu in _measured_gpus(job) if gpu["util_pct"] >= limits.idle_gpu_pct]


def _unused_nodes(job: Row, limits: JobThresholds) -> list[str]:
    """None are, if all are: then the job as a whole is idle."""
    at_work = {
        gpu["node"]
        for gpu in job["per_gpu"]
        if gpu["util_pct"] is None or gpu["util_pct"] >= limits.idle_gpu_pct
    }
    unused = [
        node["node"]
        for node in job["per_node"]
        if node["busy_cores"] is not None
        and node["busy_cores"] < limits.idle_node_cores
        and node["node"] not in at_work
    ]
    return unused if len(unused) < len(job["per_node"]) else []


def _idle_gpus(job: Row, limits: JobThresholds) -> Advice:
    idle = [gpu for gpu in _measured_gpus(job) if gpu["util_pct"] < limits.idle_gpu_pct]
    if not idle:
        return None
    others = f" and {len(idle) - _NAMED_GPUS} more" if idle[_NAMED_GPUS:] else ""
    names = ", ".join(map(gpu_name, idle[:_NAMED_GPUS])) + others
    total = max(job["gpus"] or 0, len(job["per_gpu"]))
    evidence = f"{len(idle)} of {counted(total, 'GPU')} stayed under {limits.idle_gpu_pct:g}% busy: {names}."
    if len(idle) == total:
        return evidence, "Check that the program finds its GPUs. If it needs none, drop --gpus and --gres."
    return evidence, f"Ask for --gpus={total - len(idle)}, or start one process for each GPU."


def _low_gpu_use(job: Row, limits: JobThresholds) -> Advice:
    working = _working_gpus(job, limits)
    mean_pct = sum(gpu["util_pct"] for gpu in working) / len(working) if working else math.inf
    if mean_pct > limits.low_gpu_pct:
        return None
    smaller = (
        f"--gpus={math.ceil(len(working) / 2)}" if len(working) > 1 else "a MIG instance or a smaller GPU"
    )
    return (
        f"The GPUs that it used were {mean_pct:.0f}% busy on average.",
        f"Feed them faster, with larger batches or more data loaders, or try {smaller}.",
    )


def _unused_node(job: Row, limits: JobThresholds) -> Advice:
    if not (unused := _unused_nodes(job, limits)):
        return None
    return (
        f"{len(unused)} of {job['nodes']} nodes kept under {limits.idle_node_cores:g} cores busy: "
        f"{fold(unused)}.",
        f"Ask for --nodes={job['nodes'] - len(unused)}, or start the program on all of them with srun.",
    )


def _is_serial(job: Row, limits: JobThresholds) -> bool:
    busy = job["busy_cores"]
    is_one_core = busy is not None and limits.serial_least_cores <= busy <= limits.serial_most_cores
    return is_one_core and (job["cores"] or 0) > 1 and not _may_have_gpus(job)


def _may_have_gpus(job: Row) -> bool:
    """Cores that only feed GPUs are rightly idle much of the time."""
    return bool(job["gpus"] != 0 or job["per_gpu"])


def _serial_code(job: Row, limits: JobThresholds) -> Advice:
    if not _is_serial(job, limits):
        return None
    return (
        f"It kept {job['busy_cores']:.2f} of its {job['cores']} cores busy, as one thread does.",
        "Ask for --ntasks=1 --cpus-per-task=1, or tell the program how many threads to use.",
    )


def _low_cpu_use(job: Row, limits: JobThresholds) -> Advice:
    share_pct = job["cpu_efficiency_pct"]
    if share_pct is None or share_pct >= limits.low_cpu_pct or not job["cores"] or _may_have_gpus(job):
        return None
    if _is_serial(job, limits) or _unused_nodes(job, limits):
        return None
    busy = job["cores"] * share_pct / 100
    evidence = f"It kept {busy:.2f} of its {counted(job['cores'], 'core')} busy, which is {share_pct:.0f}%."
    if busy < limits.idle_node_cores:
        return evidence, "It did next to nothing. End idle sessions with scancel, or find what it waits for."
    enough = math.ceil(busy / _TARGET_CPU_SHARE)
    if enough >= job["cores"]:
        return evidence, "Find what it waits for, such as files or the network."
    flags = f"--cpus-per-task={enough} or --ntasks={enough}" if job["nodes"] == 1 else f"--ntasks={enough}"
    return evidence, f"Ask for fewer cores ({flags}), or find what they wait for."


def _peak_on_a_node_bytes(job: Row) -> int | None:
    """None unless every node's is known: one of them may have needed all that it had."""
    if job["mem_efficiency_pct"] is None or job["mem_peak_bytes"] is None or not job["mem_limit_bytes"]:
        return None
    if job["basis"] == "accounting":
        return job["mem_peak_bytes"] if job["nodes"] == 1 else None
    return int(max(node["mem_peak_bytes"] for node in job["per_node"]))


def _memory_request(job: Row, limits: JobThresholds) -> Advice:
    peak_bytes = _peak_on_a_node_bytes(job)
    if not _ran_its_course(job) or peak_bytes is None or job["mem_efficiency_pct"] >= limits.low_memory_pct:
        return None
    each_bytes = job["mem_limit_bytes"] / job["nodes"]
    enough_bytes, flag = _memory_flag(peak_bytes * (1 + limits.memory_margin_pct / 100))
    if (each_bytes - peak_bytes) < limits.least_unused_memory_gib * _GIB or enough_bytes >= each_bytes:
        return None
    where = "" if job["nodes"] == 1 else " on a node"
    return (
        f"It used at most {size(peak_bytes)} of {size(each_bytes)}{where}.",
        f"Ask for {flag}, which leaves a margin of {limits.memory_margin_pct:g}% or more.",
    )


def _out_of_memory(job: Row, limits: JobThresholds) -> Advice:
    if not job["oom_kills"] and job["state"] != "OUT_OF_MEMORY":
        return None
    victims = counted(job["oom_kills"], "process") if job["oom_kills"] else "it"
    evidence = f"The kernel killed {victims} for lack of memory."
    if not job["mem_limit_bytes"] or not job["nodes"]:
        return evidence, "Ask for more memory with --mem."
    each_bytes = job["mem_limit_bytes"] / job["nodes"]
    return f"{evidence} Its limit was {size(each_bytes)} a node.", f"Try {_memory_flag(2 * each_bytes)[1]}."


def _memory_flag(needed_bytes: float) -> tuple[int, str]:
    if needed_bytes < 0.9 * _GIB:
        mib = max(math.ceil(needed_bytes / _MIB / 100), 1) * 100
        return mib * _MIB, f"--mem={mib}M"
    gib = math.ceil(needed_bytes / _GIB)
    return gib * _GIB, f"--mem={gib}G"


def _time_request(job: Row, limits: JobThresholds) -> Advice:
    share_pct = job["time_efficiency_pct"]
    if job["state"] != "COMPLETED" or share_pct is None or share_pct > limits.low_time_pct:
        return None
    enough_s = max(math.ceil(job["elapsed_s"] * (1 + limits.time_margin_pct / 100) / 300), 1) * 300
    if enough_s >= job["time_limit_s"]:
        return None
    return (
        f"It ran {clock_span(job['elapsed_s'])} of the {clock_span(job['time_limit_s'])} that it asked for.",
        f"Ask for --time={clock_span(enough_s)}: shorter jobs tend to start sooner.",
    )


def _node_imbalance(job: Row, limits: JobThresholds) -> Advice:
    nodes = [node for node in job["per_node"] if node["busy_cores"] is not None and node["cores"]]
    if len(nodes) < 2 or _may_have_gpus(job) or _unused_nodes(job, limits):
        return None
    # Nodes that gave it different numbers of cores are rightly unequal.
    shares_pct = {node["node"]: 100 * node["busy_cores"] / node["cores"] for node in nodes}
    are_alike = len({node["cores"] for node in nodes}) == 1
    imbalance = (job["node_imbalance"] if are_alike else None) or spread(shares_pct.values()) or 0
    least, most = min(shares_pct, key=shares_pct.__getitem__), max(shares_pct, key=shares_pct.__getitem__)
    if (
        100 * imbalance <= limits.imbalance_pct
        or max(node["busy_cores"] for node in nodes) < limits.idle_node_cores
    ):
        return None
    return (
        f"One node stayed {100 * imbalance:.0f}% behind the busiest. On average {least} used "
        f"{shares_pct[least]:.0f}% of its cores, and {most} {shares_pct[most]:.0f}%.",
        "Spread tasks evenly with --ntasks-per-node, and check how the program divides its work.",
    )


def _gpu_imbalance(job: Row, limits: JobThresholds) -> Advice:
    working = sorted(_working_gpus(job, limits), key=lambda gpu: gpu["util_pct"])
    if 100 * (spread(gpu["util_pct"] for gpu in working) or 0) <= limits.imbalance_pct:
        return None
    least, most = working[0], working[-1]
    if most["util_pct"] <= limits.low_gpu_pct:
        return None
    return (
        f"{gpu_name(least)} was {least['util_pct']:.0f}% busy, and {gpu_name(most)} {most['util_pct']:.0f}%.",
        "Split the batch or the layers evenly, and give each rank its own GPU with --gpus-per-task=1.",
    )


def _metadata_storm(job: Row, limits: JobThresholds, *, is_shared: bool) -> Advice:
    if (job["max_mds"] or 0) <= limits.metadata_ops_per_s or is_shared != ("max_mds" in job["node_wide"]):
        return None
    doubt = " Other jobs shared a node, so the calls may be theirs." if is_shared else ""
    return (
        f"A node made {job['max_mds']:,.0f} Lustre metadata calls a second at the peak.{doubt}",
        "Pack small files into a few large ones (tar, HDF5), or copy them to the node's $TMPDIR first.",
    )


class _Rule(NamedTuple):
    title: str
    check: Callable[[Row, JobThresholds], Advice]


_RULES = {
    "out_of_memory": _Rule("Out of memory", _out_of_memory),
    "idle_gpus": _Rule("Idle GPUs", _idle_gpus),
    "low_gpu_use": _Rule("Low GPU use", _low_gpu_use),
    "unused_node": _Rule("Unused node", _unused_node),
    "serial_code": _Rule("Serial code on many cores", _serial_code),
    "low_cpu_use": _Rule("Low CPU use", _low_cpu_use),
    "node_imbalance": _Rule("Uneven nodes", _node_imbalance),
    "gpu_imbalance": _Rule("Uneven GPUs", _gpu_imbalance),
    "memory_over_requested": _Rule("Memory over-requested", _memory_request),
    "time_over_requested": _Rule("Time over-requested", _time_request),
    "metadata_storm": _Rule("Metadata storm", partial(_metadata_storm, is_shared=False)),
    "shared_metadata_storm": _Rule(
        "Metadata storm on a shared node", partial(_metadata_storm, is_shared=True)
    ),
}
TITLES = {kind: rule.title for kind, rule in _RULES.items()}
