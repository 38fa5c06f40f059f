"""Works out a run's metrics from their declared formulas, and its GPU figures from an imported log."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rackpulse.analysis.arithmetic import divide, greatest, spread, whole_sum
from rackpulse.analysis.jobs.runs import Allocation, Run, cgroup_values
from rackpulse.model.jobs.logged_gpus import LoggedGpu, decode_logged_gpus
from rackpulse.model.jobs.metrics import JOB_METRICS, JobMetric, Mean, OfGpus, Peak, Ratio, Rest, WorstSocket
from rackpulse.model.rows import Row

_JOULES_PER_KWH = 3.6e6
_Formula = Mean | Ratio | Peak | Rest


class Metrics(NamedTuple):
    values: dict[str, float | None]
    missing: dict[str, str]
    """The reason for each None."""
    node_wide: list[str]
    """The metrics that include other jobs' use of a shared node."""


_NAMES = [metric.name for metric in JOB_METRICS]
_UNSAMPLED = Metrics(dict.fromkeys(_NAMES), dict.fromkeys(_NAMES, "no node has samples of this job"), [])


def compute_metrics(run: Run, node_imbalance: float | None) -> Metrics:
    gpus = gpu_rows(run)
    if not run.allocations and not gpus:
        return _UNSAMPLED
    metrics = Metrics({}, {}, [])
    for metric in JOB_METRICS:
        sources: list[tuple[Allocation, Row]] = []
        match metric.formula:
            case Mean() | Ratio() | Peak() | Rest() as formula:
                sources = [(one, row) for one in run.allocations if (row := source_of(one, formula))]
                value = evaluate(formula, [row for _, row in sources])
            case WorstSocket(ratio):
                sources = [(allocation, row) for allocation in run.allocations for row in allocation.sockets]
                value = greatest(evaluate(ratio, rows) for rows in by_device(row for _, row in sources))
            case OfGpus(formula):
                value = evaluate(formula, gpus)
            case "GPU energy":
                value = divide(whole_sum(gpu["gpu_j__sum"] for gpu in gpus), _JOULES_PER_KWH)
            case "GPU imbalance":
                value = spread(evaluate(Mean("gpu_busy_s"), rows) for rows in by_device(gpus))
            case "node imbalance":
                value = node_imbalance
        metrics.values[metric.name] = value
        if value is None:
            metrics.missing[metric.name] = _why_missing(metric, run)
        elif any(allocation.is_shared and row is not allocation.own for allocation, row in sources):
            metrics.node_wide.append(metric.name)
    return metrics


def source_of(allocation: Allocation, formula: _Formula) -> Row | None:
    """Return the job's own row if it has the formula's figures, and otherwise the node's."""
    return next((row for row in (allocation.own, allocation.host) if _has_inputs(row, formula)), None)


def evaluate(formula: _Formula, rows: Sequence[Row]) -> float | None:
    rows = [row for row in rows if _has_inputs(row, formula)]
    match formula:
        case Mean(flow, per):
            total = sum(row[f"{flow}__sum"] for row in rows)
            return divide(total, per * sum(_span_s(row, flow) for row in rows))
        case Ratio(flow, of, per):
            # Either may have missed a reading, so both are taken over the same time.
            upper = sum(row[f"{flow}__sum"] / _span_s(row, flow) * _span_s(row, of) for row in rows)
            return divide(upper, per * sum(row[f"{of}__sum"] for row in rows))
        case Peak(figure, per):
            return greatest(row[f"{figure}__max"] / per for row in rows)
        case Rest(ratio):
            value = evaluate(ratio, rows)
            return None if value is None else max(1 - value, 0)


def by_device(rows: Iterable[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["node"], row["device"]].append(row)
    return list(groups.values())


def _has_inputs(row: Row, formula: _Formula) -> bool:
    match formula:
        case Mean(flow):
            return bool(_span_s(row, flow))
        case Ratio(flow, of) | Rest(Ratio(flow, of)):
            return bool(_span_s(row, flow) and _span_s(row, of))
        case Peak(figure):
            return row[f"{figure}__max"] is not None
    raise AssertionError(formula)


def _span_s(row: Row, flow: str) -> float:
    return float(row[f"{flow}_span_s__sum"] or 0)


def _why_missing(metric: JobMetric, run: Run) -> str:
    if not run.allocations:
        return "the imported files do not give it"
    if metric.group.title == "GPUs" and not gpu_rows(run):
        has_none = set(cgroup_values(run.allocations, "gpus__max")) == {0} or run.record.get("gpus") == 0
        return "the job has no GPUs" if has_none else "no GPU is known to be this job's"
    if metric.formula == "node imbalance" and run.has_wrong_dates:
        return "a node's clock was wrong"
    if isinstance(metric.formula, Ratio) and any(source_of(one, metric.formula) for one in run.allocations):
        return "the job did none of these"
    if max(cgroup_values(run.allocations, "samples__sum")) < 2:
        return "the job was sampled only once"
    if all(allocation.own["origin__max"] == "imported" for allocation in run.allocations):
        return "the imported files do not give it"
    source = metric.group.source
    gaps = (allocation.host[f"{source}_gap__max"] for allocation in run.allocations if source)
    return next(filter(None, gaps), metric.if_missing or metric.group.if_missing)


def gpu_rows(run: Run) -> list[Row]:
    """Return the usage rollup's rows of a run's GPUs, or else rows of that shape from an imported GPU log."""
    sampled = [gpu for allocation in run.allocations for gpu in allocation.gpus]
    return sampled or [
        defaultdict(
            lambda: None,
            node=gpu.node,
            device=gpu.uuid,
            label__max=f"GPU {gpu.device}",
            gpu_busy_s__sum=gpu.busy_s,
            gpu_busy_s_span_s__sum=gpu.logged_s,
            mem_bytes__max=gpu.mem_peak_bytes,
            mem_limit_bytes__max=gpu.mem_total_bytes,
            gpu_j__sum=gpu.energy_j,
        )
        for gpu in _logged_gpus(run)
    ]


def logged_gpu_use(run: Run) -> Row:
    """Return the summary's columns that come from an imported GPU log, if the run has one."""
    if not (gpus := _logged_gpus(run)):
        return {}
    logged_s, busy_s = sum(gpu.logged_s for gpu in gpus), sum(gpu.busy_s for gpu in gpus)
    return {
        "logged_gpu_hours": logged_s / 3600,
        "gpu_efficiency_pct": 100 * busy_s / logged_s,
        "unused_gpu_hours": (logged_s - busy_s) / 3600,
    }


def logged_pct(job: Row) -> float:
    """Return how much of a summarised run its imported GPU log covers, over the GPUs in that log."""
    gpu_s = len(job["per_gpu"]) * job["elapsed_s"]
    return min(100 * 3600 * float(job.get("logged_gpu_hours") or 0) / gpu_s, 100) if gpu_s else 0


def _logged_gpus(run: Run) -> list[LoggedGpu]:
    """An imported log counts only if the run has no GPU samples."""
    has_gpu_samples = any(allocation.gpus for allocation in run.allocations)
    return [] if has_gpu_samples else decode_logged_gpus(run.record.get("logged_gpus"))
