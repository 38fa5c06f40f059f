"""The usage rollup: what each node and job reserved and used, as mergeable parts of minutes and hours.

It is stored in the tables `ledger_1m` and `ledger_1h`. Efficiency and job summaries read nothing else of the
samples. A row's `kind` says whose figures it holds:

    node             the whole node's
    job              the job's own on one node, from its cgroup and its CPUs
    host             the whole node's, while the job was there
    socket           one socket's, while the job was there
    gpu              those of one of the job's GPUs or MIG instances
    job_correction   what a hang or a suspension adds to the sums of the `job` row; it may be negative
    node_correction  the same for the `node` row
"""

from datetime import datetime

import pyarrow as pa

from rackpulse.sinks.engine import ARROW_TYPES

JOB_CORRECTION, NODE_CORRECTION = "job_correction", "node_correction"
KEYS = {"ts": datetime, "node": str, "kind": str, "job_id": str, "cgroup_id": int, "device": str}
CORE_EVENTS = (
    *("cycles", "instructions", "clock_cycles", "unhalted_ns"),
    *("flops", "flops_32b", "fp_instructions_32b", "flops_64b", "fp_instructions_64b"),
)
SOCKET_EVENTS = ("sf_evictions", "llc_reads")
DRAM_EVENTS = ("dram_bytes", "dram_accesses", "dram_activations")
LUSTRE_COUNTS = (
    "metadata_ops",
    "opens_and_closes",
    "mdc_requests",
    "mdc_wait_us",
    "osc_requests",
    "osc_wait_us",
)
GPU_STATES = ("measured", "active", "busy")
FLOWS = (
    *("cpu_s", "user_s", "package_j", "fabric_bytes", "fabric_packets", "ethernet_bytes", "disk_bytes"),
    *(CORE_EVENTS + SOCKET_EVENTS + DRAM_EVENTS + LUSTRE_COUNTS),
    *("gpu_busy_s", "sm_active_s", "tensor_active_s", "held_back_s"),
    *("reserved_core_s", "reserved_gpu_s"),
    *(f"{state}_{unit}_s" for unit in ("card", "instance") for state in GPU_STATES),
)
"""Quantities that add up over time. Each is stored with the time that was measured, as `<flow>_span_s`."""
PEAKED_FLOWS = ("fabric_bytes", "fabric_packets", "metadata_ops")
"""These also keep their highest rate, and the longest interval that a rate was taken over."""
PARTS: dict[str, type] = {
    "samples__sum": int,
    "covered_s__sum": float,
    "tick_s__max": float,
    "origin__max": str,
    "ts__max": datetime,
    "began__min": datetime,
    "jobs_listed__max": datetime,
    "run__max": int,
    "user__max": str,
    "label__max": str,
    "mig_profiles__max": str,
    "perf_gap__max": str,
    "lustre_gap__max": str,
    **dict.fromkeys(["cores__max", "gpus__max", "jobs__max", "oom_kills__max", "threads_per_core__max"], int),
    **dict.fromkeys(
        ["mem_bytes__max", "mem_limit_bytes__max", "mem_with_cache_bytes__max", "mem_peak_bytes__max"], int
    ),
    **dict.fromkeys(["cpu_time_s__max", "load15__max", "gpu_j__sum", "unused_j__sum"], float),
    # The part of a reservation whose use was measured, and that use.
    **dict.fromkeys(
        ["judged_core_s__sum", "used_core_s__sum", "judged_gpu_s__sum", "used_gpu_s__sum"], float
    ),
    # The part of that use which was beyond the reservation. Older rows lack it.
    "excess_core_s__sum": float,
    # Only corrections have these.
    **dict.fromkeys(["hung_core_s__sum", "hung_gpu_s__sum", "suspended_s__sum"], float),
    **{f"{flow}{figure}__sum": float for flow in FLOWS for figure in ("", "_span_s")},
    **{f"{flow}{figure}__max": float for flow in PEAKED_FLOWS for figure in ("_rate", "_interval_s")},
}
SCHEMA = pa.schema({name: ARROW_TYPES[kind] for name, kind in (KEYS | PARTS).items()})
