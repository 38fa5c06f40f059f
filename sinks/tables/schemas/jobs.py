"""The columns of what is stored about jobs, and the views over it."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from rackpulse.model.jobs.cpu_time import CPU_TIME_SLACK_S, MAX_CPU_SHARE
from rackpulse.model.jobs.metrics import JOB_METRICS
from rackpulse.sinks.engine import ARROW_TYPES, SQL_TYPES, from_json_sql, identifier, parse_schema


class Field(NamedTuple):
    kind: type
    meaning: str


JOB_COLUMNS = {
    "job_id": Field(str, "Slurm's raw id, or `NAMESPACE/NAME` under Kubernetes"),
    "run": Field(int, "0, and one more after each requeue or reuse of the id"),
    "alias": Field(str, "The id of an array task or a heterogeneous part, as `123_4`"),
    "name": Field(str, "From the scheduler"),
    "user": Field(str, "The user's name, or else number"),
    "account": Field(str, "From Slurm, or its namespace"),
    "partition": Field(str, "From Slurm, or its queue in Kueue or Volcano"),
    "state": Field(
        str, "Slurm's; or `RUNNING`, `ENDED` if only its nodes have told, or `UNKNOWN` if all fell silent"
    ),
    "exit_code": Field(str, "Status and signal, from Slurm"),
    "submitted_at": Field(datetime, "From Slurm"),
    "started_at": Field(datetime, "By Slurm, or else its nodes"),
    "ended_at": Field(datetime, "NULL while it runs; for `UNKNOWN`, when it was last seen"),
    "elapsed_s": Field(float, "Up to its end, or to when it was last seen, less `suspended_s`"),
    "suspended_s": Field(
        float, "By Slurm's accounting, or as the poller saw it; NULL if neither tells of any"
    ),
    "nodes": Field(int, "How many it had"),
    "node_list": Field(str, "Their names, as a hostlist"),
    "cores": Field(int, "Logical CPUs reserved, on all nodes together"),
    "threads_per_core": Field(int, "Logical CPUs in each physical core of its nodes"),
    "gpus": Field(int, "GPUs reserved, on all nodes together"),
    "mem_limit_bytes": Field(int, "Memory reserved, on all nodes together"),
    "time_limit_s": Field(int, "From Slurm"),
    "cpu_time_s": Field(float, "On all nodes together"),
    "busy_cores": Field(float, "Cores kept busy, on all nodes together"),
    "mem_peak_bytes": Field(
        int, "The sum of its nodes' peaks, without page cache unless it is from accounting"
    ),
    "oom_kills": Field(
        int, "Its processes that the kernel killed for lack of memory; at least 1 if that ended it"
    ),
    "cpu_efficiency_pct": Field(float, "Cores used outside hangs over cores reserved"),
    "gpu_efficiency_pct": Field(float, "GPUs' busy time outside hangs over their reserved time"),
    "mem_efficiency_pct": Field(float, "Peak over limit, on the node where that is highest"),
    "time_efficiency_pct": Field(float, "Elapsed time over the limit"),
    "unused_core_hours": Field(float, "Reserved, measured and not used"),
    "unused_gpu_hours": Field(float, "Reserved, measured and not used"),
    "unused_kwh": Field(float, "The share of measured energy that falls on those"),
    "measured_pct": Field(float, "Share of its nodes' time that has samples"),
    "basis": Field(
        str,
        "Where its use of CPUs and memory comes from: `samples`, Slurm's `accounting`, or NULL",
    ),
    "origin": Field(str, "`measured`, `simulated` or `imported`"),
    "logged_gpu_hours": Field(float, "GPU-hours that an imported GPU log covers, if one was joined to it"),
    "hung_s": Field(float, "Its time in hangs that `job_hang` found critical; NULL if it had none"),
    "hung_core_hours": Field(float, "The part of `unused_core_hours` that was lost in those hangs"),
    "hung_gpu_hours": Field(float, "The part of `unused_gpu_hours` that was lost in those hangs"),
    "qos": Field(str, "From Slurm, or its pods' QoS class"),
    "workload": Field(str, "Its kind of Kubernetes object, such as `PyTorchJob`; NULL under Slurm"),
    "pods": Field(int, "The most pods that it had at once; NULL under Slurm"),
}
METRIC_COLUMNS = {
    **{metric.name: Field(float, metric.explanation) for metric in JOB_METRICS},
    "fabric_interval_s": Field(float, "The interval of `max_fabricbw` and `max_packetrate`"),
    "mds_interval_s": Field(float, "The interval of `max_mds`"),
}
NODE_COLUMNS = {
    "node": Field(str, "The node's name"),
    "cores": Field(int, "Logical CPUs reserved"),
    "gpus": Field(int, "GPUs reserved"),
    "busy_cores": Field(float, "Cores kept busy"),
    "mem_peak_bytes": Field(int, "Without page cache"),
    "mem_needed_bytes": Field(
        int, "The same, with what the samples may have missed; NULL if that is unknown"
    ),
    "mem_limit_bytes": Field(int, "Memory reserved"),
    "is_shared": Field(bool, "Whether another job was there at any time"),
    "mem_total_bytes": Field(int, "Memory that the node has"),
}
GPU_COLUMNS = {
    "node": Field(str, "The node's name"),
    "uuid": Field(str, "The GPU's UUID; for a MIG instance, with `/` and its id"),
    "label": Field(str, "As `GPU 3`"),
    "util_pct": Field(float, "Share of time in which it was busy"),
    "mem_peak_bytes": Field(int, "The most memory taken"),
    "mem_total_bytes": Field(int, "Its memory"),
    "energy_j": Field(float, "Energy used"),
}
SUMMARY_SCHEMA = pa.schema(
    {name: ARROW_TYPES[field.kind] for name, field in (JOB_COLUMNS | METRIC_COLUMNS).items()}
    | dict.fromkeys(["missing", "node_wide", "per_node", "per_gpu", "allocations"], pa.string())  # JSON
    | dict.fromkeys(["inputs", "revision"], pa.int64())
)
"""A job's runs are written together, as one revision.

`inputs` counts the samples, records and revisions of hangs that it was made from. `allocations` lists the
run's allocations as `NODE/CGROUP_ID`, which tells readers the run of each row of the usage rollup. Older
summaries lack it.
"""
RECORD_SCHEMA = parse_schema("""ts:datetime started_at:datetime submitted_at:datetime ended_at:datetime
    node job_id state alias name user account partition qos exit_code node_list origin
    run:int nodes:int cores:int gpus:int mem_limit_bytes:int time_limit_s:int mem_peak_bytes:int
    suspended_s:int cpu_time_s:float logged_gpus pod workload""")
_IS_IMPOSSIBLE = (
    f"basis = 'accounting' AND cpu_time_s > cores * (elapsed_s + {CPU_TIME_SLACK_S}) * {MAX_CPU_SHARE}"
)
_WHY_IMPOSSIBLE = """format(
    'Slurm''s accounting gives an impossible {:.2f} hours of CPU time, where its cores had {:.2f}',
    cpu_time_s / 3600, cores * elapsed_s / 3600
)"""
_OF_CPU_TIME = ("cpu_time_s", "busy_cores", "cpu_efficiency_pct", "unused_core_hours", "hung_core_hours")
_POSSIBLE_USE = f"""{", ".join(f"if({_IS_IMPOSSIBLE}, NULL, {name}) AS {name}" for name in _OF_CPU_TIME)},
    if({_IS_IMPOSSIBLE}, json_merge_patch(missing, json_object(
        'cpu_efficiency_pct', {_WHY_IMPOSSIBLE},
        'avg_cpuusage', if(avg_cpuusage IS NULL, {_WHY_IMPOSSIBLE}, NULL)
    ))::VARCHAR, missing) AS missing"""


def latest_summaries(scan: str) -> str:
    """Return SQL for each job's latest revision, with any impossible CPU time from accounting as NULL.

    That is checked on reading, because a run that has ended is not summarised again.
    """
    latest = f"SELECT job_id, max(revision) AS revision FROM {scan} GROUP BY job_id"
    rows = f"{scan} SEMI JOIN ({latest}) USING (job_id, revision)"
    return f"FROM (SELECT * REPLACE ({_POSSIBLE_USE}) FROM {rows})"


def job_queries(scan: Callable[[], str]) -> dict[str, Callable[[], str]]:
    def view(columns: str) -> Callable[[], str]:
        return lambda: f"SELECT {columns} {latest_summaries(scan())}"

    def unnested(name: str, columns: dict[str, Field]) -> Callable[[], str]:
        structure = [{column: SQL_TYPES[ARROW_TYPES[field.kind]] for column, field in columns.items()}]
        return view(f"job_id, run, unnest({from_json_sql(name, structure)}, max_depth := 2)")

    notes = "missing::JSON::MAP(VARCHAR, VARCHAR) AS missing, node_wide::JSON::VARCHAR[] AS node_wide"
    return {
        "jobs": view(", ".join(map(identifier, JOB_COLUMNS))),
        "job_metrics": view(f"job_id, run, {', '.join(METRIC_COLUMNS)}, {notes}, origin"),
        "job_nodes": unnested("per_node", NODE_COLUMNS),
        "job_gpus": unnested("per_gpu", GPU_COLUMNS),
    }
