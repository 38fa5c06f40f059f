"""The query with which a job's page hands over to the SQL page."""

from datetime import UTC, datetime

from rackpulse.analysis.history import HOURS, MINUTES
from rackpulse.analysis.queries import Row
from rackpulse.sinks.engine import literal

_LONGEST_BY_MINUTE_S = 12 * 3600


def job_query(job: Row) -> str:
    """Its GPUs over time, or else its nodes, or without samples what Slurm told of it."""
    conditions = [f"job_id = {literal(job['job_id'])}"]
    if not job["per_node"] or not job["started_at"]:
        return f"select * from jobs\nwhere {conditions[0]} and run = {job['run']}"
    tier = MINUTES if (job["elapsed_s"] or 0) <= _LONGEST_BY_MINUTE_S else HOURS
    if any(gpu["util_pct"] is not None for gpu in job["per_gpu"] or ()):
        view, columns = "gpu", "device, util_pct, power_w, mem_used_bytes"
    else:
        view, columns = "job_usage", "busy_cores, mem_used_bytes"
    # Slurm reuses ids, so only the time tells the run.
    first = datetime.fromtimestamp(job["started_at"].timestamp() // tier.window_s * tier.window_s, UTC)
    conditions.append(f"ts >= '{first}'")
    if job["ended_at"]:
        conditions.append(f"ts <= '{job['ended_at'].astimezone(UTC)}'")
    where = "\n  and ".join(conditions)
    return f"select ts, node, {columns}\nfrom {view}{tier.view_suffix}\nwhere {where}\norder by all"
