"""Advice to a job's owner about an alert. The alert's own action is meant for administrators."""

import re

from rackpulse.analysis.jobs.advice import Advice
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES
from rackpulse.presentation.hostlists import holds

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_CHANGES = {
    "job_idle_gpus": "Start one process for each GPU, or ask for fewer.",
    "xid_application": "That is mostly a bug in the program, such as a bad access to memory. "
    "Run it under compute-sanitizer to find the place.",
    "oom_kill": "If that was one of this job's processes, ask for more memory or use less.",
    "disk_full": "Delete what you have there, or write elsewhere. If it stays full, tell the administrators.",
}


def for_owner(job: Row, alert: Alert) -> Advice:
    if alert.rule not in RULES:  # A site's own rule says what the site wants done.
        return Advice(alert.summary, alert.action)
    if alert.rule in _CHANGES:
        return Advice(alert.summary, _CHANGES[alert.rule])
    if alert.rule == "job_hang":
        advise = _after_hang if alert.severity == "critical" else _after_pause
        return Advice(alert.summary, advise(job, alert))
    if alert.rule == "job_straggler":  # It is resolved when the job ends, though its cause stays.
        change = "Tell the administrators, unless the same rank is slow on other nodes too."
    elif alert.state == "firing":
        change = "This is no fault of the job. Tell the administrators."
    else:
        return Advice(alert.summary, "This was no fault of the job, and is over. If it failed, run it again.")
    # Exclude only a name from the job's own node list: Slurm refuses others, and an agent's name may differ.
    node = alert.node or ""
    if not _PLAIN_NAME.fullmatch(node) or not holds(job["node_list"] or "", node):
        return Advice(alert.summary, change)
    option = f"--exclude={node}"
    avoid = f"Meanwhile {option} keeps jobs off the node, if the partition has enough others."
    return Advice(alert.summary, f"{change} {avoid}", (option,))


def _after_pause(job: Row, alert: Alert) -> str:
    """A warning says only that the job may hang, which is no reason to end it."""
    if alert.state == "firing" and not job["ended_at"]:
        return "Check whether its output still grows. This may only be a pause, so do not end it yet."
    return "This may only have been a pause. If you expected none, read its output from that time."


def _after_hang(job: Row, alert: Alert) -> str:
    again = f" If it hangs on {alert.node} again, tell the administrators." if alert.node else ""
    if alert.state == "firing" and not job["ended_at"]:
        return (
            f"Save the ranks' stacks with py-spy or gdb, end it with `scancel {job['job_id']}` "
            f"and start again from its last checkpoint.{again}"
        )
    return f"Read its output from that time, and set NCCL_DEBUG=INFO for the next run.{again}"
