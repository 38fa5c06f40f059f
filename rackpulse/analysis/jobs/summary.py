"""Computes a run's row in the table of job summaries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from natsort import natsort_keygen

from rackpulse.analysis.arithmetic import (
    WASTE_COLUMNS,
    divide,
    greatest,
    known_sum,
    overall_efficiency_pct,
    percent_of,
    whole_sum,
)
from rackpulse.analysis.intervals import total_s
from rackpulse.analysis.jobs.metrics import (
    by_device,
    compute_metrics,
    evaluate,
    gpu_rows,
    logged_gpu_use,
    source_of,
)
from rackpulse.analysis.jobs.runs import Allocation, Run, cgroup_values
from rackpulse.model.hostlists import fold
from rackpulse.model.jobs.metrics import Mean, Peak
from rackpulse.model.jobs.records import UNFINISHED_STATES
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import gpu_name

_NATURAL = natsort_keygen()
_FROM_SCHEDULER = (
    "alias",
    "name",
    "account",
    "partition",
    "qos",
    "exit_code",
    "submitted_at",
    "time_limit_s",
    "workload",
    "pods",
)
_ENOUGH_MEASURED_PCT = 50
"""If samples cover less of a run than this, its use is taken from Slurm's accounting."""


def summarise_run(job_id: str, run: Run, node_imbalance: float | None, now: datetime) -> dict[str, Any]:
    record, allocations = run.record, run.allocations
    state, until = run.state_and_end(now)
    span_s = max((until - run.started_at).total_seconds(), 0)
    suspended_s = run.suspended_s(until)
    elapsed_s = max(span_s - suspended_s, 0)
    hung_s = min(total_s(run.hung_spans(until)), elapsed_s)
    nodes, gpus = per_node(run), _per_gpu(run)
    # Pods may move, so a job of theirs can have been on more nodes than it ever had at once.
    node_count = record["nodes"] if "pods" in record else max(record.get("nodes", 0), len(nodes))
    has_every_node = len(nodes) == node_count
    covered_s = sum(cgroup_values(allocations, "covered_s__sum"))

    def reserved(name: str) -> Any:
        """Prefer what the nodes report to the scheduler's record, since use is measured against it."""
        total = whole_sum(node[name] for node in nodes) if has_every_node else None
        may_be_time_slices = name == "gpus" and "pods" in record and has_every_node
        return record.get(name) if total is None and not may_be_time_slices else total

    row: dict[str, Any] = {name: record.get(name) for name in _FROM_SCHEDULER} | {
        "job_id": job_id,
        "run": run.number,
        "user": record.get("user") or next(filter(None, cgroup_values(allocations, "user__max")), None),
        "state": state,
        "started_at": run.started_at,
        "ended_at": None if state in UNFINISHED_STATES else until,
        "elapsed_s": elapsed_s,
        "suspended_s": suspended_s or None,
        "hung_s": hung_s or None,
        "threads_per_core": greatest(allocation.host["threads_per_core__max"] for allocation in allocations),
        "nodes": node_count or None,
        "node_list": record.get("node_list") or fold(node["node"] for node in nodes) or None,
        **{name: reserved(name) for name in ("cores", "gpus", "mem_limit_bytes")},
        "oom_kills": whole_sum(cgroup_values(allocations, "oom_kills__max")),
        "time_efficiency_pct": percent_of(elapsed_s, record.get("time_limit_s")),
        "measured_pct": min(percent_of(covered_s, span_s * node_count) or 100 * bool(allocations), 100),
        "origin": (allocations and allocations[0].own["origin__max"]) or record["origin"],
    }
    if allocations:
        row |= _sampled_use(run, nodes, has_every_node)
    if "cpu_time_s" in record and row["measured_pct"] < _ENOUGH_MEASURED_PCT:
        row |= _accounted_use(record, elapsed_s, hung_s)
    row |= logged_gpu_use(run)
    if row["oom_kills"] is not None:  # The kill that ends a job or a pod comes after its last sample.
        row["oom_kills"] = max(row["oom_kills"], record.get("oom_kills", 0), int(state == "OUT_OF_MEMORY"))
    if row["oom_kills"] or state == "OUT_OF_MEMORY":
        row["mem_efficiency_pct"] = None  # It wanted more than its limit, whatever the samples saw.
    metrics = compute_metrics(run, node_imbalance)
    hosts = [allocation.host for allocation in allocations]
    row |= metrics.values | {
        "fabric_interval_s": evaluate(Peak("fabric_bytes_interval_s"), hosts),
        "mds_interval_s": evaluate(Peak("metadata_ops_interval_s"), hosts),
    }
    nested = {"missing": metrics.missing, "node_wide": metrics.node_wide, "per_node": nodes, "per_gpu": gpus}
    nested["allocations"] = sorted(f"{one.node}/{one.own['cgroup_id']}" for one in allocations)
    return row | {name: msgspec.json.encode(value).decode() for name, value in nested.items()}


def _accounted_use(record: Row, elapsed_s: float, hung_s: float) -> Row:
    """Accounting does not tell when the CPU time was used, so a hang takes its even share of it."""
    cpu_time_s, reserved_s = record["cpu_time_s"], elapsed_s * record.get("cores", 0)
    hung_share = hung_s / elapsed_s if hung_s else 0
    used_s = cpu_time_s * (1 - hung_share)
    return {
        "basis": "accounting",
        "cpu_time_s": cpu_time_s,
        "busy_cores": divide(cpu_time_s, elapsed_s),
        "cpu_efficiency_pct": percent_of(used_s, reserved_s),
        "unused_core_hours": max(reserved_s - used_s, 0) / 3600 if reserved_s else None,
        "hung_core_hours": reserved_s * hung_share / 3600 if reserved_s else None,
        "mem_peak_bytes": record.get("mem_peak_bytes"),
        "mem_efficiency_pct": percent_of(record.get("mem_peak_bytes"), record.get("mem_limit_bytes")),
    }


def _sampled_use(run: Run, nodes: Sequence[Row], has_every_node: bool) -> Row:
    figures = [allocation.efficiency for allocation in run.allocations]

    def of_all_nodes(values: Iterable[float | None]) -> float | None:
        return whole_sum(values) if has_every_node else None

    cpu_times_s = (one.own["cpu_time_s__max"] or one.own["cpu_s__sum"] for one in run.allocations)
    memory_pct = (percent_of(node["mem_peak_bytes"], node["mem_limit_bytes"]) for node in nodes)
    busy_cores = of_all_nodes(node["busy_cores"] for node in nodes)
    cpu_pct = overall_efficiency_pct(figures, "core", "cpu")
    if cpu_pct is None:  # A node that does not confine jobs cannot tell how many cores this one has.
        cpu_pct = percent_of(busy_cores, run.record.get("cores"))
    return {
        "basis": "samples",
        "cpu_time_s": of_all_nodes(cpu_times_s),
        "busy_cores": busy_cores,
        "mem_peak_bytes": of_all_nodes(node["mem_peak_bytes"] for node in nodes),
        "cpu_efficiency_pct": cpu_pct,
        "gpu_efficiency_pct": overall_efficiency_pct(figures, "gpu", "gpu"),
        "mem_efficiency_pct": greatest(memory_pct),
        **{name: known_sum(figures, name) for name in WASTE_COLUMNS},
    }


def per_node(run: Run) -> list[Row]:
    by_node = defaultdict(list)
    for allocation in run.allocations:
        by_node[allocation.node].append(allocation)
    return [_of_node(node, by_node[node], run) for node in sorted(by_node, key=_NATURAL)]


def _of_node(node: str, allocations: Sequence[Allocation], run: Run) -> Row:
    def peak(figure: str) -> float | None:
        return greatest(cgroup_values(allocations, f"{figure}__max"))

    def own(formula: Mean | Peak) -> float | None:
        """Use the job's cgroup. If that lacks the figure, a node that it had to itself stands in."""
        rows = [one.own if one.is_shared else source_of(one, formula) or one.own for one in allocations]
        return evaluate(formula, rows)

    record = run.record if run.record.get("nodes") == 1 else {}  # A record has only the job's totals.
    mem_peak_bytes = own(Peak("mem_bytes"))
    return {
        "node": node,
        "cores": peak("cores") or record.get("cores"),
        "gpus": peak("gpus"),
        "busy_cores": own(Mean("cpu_s")),
        "mem_peak_bytes": None if mem_peak_bytes is None else round(mem_peak_bytes),
        "mem_needed_bytes": _needed_bytes(allocations, mem_peak_bytes, record),
        "mem_limit_bytes": peak("mem_limit_bytes") or record.get("mem_limit_bytes"),
        "is_shared": any(allocation.is_shared for allocation in allocations),
        "mem_total_bytes": greatest(allocation.host["mem_limit_bytes__max"] for allocation in allocations),
    }


def _needed_bytes(allocations: Sequence[Allocation], seen_bytes: float | None, record: Row) -> int | None:
    """Estimate the true peak of memory. The kernel's peak includes page cache, so samples are preferred."""
    kernel_peak_bytes = greatest(cgroup_values(allocations, "mem_peak_bytes__max"))
    with_cache_bytes = greatest(cgroup_values(allocations, "mem_with_cache_bytes__max"))
    if seen_bytes is not None and all(allocation.is_sampled_closely for allocation in allocations):
        missed_bytes = max((kernel_peak_bytes or 0) - with_cache_bytes, 0) if with_cache_bytes else 0
        return round(seen_bytes + missed_bytes)
    bound_bytes = kernel_peak_bytes or record.get("mem_peak_bytes")
    return None if bound_bytes is None else round(max(bound_bytes, seen_bytes or 0))


def _per_gpu(run: Run) -> list[Row]:
    gpus = [
        {
            "node": rows[0]["node"],
            "uuid": rows[0]["device"],
            "label": rows[0]["label__max"] or rows[0]["device"],
            "util_pct": evaluate(Mean("gpu_busy_s", 0.01), rows),
            "mem_peak_bytes": greatest(row["mem_bytes__max"] for row in rows),
            "mem_total_bytes": greatest(row["mem_limit_bytes__max"] for row in rows),
            "energy_j": whole_sum(row["gpu_j__sum"] for row in rows),
        }
        for rows in by_device(gpu_rows(run))
    ]
    return sorted(gpus, key=lambda gpu: _NATURAL(gpu_name(gpu)))
