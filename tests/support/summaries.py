"""Hand-made summaries of jobs, as `judge` takes them."""

from tests.support.jobs import GIB
from tests.support.samples import at

GOOD = {
    "state": "COMPLETED", "elapsed_s": 3600, "time_limit_s": 7200, "time_efficiency_pct": 50,
    "basis": "samples", "measured_pct": 100, "oom_kills": 0, "node_imbalance": 0,
    "max_mds": 40, "node_wide": [], "started_at": at(0), "ended_at": at(3600),
    "job_id": "7", "run": 0, "alias": None, "origin": "measured", "suspended_s": None, "threads_per_core": 1,
    "partition_most_mem_bytes": None, "partition_longest_s": None,
    "hung_s": None, "hung_core_hours": None, "hung_gpu_hours": None,
}  # fmt: skip


def job(busy=(15,), gpus_pct=(), peak_gib=50, limit_gib=64, node_gib=1024, gpu_gib=10, **changes):
    """On nodes with 16 cores each. Its GPUs have 80 GiB, and are dealt out to its nodes in order."""
    nodes = [
        {
            "node": f"n{n}",
            "cores": 16,
            "busy_cores": one,
            "mem_needed_bytes": peak_gib * GIB,
            "mem_limit_bytes": limit_gib * GIB,
            "mem_total_bytes": node_gib and node_gib * GIB,
        }
        for n, one in enumerate(busy, 1)
    ]
    each, memory = len(gpus_pct) // len(busy), {"mem_peak_bytes": gpu_gib * GIB, "mem_total_bytes": 80 * GIB}
    return GOOD | {
        "nodes": len(busy),
        "node_list": f"n[1-{len(busy)}]",
        "cores": 16 * len(busy),
        "busy_cores": sum(busy),
        "cpu_efficiency_pct": 100 * sum(busy) / 16 / len(busy),
        "gpus": len(gpus_pct),
        "gpu_efficiency_pct": None,
        "mem_peak_bytes": peak_gib * GIB * len(busy),
        "mem_limit_bytes": limit_gib * GIB * len(busy),
        "mem_efficiency_pct": 100 * peak_gib / limit_gib,
        "per_node": nodes,
        "per_gpu": [
            {"node": f"n{n // each + 1}", "label": f"GPU {n % each}", "util_pct": pct} | memory
            for n, pct in enumerate(gpus_pct)
        ],
    } | changes  # fmt: skip
