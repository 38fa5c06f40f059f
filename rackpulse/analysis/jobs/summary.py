"""Computes a run's row in the table of job summaries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from natsort import natsort_keygen

from rackpulse.analysis.jobs.metrics import (
    by_device,
    compute_metrics,
    evaluate,
    gpu_rows,
    greatest,
    logged_gpu_use,
    source_of,
    whole_sum,
)
from rackpulse.analysis.jobs.runs import Allocation, Run, own_values
from rackpulse.analysis.totals import known_sum, overall_efficiency_pct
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
    hung_s = min(sum(span.seconds for span in run.hung_spans(until)), elapsed_s)
    nodes, gpus = per_node(run), _per_gpu(run)
    # Pods may move, so a job of theirs can have been on more nodes than it ever had at once.
    node_count = record["nodes"] if "pods" in record else max(record.get("nodes", 0), len(nodes))
    has_every_node = len(nodes) == node_count
    covered_s = sum(own_values(allocations, "covered_s__sum"))

    def reserved(name: str, of_nodes: Iterable[float | None]) -> Any:
        """Prefer what the nodes report to Slurm's record, since use is measured against it."""
        total = whole_sum(of_nodes) if has_every_node else None
        is_shared = (
            name == "gpus" and "pods" in record and has_every_node
        )  # A request may be for a time slice.
        return record.get(name) if total is None and not is_shared else total

    row: dict[str, Any] = {name: record.get(name) for name in _FROM_SCHEDULER} | {
        "job_id": job_id,
        "run": run.number,
        "user": record.get("user") or next(filter(None, own_values(allocations, "user__max")), None),
        "state": state,
        "started_at": run.started_at,
        "ended_at": None if state in UNFINISHED_STATES else until,
        "elapsed_s": elapsed_s,
        "suspended_s": suspended_s or None,
        "hung_s": hung_s or None,
        "threads_per_core": greatest(allocation.host["threads_per_core__max"] for allocation in allocations),
        "nodes": node_count or None,
        "node_list": record.get("node_list") or fold(node["node"] for node in nodes) or None,
        **{
            name: reserved(name, (node[name] for node in nodes))
            for name in ("cores", "gpus", "mem_limit_bytes")
        },
        "oom_kills": whole_sum(own_values(allocations, "oom_kills__max")),
        "time_efficiency_pct": _percent(elapsed_s, record.get("time_limit_s")),
        "measured_pct": min(_percent(covered_s, span_s * node_count) or 100 * bool(allocations), 100),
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
    intervals = {"fabric_interval_s": "fabric_bytes", "mds_interval_s": "metadata_ops"}
    notes = {"missing": metrics.missing, "node_wide": metrics.node_wide, "per_node": nodes, "per_gpu": gpus}
    notes["allocations"] = sorted(
        f"{allocation.node}/{allocation.own['cgroup_id']}" for allocation in allocations
    )
    return (
        row
        | metrics.values
        | {name: evaluate(Peak(f"{flow}_interval_s"), hosts) for name, flow in intervals.items()}
        | {name: msgspec.json.encode(note).decode() for name, note in notes.items()}
    )


def _accounted_use(record: Row, elapsed_s: float, hung_s: float) -> Row:
    """Accounting does not tell when the CPU time was used, so a hang takes its even share of it."""
    cpu_time_s, reserved_s = record["cpu_time_s"], elapsed_s * record.get("cores", 0)
    hung_share = hung_s / elapsed_s if hung_s else 0
    used_s = cpu_time_s * (1 - hung_share)
    return {
        "basis": "accounting",
        "cpu_time_s": cpu_time_s,
        "busy_cores": cpu_time_s / elapsed_s if elapsed_s else None,
        "cpu_efficiency_pct": _percent(used_s, reserved_s),
        "unused_core_hours": max(reserved_s - used_s, 0) / 3600 if reserved_s else None,
        "hung_core_hours": reserved_s * hung_share / 3600 if reserved_s else None,
        "mem_peak_bytes": record.get("mem_peak_bytes"),
        "mem_efficiency_pct": _percent(record.get("mem_peak_bytes"), record.get("mem_limit_bytes")),
    }


def _sampled_use(run: Run, nodes: Sequence[Row], has_every_node: bool) -> Row:
    figures = [allocation.efficiency for allocation in run.allocations]

    def total(name: str) -> float | None:
        return known_sum(figures, name)

    def of_all_nodes(values: Iterable[float | None]) -> float | None:
        return whole_sum(values) if has_every_node else None

    use = {
        "basis": "samples",
        "cpu_time_s": of_all_nodes(
            allocation.own["cpu_time_s__max"] or allocation.own["cpu_s__sum"]
            for allocation in run.allocations
        ),
        "busy_cores": of_all_nodes(node["busy_cores"] for node in nodes),
        "mem_peak_bytes": of_all_nodes(node["mem_peak_bytes"] for node in nodes),
        "mem_efficiency_pct": greatest(
            _percent(one["mem_peak_bytes"], one["mem_limit_bytes"]) for one in nodes
        ),
        "unused_kwh": total("unused_kwh"),
    }
    for unit, label in [("core", "cpu"), ("gpu", "gpu")]:
        use[f"{label}_efficiency_pct"] = overall_efficiency_pct(figures, unit, label)
        use |= {name: total(name) for name in (f"unused_{unit}_hours", f"hung_{unit}_hours")}
    if use["cpu_efficiency_pct"] is None:  # Nodes that do not confine jobs cannot tell their cores.
        use["cpu_efficiency_pct"] = _percent(use["busy_cores"], run.record.get("cores"))  # type: ignore[arg-type]
    return use


def per_node(run: Run) -> list[Row]:
    by_node = defaultdict(list)
    for allocation in run.allocations:
        by_node[allocation.node].append(allocation)
    return [_of_node(node, by_node[node], run) for node in sorted(by_node, key=_NATURAL)]


def _of_node(node: str, allocations: Sequence[Allocation], run: Run) -> Row:
    def peak(figure: str) -> float | None:
        return greatest(own_values(allocations, f"{figure}__max"))

    def own(formula: Mean | Peak) -> float | None:
        """A node that the job had to itself may stand in for its cgroup."""
        rows = [
            allocation.own if allocation.is_shared else source_of(allocation, formula) or allocation.own
            for allocation in allocations
        ]
        return evaluate(formula, rows)

    is_only_node = run.record.get("nodes") == 1
    mem_peak_bytes = own(Peak("mem_bytes"))
    return {
        "node": node,
        "cores": peak("cores") or (run.record.get("cores") if is_only_node else None),
        "gpus": peak("gpus"),
        "busy_cores": own(Mean("cpu_s")),
        "mem_peak_bytes": None if mem_peak_bytes is None else round(mem_peak_bytes),
        "mem_needed_bytes": _needed_bytes(allocations, mem_peak_bytes, run.record if is_only_node else {}),
        "mem_limit_bytes": peak("mem_limit_bytes")
        or (run.record.get("mem_limit_bytes") if is_only_node else None),
        "is_shared": any(allocation.is_shared for allocation in allocations),
        "mem_total_bytes": greatest(allocation.host["mem_limit_bytes__max"] for allocation in allocations),
    }


def _needed_bytes(allocations: Sequence[Allocation], seen_bytes: float | None, record: Row) -> int | None:
    """The kernel's peak misses nothing but includes page cache, so it counts whole only across gaps."""
    kernels_bytes = greatest(own_values(allocations, "mem_peak_bytes__max"))
    cached_bytes = greatest(own_values(allocations, "mem_with_cache_bytes__max"))
    if seen_bytes is not None and all(allocation.is_watched_closely for allocation in allocations):
        missed_bytes = max(kernels_bytes - cached_bytes, 0) if kernels_bytes and cached_bytes else 0
        return round(seen_bytes + missed_bytes)
    bound_bytes = kernels_bytes or record.get("mem_peak_bytes")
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


def _percent(part: float | None, whole: float | None) -> float | None:
    return 100 * part / whole if whole and part is not None else None
