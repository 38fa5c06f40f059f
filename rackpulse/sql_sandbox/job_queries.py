"""The metric and the query with which a job's page links to Explore and to the SQL page."""

from datetime import UTC

from rackpulse.analysis.history import HOURS, MINUTES
from rackpulse.analysis.intervals import floor_time
from rackpulse.model.rows import Row
from rackpulse.sinks.engine import literal

_MAX_ELAPSED_FOR_MINUTES_S = 12 * 3600
_COLUMNS = {
    "gpu": "device, util_pct, power_w",
    "mig": "device, gpu_instance, sm_active_pct",
    "job_usage": "busy_cores",
}
_METRICS = {"gpu": "gpu.util_pct", "mig": "mig.sm_active_pct", "job_usage": "job_usage.busy_cores"}


def job_metric(job: Row) -> str:
    """The metric that best shows how busy the job was."""
    return _METRICS[_main_view(job)]


def job_query(job: Row) -> str:
    """SQL for the job's GPUs over time, or else its nodes. A job without samples gets its row in `jobs`."""
    conditions = [f"job_id = {literal(job['job_id'])}"]
    if not job["per_node"] or not job["started_at"]:
        return f"select * from jobs\nwhere {conditions[0]} and run = {job['run']}"
    tier = MINUTES if (job["elapsed_s"] or 0) <= _MAX_ELAPSED_FOR_MINUTES_S else HOURS
    view = _main_view(job)
    # Slurm reuses job ids, so the time range selects this run.
    conditions.append(f"ts >= '{floor_time(job['started_at'], tier.window_s)}'")
    if job["ended_at"]:
        conditions.append(f"ts <= '{job['ended_at'].astimezone(UTC)}'")
    where = "\n  and ".join(conditions)
    columns = f"ts, node, {_COLUMNS[view]}, mem_used_bytes"
    return f"select {columns}\nfrom {view}{tier.view_suffix}\nwhere {where}\norder by all"


def _main_view(job: Row) -> str:
    labels = [gpu["label"] for gpu in job["per_gpu"] or () if gpu["util_pct"] is not None]
    return "job_usage" if not labels else "mig" if all("instance" in label for label in labels) else "gpu"
