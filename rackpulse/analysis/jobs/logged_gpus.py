"""A run's GPU figures from an imported GPU log that was joined to it."""

from collections import defaultdict

from rackpulse.analysis.jobs.runs import Run
from rackpulse.model.logged_gpus import LoggedGpu, decode_logged_gpus
from rackpulse.model.rows import Row


def gpu_rows(run: Run) -> list[Row]:
    """The usage rollup's rows of a run's GPUs. A log's figures get that shape, so the same formulas apply."""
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
    """The summary's columns that the log gives. Empty for a run without a log."""
    if not (gpus := _logged_gpus(run)):
        return {}
    logged_s, busy_s = sum(gpu.logged_s for gpu in gpus), sum(gpu.busy_s for gpu in gpus)
    return {
        "logged_gpu_hours": logged_s / 3600,
        "gpu_efficiency_pct": 100 * busy_s / logged_s,
        "unused_gpu_hours": (logged_s - busy_s) / 3600,
    }


def logged_pct(job: Row) -> float:
    """From a summary: the share of the run's time that the log covers, for the GPUs that it has."""
    gpu_s = len(job["per_gpu"]) * job["elapsed_s"]
    return min(100 * 3600 * float(job.get("logged_gpu_hours") or 0) / gpu_s, 100) if gpu_s else 0


def _logged_gpus(run: Run) -> list[LoggedGpu]:
    """Empty if the run has GPU samples of its own, since those come first."""
    has_gpu_samples = any(allocation.gpus for allocation in run.allocations)
    return [] if has_gpu_samples else decode_logged_gpus(run.record.get("logged_gpus"))
