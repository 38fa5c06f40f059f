"""Advice on cores and nodes that do little or nothing. One thread per physical core counts as full use."""

import math

from rackpulse.analysis.jobs.advice import (
    TARGET_BUSY_SHARE,
    Advice,
    gpus,
    is_uneven,
    most_on_a_node,
    unused_nodes,
    used_node_count,
)
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.hostlists import fold
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import counted

_MAY_BE_SMT_PCT = (40, 51)
_KILLED = ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED", "NODE_FAIL")


def may_feed_gpus(job: Row) -> bool:
    """Whether the job may have GPUs, in which case its cores are expected to be idle much of the time."""
    return bool(job["gpus"] or job["per_gpu"] or (job["gpus"] is None and job["origin"] != "imported"))


def unused_node(job: Row, limits: JobThresholds) -> Advice | None:
    if not (unused := unused_nodes(job, limits)):
        return None
    has_cores = job["cores"] and job["busy_cores"] is not None and not may_feed_gpus(job)
    options = _options(job, *_needed_layout(job, limits)) if has_cores else gpus.without_idle(job, limits)
    return Advice(
        f"{len(unused)} of {job['nodes']} nodes averaged under {limits.idle_node_cores:g} busy cores: "
        f"{fold(unused)}.",
        f"Ask for {' '.join(options)} or start the program on all of them with srun.",
        options,
    )


def serial_code(job: Row, limits: JobThresholds) -> Advice | None:
    if not _is_serial(job, limits):
        return None
    busy, options = job["busy_cores"], _options(job, 1, 1)
    return Advice(
        f"It kept {busy:.2f} of its {job['cores']} cores busy, as one thread does.{_caveats(job)}",
        f"Ask for {' '.join(options)} or tell the program how many threads or ranks to use.",
        options,
    )


def low_use(job: Row, limits: JobThresholds) -> Advice | None:
    if job["cpu_efficiency_pct"] is None or not job["cores"] or may_feed_gpus(job):
        return None
    busy, physical = _busy_cores(job), _physical_cores(job)
    if 100 * busy / physical >= limits.low_cpu_pct or _is_serial(job, limits) or unused_nodes(job, limits):
        return None
    cores = counted(physical, "core" if physical == job["cores"] else "physical core")
    evidence = (
        f"It kept {busy:.2f} of its {cores} busy, which is {100 * busy / physical:.0f}%.{_caveats(job)}"
    )
    if busy < limits.idle_node_cores:
        ending = "end idle sessions sooner" if job["ended_at"] else f"end it with `scancel {job['job_id']}`"
        return Advice(evidence, f"It did next to nothing. Find what it waits for, or {ending}.")
    nodes, each = _needed_layout(job, limits)
    if nodes * each >= physical or not job["nodes"]:
        return Advice(evidence, "Find what it waits for, such as files or the network.")
    options = _options(job, nodes, each)
    change = f"Ask for fewer cores with {' '.join(options)} or find what they wait for."
    return Advice(evidence, change, options)


def imbalance(job: Row, limits: JobThresholds) -> Advice | None:
    """Compare the nodes' mean shares of their cores, which a wrong clock or unequal nodes cannot distort."""
    nodes = [node for node in job["per_node"] if node["busy_cores"] is not None and node["cores"]]
    if may_feed_gpus(job) or unused_nodes(job, limits):
        return None
    shares_pct = {node["node"]: 100 * node["busy_cores"] / node["cores"] for node in nodes}
    if not is_uneven([share_pct * _threads(job) for share_pct in shares_pct.values()], limits):
        return None
    least, *_, most = sorted(shares_pct, key=shares_pct.__getitem__)
    return Advice(
        f"On average {least} used {shares_pct[least]:.0f}% of its cores, and {most} {shares_pct[most]:.0f}%.",
        "Start as many ranks on each node as it has cores for, and check how the program divides its work.",
    )


def mpi_note(job: Row, tasks: int, cpus_per_task: int) -> str:
    """Say which kind of program an advised layout is for, since samples cannot tell threads from ranks."""
    if tasks > 1:
        return "The layout is for one MPI rank a core."
    if (ranks := cpus_per_task // _threads(job)) > 1:
        instead = f"--ntasks={ranks} --cpus-per-task={_threads(job)}"
        return f"The layout is for threads; MPI ranks need {instead} instead."
    return "The layout is for one process; an MPI job needs --ntasks set to its number of ranks."


def _threads(job: Row) -> int:
    return int(job["threads_per_core"] or 1)


def _physical_cores(job: Row) -> int:
    return math.ceil(int(job["cores"] or 0) / _threads(job))


def _busy_cores(job: Row) -> float:
    """Prefer the efficiency to `busy_cores`, because it is known even if some node was not measured."""
    share_pct = job["cpu_efficiency_pct"]
    return float(job["busy_cores"] if share_pct is None else job["cores"] * share_pct / 100)


def _is_serial(job: Row, limits: JobThresholds) -> bool:
    """Whether the job ran like a single thread. One core's work spread over several nodes does not count."""
    busy, busiest = job["busy_cores"], most_on_a_node(job, "busy_cores")
    if busy is None or _physical_cores(job) <= 1 or may_feed_gpus(job):
        return False
    return bool(limits.serial_least_cores <= (busiest or busy) and busy <= limits.serial_most_cores)


def _needed_layout(job: Row, limits: JobThresholds) -> tuple[int, int]:
    """Return the number of nodes used, and the physical cores that each needs, up to what it had."""
    if _is_serial(job, limits):
        return 1, 1
    nodes = used_node_count(job, limits)
    busiest = most_on_a_node(job, "busy_cores") or _busy_cores(job) / nodes
    had_cpus = most_on_a_node(job, "cores") or job["cores"] / (job["nodes"] or 1)
    had = math.ceil(had_cpus / _threads(job))
    return nodes, max(min(math.ceil(busiest / TARGET_BUSY_SHARE), had), 1)


def _options(job: Row, nodes: int, cores_each: int) -> tuple[str, ...]:
    """Return options for the whole layout, because the script's other options could contradict a part."""
    if nodes == 1:
        cpus = cores_each * _threads(job) if cores_each > 1 else 1
        return "--nodes=1", "--ntasks=1", f"--cpus-per-task={cpus}"
    tasks = f"--ntasks={nodes * cores_each}", f"--ntasks-per-node={cores_each}"
    return f"--nodes={nodes}", *tasks, f"--cpus-per-task={_threads(job)}"


def _caveats(job: Row) -> str:
    caveats = {
        " That may be fine if it had GPUs, which is not known.": job["gpus"] is None,
        " If its nodes have two threads a core, 50% is full use.": job["threads_per_core"] is None
        and _MAY_BE_SMT_PCT[0] <= (job["cpu_efficiency_pct"] or 0) <= _MAY_BE_SMT_PCT[1],
        " Slurm's accounting can miss the CPU time of processes that were killed.": job["state"] in _KILLED
        and job["basis"] == "accounting",
    }
    return "".join(caveat for caveat, holds in caveats.items() if holds)
